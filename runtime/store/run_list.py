"""The list of a store's runs. It needs no world, so `tickwork ps` starts without one."""

from collections.abc import Iterator, Sequence

from tickwork.runtime.placement import CLUSTER
from tickwork.runtime.results import INTERRUPTED, RunInfo
from tickwork.runtime.store.rows import Listing
from tickwork.runtime.store.sql import Store

PAGE = 200
QUEUED = "waiting for a worker"
DAMAGED = "its entry in the list of runs is damaged; resuming the run rewrites it"


def stored_statuses(statuses: Sequence[str]) -> list[str]:
    """Return the statuses to query. A run that its process's death paused is stored as running."""
    return sorted({*statuses, "running"} if "paused" in statuses else {*statuses})


def listed(row: Listing, *, dropped: bool = False) -> RunInfo:
    """Return the run as it is now. `dropped` says that its live owner could not save it."""
    info = row.read() or RunInfo(id=row.id, blueprint="?", status="paused", reason=DAMAGED)
    info.number = row.number
    if info.status == "running" and info.host == CLUSTER.name:
        info.reason = None
        if not row.owned:
            info.reason = "waiting for its parts" if info.parts else QUEUED
    elif info.status == "running" and (dropped or not row.owned):
        info.status = "paused"
        info.reason = INTERRUPTED
        info.code = "interrupted"
    return info


def newest_first(store: Store, statuses: Sequence[str] = ()) -> Iterator[RunInfo]:
    """Yield the runs with these statuses, or all runs, reading a page at a time."""
    before = None
    stored = stored_statuses(statuses)
    while rows := store.listings(statuses=stored, before=before, limit=PAGE):
        yield from (info for info in map(listed, rows) if not statuses or info.status in statuses)
        before = rows[-1].number
