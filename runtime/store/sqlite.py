"""The SQLite store."""

import json
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from tickwork.components.events import FORMAT
from tickwork.runtime.errors import StoreError
from tickwork.runtime.log import notice
from tickwork.runtime.store import legacy, spare_room, tables
from tickwork.runtime.store.accounts import Posting
from tickwork.runtime.store.rows import Write
from tickwork.runtime.store.sql import Store, check_format

T = TypeVar("T")

APPLICATION_ID = 0x5469636B  # "Tick"
BUSY_SECONDS = 5  # A longer wait for another process's lock is reported.
CLOSING_SECONDS = 10  # A world that is closing waits this long for such a lock.
LOCKED = (
    "Another process has the store locked, so this one is waiting. "
    "If that process is suspended, as by Ctrl-Z, continue it or end it."
)
# sqlite3 gives up the interpreter's lock for each row that it reads or writes, and a busy
# event loop is slow to give it back. So a commit reads one row, and writes this many at a time.
# More would cost memory, since a prepared statement keeps a copy of its last values.
MOST_ROWS = 64
VACUUMED_PAGES = 500  # The most pages that one transaction gives back to the disk.
PAGE_SIZE = 8192  # The row of one step would fill a smaller page by itself.

# The statements that bring a store from each format to the next, starting from an empty file.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, owner TEXT,
            seq INTEGER NOT NULL DEFAULT 0, status TEXT, info BLOB)""",
        """CREATE TABLE journal (
            run TEXT NOT NULL, seq INTEGER NOT NULL, checksum INTEGER NOT NULL,
            events BLOB NOT NULL, UNIQUE (run, seq))""",
        "CREATE TABLE documents (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
        "CREATE TABLE uses (run TEXT, digest TEXT, PRIMARY KEY (run, digest)) WITHOUT ROWID",
        """CREATE TABLE inbox (
            number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, command BLOB NOT NULL)""",
    ),
    (
        """CREATE TABLE states (
            run TEXT PRIMARY KEY, version TEXT NOT NULL, seq INTEGER NOT NULL,
            last_commit INTEGER NOT NULL, checksum INTEGER NOT NULL, data BLOB NOT NULL)""",
        "CREATE INDEX uses_by_digest ON uses (digest)",
    ),
    (
        "ALTER TABLE runs ADD COLUMN history TEXT",
        "ALTER TABLE runs ADD COLUMN format_1_upto INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX runs_by_history ON runs (history) WHERE history IS NOT NULL",
        """CREATE TABLE histories (
            digest TEXT PRIMARY KEY, parent TEXT, checksum INTEGER NOT NULL, data BLOB NOT NULL)""",
        "CREATE INDEX histories_by_parent ON histories (parent)",
        """CREATE TABLE turns (
            number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, request TEXT NOT NULL,
            variant TEXT NOT NULL DEFAULT '', attempt TEXT NOT NULL DEFAULT '',
            outcome TEXT NOT NULL DEFAULT '', after_seq INTEGER NOT NULL DEFAULT 0,
            upto_seq INTEGER NOT NULL DEFAULT 0, latest INTEGER NOT NULL DEFAULT 1,
            delivered INTEGER NOT NULL, sent TEXT, holder TEXT, created REAL NOT NULL DEFAULT 0)""",
        "CREATE INDEX turns_by_run ON turns (run, latest)",
        "CREATE INDEX turns_by_request ON turns (request, delivered)",
        "CREATE INDEX turns_by_outcome ON turns (outcome, latest)",
        "CREATE INDEX turns_by_outcome_and_variant ON turns (outcome, latest, variant)",
        # A run that began in format 1 has no prompt edition in its first event.
        """UPDATE runs SET format_1_upto = seq WHERE seq > 0 AND (
            SELECT CAST(events AS TEXT) FROM journal WHERE run = id ORDER BY journal.seq LIMIT 1)
            NOT GLOB '*"edition":[0-9],"run":*'""",
        # Each open conversation of /v1 gets a row, under the topic that its metadata has.
        """INSERT INTO turns (run, request, delivered)
            SELECT id, 'topic ' || topic, 1 FROM (
                SELECT id, number, CASE WHEN json_valid(CAST(info AS TEXT))
                    THEN json_extract(CAST(info AS TEXT), '$.metadata.chat') END AS topic
                FROM runs WHERE seq > 0 AND status IN ('running', 'waiting', 'paused'))
            WHERE topic IS NOT NULL ORDER BY number""",
    ),
)


@cache
def _for_rows(query: str, count: int) -> str:
    """Return the statement with its one `(?, …)` repeated for this many rows."""
    before, marks, after = re.split(r"(\(\?[?, ]*\))", query)
    return before + ",".join([marks] * count) + after


class SqliteStore(Store):
    """A store in a file or in memory.

    A world shows that it is alive by locking a file of its own. The system frees that lock if the
    world's process dies.
    """

    def __init__(self, path: Path | None) -> None:
        self.shared = path is not None
        self._path = path
        self._me = os.urandom(8).hex()
        self.name = str(path or "in memory")
        self.file = os.path.realpath(path) if path else ""
        self._lock: sqlite3.Connection | None = None
        self._unchecked_bytes = 0  # The bytes committed since the spare room was checked.
        with self._explained():
            if path and path.is_dir():
                raise StoreError(f"{path} is a folder. Name a file, such as {path / 'runs.db'}.")
            if path and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
            self._db = sqlite3.connect(
                path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None
            )
            try:
                self._read(self._open)
            except BaseException:
                self._db.close()
                raise

    def _open(self) -> None:
        db = self._db
        outdated = self._format() < FORMAT
        if not self._format():  # These two can be chosen only in a new file.
            db.execute(f"PRAGMA page_size = {PAGE_SIZE}")
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        # This is the default of 2,000 KiB, which the larger page size would otherwise double.
        db.execute("PRAGMA cache_size = -2000")
        # Without this, a statement with many rows writes a temporary file.
        db.execute("PRAGMA temp_store = MEMORY")
        if self._path:
            with suppress(OSError):  # The file tools also recognise a store by this folder.
                self._lock_path(self._me).parent.mkdir(exist_ok=True)
        if self._path and self._format() == 2:
            legacy.remove_recall_index(self.file)
        if outdated or self._missing_tables():
            with self._transaction():
                for statements in MIGRATIONS[self._format() :]:
                    for statement in statements:
                        db.execute(statement)
                for statement in self._missing_tables():
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")

    def _missing_tables(self) -> list[str]:
        return tables.missing([name for (name,) in self._rows("SELECT name FROM sqlite_master")])

    def _format(self) -> int:
        application, version, has_tables = self._db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and (application or has_tables):
            raise StoreError(f"{self._path} is some other program's database. Name another file.")
        return check_format(self.name, version)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            advice = "Check that it is writable and that its disk has room, then resume."
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                advice = "It is damaged, or is not a store. Restore a backup, or move it aside."
            raise StoreError(f"the store {self.name} failed: {error}. {advice}") from error

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    def _write(self, work: Callable[[], T]) -> T:
        def attempt() -> T:
            with self._transaction():
                return work()

        return self._read(attempt)

    def _read(self, work: Callable[[], T]) -> T:
        """Wait for a lock until the world closes, since giving up loses what tools have done."""
        began = time.monotonic()
        said = False
        with self._explained():
            while True:
                try:
                    return work()
                except sqlite3.OperationalError as error:
                    name = getattr(error, "sqlite_errorname", "")
                    if not name.startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL")):
                        raise
                if self.closing_since and time.monotonic() > self.closing_since + CLOSING_SECONDS:
                    # The calls that are queued behind this one must not wait either.
                    self._db.execute("PRAGMA busy_timeout = 0")
                    raise StoreError(
                        f"another process kept the store {self.name} locked while the world closed."
                    )
                if not said and time.monotonic() - began >= BUSY_SECONDS:
                    notice(LOCKED, store=self.name)
                    said = True
                time.sleep(0.01)  # Some statements do not wait for a lock by themselves.

    def _rows(self, query: str, *values: object) -> list[Any]:
        return self._db.execute(query, values).fetchall()

    def _each(self, query: str, rows: Sequence[Sequence[object]]) -> None:
        done = 0
        while done < len(rows):
            # Each count is a statement to prepare and keep, so only powers of two are used.
            left = len(rows) - done
            count = min(1 << (left.bit_length() - 1), MOST_ROWS)
            values = list(chain.from_iterable(rows[done : done + count]))
            self._db.execute(_for_rows(query, count), values)
            done += count

    def _run_rows(self, query: str, ids: Sequence[str]) -> list[Any]:
        whole = f"SELECT json_group_array(json_array(id, seq, owner)) FROM ({query})"
        return list(json.loads(self._rows(whole, *ids)[0][0]))

    def commit(
        self,
        writes: Sequence[Write],
        documents: Mapping[str, bytes],
        postings: Sequence[Posting] = (),
    ) -> list[str]:
        lost = super().commit(writes, documents, postings)
        self._unchecked_bytes += PAGE_SIZE + sum(len(write.events) for write in writes)
        self._unchecked_bytes += sum(map(len, documents.values()))
        if self._path and self._unchecked_bytes >= spare_room.STEP // 4:
            self._unchecked_bytes = 0
            spare_room.keep(self.file)
        return lost

    def make_room(self) -> None:
        if self._path and spare_room.release_if_full(self.file):
            self._try("PRAGMA wal_checkpoint(TRUNCATE)")

    def _lock_path(self, owner: str) -> Path:
        return Path(f"{self.file}-owners", owner)

    def _owner(self) -> str:
        if self._path and not self._lock:
            self._lock_path(self._me).parent.mkdir(exist_ok=True)
            lock = sqlite3.connect(self._lock_path(self._me), isolation_level=None)
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            self._lock = lock
        return self._me

    def _alive(self, owner: str | None) -> bool:
        if owner is None or owner == self._me:
            return owner is not None
        path = self._lock_path(owner)
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=0, uri=True)) as probe:
                probe.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        path.unlink(missing_ok=True)
        return False

    def _shrink(self) -> Iterator[bool]:
        """Give free pages back now. SQLite gets slower at it as its list of them grows."""
        while self._read(lambda: self._rows("PRAGMA freelist_count"))[0][0]:
            shrinks = self._rows("PRAGMA auto_vacuum")[0][0]
            if not (shrinks and self._try(f"PRAGMA incremental_vacuum({VACUUMED_PAGES})")):
                return
            yield True

    def _tidy(self) -> None:
        self._try("PRAGMA wal_checkpoint(TRUNCATE)")

    def _try(self, statement: str) -> bool:
        """Run a statement and return True, or else leave it to the next sweep if it must wait."""
        try:
            with self._explained(), suppress(sqlite3.OperationalError):
                self._db.executescript(f"PRAGMA busy_timeout = 1000; {statement}")
                return True
            return False
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def close(self) -> None:
        self._db.close()
        if self._lock:
            self._lock.close()
            with suppress(OSError):
                self._lock_path(self._me).unlink()
