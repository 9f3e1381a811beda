"""A store on a thread of its own, so that the event loop never waits for a disk."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from os import PathLike
from pathlib import Path
from typing import TypeVar

from tickwork.runtime.errors import ConfigError, StoreError, needing_extra
from tickwork.runtime.store.sql import MOST_IDS, Store
from tickwork.runtime.store.sqlite import SqliteStore

T = TypeVar("T")
Location = str | PathLike[str] | Callable[[], Store] | None
LONGEST_PAUSE = 0.1  # In seconds. SQLite tries for a lock at least this often.
CLOSED = "the World has closed. Use its runs inside its `async with`, or get them from a new one."


def open_store(location: Location) -> Store:
    if callable(location):
        return location()
    if location is None or location == ":memory:":
        return SqliteStore(None)
    scheme = re.match(r"\s*([\w+]{2,})://", str(location))
    if scheme and isinstance(location, str):
        if scheme[1].lower() not in ("postgres", "postgresql"):
            raise ConfigError(f"a store is a path or a postgresql:// URL, not {scheme[1]}://")
        with needing_extra("cluster", "a PostgreSQL store"):
            from tickwork.runtime.store.cluster import ClusterStore
        return ClusterStore(location)
    return SqliteStore(Path(location).expanduser())


class StoreThread:
    """A store and its thread, which runs calls in the order in which they were made."""

    store: Store

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "tickwork-store")
        self._closed = False

    async def open(self, location: Location) -> None:
        try:
            self.store = await asyncio.wrap_future(self._thread.submit(open_store, location))
        except BaseException:
            self._thread.shutdown(wait=False)
            raise

    def __call__(self, work: Callable[[Store], T]) -> "asyncio.Future[T]":
        if self._closed:
            refused: asyncio.Future[T] = asyncio.Future()
            refused.set_exception(StoreError(CLOSED))
            return refused
        return asyncio.wrap_future(self._thread.submit(work, self.store))

    async def delete(self, ids: Sequence[str], *, even_waiting: bool = False) -> list[str]:
        """Delete runs and free their room, leaving the store to others for half of the time."""

        async def step(work: Callable[[Store], T]) -> T:
            began = time.monotonic()
            result = await self(work)
            await asyncio.sleep(min(time.monotonic() - began, LONGEST_PAUSE))
            return result

        await self(methodcaller("make_room"))
        deleted: list[str] = []
        for start in range(0, len(ids), MOST_IDS):
            some = ids[start : start + MOST_IDS]
            deleted += await step(methodcaller("delete", some, even_waiting))
        sweep = self.store.sweep()
        while await step(lambda _: next(sweep, False)):
            pass
        return deleted

    def begin_closing(self) -> None:
        """From now on, the store waits only a short while for another process."""
        self.store.closing_since = time.monotonic()

    async def close(self) -> None:
        closed = self(lambda store: store.close())
        self._closed = True
        self._thread.shutdown(wait=False)
        await asyncio.shield(closed)
