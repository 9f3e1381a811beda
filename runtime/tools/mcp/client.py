"""An MCP server's tools, kept working across lost connections."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from mcp import types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import (
    ConnectionClosedError,
    MCPError,
    SessionNotFoundError,
    UrlElicitationRequiredError,
)

from tickwork.blueprints.policy import McpServer
from tickwork.components.text import clean
from tickwork.components.tools import Answers, ToolError, ToolOutput, ToolSpec
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.threads import in_thread
from tickwork.runtime.tools.base import Tool, ToolContext
from tickwork.runtime.tools.mcp.elicitation import InputNeeded
from tickwork.runtime.tools.mcp.link import OPEN_SECONDS, McpSession
from tickwork.runtime.tools.mcp.listing import Listing
from tickwork.runtime.tools.mcp.results import as_data, as_output
from tickwork.runtime.tools.mcp.schemas import rename_arguments, tool_name
from tickwork.runtime.tools.mcp.settings import Settings
from tickwork.runtime.tools.shapes import shape

BACKOFF = (0.0, 0.25, 1.0, 3.0)  # The seconds to wait before each attempt to reconnect.
LONGEST_INSTRUCTIONS = 8000  # The most characters of a server's instructions that are kept.


class _ServerTool(Tool):
    """A server's tool, whose output schema is read only if a script may call it."""

    def __init__(
        self,
        spec: ToolSpec,
        run: Callable[[dict[str, Any], ToolContext], Awaitable[object]],
        output_schema: object,
    ) -> None:
        super().__init__(spec, run)
        self._output_schema = output_schema

    def result_shape(self) -> str:
        return shape(self._output_schema)


class Unauthorised(ToolError):
    """A refusal that only the user can put right, so the user is told as well as the model."""


class Connector:
    """Holds a link to one server, and opens another when it is lost."""

    def __init__(self, name: str, server: McpServer, folder: Path | None) -> None:
        self._name = name
        self._server = server
        self._folder = folder
        self._link: McpSession | None = None
        self._links: set[McpSession] = set()  # This includes links that are still closing.
        self._listing: Listing | None = None
        self._listing_lock = asyncio.Lock()
        self._closed = False

    async def listing(self) -> Listing:
        """Return what the server offers now, or what it last offered if it cannot be asked."""
        async with self._listing_lock:
            if self._listing is None:
                self._listing = self._read(await self._connect(BACKOFF[:1]))
            elif self._listing.stale:
                try:
                    link = await self._connect(BACKOFF[:1])
                except ConfigError:
                    self._listing.stale = False  # It is not asked again until a call reconnects.
                    self._listing.changed = False
                    return self._listing
                failed = False
                try:
                    if link.outdated:
                        await asyncio.wait_for(link.list_tools(), OPEN_SECONDS)
                except (ConnectionClosedError, SessionNotFoundError):
                    link.close()
                except (MCPError, OAuthError, ToolError, TimeoutError, ValueError):
                    link.outdated = True
                    failed = True
                if not link.failure:
                    self._listing = self._read(link)
                    # New runs ask again after a failure, but it must not delay each step of a run.
                    self._listing.changed = link.outdated and not failed
            return self._listing

    async def aclose(self) -> None:
        self._closed = True
        for link in self._links:
            link.close()
        if self._links:
            await asyncio.wait([link.owner for link in self._links])

    async def _connect(self, pauses: tuple[float, ...]) -> McpSession:
        """Return a usable link. Callers that arrive together share each attempt."""
        for pause in pauses:
            if pause:
                await asyncio.sleep(pause)
            if self._closed:
                raise ConfigError(f"MCP server {self._name!r} has been closed.")
            if self._link is None or self._link.failure:
                self._link = McpSession(
                    Settings(self._name, self._server), self._folder, self._changed
                )
                self._links = {old for old in self._links if not old.owner.done()} | {self._link}
            link = self._link
            if await link.usable():
                return link
            if link.timed_out:
                break
        raise ConfigError(f"MCP server {self._name!r} is unavailable: {link.failure}")

    def _changed(self) -> None:
        if self._listing:
            self._listing.stale = True
            self._listing.changed = True

    def _read(self, link: McpSession) -> Listing:
        left_out = {tool_name(self._name, name): why for name, why in link.left_out.items()}
        instructions = clean(link.client.instructions or "").strip()
        if len(instructions) > LONGEST_INSTRUCTIONS:
            instructions = f"{instructions[:LONGEST_INSTRUCTIONS]} [The rest is cut.]"
        tools = {tool.spec.name: tool for tool in map(self._wrap, link.listing)}
        return Listing(tools, instructions, left_out, stale=link.outdated, changed=link.outdated)

    def _wrap(self, tool: types.Tool) -> Tool:
        hints = tool.annotations or types.ToolAnnotations()
        schema, originals = rename_arguments(tool.input_schema)
        spec = ToolSpec(
            tool_name(self._name, tool.name),
            clean(tool.description or tool.name),
            schema,
            read_only=bool(hints.read_only_hint),
            permission="ask",
        )
        repeatable = bool(hints.read_only_hint or hints.idempotent_hint)

        async def run(arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
            given = {originals.get(key, key): value for key, value in arguments.items()}
            try:
                result = await self._call(tool.name, repeatable, given, context.answers)
                if context.in_script:
                    return await in_thread(as_data, result)
                return await in_thread(as_output, result)  # It may have files to parse.
            except InputNeeded as asked:
                # Only a seed, which cannot wait for the user, ever shows this text.
                text = f"{spec.name} has a question for the user, which cannot be asked here."
                return ToolOutput(text, is_error=True, asks=asked.request)
            except Unauthorised as error:
                return ToolOutput(str(error), is_error=True, warning=str(error))

        return _ServerTool(spec, run, (tool.meta or {}).get("outputSchema"))

    async def _call(
        self, name: str, repeatable: bool, arguments: dict[str, Any], answers: Answers | None
    ) -> types.CallToolResult:
        """Call a tool. If the connection is lost, try once more where that is safe."""
        for _ in range(2):
            try:
                link = await self._connect(BACKOFF)
                sent = False
            except ConfigError as error:
                raise ToolError(str(error)) from error
            try:
                if not (repeatable or answers):
                    # Find out now if the server went away while idle. Once the call is sent,
                    # that cannot be told from a server that acted and then died.
                    await link.check()
                sent = True
                return await link.call(name, arguments, answers)
            except SessionNotFoundError:
                link.close()
            except ConnectionClosedError:
                link.close()
                if sent and not repeatable:
                    raise ToolError(
                        f"The connection to MCP server {self._name!r} was lost during the call. "
                        "Its outcome is unknown; check before repeating it."
                    ) from None
            except OAuthError as error:
                if isinstance(error, AuthorizationRequiredError) and not error.auth:
                    link.close()  # The next call then finds a sign-in that was made since.
                reason = f"MCP server {self._name!r} refused the call: {link.explain(error)}"
                raise Unauthorised(reason) from None
            except MCPError as error:
                if error.code == types.URL_ELICITATION_REQUIRED:
                    pages = UrlElicitationRequiredError.from_error(error.error).elicitations
                    asked = "; ".join(f"{page.url} ({page.message})" for page in pages)
                    reason = f"MCP server {self._name!r} needs the user to visit {asked} first."
                    raise Unauthorised(reason) from None
                raise ToolError(link.explain(error)) from error
        raise ToolError(f"The connection to MCP server {self._name!r} was lost twice in a row.")
