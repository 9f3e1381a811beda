"""One run's archive for `recall`: where it is, catching up with the journal, and starting again."""

import asyncio
import math
import sqlite3
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

from tickwork.blueprints.errors import TickworkError
from tickwork.components.agent import Agent, RunState
from tickwork.components.events import Event
from tickwork.components.tools import ToolOutput
from tickwork.runtime.log import log
from tickwork.runtime.recall.archive import Archive, Untrusted
from tickwork.runtime.recall.recall import recall
from tickwork.runtime.store import archive_files, state_cache
from tickwork.runtime.store.connection import StoreThread
from tickwork.runtime.threads import in_thread

BATCH = 300  # events are added in the background once this many are waiting
MOST_LAG = 2 * BATCH  # a run waits for its archive once it is this many new events ahead
MOST_WAITING = 20 * BATCH  # more events than this are not held, but read back from the store
PAGES = 4  # journal pages in one step; few, since a closing world waits for the step
# A damaged file can also make sqlite3 raise the last two, for a garbled name or a huge length.
FAULTS = (sqlite3.Error, OSError, UnicodeDecodeError, MemoryError)
# After this many faults, the archive is made in a temporary file, and then in memory.
TEMPORARY = 2
IN_MEMORY = 3


class RunArchive:
    """It is only a cache: after any fault it is dropped, and made again from the journal."""

    def __init__(self, db: StoreThread, run: RunState, index_from: int) -> None:
        # an id can be used again
        self.id = run.id
        self.started = run.started
        self._db = db
        self._index_from = index_from
        self.long = False  # if so, it follows the journal, and a SQLite store keeps it in a file
        self.task: asyncio.Task[None] | None = None  # the one that is calling `advance`
        self._archive: Archive | None = None
        self._path: Path | None = None
        self._checked = False  # against the journal, since the run was last loaded
        self._waiting: list[Event] = []  # the latest that were committed, with no gap
        self._committed = 0  # the last event in the store
        self._archived = 0  # the last event in the archive, remembered while its file is closed
        # The background rests until this event. An archive with no file to go on from is made from
        # the whole journal, which is too much work for a run that is loaded only for a moment.
        self._start_at: float = 0 if db.store.file else run.seq + BATCH
        self._faults = 0
        self._lock = asyncio.Lock()  # so that agents that recall together share a commit

    def join(self, seq: int) -> None:
        """Serve a run that has been loaded. Another world may have had it meanwhile."""
        self._checked = False
        self._waiting = []
        self._start_at = max(self._start_at, seq)

    def note(self, events: list[Event], seq: int) -> None:
        """Take a commit's events as they are, since reading them back would hold up the store."""
        self._committed = seq
        if len(self._waiting) > MOST_WAITING or seq < self._start_at:
            self._waiting = []
        self._waiting += [event for event in events if event.seq]

    def behind(self) -> bool:
        """Whether there is work for the background."""
        return self.long and self._committed >= max(self._archived + BATCH, self._start_at)

    def outrun(self, seq: int) -> bool:
        """Whether the run must wait. Only new events count, so it goes on during a rebuild."""
        return seq - max(self._archived, self._start_at) > MOST_LAG

    async def advance(self) -> None:
        """Add one batch of events. If the store cannot give them, a recall will say why."""
        async with self._lock:
            try:
                with suppress(TickworkError):
                    if archive_files.has_room(self._db.store):
                        archive = await self._open()
                        if await self._add_batch(archive) or not self.behind():
                            return
                self._start_at = self._committed + MOST_WAITING
            except FAULTS as fault:
                await self._drop(fault)

    async def recall(
        self, agent: Agent, arguments: Mapping[str, Any], flush: Callable[[], Awaitable[None]]
    ) -> ToolOutput:
        seq = agent.run.seq
        async with self._lock:
            while True:
                try:
                    archive = await self._open()
                    if archive.seq < seq:
                        await flush()
                    while archive.seq < seq and await self._add_batch(archive):
                        pass
                    hidden = agent.window.hidden
                    return await in_thread(recall, archive, agent.id, hidden, **arguments)
                except FAULTS as fault:
                    await self._drop(fault)
                    if self._faults > IN_MEMORY:
                        raise

    async def close(self, *, only_file: bool = False) -> None:
        async with self._lock:
            if self._path or not only_file:
                await self._close()

    async def _close(self) -> None:
        archive = self._archive
        self._archive = None
        self._path = None
        if archive:
            await in_thread(archive.close)

    async def _drop(self, fault: BaseException) -> None:
        log().debug("dropping a run's archive", run=self.id, reason=repr(fault))
        no_room = getattr(fault, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))
        self._faults = max(self._faults + 1, TEMPORARY if no_room else 0)
        self._archived = 0
        # The background never fills memory in place of a disk.
        self._start_at = self._committed if self._faults < IN_MEMORY else math.inf
        if self._path:
            await in_thread(archive_files.remove, self._path)
        await self._close()

    async def _open(self) -> Archive:
        store = self._db.store
        keep = bool(self.long and store.file and self._faults < TEMPORARY)
        if keep != bool(self._path) or (keep and not self._checked):
            await self._close()  # another world may have replaced the file
        if self._archive is None:
            self._checked = False
            if keep:
                self._path = await self._db(partial(archive_files.prepare, id=self.id))
            place = self._path or ("" if store.shared and self._faults < IN_MEMORY else ":memory:")
            label = f"{state_cache.VERSION} {self.id} {self.started}"
            self._archive = await in_thread(Archive, place, label)
        archive = self._archive
        if not self._checked and archive.seq:
            # No two ticks share a time, so a journal that has this event has all before it too.
            events, _ = await self._db(methodcaller("page", self.id, archive.seq - 1))
            if not events or events[0].at != archive.at:
                raise Untrusted("it is of another journal")
        self._checked = True
        self._archived = archive.seq
        return archive

    async def _add_batch(self, archive: Archive) -> bool:
        """Add the next events, and say whether there were any."""
        events = self._waiting = [event for event in self._waiting if event.seq > archive.seq]
        if events and events[0].seq == archive.seq + 1:
            self._waiting = []
        else:
            events = await self._read(archive.seq)
        await in_thread(archive.add, events, self._index_from)
        self._archived = archive.seq
        return bool(events)

    async def _read(self, after: int) -> list[Event]:
        events: list[Event] = []
        for _ in range(PAGES):
            page, more = await self._db(methodcaller("page", self.id, after + len(events)))
            events += page
            if not more:
                break
        return events
