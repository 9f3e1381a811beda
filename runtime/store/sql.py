"""The store's logic, in the SQL that SQLite and PostgreSQL both speak."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from tickwork.components.events import FORMAT, ROOT, AgentSpawned, Event
from tickwork.runtime.errors import StoreError, UnknownRun
from tickwork.runtime.store import histories
from tickwork.runtime.store.legacy import add_code
from tickwork.runtime.store.rows import END, Listing, Write, unpack

P = ParamSpec("P")
S = TypeVar("S", bound="Store")
T = TypeVar("T")

MOST_IDS = 500  # in one statement
PAGE_BYTES = 128_000  # of a journal, which a reader holds at a time
SWEPT_BYTES = 4_000_000  # freed by one transaction
DELETED = -1  # the `seq` of a run that is gone, though some of its rows are still to be swept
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
    """The first of these keys and sizes, up to the one that brings their sum to `most`."""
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

    shared: bool  # whether other worlds can reach it
    name: str  # for messages
    file: str = ""  # its real path, if it is a file
    closing_since: float | None = None  # by `time.monotonic`; set from the world's thread
    _me: str
    _BYTES = "BLOB"
    _FOR_UPDATE = ""  # where a transaction does not lock the whole database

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

    def _owner(self) -> str:
        """This world's name, once others can tell that it is alive."""
        return self._me

    @abstractmethod
    def _alive(self, owner: str | None) -> bool: ...

    def _lock_documents(self, *, alone: bool) -> None:  # noqa: B027
        """Keep a commit that needs a document apart from a deletion that finds it unused."""

    def _run_rows(self, query: str, ids: Sequence[str]) -> list[Any]:
        return self._rows(query + self._FOR_UPDATE, *ids)

    def _lock_runs(self, ids: Iterable[str]) -> dict[str, tuple[int, str | None]]:
        """The last event and the owner of those that exist, locked until the commit."""
        wanted = sorted(set(ids))
        found = {}
        for start in range(0, len(wanted), MOST_IDS):
            some = wanted[start : start + MOST_IDS]
            # Each length is a statement to prepare and keep, so only powers of two are used.
            some += some[-1:] * ((1 << (len(some) - 1).bit_length()) - len(some))
            query = f"SELECT id, seq, owner FROM runs WHERE id IN ({_marks(some)}) ORDER BY id"
            for id, seq, owner in self._run_rows(query, some):
                found[id] = (seq, owner)
        return found

    def _add_runs(self, ids: Iterable[str], owner: str | None) -> None:
        query = "INSERT INTO runs (id, owner) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._each(query, [(id, owner) for id in ids])

    def _add_and_lock(
        self, new: Sequence[str], owner: str | None, others: Iterable[str] = ()
    ) -> dict[str, tuple[int, str | None]]:
        """A new run may have the id of a deleted one that has not been swept yet."""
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
    def commit(self, writes: Sequence[Write], documents: Mapping[str, bytes]) -> list[str]:
        """Write all at once, durably. Gives the runs that were left out, having a new owner."""
        me = self._owner()
        kept = []
        lost = []
        first_commits = {one.run: histories.split(one.events) for one in writes if not one.after}
        if documents or any(history for _, history in first_commits.values()):
            self._lock_documents(alone=False)
        if documents:
            query = "INSERT INTO documents VALUES (?, ?) ON CONFLICT DO NOTHING"
            self._each(query, sorted(documents.items()))
        runs = self._add_and_lock(list(first_commits), me, (one.run for one in writes))
        for one in writes:
            if runs.get(one.run) == (one.after, me):
                runs[one.run] = (one.seq, None if one.release else me)
                kept.append(one)
            else:
                lost.append(one.run)
        self._each(
            "INSERT INTO runs (seq, status, info, owner, id) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET seq = excluded.seq, status = excluded.status, "
            "info = coalesce(excluded.info, runs.info), owner = excluded.owner",
            [(w.seq, w.status, w.info, None if w.release else me, w.run) for w in kept],
        )
        commits = []
        for one in kept:
            events, history = (one.events, []) if one.after else first_commits[one.run]
            if history:
                digest = histories.add(self._rows, history)
                self._rows("UPDATE runs SET history = ? WHERE id = ?", digest, one.run)
            if one.seq > one.after:
                commits.append((one.run, one.seq, zlib.crc32(events), events))
        self._each("INSERT INTO journal VALUES (?, ?, ?, ?)", commits)
        self._each(
            "INSERT INTO uses VALUES (?, ?) ON CONFLICT DO NOTHING",
            [(one.run, digest) for one in kept for digest in one.uses],
        )
        self._each(
            "DELETE FROM inbox WHERE number IN (VALUES (?))",
            [(number,) for one in kept for number in one.obeyed],
        )
        return lost

    @transaction
    def reserve(self, ids: Sequence[str]) -> list[bool]:
        """Own each id for a new run, unless it is taken."""
        runs = self._add_and_lock(ids, None)
        free = {id for id, (seq, owner) in runs.items() if not (seq or self._alive(owner))}
        self._own(free)
        return [id in free and runs.pop(id, None) is not None for id in ids]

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

    @transaction
    def claim_unowned(self, ids: Sequence[str]) -> list[str]:
        """Own those of the runs that no live world owns, and return them."""
        runs = self._lock_runs(ids)
        alive = {owner: self._alive(owner) for owner in {owner for _, owner in runs.values()}}
        free = [id for id, (seq, owner) in runs.items() if seq > 0 and not alive[owner]]
        self._own(free)
        return free

    @transaction
    def release(self, id: str) -> None:
        """Give up the run, if this world owns it."""
        self._rows("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", id, self._me)

    def read(self, id: str, after: int = 0) -> list[Event]:
        """The run's events. Raises UnknownRun."""
        return self._events(id, after)[0]

    def page(self, id: str, after: int) -> tuple[list[Event], bool]:
        """The next few whole commits of a run, and whether more follow. Raises UnknownRun."""
        query = "SELECT seq, length(events) FROM journal WHERE run = ? AND seq > ? ORDER BY seq"
        sizes = self._read(lambda: self._rows(f"{query} LIMIT 100", id, after))
        return self._events(id, after, _first_rows(sizes, PAGE_BYTES)[-1][0] if sizes else END)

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
        """What `cache_state` kept, if it is intact and belongs to this version and this journal."""
        query = f"SELECT CAST(data AS {self._BYTES}), states.checksum {_CACHED}"
        rows = self._read(lambda: self._rows(query, id, version))
        return next((data for data, checksum in rows if zlib.crc32(data) == checksum), None)

    def cached_extent(self, id: str, version: str) -> tuple[int, int]:
        """The last event that the cached state includes, and its size in bytes; or zeros."""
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
        """The run's whole task, which is in its first commit. It is empty if the run is gone."""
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
        """Runs, newest first. `prefix` is how their ids begin."""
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
        query += " ORDER BY number DESC" + ("" if limit is None else f" LIMIT {limit:d}")

        def work() -> list[Listing]:
            rows = self._rows(query, *values)
            alive = {owner: self._alive(owner) for owner in {row[3] for row in rows}}
            return [Listing(id, number, info, alive[owner]) for id, number, info, owner in rows]

        return self._read(work)

    @transaction
    def post(self, id: str, command: bytes) -> int:
        """Leave a command for the run's owner."""
        self._lock_runs([id])  # so that one run's commands are numbered in order of commit
        self._each("INSERT INTO inbox (run, command) VALUES (?, ?)", [(id, command)])
        return int(self._rows("SELECT max(number) FROM inbox WHERE run = ?", id)[0][0])

    def inbox(self, id: str | None = None) -> list[tuple[int, str, bytes]]:
        """The commands that wait for one run, or else for all of this world's."""
        where = "run = ?" if id else "(SELECT owner FROM runs WHERE runs.id = run) = ?"
        query = f"SELECT number, run, command FROM inbox WHERE {where} ORDER BY number"
        return self._read(lambda: self._rows(query, id or self._me))

    @transaction
    def delete(self, ids: Sequence[str], even_waiting: bool = False) -> list[str]:
        """Delete those of the runs that no live world owns. `sweep` then frees their room.

        With `even_waiting`, a run that is waiting is deleted whoever owns it.
        """
        runs = self._lock_runs(ids)
        alive = {owner: self._alive(owner) for owner in {owner for _, owner in runs.values()}}
        free = {id for id, (seq, owner) in runs.items() if seq != DELETED and not alive[owner]}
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
        """Gives how many of the first of them are finished with."""
        runs = self._lock_runs(ids)
        room = SWEPT_BYTES
        done = 0
        deleted = {id for id, (seq, _) in runs.items() if seq == DELETED}  # and not used again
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
        for table in ("journal", "states", "inbox", "uses", "turns"):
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
