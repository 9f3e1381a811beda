"""Answers that take as long as a run does: server-sent events, and waiting for its result."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing
from typing import Any

from tickwork.components.events import Event
from tickwork.runtime.server.wire import encode

HEARTBEAT = 15.0  # seconds; proxies drop a connection that stays silent
BUFFERED = 64_000  # bytes; a reader that is further behind is served from the journal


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
        unsent = bytearray()
        filled = asyncio.Event()
        emptied = asyncio.Event()

        async def fill() -> None:
            async with aclosing(events):
                async for event in events:
                    unsent.extend(_frame(event))
                    filled.set()
                    if len(unsent) >= BUFFERED:
                        emptied.clear()
                        await emptied.wait()

        yield b"retry: 1000\n\n"
        if self._closed:
            return
        self._tasks.add(pump := asyncio.create_task(fill()))
        pump.add_done_callback(lambda _: filled.set())
        try:
            while unsent or not pump.done():
                try:
                    async with asyncio.timeout(HEARTBEAT):
                        await filled.wait()
                except TimeoutError:
                    unsent.extend(b": still here\n\n")
                data = bytes(unsent)
                unsent.clear()
                filled.clear()
                emptied.set()
                yield data
            if not pump.cancelled():
                pump.result()
        finally:
            self._tasks.discard(pump)
            pump.cancel()
