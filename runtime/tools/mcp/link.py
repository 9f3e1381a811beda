"""One connection to an MCP server, from its opening to its end."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client import Transport
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, UserAuth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import MCPError

from tickwork.components.tools import Answers, ToolError
from tickwork.runtime.tools.base import MAX_BYTES, explain
from tickwork.runtime.tools.mcp.auth import advice, stored_auth
from tickwork.runtime.tools.mcp.elicitation import OpenCalls, raise_if_asking, responses
from tickwork.runtime.tools.mcp.schemas import repair_tool
from tickwork.runtime.tools.mcp.settings import Settings

OPEN_SECONDS = 60.0
MAX_PAGES = 1000
FIRST_MODERN = "2026-07-28"  # From this version on, a server sends no requests of its own.

# Without a handler, each stray line that a server prints would put a traceback on the terminal.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class McpSession:
    """One connection. Its `owner` task holds it, since one task must enter and leave the SDK."""

    client: Client
    listing: list[types.Tool]
    left_out: dict[str, str]  # The names of the tools that cannot be used, each with the reason.

    def __init__(
        self, settings: Settings, folder: Path | None, on_change: Callable[[], None]
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._on_change = on_change
        self._auth: UserAuth | None = None
        self._status = 0  # The status of the latest HTTP response.
        self._faults: dict[str, str] = {}
        self.calls = OpenCalls()
        self.outdated = False  # Whether the server's tools have changed since `listing` was read.
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self.failure = ""
        self.timed_out = False
        self.owner = asyncio.create_task(self._own(), context=Context())

    @property
    def is_modern(self) -> bool:
        return self.client.protocol_version >= FIRST_MODERN

    def explain(self, error: BaseException) -> str:
        """Say why a request failed, with no secret in it."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = str(error) if isinstance(error, MCPError) else explain(error)
        if isinstance(error, OAuthError):
            text = advice(error, self._settings)
        elif isinstance(error, MCPError) and self._status >= 400:
            text += f" (HTTP {self._status})"
        return self._settings.redact(text)

    async def usable(self) -> bool:
        """Wait until the link has opened or failed. If it has failed, `failure` says why."""
        await self._settled.wait()
        return not self.failure

    def close(self) -> None:
        """Ask the owner to close the link."""
        self.failure = self.failure or "the connection was closed"
        self._scope.cancel()

    async def check(self) -> None:
        """Make a request that changes nothing, and raise if the connection is lost."""
        await self.client.list_tools()

    async def call(
        self, name: str, arguments: dict[str, Any], answers: Answers | None
    ) -> types.CallToolResult:
        if not self.is_modern:
            if answers:
                return await self.calls.resume(answers)
            return await self.calls.start(self.client.call_tool(name, arguments))
        given = responses(answers) if answers else None
        state = answers.state if answers else None
        return await self.client.call_tool(
            name, arguments, input_responses=given, request_state=state
        )

    async def _own(self) -> None:
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            self._scope.deadline = anyio.current_time() + OPEN_SECONDS
            try:
                with self._scope:
                    await self._hold(log)
                if not self.failure:
                    self.failure = f"no answer in {OPEN_SECONDS:g} s"
                    self.timed_out = True
            except Exception as error:
                self.failure = self.explain(error)
            finally:
                log.seek(max(log.seek(0, os.SEEK_END) - 5000, 0))
                self.failure = self.failure or "the connection was closed"
                said = self._settings.redact(log.read()).strip()[-500:]
                if said:
                    self.failure += f". It last wrote: {said}"
                self._settled.set()

    async def _hold(self, log: TextIO) -> None:
        async with AsyncExitStack() as stack:
            client = Client(
                await self._transport(stack, log),
                cache=None,
                validate_tool_results=False,
                middleware=[self._on_request],
                message_handler=self._on_message,
                elicitation_callback=self.calls.on_question,
            )
            self.client = await stack.enter_async_context(client)
            stack.callback(self.calls.close)
            await self.list_tools()
            # From here on a close must let the SDK take its leave of the server, briefly.
            opening = self._scope
            self._scope = anyio.CancelScope()
            opening.deadline = float("inf")
            with self._scope:
                self._settled.set()
                self._on_change()  # A server that has restarted may have other tools.
                await self._watch_tools()
                await anyio.sleep_forever()
            opening.deadline = anyio.current_time() + 5

    async def _transport(self, stack: AsyncExitStack, log: TextIO) -> Transport:
        server = self._settings.server
        if server.command:
            cwd = (self._folder or Path()) / server.cwd if server.cwd else self._folder
            launch = StdioServerParameters(
                command=server.command, args=list(server.args), env=server.env, cwd=cwd
            )
            return stdio_client(launch, errlog=log)
        self._auth = await stored_auth(self._settings)
        http = httpx2.AsyncClient(
            headers=server.headers,
            auth=self._auth,
            timeout=httpx2.Timeout(30, read=None),  # The caller's deadline bounds a call.
            event_hooks={"response": [self._on_response]},
        )
        url = server.url or ""
        size = 4 * MAX_BYTES
        if server.sse:
            return sse_client(
                url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=size
            )
        return streamable_http_client(
            url,
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=size,
            keep_open_on_network_error=True,
        )

    async def _on_response(self, response: httpx2.Response) -> None:
        """Note a response's status, which the SDK leaves out of its errors."""
        if response.request.method == "POST" or self._settings.server.sse:
            self._status = response.status_code
            if self._status == 401 and not self._auth:
                raise AuthorizationRequiredError

    async def _on_request(self, message: Any, send: Any) -> dict[str, Any]:
        """See a result before the SDK does, since it refuses a whole list over one odd tool."""
        result: dict[str, Any] = await send(message)
        if message.method == "tools/call":
            raise_if_asking(result)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        tools = []
        for tool in result["tools"]:
            name = str(tool.get("name") if isinstance(tool, dict) else None)
            try:
                tools.append(repair_tool(tool))
                # This reason is reported only if the SDK goes on to drop the tool.
                self._faults[name] = "its x-mcp-header is invalid"
            except ValueError as error:
                self._faults[name] = str(error)
        return result | {"tools": tools}

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed()

    async def _watch_tools(self) -> None:
        """Subscribe to changes of the tools, which a newer server announces only to subscribers."""
        tools = self.client.server_capabilities.tools
        pause = 1
        while self.is_modern and tools and tools.list_changed:
            with suppress(MCPError, OAuthError, SubscriptionLost):
                async with self.client.listen(tools_list_changed=True) as changes:
                    self._changed()  # The list may have changed before the subscription began.
                    async for _ in changes:
                        self._changed()
            self._changed()
            pause = min(pause * 2, 300)
            await anyio.sleep(pause)

    def _changed(self) -> None:
        self.outdated = True
        self._on_change()

    async def list_tools(self) -> None:
        """Fill in `listing` and `left_out`."""
        tools: dict[str, types.Tool] = {}
        cursor = None
        used: set[str | None] = set()
        self._faults = {}
        self.outdated = False
        for _ in range(MAX_PAGES):
            page = await self.client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            used.add(cursor)
            cursor = page.next_cursor
            # An empty cursor is a cursor too, but a server that ends with one then starts over.
            if cursor in used:
                self.listing = list(tools.values())
                self.left_out = {
                    name: why for name, why in self._faults.items() if name not in tools
                }
                return
        raise ToolError(f"its list of tools is longer than {MAX_PAGES} pages")
