"""The store's logic, in the SQL that SQLite and PostgreSQL both speak."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from tickwork.components.events import FORMAT, ROOT, AgentSpawned, Event
from tickwork.runtime.errors import StoreError, UnknownRun
from tickwork.runtime.placement import CLUSTER
from tickwork.runtime.store import accounts, histories, shared
from tickwork.runtime.store.database import value_lists
from tickwork.runtime.store.legacy import add_code
from tickwork.runtime.store.rows import END, Listing, Wakeup, Write, unpack

P = ParamSpec("P")
S = TypeVar("S", bound="Store")
T = TypeVar("T")

MOST_IDS = 500  # One statement names at most this many ids.
PAGE_BYTES = 128_000  # A reader holds about this much of a journal at a time.
SWEPT_BYTES = 4_000_000  # One transaction of a sweep frees about this much.
DELETED = -1  # A run has this `seq` from its deletion until its rows have been swept.
# Each row of these tables belongs to the run in its column `run`.
_TABLES_OF_RUNS = (
    "journal",
    "states",
    "inbox",
    "uses",
    "turns",
    "wakeups",
    "shared_regions",
    "shared_results",
    "ledger",
)
_UNUSED = "NOT EXISTS (SELECT 1 FROM uses WHERE uses.digest = documents.digest)"
_CACHED = (
    "FROM states JOIN journal ON journal.run = states.run AND journal.seq = states.seq "
    "AND journal.checksum = last_commit WHERE states.run = ? AND version = ?"
)


def check_format(name: object, version: int) -> int:
    if version > FORMAT:
        raise StoreError(
            f"{name} has store format {version}, and this version of Tickwork reads up "
            f"to {FORMAT}. Upgrade Tickwork; the store was not changed."
        )
    return version


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _first_rows(rows: list[tuple[T, int]], most: int) -> list[tuple[T, int]]:
    """Return the first rows of a key and a size, until their sizes add up to `most`."""
    for count, (_, size) in enumerate(rows, 1):
        most = most - size
        if most <= 0:
            return rows[:count]
    return rows


def transaction(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Run a store's method in one transaction. It may be run several times, and commits once."""
    return lambda store, /, *args, **named: store._write(lambda: method(store, *args, **named))


