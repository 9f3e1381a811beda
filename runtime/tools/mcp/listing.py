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
    """A server's tools by name, and its instructions for the model."""

    tools: dict[str, Tool]
    instructions: str
    left_out: dict[str, str]  # The names of the tools that cannot be used, each with the reason.
    stale: bool = False  # Whether the server's tools may have changed since they were listed.

    def for_run(self, server: str, used: list[str], before: Facts | None) -> "Listing":
        """Return the listing for a run that uses these tools. `SERVER__` stands for all of them.

        A resumed run keeps the tools that it had `before`, so that its prompt stays the same.
        """
        tools = self.tools
        instructions = self.instructions
        whole = f"{server}__"
        if before and server in before.servers:
            kept = {
                name: self._with_spec(spec)
                for name, spec in before.tools.items()
                if name.startswith(whole)
            }
            added = {name: tools[name] for name in used if name in tools and name not in kept}
            tools = kept | added
            instructions = before.servers[server]
        for name in used:
            if name != whole and name not in tools:
                why = self.left_out.get(name)
                if why:
                    raise ConfigError(f"MCP server {server}: {name} cannot be used, since {why}")
                raise ConfigError(f"MCP server {server}: {unknown('tool', name, tools)}")
        return Listing(tools, instructions, self.left_out if whole in used else {})

    def _with_spec(self, spec: ToolSpec) -> Tool:
        """Return the server's current tool, described as it was when a run began."""
        now = self.tools.get(spec.name)
        if now:
            read_only = spec.read_only and now.spec.read_only
            return Tool(structs.replace(spec, read_only=read_only), now.call)
        return Tool(spec, _removed)


async def _removed(*_: object) -> None:
    raise ToolError("The server no longer offers this tool.")
