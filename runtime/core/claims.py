"""A world's claims on runs that it does not have in memory."""

import asyncio
import time
from contextlib import suppress

from tickwork.blueprints.errors import TickworkError
from tickwork.runtime.core.journal import Journal
from tickwork.runtime.core.streams import Streams
from tickwork.runtime.errors import StoreError
from tickwork.runtime.log import log
from tickwork.runtime.tools.shell.processes import end_jobs


class Claims:
    """Takes runs from the store and gives them back, and knows the unloaded ones that it owns."""

    def __init__(self, journal: Journal, streams: Streams) -> None:
        self._journal = journal
        self._streams = streams
        self.parked: set[str] = set()  # This world owns these waiting runs, but has unloaded them.
        # These errors say why each run was dropped unsaved.
        self.failures: dict[str, TickworkError] = {}
        # These runs were dropped unsaved at these times, and this world still owns them.
        self._stranded: dict[str, float] = {}

    async def own(self, id: str, asked: "asyncio.Future[bool]") -> bool:
        """Return whether the store gave this world the run.

        If the caller is cancelled, give the run back.
        """
        try:
            return await asyncio.shield(asked)
        except asyncio.CancelledError:
            with suppress(TickworkError):
                if await asked:
                    await self.disown(id)
            raise

    async def disown(self, id: str) -> None:
        """Give back a run that this world claimed but did not load."""
        if id not in self.parked:
            await asyncio.shield(self._journal.db(lambda store: store.release(id)))

    async def unpark(self, id: str) -> None:
        """Give up a run that this world owns and has unloaded."""
        if id in self.parked:
            self.parked.remove(id)
            end_jobs(id)
            await self.disown(id)
            self._streams.wake(id)

    def strand(self, id: str, error: TickworkError) -> None:
        """Note that a run was dropped because its events could not be saved."""
        self.failures[id] = error
        self._stranded[id] = time.monotonic()

    def forget_failure(self, id: str) -> None:
        self.failures.pop(id, None)
        self._stranded.pop(id, None)

    def stranded_before(self, cutoff: float) -> list[str]:
        return [id for id, since in self._stranded.items() if since < cutoff]

    async def release_stranded(self, id: str) -> None:
        """Release a run that was dropped unsaved, once the store works again."""
        if self._stranded.pop(id, None):
            try:
                await self.disown(id)
                log().warning("run dropped", run=id, reason=str(self.failures.get(id)))
                # If not even its start was saved, the error is all that is left of it.
                if await self._journal.query(lambda store: store.listings(id=id)):
                    self.forget_failure(id)
            except StoreError:
                self._stranded[id] = time.monotonic()
