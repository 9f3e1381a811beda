"""The SQLite store."""

import os
import secrets
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tickwork.components.events import FORMAT, Event
from tickwork.runtime.errors import StoreError, UnknownRun
from tickwork.runtime.store.base import Listing, Write, unpack

APPLICATION_ID = 0x5469636B  # "Tick"
BUSY_SECONDS = 30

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
)


class SqliteStore:
    """Ownership is a lock on a file of the world's own, which the system frees if it dies."""

    def __init__(self, path: Path | None) -> None:
        self.shared, self._path, self._me = path is not None, path, secrets.token_hex(8)
        self._lock: sqlite3.Connection | None = None
        with self._explained():
            if path and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
            self._db = sqlite3.connect(path or ":memory:", BUSY_SECONDS, isolation_level=None)
            try:
                self._open()
            except BaseException:
                self._db.close()
                raise

    def _open(self) -> None:
        db = self._db
        outdated = self._format() < FORMAT
        if not self._format():
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # it can be chosen only in a new file
        deadline = time.monotonic() + BUSY_SECONDS
        while True:  # changing the journal mode does not wait for other connections by itself
            try:
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        db.execute("PRAGMA synchronous = FULL")
        if outdated:
            with self._transaction():
                for statements in MIGRATIONS[self._format() :]:
                    for statement in statements:
                        db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")

    def _format(self) -> int:
        application, version, tables = self._db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and (application or tables):
            raise StoreError(f"{self._path} is some other program's database. Name another file.")
        if version > FORMAT:
            raise StoreError(
                f"{self._path} has store format {version}, and this version of Tickwork reads up "
                f"to {FORMAT}. Upgrade Tickwork; the store was not changed."
            )
        return int(version)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            advice = "Check that it is writable and that its disk has room, then resume."
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                advice = "It is damaged, or no store. Restore it from a backup, or move it aside."
            raise StoreError(
                f"the store {self._path or 'in memory'} failed: {error}. {advice}"
            ) from error

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._explained(), self._db as db:
            db.execute(f"BEGIN {kind}")
            yield db

    def _lock_path(self, owner: str) -> Path:
        return Path(f"{os.path.realpath(self._path or '')}-owners", owner)

    def _owner(self) -> str:
        """This world's name, once others can tell that it is alive."""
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
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", 0, uri=True)) as probe:
                probe.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        path.unlink(missing_ok=True)
        return False

    def commit(self, writes: Sequence[Write], documents: Mapping[str, bytes]) -> list[str]:
        lost, rows = [], []
        with self._transaction() as db:
            me = self._owner()
            db.executemany("INSERT OR IGNORE INTO documents VALUES (?, ?)", documents.items())
            for one in writes:
                if not one.after:
                    db.execute(
                        "INSERT OR IGNORE INTO runs (id, owner) VALUES (?, ?)", (one.run, me)
                    )
                mine = db.execute(
                    "UPDATE runs SET seq = ?, status = ?, info = coalesce(?, info), owner = ? "
                    "WHERE id = ? AND owner = ? AND seq = ?",
                    (
                        one.seq,
                        one.status,
                        one.info,
                        None if one.release else me,
                        one.run,
                        me,
                        one.after,
                    ),
                )
                if not mine.rowcount:
                    lost.append(one.run)
                    continue
                if one.seq > one.after:
                    rows.append((one.run, one.seq, zlib.crc32(one.events), one.events))
                for digest in one.uses:
                    db.execute("INSERT OR IGNORE INTO uses VALUES (?, ?)", (one.run, digest))
                for number in one.obeyed:
                    db.execute("DELETE FROM inbox WHERE number = ?", (number,))
            db.executemany("INSERT INTO journal VALUES (?, ?, ?, ?)", rows)
        return lost

    def reserve(self, ids: Sequence[str]) -> list[bool]:
        free = []
        with self._transaction() as db:
            for id in ids:
                row = db.execute("SELECT seq, owner FROM runs WHERE id = ?", (id,)).fetchone()
                free.append(row is None or not (row[0] or self._alive(row[1])))
                if free[-1]:
                    db.execute("REPLACE INTO runs (id, owner) VALUES (?, ?)", (id, self._owner()))
        return free

    def _find(self, id: str) -> tuple[int, str | None]:
        row = self._db.execute("SELECT seq, owner FROM runs WHERE id = ? AND seq", (id,)).fetchone()
        if row is None:
            raise UnknownRun(f"there is no run {id!r}")
        return row[0], row[1]

    def claim(self, id: str) -> bool:
        with self._transaction() as db:
            owner = self._find(id)[1]
            if owner != self._me:
                if self._alive(owner):
                    return False
                db.execute("UPDATE runs SET owner = ? WHERE id = ?", (self._owner(), id))
        return True

    def read(self, id: str, after: int = 0) -> list[Event]:
        with self._transaction("DEFERRED") as db:
            last = self._find(id)[0]
            query = (
                "SELECT CAST(events AS BLOB), checksum FROM journal "
                "WHERE run = ? AND seq > ? ORDER BY seq"
            )
            return unpack(id, db.execute(query, (id, after)).fetchall(), after, last)

    def document(self, digest: str) -> bytes:
        with self._explained():
            row = self._db.execute(
                "SELECT data FROM documents WHERE digest = ?", (digest,)
            ).fetchone()
        if row is None:
            raise StoreError(f"the store {self._path} is damaged: document {digest} is missing")
        return bytes(row[0])

    def listings(
        self,
        *,
        id: str | None = None,
        statuses: Sequence[str] = (),
        before: int | None = None,
        limit: int | None = None,
    ) -> list[Listing]:
        query, values = "SELECT id, number, info, owner FROM runs WHERE seq", list[object](statuses)
        if statuses:
            query += f" AND status IN ({', '.join('?' * len(statuses))})"
        for clause, value in (("id = ?", id), ("number < ?", before)):
            if value is not None:
                query += f" AND {clause}"
                values.append(value)
        with self._explained():
            query += " ORDER BY number DESC LIMIT ?"
            rows = self._db.execute(query, (*values, -1 if limit is None else limit)).fetchall()
            alive = {owner: self._alive(owner) for owner in {row[3] for row in rows}}
        return [Listing(id, number, info, alive[owner]) for id, number, info, owner in rows]

    def post(self, id: str, command: bytes) -> int:
        with self._transaction() as db:
            added = db.execute("INSERT INTO inbox (run, command) VALUES (?, ?)", (id, command))
            return added.lastrowid or 0

    def inbox(self, id: str | None = None) -> list[tuple[int, str, bytes]]:
        where = "run = ?" if id else "(SELECT owner FROM runs WHERE runs.id = run) = ?"
        with self._explained():
            query = f"SELECT number, run, command FROM inbox WHERE {where} ORDER BY number"
            return self._db.execute(query, (id or self._me,)).fetchall()

    def delete(self, ids: Sequence[str]) -> list[str]:
        with self._transaction() as db:
            rows = (
                db.execute("SELECT id, owner FROM runs WHERE id = ?", (id,)).fetchone()
                for id in dict.fromkeys(ids)
            )
            free = [(row[0],) for row in rows if row and not self._alive(row[1])]
            for table in ("journal", "inbox", "uses"):
                db.executemany(f"DELETE FROM {table} WHERE run = ?", free)
            db.executemany("DELETE FROM runs WHERE id = ?", free)
            db.execute("DELETE FROM documents WHERE digest NOT IN (SELECT digest FROM uses)")
        if free:
            self._shrink()
        return [id for (id,) in free]

    def _shrink(self) -> None:
        """Give free pages back to the disk. If that must wait, the next delete will do it."""
        with suppress(sqlite3.OperationalError):
            self._db.executescript(
                "PRAGMA busy_timeout = 1000; PRAGMA incremental_vacuum; "
                "PRAGMA wal_checkpoint(TRUNCATE)"
            )
        self._db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def close(self) -> None:
        self._db.close()
        if self._lock:
            self._lock.close()
            with suppress(OSError):
                self._lock_path(self._me).unlink()
