"""A run's events as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from tickwork.components.events import Event
from tickwork.runtime.server.wire import encode

HEARTBEAT = 15.0  # seconds; proxies drop a connection that stays silent
BUFFERED = 256  # events; a reader that is further behind is served from the journal


def _frame(event: Event) -> bytes:
    id = b"id: %d\n" % event.seq if event.seq else b""
    return id + b"data: " + encode(event) + b"\n\n"


class EventStreams:
    """The open streams. They would last for ever, so the server ends them before it stops."""

    def __init__(self) -> None:
        self._pumps: set[asyncio.Task[None]] = set()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for pump in self._pumps:
            pump.cancel()

    async def frames(self, events: AsyncGenerator[Event, None]) -> AsyncGenerator[bytes, None]:
        queue: asyncio.Queue[bytes] = asyncio.Queue(BUFFERED)

        async def fill() -> None:
            async with aclosing(events):
                async for event in events:
                    await queue.put(_frame(event))

        yield b"retry: 1000\n\n"
        if self._closed:
            return
        self._pumps.add(pump := asyncio.create_task(fill()))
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
            self._pumps.discard(pump)
            pump.cancel()
