"""The MCP servers of a world. The SDK is imported when the first one is needed."""

import asyncio
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tickwork.blueprints.policy import McpServer
from tickwork.runtime.errors import needing_extra
from tickwork.runtime.threads import in_thread
from tickwork.runtime.tools.mcp.listing import Listing

if TYPE_CHECKING:
    from tickwork.runtime.tools.mcp.client import Connector


class McpConnections:
    """One connection per server, shared by every run that names it in the same way."""

    def __init__(self) -> None:
        self._connectors: dict[tuple[str, str, Path | None], Connector] = {}

    async def listing(self, name: str, server: McpServer, folder: Path | None = None) -> Listing:
        """Return what a server offers, or raise a `ConfigError` that says why it cannot be used.

        A server that is a command runs in `folder`.
        """
        key = (name, server.model_dump_json(), folder if server.command else None)
        if key not in self._connectors:
            with needing_extra("mcp", f"MCP server {name!r}"):
                client = await in_thread(import_module, f"{__package__}.client")
            self._connectors.setdefault(key, client.Connector(name, server, folder))
        return await self._connectors[key].listing()

    async def aclose(self) -> None:
        """Close every connection and stop the servers that were started. Any task may call it."""
        connectors = self._connectors
        self._connectors = {}
        await asyncio.gather(*(connector.aclose() for connector in connectors.values()))