class Store(ABC):
    """One world's connection. Its methods block, and are called from one thread, in order.

    A run's row names its owner and its last event. A write that has either wrong is refused.
    """

    shared: bool  # Whether other worlds can reach the store.
    name: str  # What error messages call the store.
    file: str = ""  # The store's real path, if it is a file.
    # The `time.monotonic` at which the world began to close. The world's thread sets it.
    closing_since: float | None = None
    # This world's name as an owner.
    _me: str
    _BYTES = "BLOB"
    _JOINED = "group_concat"  # The aggregate function that joins texts.
    # The clause that locks rows, for a database whose transactions do not lock all of it.
    _FOR_UPDATE = ""

    @abstractmethod
    def _write(self, work: Callable[[], T]) -> T:
        """Run `work` in a transaction, perhaps several times, and commit it once."""

    @abstractmethod
    def _read(self, work: Callable[[], T]) -> T:
        """Run `work`, which changes nothing, with no transaction around it."""

    @abstractmethod
    def _rows(self, query: str, *values: object) -> list[Any]: ...

    @abstractmethod
    def _each(self, query: str, rows: Sequence[Sequence[object]]) -> None:
        """Run a statement for each row. Its only placeholders are those of one `VALUES (…)`."""

    def reading(
        self, work: Callable[Concatenate["Store", P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        """Call a function that reads the store."""
        return self._read(lambda: work(self, *args, **named))

    def writing(
        self, work: Callable[Concatenate["Store", P], T], *args: P.args, **named: P.kwargs
    ) -> T:
        """Call a function in one transaction. It may be called several times, and commits once."""
        return self._write(lambda: work(self, *args, **named))

    def _owner(self) -> str:
        """Return this world's name, after making sure that others can tell it is alive."""
        return self._me

    @abstractmethod
    def _alive(self, owner: str | None) -> bool: ...

    def _lock_documents(self, *, alone: bool) -> None:  # noqa: B027
        """Keep a commit that needs a document apart from a deletion that finds it unused."""

    def _run_rows(self, query: str, ids: Sequence[str]) -> list[Any]:
        return self._rows(query + self._FOR_UPDATE, *ids)

    def _lock_runs(self, ids: Iterable[str]) -> dict[str, tuple[int, str | None]]:
        """Lock the runs until the commit. Return the last event and the owner of each, by id."""
        wanted = sorted(set(ids))
        found = {}
        for marks, some in value_lists(wanted):
            query = f"SELECT id, seq, owner FROM runs WHERE id IN ({marks}) ORDER BY id"
            for id, seq, owner in self._run_rows(query, some):
                found[id] = (seq, owner)
        return found

    def _lock_unowned(self, ids: Iterable[str]) -> dict[str, int]:
        """Lock the runs, and return the last event of each one that no live world owns."""
        runs = self._lock_runs(ids)
        owners = {owner for _, owner in runs.values()}
        alive = {owner for owner in owners if self._alive(owner)}
        return {id: seq for id, (seq, owner) in runs.items() if owner not in alive}

    def _add_runs(self, ids: Iterable[str], owner: str | None) -> None:
        query = "INSERT INTO runs (id, owner) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._each(query, [(id, owner) for id in ids])

    def _add_and_lock(
        self, new: Sequence[str], owner: str | None, others: Iterable[str] = ()
    ) -> dict[str, tuple[int, str | None]]:
        """Add the new runs and lock all. A new run replaces a deleted one that has its id."""
        self._add_runs(new, owner)
        runs = self._lock_runs([*new, *others])
        reused = [id for id in new if id in runs and runs[id][0] == DELETED]
        if reused:
            self._remove(reused)
            self._add_runs(reused, owner)
            runs |= self._lock_runs(reused)
        return runs

    def _own(self, ids: Iterable[str]) -> None:
        self._each(
            "INSERT INTO runs (id, owner) VALUES (?, ?) "
            "ON CONFLICT (id) DO UPDATE SET owner = excluded.owner",
            [(id, self._owner()) for id in ids],
        )

    @transaction
    def commit(
        self,
        writes: Sequence[Write],
        documents: Mapping[str, bytes],
        postings: Sequence[accounts.Posting] = (),
    ) -> list[str]:
        """Write all at once, durably. Return the runs that were left out for a change of owner."""
        me = self._owner()
        kept = []
        lost = []
        first_commits = {
            write.run: histories.split(write.events) for write in writes if not write.after
        }
        if documents or any(history for _, history in first_commits.values()):
            self._lock_documents(alone=False)
        if documents:
            query = "INSERT INTO documents VALUES (?, ?) ON CONFLICT DO NOTHING"
            self._each(query, sorted(documents.items()))
        runs = self._add_and_lock(list(first_commits), me, (write.run for write in writes))
        for write in writes:
            if runs.get(write.run) == (write.after, me):
                runs[write.run] = (write.seq, None if write.release else me)
                kept.append(write)
            else:
                lost.append(write.run)
        self._each(
            "INSERT INTO runs (seq, status, info, owner, id) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET seq = excluded.seq, status = excluded.status, "
            "info = coalesce(excluded.info, runs.info), owner = excluded.owner",
            [(w.seq, w.status, w.info, None if w.release else me, w.run) for w in kept],
        )
        commits = []
        for write in kept:
            events, history = (write.events, []) if write.after else first_commits[write.run]
            if history:
                digest = histories.add(self._rows, history)
                self._rows("UPDATE runs SET history = ? WHERE id = ?", digest, write.run)
            if write.seq > write.after:
                commits.append((write.run, write.seq, zlib.crc32(events), events))
        self._each("INSERT INTO journal VALUES (?, ?, ?, ?)", commits)
        self._each(
            "INSERT INTO uses VALUES (?, ?) ON CONFLICT DO NOTHING",
            [(write.run, digest) for write in kept for digest in write.uses],
        )
        self._each(
            "DELETE FROM inbox WHERE number IN (VALUES (?))",
            [(number,) for write in kept for number in write.obeyed],
        )
        self._set_wakeups([(w.run, w.wake_at, w.needs) for w in kept if w.wake_at is not None])
        shared.commit(self, (event for write in kept for event in write.shared))
        charges = [charge for write in kept for charge in write.charges]
        if charges or postings:
            accounts.commit(self, charges, postings)
        return lost

    def _set_wakeups(self, rows: Sequence[tuple[str, float, str | None]]) -> None:
        """Keep each run's time and needs. A time of 0 removes the run's row.

        A world that does not know a run's needs can change its row, but cannot add one.
        """
        if not rows:
            return
        self._each(
            "INSERT INTO wakeups VALUES (?, ?, ?) ON CONFLICT (run) DO UPDATE SET "
            "due = excluded.due, needs = excluded.needs",
            [(run, due, needs) for run, due, needs in rows if due and needs is not None],
        )
        for run, due, needs in rows:
            if due and needs is None:
                self._rows("UPDATE wakeups SET due = ? WHERE run = ?", due, run)
        query = "DELETE FROM wakeups WHERE run IN (VALUES (?))"
        self._each(query, [(run,) for run, due, _ in rows if not due])

    def due_wakeups(self, since: float, until: float, id: str | None = None) -> list[Wakeup]:
        """Return the idle runs that became due between these times, if no other world owns them."""
        # With CROSS JOIN, SQLite starts from the few due rows and not from all the waiting runs.
        query = (
            "SELECT run, needs, owner FROM wakeups CROSS JOIN runs WHERE id = run AND due >= ? "
            "AND due <= ? AND seq > 0 AND status IN ('waiting', 'paused')"
        )
        values: list[object] = [since, until]
        if id:
            query += " AND run = ?"
            values.append(id)

        def work() -> list[Wakeup]:
            rows = self._rows(f"{query} ORDER BY due", *values)
            owners = {owner for _, _, owner in rows} - {self._me}
            others = set(filter(self._alive, owners))
            return [Wakeup(run, needs) for run, needs, owner in rows if owner not in others]

        return self._read(work)

    def index_old_wakeups(self) -> None:
        """Add the wake-ups that an earlier format kept only in the list of runs."""
        query = (
            "SELECT id, info FROM runs WHERE status IN ('waiting', 'paused') AND seq > 0 "
            "AND NOT EXISTS (SELECT 1 FROM wakeups WHERE run = id)"
        )
        rows = []
        for id, data in self._read(lambda: self._rows(query)):
            info = Listing(id, 0, data, False).read()
            if info and info.wake_at and info.host != CLUSTER.name:
                rows.append((id, info.wake_at, "systems"))
        if rows:
            insert = "INSERT INTO wakeups VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            self._write(lambda: self._each(insert, rows))

    @transaction
    def reserve(self, ids: Sequence[str]) -> list[bool]:
        """Own each id for a new run, and return for each whether it was free."""
        runs = self._add_and_lock(ids, None)
        free = {id for id, (seq, owner) in runs.items() if not (seq or self._alive(owner))}
        self._own(free)
        reserved = []
        for id in ids:
            reserved.append(id in free)
            free.discard(id)  # An id that is asked for twice is given only once.
        return reserved

    @transaction
    def claim(self, id: str) -> bool:
        """Own the run, unless a live world does. Raises UnknownRun."""
        seq, owner = self._lock_runs([id]).get(id, (0, None))
        if seq <= 0:
            raise UnknownRun(f"there is no run {id!r}")
        if owner != self._me:
            if self._alive(owner):
                return False
            self._own([id])
        return True

    def owned_by_another(self, id: str) -> bool:
        """Return whether a live world other than this one owns the run."""
        query = "SELECT owner FROM runs WHERE id = ?"
        return self._read(
            lambda: any(
                owner != self._me and self._alive(owner) for (owner,) in self._rows(query, id)
            )
        )

    @transaction
    def claim_unowned(self, ids: Sequence[str]) -> list[str]:
        """Own those of the runs that no live world owns, and return them."""
        free = [id for id, seq in self._lock_unowned(ids).items() if seq > 0]
        self._own(free)
        return free

    @transaction
    def release(self, id: str) -> None:
        """Give up the run, if this world owns it."""
        self._rows("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", id, self._me)

    def read(self, id: str, after: int = 0) -> list[Event]:
        """Return the run's events after this number. Raises UnknownRun."""
        return self._events(id, after)[0]

    def page(self, id: str, after: int) -> tuple[list[Event], bool]:
        """Return a run's next few whole commits, and whether more follow. Raises UnknownRun."""
        query = "SELECT seq, length(events) FROM journal WHERE run = ? AND seq > ? ORDER BY seq"
        sizes = self._read(lambda: self._rows(f"{query} LIMIT 100", id, after))
        if not sizes:
            return self._events(id, after)
        upto, _ = _first_rows(sizes, PAGE_BYTES)[-1]
        return self._events(id, after, upto)

    def _events(self, id: str, after: int, upto: int = END) -> tuple[list[Event], bool]:
        query = (
            f"SELECT runs.seq, format_1_upto, history, CAST(events AS {self._BYTES}), checksum "
            "FROM runs LEFT JOIN journal ON run = id AND journal.seq > ? AND journal.seq <= ? "
            "WHERE id = ? AND runs.seq > 0 ORDER BY journal.seq"
        )
        rows = self._read(lambda: self._rows(query, after, upto, id))
        if not rows:
            raise UnknownRun(f"there is no run {id!r}")
        last, format_1_upto, history = rows[0][:3]
        commits = (row[3:] for row in rows if row[3] is not None)
        events = unpack(id, commits, after, last, upto)
        for event in events[: max(format_1_upto - after, 0)]:
            add_code(event)
        if history:
            self._restore_history(id, events, history)
        return events, upto < last

    def _restore_history(self, id: str, events: list[Event], digest: str) -> None:
        """Put the history back into the root agent's first event, if that is one of these."""
        for event in events:
            if isinstance(event, AgentSpawned) and event.agent == ROOT:
                entries = self._read(lambda: histories.read(self._rows, digest))
                if entries is None:
                    raise StoreError(
                        f"the history that run {id} began with is damaged. Nothing was changed. "
                        "Restore the store from a backup."
                    )
                event.history = entries
                return

    def cached_state(self, id: str, version: str) -> bytes | None:
        """Return what `cache_state` kept, if it is intact and fits this version and journal."""
        query = f"SELECT CAST(data AS {self._BYTES}), states.checksum {_CACHED}"
        rows = self._read(lambda: self._rows(query, id, version))
        return next((data for data, checksum in rows if zlib.crc32(data) == checksum), None)

    def cached_extent(self, id: str, version: str) -> tuple[int, int]:
        """Return the cached state's last event and its size in bytes, or zeros if there is none."""
        query = f"SELECT states.seq, length(data) {_CACHED}"
        return next(iter(self._read(lambda: self._rows(query, id, version))), (0, 0))

    @transaction
    def cache_state(self, id: str, version: str, seq: int, data: bytes) -> None:
        """Keep a run's state as of the commit that ended with event `seq`."""
        self._lock_runs([id])
        self._rows("DELETE FROM states WHERE run = ?", id)
        query = "INSERT INTO states SELECT run, ?, seq, checksum, ?, ? FROM journal"
        self._rows(f"{query} WHERE run = ? AND seq = ?", version, zlib.crc32(data), data, id, seq)

    def task(self, id: str) -> str:
        """Return the run's whole task from its first commit, or "" if the run is gone."""
        query = (
            f"SELECT CAST(events AS {self._BYTES}), checksum FROM journal "
            "WHERE run = ? ORDER BY seq LIMIT 1"
        )
        events = unpack(id, self._read(lambda: self._rows(query, id)), 0, 0)
        return next((event.task for event in events if isinstance(event, AgentSpawned)), "")

    def document(self, digest: str) -> bytes:
        query = "SELECT data FROM documents WHERE digest = ?"
        for (data,) in self._read(lambda: self._rows(query, digest)):
            return bytes(data)
        raise StoreError(f"the store {self.name} is damaged: document {digest} is missing")

    def listings(
        self,
        *,
        id: str | None = None,
        prefix: str = "",
        statuses: Sequence[str] = (),
        before: int | None = None,
        limit: int | None = None,
    ) -> list[Listing]:
        """Return the listings of runs, newest first. `prefix` is how their ids begin."""
        query = "SELECT id, number, info, owner FROM runs WHERE seq > 0"
        values = list[object](statuses)
        if statuses:
            query += f" AND status IN ({_marks(statuses)})"
        if prefix:
            query += " AND id >= ? AND id < ?"
            values += [prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)]
        for clause, value in (("id = ?", id), ("number < ?", before)):
            if value is not None:
                query += f" AND {clause}"
                values.append(value)
        query += " ORDER BY number DESC"
        if limit is not None:
            query += f" LIMIT {limit:d}"

        def work() -> list[Listing]:
            rows = self._rows(query, *values)
            alive = {owner: self._alive(owner) for owner in {row[3] for row in rows}}
            return [Listing(id, number, info, alive[owner]) for id, number, info, owner in rows]

        return self._read(work)

    @transaction
    def post(self, id: str, command: bytes) -> int:
        """Leave a command for the run's owner, and return its number."""
        self._lock_runs([id])  # The lock numbers a run's commands in the order of their commits.
        self._each("INSERT INTO inbox (run, command) VALUES (?, ?)", [(id, command)])
        return int(self._rows("SELECT max(number) FROM inbox WHERE run = ?", id)[0][0])

    def inbox(self, id: str | None = None) -> list[tuple[int, str, bytes]]:
        """Return the commands that wait for one run, or else for all of this world's runs."""
        where = "run = ?" if id else "(SELECT owner FROM runs WHERE runs.id = run) = ?"
        query = f"SELECT number, run, command FROM inbox WHERE {where} ORDER BY number"
        return self._read(lambda: self._rows(query, id or self._me))

    @transaction
    def delete(self, ids: Sequence[str], even_waiting: bool = False) -> list[str]:
        """Delete those of the runs that no live world owns. `sweep` then frees their room.

        With `even_waiting`, a run that is waiting is deleted whoever owns it.
        """
        free = {id for id, seq in self._lock_unowned(ids).items() if seq != DELETED}
        if even_waiting and ids:
            query = f"SELECT id FROM runs WHERE id IN ({_marks(ids)}) AND status = 'waiting'"
            free |= {id for (id,) in self._rows(f"{query} AND seq > 0", *ids)}
        query = f"UPDATE runs SET seq = {DELETED}, owner = NULL WHERE id IN (VALUES (?))"
        self._each(query, [(id,) for id in free])
        return [id for id in dict.fromkeys(ids) if id in free]

    def sweep(self) -> Iterator[bool]:
        """Remove the rows of deleted runs, and unused documents. Each step is a short transaction.

        It may be given up at any step, and the next sweep does the rest. The newest rows go first,
        since they are at the end of a file, which then shrinks without moving anything.
        """
        query = f"SELECT id FROM runs WHERE seq = {DELETED} ORDER BY number DESC"
        ids = [id for (id,) in self._read(lambda: self._rows(query))]
        done = 0
        while done < len(ids):
            done += self._sweep_runs(ids[done : done + 100])
            yield True
            yield from self._shrink()
        parts = self._read(lambda: histories.unused(self._rows))
        while parts:
            parts = self._sweep_histories(parts)
            yield True
            yield from self._shrink()
        unused = f"SELECT digest, length(data) FROM documents WHERE {_UNUSED} ORDER BY digest"
        documents = self._read(lambda: self._rows(unused))
        done = 0
        while some := _first_rows(documents[done : done + MOST_IDS], SWEPT_BYTES):
            self._sweep_documents([digest for digest, _ in some])
            done += len(some)
            yield True
            yield from self._shrink()
        yield from self._shrink()
        self._tidy()

    @transaction
    def _sweep_runs(self, ids: Sequence[str]) -> int:
        """Remove rows of these deleted runs, in order. Return how many runs are finished."""
        runs = self._lock_runs(ids)
        room = SWEPT_BYTES
        done = 0
        # A new run may have taken one of the ids since the sweep began.
        deleted = {id for id, (seq, _) in runs.items() if seq == DELETED}
        query = "SELECT seq, length(events) FROM journal WHERE run = ? ORDER BY seq DESC LIMIT ?"
        for id in ids:
            sizes = _first_rows(self._rows(query, id, MOST_IDS), room) if id in deleted else []
            room -= sum(size for _, size in sizes)
            if room <= 0 or len(sizes) == MOST_IDS:
                self._rows("DELETE FROM journal WHERE run = ? AND seq >= ?", id, sizes[-1][0])
                break
            done += 1
        self._remove([id for id in ids[:done] if id in deleted])
        return done

    def _remove(self, ids: Sequence[str]) -> None:
        rows = [(id,) for id in ids]
        regions = "SELECT id FROM shared_regions WHERE run IN (VALUES (?))"
        self._each(f"DELETE FROM shared_entries WHERE region IN ({regions})", rows)
        for table in _TABLES_OF_RUNS:
            self._each(f"DELETE FROM {table} WHERE run IN (VALUES (?))", rows)
        self._each("DELETE FROM runs WHERE id IN (VALUES (?))", rows)

    @transaction
    def _sweep_histories(self, digests: list[str]) -> list[str]:
        """Delete some of these parts of histories, and return those that are left to look at."""
        self._lock_documents(alone=True)
        room = SWEPT_BYTES
        for count, (left, size) in enumerate(histories.remove(self._rows, digests), 1):
            room -= size
            if room <= 0 or count == MOST_IDS:
                return left
        return []

    @transaction
    def _sweep_documents(self, digests: Sequence[str]) -> None:
        self._lock_documents(alone=True)
        query = f"DELETE FROM documents WHERE digest IN ({_marks(digests)}) AND {_UNUSED}"
        self._rows(query, *digests)

    def make_room(self) -> None:  # noqa: B027
        """Free the room that deleting needs, in case the disk is full."""

    def _shrink(self) -> Iterator[bool]:
        """Give free room back to the disk, in steps like those of `sweep`."""
        return iter(())

    @abstractmethod
    def _tidy(self) -> None:
        """Finish a sweep."""

    @abstractmethod
    def close(self) -> None:
        """Give up every run."""
