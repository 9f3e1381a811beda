"""What `recall` searches: a run's entries, copied from its journal into a private database.

All that it knows is in that database, which changes in whole transactions. So another process can
go on with the same file, whenever this one stops.
"""

import json
import secrets
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import msgspec

from tickwork.blueprints.regions import CONVERSATION, INSTRUCTIONS
from tickwork.components import events as ev
from tickwork.components.entries import Entry
from tickwork.runtime.recall.archive_records import Field, Record, record_of

T = TypeVar("T")

SCAN_LIMIT = 100_000  # characters; up to here, a scan is about as quick as an index
ROW_COST = 300  # scanning one more text takes as long as this many more characters
# sqlite3 gives up the interpreter's lock for each statement, and a busy event loop is slow to give
# it back. So many rows are read as one, and this many are written at a time.
MOST_ROWS = 240
# `texts` repeats `records` in folded form, so that SQLite can check a match without Python.
SCHEMA = """
CREATE TABLE IF NOT EXISTS head (one INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS agents (name TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS records (agent TEXT, id INTEGER, data BLOB, UNIQUE (agent, id));
CREATE TABLE IF NOT EXISTS texts (
    part INTEGER, id INTEGER, region TEXT, text TEXT, UNIQUE (part, id));
"""
# It only says which texts have each run of three characters. The texts themselves are then checked.
INDEX = "fts5(text, content='', columnsize=0, detail=none, tokenize='trigram case_sensitive 1')"
LEAF_BYTES = 700  # a search skips whole leaves but reads through one, so the usual 4,050 is slow

_SOURCES = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("archive*.py"))))
VERSION = f"{sqlite3.sqlite_version} {sha256(_SOURCES or secrets.token_bytes()).hexdigest()}"


class Untrusted(sqlite3.DatabaseError):
    """The archive is damaged, or was made by other code or from another journal."""


class _Head(msgspec.Struct, array_like=True):
    label: str
    seq: int = 0
    at: float = 0.0
    parts: int = 0


class _Part(msgspec.Struct, array_like=True):
    """One field of one agent. Each large one has its own index, so no search reads another's."""

    number: int
    tail: int = 0  # the index has the ids below this one, and the rest are scanned
    tail_size: int = 0


class _Agent(msgspec.Struct, array_like=True):
    reply: Entry | None = None  # its latest
    next_id: int = 0
    parts: dict[Field, _Part] = {}


def _seal(value: object) -> bytes:
    """With a checksum, since SQLite notices only damage to its own structures."""
    data = msgspec.msgpack.encode(value)
    return zlib.crc32(data).to_bytes(4) + data


def _unseal(data: object, kind: type[T]) -> T:
    if not isinstance(data, bytes) or data[:4] != zlib.crc32(data[4:]).to_bytes(4):
        raise Untrusted("a checksum is wrong")
    try:
        return msgspec.msgpack.decode(data[4:], type=kind)
    except msgspec.MsgspecError as error:
        raise Untrusted(str(error)) from error


def _entry_in(event: ev.Event) -> Entry | None:
    return getattr(event, "summary" if isinstance(event, ev.EntriesRemoved) else "entry", None)


def _trigrams(terms: Iterable[str]) -> str:
    """Enough to cover each term, since each costs a lookup. Those between words are the rarest."""
    found = sorted(
        {
            term[at : at + 3]
            for term in terms
            for at in range(len(term) - 2)
            if at % 3 == 0 or at == len(term) - 3 or " " in term[at : at + 3]
        }
    )
    return " ".join('"' + one.replace('"', '""') + '"' for one in found)


@cache
def _can_index() -> bool:
    """SQLite has had the trigram tokenizer since 3.34. Without it, every search is a scan."""
    db = sqlite3.connect(":memory:")
    try:
        db.execute(f"CREATE VIRTUAL TABLE probe USING {INDEX}")
    except sqlite3.OperationalError:
        return False
    finally:
        db.close()
    return True


