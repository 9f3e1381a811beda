"""The MCP servers that an editor offers to its agent. One that cannot be used is left out."""

import asyncio
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w
from acp import schema
from pydantic import ValidationError

from tickwork.blueprints.blueprint import Blueprint, restored
from tickwork.blueprints.errors import TickworkError
from tickwork.blueprints.policy import McpServer
from tickwork.runtime.world import World, engine_of


def read(given: list[Any], workdir: Path) -> tuple[dict[str, McpServer], list[str]]:
    """Return the settings of the servers by name, and a warning for each one that is left out."""
    servers = {}
    warnings = []
    for server in given:
        name = re.sub(r"[^A-Za-z0-9]+", "_", server.name).strip("_") or "editor"
        try:
            servers[name] = _settings(server, workdir)
        except ValidationError as error:
            warnings.append(_left_out(name, error.errors()[0]["msg"]))
        except ValueError as error:
            warnings.append(_left_out(name, error))
    return servers, warnings


def _settings(server: Any, workdir: Path) -> McpServer:
    if isinstance(server, schema.McpServerStdio):
        env = {variable.name: variable.value for variable in server.env}
        return McpServer(command=server.command, args=tuple(server.args), env=env, cwd=str(workdir))
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {header.name: header.value for header in server.headers}
        return McpServer(url=server.url, headers=headers, sse=server.type == "sse")
    raise ValueError("It must use standard I/O, HTTP or SSE.")


def _left_out(name: str, reason: object) -> str:
    return f"the editor's MCP server {name} is left out. {reason}"


async def problems(world: World, blueprint: Blueprint, names: list[str]) -> dict[str, str]:
    """Connect to the servers, and return a warning for each one that fails, by name."""
    found = {}

    async def connect(name: str) -> None:
        try:
            await engine_of(world).programs.connect(blueprint, name)
        except TickworkError as error:
            found[name] = _left_out(name, error)

    await asyncio.gather(*map(connect, names))
    return found


def connectors(blueprint: Blueprint) -> set[str]:
    """Return the names of the servers that a blueprint's stages offer."""
    return {name for stage in blueprint.stages.values() for name in stage.available_connectors}


def with_connectors(blueprint: Blueprint, servers: list[str]) -> Blueprint:
    """Offer the servers' tools in the chat stages, and in those that have tools already."""
    if not servers:
        return blueprint
    tables = tomllib.loads(blueprint.to_toml())
    for name, stage in blueprint.stages.items():
        if stage.mode == "chat" or stage.available_tools or stage.available_connectors:
            offered = dict.fromkeys([*stage.available_connectors, *servers])
            tables["stages"][name]["available_connectors"] = list(offered)
    return restored(tomli_w.dumps(tables), blueprint.folder, blueprint.folders)
