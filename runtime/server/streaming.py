"""Answers that take as long as a run does: server-sent events, and waiting for its result."""

import asyncio
import math
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing
from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tickwork.components.events import Event
from tickwork.runtime.protocols.event_stream import event_stream
from tickwork.runtime.server.guard import refusal_at
from tickwork.runtime.server.wire import encode

RECONNECT_MS = 1000  # How long a client waits before it connects again.


class Watchers:
    """The open streams and waits. They could last for ever, so the server ends them to stop."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()

    async def wait(self, work: Coroutine[Any, Any, Any], seconds: float) -> None:
        """Do the work, until it is done, the time is up or the server stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        try:
            await asyncio.wait([task], timeout=0 if self._closed else seconds)
            if task.done() and not task.cancelled():
                task.result()
        finally:
            self._tasks.discard(task)
            task.cancel()

    async def answer(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a request for as long as it takes, or until the server stops."""
        last_sent: Message = {}

        async def sending(message: Message) -> None:
            nonlocal last_sent
            last_sent = message
            await send(message)

        async def work() -> None:
            await app(scope, receive, sending)

        await self.wait(work(), math.inf)
        if not last_sent:
            await refusal_at(scope["path"], 503, "the server is stopping")(scope, receive, send)
        elif last_sent.get("more_body") and self._closed and isinstance(app, EventSourceResponse):
            # Only a stream of events is ended so. A reply must not look complete to its client.
            await send({"type": "http.response.body"})


class RunEvents(Response):
    """A response with a run's events, which ends in good order when the server stops."""

    def __init__(self, watchers: Watchers, events: AsyncGenerator[Event, None]) -> None:
        super().__init__()
        self._watchers = watchers
        self._events = events

    async def _messages(self) -> AsyncGenerator[ServerSentEvent, None]:
        yield ServerSentEvent(retry=RECONNECT_MS, sep="\n")
        async with aclosing(self._events):
            async for event in self._events:
                id = str(event.seq) if event.seq else None
                yield ServerSentEvent(encode(event).decode(), id=id, sep="\n")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._watchers.answer(event_stream(self._messages()), scope, receive, send)
