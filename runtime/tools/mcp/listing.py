"""What an MCP server offers at one moment."""

from dataclasses import dataclass

from tickwork.blueprints.references import is_pattern, matching
from tickwork.blueprints.source import unknown
from tickwork.components.plan import Facts
from tickwork.components.tools import ToolError
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.tools.base import Tool


@dataclass(eq=False)
class Listing:
    """A server's tools by name, and its instructions for the model."""

    tools: dict[str, Tool]
    instructions: str
    left_out: dict[str, str]  # The names of the tools that cannot be used, each with the reason.
    stale: bool = False  # Whether the server's tools may have changed since they were listed.
    changed: bool = False  # Whether the server has said so, or has restarted.
    withdrawn: tuple[str, ...] = ()  # A run had these of the `tools`, and the server has no more.

    def for_run(self, server: str, used: list[str], before: Facts | None) -> "Listing":
        """Return the listing for a run that uses the tools with these names or patterns.

        A run that has begun keeps the instructions that it had `before`. It also keeps the
        definitions of the tools that are gone, since its prompt and its open calls may name them.
        """
        gone = {}
        instructions = self.instructions
        if before and server in before.servers:
            gone = {
                name: Tool(spec, _removed)
                for name, spec in before.tools.items()
                if name.startswith(f"{server}__") and name not in self.tools
            }
            instructions = before.servers[server]
        tools = self.tools | gone
        for name in used:
            if not is_pattern(name) and name not in tools:
                why = self.left_out.get(name)
                if why:
                    raise ConfigError(f"MCP server {server}: {name} cannot be used, since {why}")
                raise ConfigError(f"MCP server {server}: {unknown('tool', name, tools)}")
        left_out = {name: self.left_out[name] for name in matching(self.left_out, used)}
        return Listing(tools, instructions, left_out, withdrawn=tuple(gone))


async def _removed(*_: object) -> None:
    raise ToolError("The server no longer offers this tool.")