class Archive:
    """Its methods block. Call those that read inside `use`, which admits one thread at a time."""

    def __init__(self, place: Path | str = ":memory:", label: str = "") -> None:
        """The empty place is a temporary file, which SQLite makes only once its cache is full.

        A file that was made with another label is refused.
        """
        self._label = f"{VERSION} {label}"
        self._lock = threading.Lock()
        self._agents: dict[str, _Agent] = {}  # those that this transaction has read
        kept = isinstance(place, Path)
        self._db = sqlite3.connect(
            f"{place.as_uri()}?mode=rw" if isinstance(place, Path) else place,
            uri=kept,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=16,  # each holds on to the last rows that it wrote
        )
        weakref.finalize(self, self._db.close).atexit = False
        try:
            mode = f"PRAGMA journal_mode = {'WAL' if kept else 'MEMORY'}"
            self._db.executescript(f"{mode}; PRAGMA synchronous = NORMAL; BEGIN; {SCHEMA} COMMIT")
            head = self._head()
        except BaseException:
            self._db.close()
            raise
        # of the last event that it has
        self.seq = head.seq
        self.at = head.at

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def use(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._agents = {}
            yield

    def _head(self) -> _Head:
        rows = self._db.execute("SELECT data FROM head").fetchall()
        head = _unseal(rows[0][0], _Head) if rows else _Head(self._label)
        if head.label != self._label:
            raise Untrusted("it is of another run, or was made by other code")
        return head

    def _load(self, names: Iterable[str]) -> None:
        wanted = [name for name in names if name not in self._agents]
        if wanted:
            query = (
                "SELECT json_group_object(name, hex(data)) FROM agents "
                "WHERE name IN (SELECT value FROM json_each(?))"
            )
            found = json.loads(self._db.execute(query, (json.dumps(wanted),)).fetchall()[0][0])
            for name in wanted:
                known = name in found
                self._agents[name] = (
                    _unseal(bytes.fromhex(found[name]), _Agent) if known else _Agent()
                )

    def _write(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        for start in range(0, len(rows), MOST_ROWS):
            some = rows[start : start + MOST_ROWS]
            marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            values = [value for row in some for value in row]
            self._db.execute(f"INSERT OR REPLACE INTO {table} VALUES {marks}", values)

    def add(self, events: Sequence[ev.Event], index_from: float = 0) -> None:
        """Take in the events that follow `seq`.

        An agent with fewer entries than `index_from` is indexed only when it searches.
        """
        with self.use():
            head = self._head()  # the run's last owner may have added some since
            events = [event for event in events if event.seq > head.seq]
            if events:
                if events[0].seq != head.seq + 1:
                    raise Untrusted("it has lost events")
                self._add(events, head, index_from)
                head.seq = events[-1].seq
                head.at = events[-1].at
                self._write("head", [(1, _seal(head))])
        self.seq = head.seq
        self.at = head.at

    def _add(self, events: Sequence[ev.Event], head: _Head, index_from: float) -> None:
        records = self._records(events)
        texts = []
        for (name, id), record in records.items():
            agent = self._agents[name]
            agent.next_id = max(agent.next_id, id + 1)
            for where, text in record.fields().items():
                if text:
                    part = agent.parts.get(where)
                    if part is None:
                        head.parts += 1
                        part = agent.parts[where] = _Part(head.parts)
                    part.tail = min(part.tail, id)
                    part.tail_size += len(text) + ROW_COST
                    texts.append((part.number, id, record.region, text))
        self._write("records", [(*key, _seal(record)) for key, record in records.items()])
        self._write("texts", texts)
        for agent in self._agents.values():
            for part in agent.parts.values() if agent.next_id >= index_from else ():
                self._index(agent, part)
        self._write("agents", [(name, _seal(agent)) for name, agent in self._agents.items()])

    def _records(self, events: Sequence[ev.Event]) -> dict[tuple[str, int], Record]:
        """An entry keeps the first form that it had, unless a hook rewords it."""
        events = [one for one in events if _entry_in(one) or isinstance(one, ev.ReplyEdited)]
        self._load({event.agent for event in events})
        records: dict[tuple[str, int], Record] = {}
        for event in events:
            agent = self._agents[event.agent]
            entry = _entry_in(event)
            region = getattr(event, "region", None) or CONVERSATION
            edited = isinstance(event, ev.ReplyEdited) and event
            if edited:
                entry = agent.reply and agent.reply.reworded(edited.text)
            if entry is None or region == INSTRUCTIONS:
                continue
            if entry.kind == "assistant":
                agent.reply = msgspec.structs.replace(entry, reasoning=None)
            key = (event.agent, entry.id)
            if edited or not (key in records or (entry.id < agent.next_id and self.read(*key))):
                records[key] = record_of(event, region, entry, agent.reply)
        return records

    def _index(self, agent: _Agent, part: _Part) -> bool:
        """Index the tail if it is too long to scan, and say if it was.

        Ids are negated, since an index is much quicker to read forwards than backwards.
        """
        if part.tail_size <= SCAN_LIMIT or not _can_index():
            return False
        run = self._db.execute
        index = f"index{part.number}"
        if not part.tail:
            run(f"CREATE VIRTUAL TABLE IF NOT EXISTS {index} USING {INDEX}")
            run(f"INSERT INTO {index} ({index}, rank) VALUES ('pgsz', {LEAF_BYTES})")
        rows = "SELECT -id, text FROM texts WHERE part = ? AND id >= ? ORDER BY id DESC"
        run(f"INSERT INTO {index} (rowid, text) {rows}", (part.number, part.tail))
        part.tail = agent.next_id
        part.tail_size = 0
        return True

    def read(self, agent: str, id: int, hidden: Collection[str] = ()) -> Record | None:
        query = "SELECT data FROM records WHERE agent = ? AND id = ?"
        for (data,) in self._db.execute(query, (agent, id)):
            record = _unseal(data, Record)
            return None if record.region in hidden else record
        return None

    def find(
        self, name: str, where: Field, terms: Sequence[str], hidden: Collection[str], most: int
    ) -> list[int]:
        """The ids of an agent's newest entries whose field has all of these folded terms."""
        self._load([name])
        part = (agent := self._agents[name]).parts.get(where)
        if part is None:
            return []
        if self._index(agent, part):
            self._write("agents", [(name, _seal(agent))])
        tests = " AND region != ?" * len(hidden) + " AND instr(texts.text, ?)" * len(terms)

        def select(source: str, order: str, values: Sequence[object], limit: int) -> list[int]:
            query = f"SELECT id FROM {source} AND part = ?{tests} ORDER BY {order} LIMIT ?"
            rows = self._db.execute(query, [*values, part.number, *hidden, *terms, limit])
            return [id for (id,) in rows]

        match = _trigrams(terms)
        index = f"index{part.number}"
        tail = part.tail if match else 0
        ids = select("texts WHERE id >= ?", "id DESC", [tail], most)
        if tail and len(ids) < most:
            source = f"{index} CROSS JOIN texts ON id = -{index}.rowid WHERE {index} MATCH ?"
            ids += select(f"{source} AND +id < ?", f"{index}.rowid", [match, tail], most - len(ids))
        return ids
