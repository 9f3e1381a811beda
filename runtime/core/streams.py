"""Events for listeners. One that falls behind loses its text deltas, and reads the journal."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Iterable, Iterator
from contextlib import aclosing, contextmanager
from operator import methodcaller

from tickwork.components.events import Code, Event, Status, StatusChanged
from tickwork.runtime.errors import UnknownRun
from tickwork.runtime.results import ENDED
from tickwork.runtime.store.connection import StoreThread

BACKLOG = 10_000  # At most this many events are kept for one listener.
POLL = 0.25  # A run that another world owns is polled this often, in seconds.


def _first(events: Iterable[Event]) -> int:
    """Return the number of the first stored event among these, or 0."""
    return next((event.seq for event in events if event.seq), 0)


class Listener:
    """The events that have been published for one reader, and that it has not read yet."""

    def __init__(self) -> None:
        self.batches: deque[list[Event]] = deque()
        self.size = 0
        # These runs must be read from the journal, after the event with this number.
        self.behind: dict[str, int] = {}
        self.woken = asyncio.Event()

    def push(self, run: str, events: list[Event]) -> None:
        if run in self.behind:
            return
        if self.size < BACKLOG:
            self.batches.append(events)
            self.size += len(events)
        elif first := _first(events):
            self.behind[run] = first - 1
        self.woken.set()

    def rewind(self, run: str, after: int) -> None:
        """Read the run from the journal, in place of what has been published meanwhile."""
        self.batches = deque(batch for batch in self.batches if batch[0].run != run)
        self.size = sum(map(len, self.batches))
        self.behind[run] = after


class Streams:
    """Passes committed events to their listeners, and polls the store for other worlds' runs."""

    def __init__(self, db: StoreThread, owns: Callable[[str], bool]) -> None:
        self._db = db
        self.owns = owns
        # The listeners are kept by run, and those under None listen to every run.
        self._listeners: dict[str | None, list[Listener]] = {}
        self._closed = False

    def heard(self, run: str) -> bool:
        return run in self._listeners or None in self._listeners

    def publish(self, run: str, events: list[Event]) -> None:
        if self._listeners and events:
            for listener in (*self._listeners.get(run, ()), *self._listeners.get(None, ())):
                listener.push(run, events)

    def wake(self, run: str) -> None:
        """Have a run's listeners look again at who owns it."""
        for listener in self._listeners.get(run, ()):
            listener.woken.set()

    def close(self) -> None:
        self._closed = True
        for listeners in self._listeners.values():
            for listener in listeners:
                listener.woken.set()

    @contextmanager
    def listening(self, run: str | None) -> Iterator[Listener]:
        """Keep what is published from now on, text deltas included, for `read` to give."""
        listener = Listener()
        self._listeners.setdefault(run, []).append(listener)
        try:
            yield listener
        finally:
            self._listeners[run].remove(listener)
            if not self._listeners[run]:
                del self._listeners[run]

    async def batches(self, run: str | None, after: int) -> AsyncGenerator[list[Event], None]:
        with self.listening(run) as listener:
            if run:
                listener.behind[run] = after
            async with aclosing(self.read(listener, run, after)) as batches:
                async for batch in batches:
                    yield batch

    async def read(
        self, listener: Listener, run: str | None, after: int
    ) -> AsyncGenerator[list[Event], None]:
        """Yield batches of events as they are stored.

        An empty batch means that a poll of the store found none.
        """
        # This is the last event that has been read from each run's journal.
        read: dict[str, int] = {}
        if run and not (listener.batches or self.owns(run)):
            listener.behind[run] = after
        while listener.batches or not self._closed:
            if listener.batches:
                batch = listener.batches.popleft()
                listener.size -= len(batch)
                last = _first(reversed(batch))
                # Events are missing, because another world had the run in between.
                if run and _first(batch) > after + 1:
                    listener.behind[run] = after
                elif not last or last > read.get(batch[0].run, 0):
                    after = last or after
                    yield batch
            elif listener.behind:
                id, since = listener.behind.popitem()
                batch = []
                here = self.owns(id)
                since = max(since, read.get(id, 0))
                try:
                    batch, more = await self._db(methodcaller("page", id, since))
                    if more:
                        listener.rewind(id, batch[-1].seq)
                except UnknownRun:  # The run has not been committed yet, or has been deleted since.
                    if run and not here:
                        raise
                # The run may have ended before the point at which reading began.
                if run and since and not batch and id not in read:
                    listener.behind[id] = since = 0
                # What came during the read is given from the queue, in order with its deltas.
                queued = _first(e for one in listener.batches for e in one if e.run == id)
                if queued:
                    batch = [event for event in batch if event.seq < queued]
                after = read[id] = batch[-1].seq if batch else since
                yield batch
            else:
                listener.woken.clear()
                if not run:  # Whatever was read from a journal has been published by now.
                    read.clear()
                try:
                    async with asyncio.timeout(POLL if run and not self.owns(run) else None):
                        await listener.woken.wait()
                except TimeoutError:
                    listener.behind[run or ""] = after

    async def until_idle(
        self,
        listener: Listener,
        run: str,
        after: int,
        running_at: int,
        status: Callable[[], Awaitable[Status]],
        through: Container[Code] = (),
    ) -> AsyncGenerator[Event, None]:
        """Yield a run's events after the number `after`, until it stops running.

        A stop counts only if it comes after the event `running_at`. A run whose process has died
        records no stop, so `status` is asked whenever a poll finds nothing new. A wait with one of
        the codes in `through` is no stop.
        """
        async with aclosing(self.read(listener, run, after)) as batches:
            async for batch in batches:
                for event in batch:
                    if event.seq > after or not event.seq:
                        yield event
                    if not isinstance(event, StatusChanged) or event.seq <= running_at:
                        continue
                    if event.status != "running" and event.code not in through:
                        return
                if not batch and await status() == "paused":
                    return

    async def follow(self, run: str | None, after: int = 0) -> AsyncGenerator[Event, None]:
        """Yield one run's events until it ends, or every run's from now until the world closes."""
        # One event earlier, to notice a run that had ended by `after`.
        async with aclosing(self.batches(run, max(after - 1, 0))) as batches:
            async for batch in batches:
                for event in batch:
                    if event.seq > after or not event.seq:
                        yield event
                    if run and isinstance(event, StatusChanged) and event.status in ENDED:
                        return
