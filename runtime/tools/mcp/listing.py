"""What an MCP server offers at one moment."""

from dataclasses import dataclass

from msgspec import structs

from tickwork.blueprints.source import unknown
from tickwork.components.plan import Facts
from tickwork.components.tools import ToolError, ToolSpec
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.tools.base import Tool


@dataclass(eq=False)
class Listing:
    tools: dict[str, Tool]
    instructions: str
    left_out: dict[str, str]  # the tools that cannot be used, and why
    stale: bool = False  # the server's tools may have changed since

    def for_run(self, server: str, used: list[str], before: Facts | None) -> "Listing":
        """What a run that names these tools gets. `SERVER__` in `used` stands for all of them.

        A resumed run keeps the tools that it had `before`, so that its prompt stays the same.
        """
        tools = self.tools
        instructions = self.instructions
        whole = f"{server}__"
        if before and server in before.servers:
            kept = {n: self._as(spec) for n, spec in before.tools.items() if n.startswith(whole)}
            added = {name: tools[name] for name in used if name in tools and name not in kept}
            tools = kept | added
            instructions = before.servers[server]
        for name in used:
            if name != whole and name not in tools:
                why = self.left_out.get(name)
                problem = (
                    f"{name} cannot be used, since {why}" if why else unknown("tool", name, tools)
                )
                raise ConfigError(f"MCP server {server}: {problem}")
        return Listing(tools, instructions, self.left_out if whole in used else {})

    def _as(self, spec: ToolSpec) -> Tool:
        now = self.tools.get(spec.name)
        if now:
            read_only = spec.read_only and now.spec.read_only
            return Tool(structs.replace(spec, read_only=read_only), now.call)
        return Tool(spec, _removed)


async def _removed(*_: object) -> None:
    raise ToolError("The server no longer offers this tool.")
