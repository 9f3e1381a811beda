"""What a crash leaves behind."""

from tickwork.components.fold import restore
from tickwork.runtime.results import info_of
from tickwork.runtime.store.rows import Write, encode
from tickwork.runtime.store.sqlite import SqliteStore


def store_with(events, documents):
    """The store that a process leaves if it dies with just these events committed."""

    def opened():
        store, run = SqliteStore(None), restore("r", events)
        info, uses = encode(info_of(run)), tuple(documents)
        write = Write("r", 0, run.seq, encode(events), run.status, info, True, (), uses)
        assert store.commit([write], documents) == []
        return store

    return opened


def commit_ends(events):
    """How many events a store may hold after a crash. A tick's events are committed together."""
    return [n for n in range(1, len(events)) if events[n].at != events[n - 1].at]
