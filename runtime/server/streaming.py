"""Answers that take as long as a run does: server-sent events, and waiting for its result."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing
from typing import Any

from tickwork.components.events import Event
from tickwork.runtime.server.wire import encode

HEARTBEAT = 15.0  # seconds; proxies drop a connection that stays silent
BUFFERED = 256  # events; a reader that is further behind is served from the journal


def _frame(event: Event) -> bytes:
    id = b"id: %d\n" % event.seq if event.seq else b""
    return id + b"data: " + encode(event) + b"\n\n"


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
        self._tasks.add(task := asyncio.create_task(work))
        try:
            await asyncio.wait([task], timeout=0 if self._closed else seconds)
            if task.done() and not task.cancelled():
                task.result()
        finally:
            self._tasks.discard(task)
            task.cancel()

    async def frames(self, events: AsyncGenerator[Event, None]) -> AsyncGenerator[bytes, None]:
        queue: asyncio.Queue[bytes] = asyncio.Queue(BUFFERED)

        async def fill() -> None:
            async with aclosing(events):
                async for event in events:
                    await queue.put(_frame(event))

        yield b"retry: 1000\n\n"
        if self._closed:
            return
        self._tasks.add(pump := asyncio.create_task(fill()))
        pump.add_done_callback(lambda _: None if queue.full() else queue.put_nowait(b""))
        try:
            while not (pump.done() and queue.empty()):
                try:
                    async with asyncio.timeout(HEARTBEAT):
                        first = await queue.get()
                except TimeoutError:
                    first = b": still here\n\n"
                yield first + b"".join(queue.get_nowait() for _ in range(queue.qsize()))
            if not pump.cancelled():
                pump.result()
        finally:
            self._tasks.discard(pump)
            pump.cancel()
