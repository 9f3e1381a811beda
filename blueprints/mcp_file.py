"""The JSON file in which other programs list their MCP servers, under `mcpServers`."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tickwork.blueprints.errors import BlueprintError, Problem
from tickwork.blueprints.policy import McpServer
from tickwork.blueprints.source import Source, dotted
from tickwork.blueprints.validation import explain

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")


def read_mcp_file(
    path: Path, skip: Collection[str] = ()
) -> tuple[dict[str, McpServer], dict[str, str]]:
    """Return the file's servers, and what is wrong with each entry that is no valid server.

    Servers that the file disables, and those named in `skip`, are in neither.
    """
    source = Source.read(path)
    servers = {}
    faults = {}
    document = _parse(source)
    key = "servers" if "servers" in document and "mcpServers" not in document else "mcpServers"
    if not isinstance(document.get(key), dict):
        raise BlueprintError([Problem('has no "mcpServers" object', file=source.file)])
    for written, entry in document[key].items():
        name = _name(written)
        if name in skip or (isinstance(entry, dict) and entry.get("disabled") is True):
            continue
        if name in servers:
            problem = f"would be named {name}, like an earlier server; rename one of them"
            faults[written] = str(Problem(problem, dotted((key, written)), source.file))
            continue
        try:
            servers[name] = McpServer.model_validate(_translate(entry, path.absolute().parent))
        except ValidationError as error:
            faults[name] = "; ".join(
                str(Problem(message, dotted((key, written, *place)), source.file))
                for place, message in explain(McpServer, error)
            )
    return servers, faults


def _name(written: str) -> str:
    """Make a server's name valid for every provider, since it begins the names of its tools."""
    name = "_".join(re.findall(r"[A-Za-z0-9_-]+", written))
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"


def _parse(source: Source) -> dict[str, Any]:
    """Parse the JSON, with the comments and trailing commas that editors allow in these files."""
    text = source.text
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        message = getattr(error, "msg", error)
        line = getattr(error, "lineno", 0)
        problem = Problem(f"not valid JSON: {message}", file=source.file, line=line)
        raise BlueprintError([problem]) from None
    return document if isinstance(document, dict) else {}


def _translate(entry: Any, folder: Path) -> Any:
    """Turn an entry into an `McpServer` table, without the keys that only other programs use."""
    if not isinstance(entry, dict):
        return entry
    table = {key: entry.get(key) for key in ("command", "args", "env", "cwd")}
    url = entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl")
    if url:
        usual = "sse" if re.search(r"/sse/?(\?|$)", str(url)) and "httpUrl" not in entry else ""
        sse = str(entry.get("type") or entry.get("transport") or usual).lower() == "sse"
        table = {"url": url, "headers": entry.get("headers"), "sse": sse}
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    known = {
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": os.path.expanduser("~"),
        "pathSeparator": os.sep,
        "/": os.sep,
    }

    def fill(found: re.Match[str]) -> str:
        # An editor would ask the user for an input. Here it comes from an environment variable.
        if found[1].startswith("input:"):
            return "${" + re.sub(r"\W", "_", found[1]).upper() + "}"
        return known.get(found[1], found[0])

    def text(value: Any) -> Any:
        if isinstance(value, int | float):
            return json.dumps(value)
        return re.sub(r"\$\{([^${}]+)\}", fill, value) if isinstance(value, str) else value

    def texts(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: text(item) for name, item in value.items() if item is not None}
        if isinstance(value, list):
            return [text(item) for item in value]
        return text(value) if isinstance(value, str) else value

    return {key: texts(value) for key, value in table.items() if value}
