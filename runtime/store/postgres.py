"""The PostgreSQL store."""

import re
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from tickwork.components.events import FORMAT
from tickwork.runtime.errors import ConfigError, StoreError
from tickwork.runtime.log import log
from tickwork.runtime.store import accounts, tables
from tickwork.runtime.store.pooler import require_session
from tickwork.runtime.store.sql import Store, check_format

T = TypeVar("T")

OUTAGE = 60.0  # A call waits this many seconds for the server to come back.
GRACE = 10.0  # Worlds have this many seconds to connect again, once the server is back.
STALL = 3  # A silent world may keep others waiting for its locks for this many seconds.
# This is "Tick" in ASCII. With a second key, it names the advisory locks that belong to no world.
LOCKS = 0x5469636B
SCHEMA_LOCK = 1
DOCUMENTS_LOCK = 2

# Each side learns within about half a minute that the other's machine has gone.
DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
SESSION = f"""
    SET application_name = tickwork; SET search_path = tickwork; SET lock_timeout = '{STALL}s';
    SET default_transaction_isolation = 'read committed'; SET client_encoding = UTF8;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""

# The time at which the server last started. When one of its processes crashes it restarts the rest,
# and the only sign of that is that its statistics are reset.
STARTED = """
    SELECT extract(epoch FROM greatest(pg_postmaster_start_time(), stats_reset))::float8
    FROM pg_stat_bgwriter"""
NOW = "extract(epoch FROM clock_timestamp())::float8"

# The statements that bring a store from each format to the next, starting from an empty schema.
MIGRATIONS = (
    """
    CREATE TABLE format (version integer NOT NULL);
    INSERT INTO format VALUES (0);
    CREATE TABLE runs (
        number bigint GENERATED ALWAYS AS IDENTITY UNIQUE, id text COLLATE "C" PRIMARY KEY,
        owner text, seq bigint NOT NULL DEFAULT 0, status text, info bytea,
        segment bigint NOT NULL DEFAULT 0, attempt bigint NOT NULL DEFAULT 0, lessee text,
        forwarded bigint NOT NULL DEFAULT 0)
        WITH (fillfactor = 80);
    CREATE INDEX ON runs (status, number);
    CREATE TABLE journal (
        run text COLLATE "C", seq bigint, checksum bigint NOT NULL, events bytea NOT NULL,
        PRIMARY KEY (run, seq));
    CREATE TABLE documents (digest text PRIMARY KEY, data bytea NOT NULL);
    CREATE TABLE uses (run text COLLATE "C", digest text, PRIMARY KEY (run, digest));
    CREATE TABLE inbox (
        number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run text COLLATE "C" NOT NULL,
        command bytea NOT NULL);
    CREATE INDEX ON inbox (run);
    CREATE TABLE receipts (owner text PRIMARY KEY, serial bigint NOT NULL, at timestamptz NOT NULL);
    CREATE TABLE accounts (
        name text COLLATE "C" PRIMARY KEY, total float8[] NOT NULL,
        limits bytea);
    CREATE TABLE shares (
        run text COLLATE "C" REFERENCES runs (id) ON DELETE CASCADE, account text COLLATE "C",
        share float8[] NOT NULL, PRIMARY KEY (run, account));
    """,
    """
    CREATE TABLE states (
        run text COLLATE "C" PRIMARY KEY, version text NOT NULL, seq bigint NOT NULL,
        last_commit bigint NOT NULL, checksum bigint NOT NULL, data bytea NOT NULL);
    CREATE INDEX ON uses (digest);
    """,
    # The last two statements are explained beside their equivalents in sqlite.py.
    """
    ALTER TABLE runs ADD COLUMN history text, ADD COLUMN format_1_upto bigint NOT NULL DEFAULT 0;
    CREATE INDEX ON runs (history) WHERE history IS NOT NULL;
    CREATE TABLE histories (
        digest text PRIMARY KEY, parent text, checksum bigint NOT NULL, data bytea NOT NULL);
    CREATE INDEX ON histories (parent);
    CREATE TABLE turns (
        number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run text COLLATE "C" NOT NULL,
        request text NOT NULL, variant text NOT NULL DEFAULT '', attempt text NOT NULL DEFAULT '',
        outcome text NOT NULL DEFAULT '', after_seq bigint NOT NULL DEFAULT 0,
        upto_seq bigint NOT NULL DEFAULT 0, latest integer NOT NULL DEFAULT 1,
        delivered integer NOT NULL, sent text, holder text, created float8 NOT NULL DEFAULT 0);
    CREATE INDEX ON turns (run, latest);
    CREATE INDEX ON turns (request, delivered, number);
    CREATE INDEX ON turns (outcome, latest, number);
    CREATE INDEX ON turns (outcome, latest, variant, number);
    UPDATE runs SET format_1_upto = seq WHERE seq > 0 AND (
        SELECT encode(events, 'escape') FROM journal WHERE run = id ORDER BY journal.seq LIMIT 1)
        !~ '"edition":[0-9],"run":';
    INSERT INTO turns (run, request, delivered)
        SELECT id, 'topic ' || topic, 1 FROM (
            SELECT id, number, substring(encode(info, 'escape') FROM '"chat":"([0-9a-f]+)"') topic
            FROM runs WHERE seq > 0 AND status IN ('running', 'waiting', 'paused')) AS chats
        WHERE topic IS NOT NULL ORDER BY number;
    """,
)


def _parameters(url: str) -> dict[str, Any]:
    """Parse the URL. No error quotes it, since any part of a malformed URL may be the password."""
    problem = ConfigError(
        "the store's URL is malformed. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any of @ : / ? % and spaces in the password as %40 %3A %2F %3F %25 %20."
    )
    scheme, _, rest = url.strip().partition("://")
    try:
        found = conninfo_to_dict(f"{scheme.lower()}://{rest}")
    except (psycopg.Error, ValueError):
        raise problem from None
    place = f"{found.get('host', '')}{found.get('dbname', '')}"
    if "@" in place or not re.fullmatch(r"[\d,]*", str(found.get("port", ""))):
        raise problem
    return DEFAULTS | found


class _OwnerAway(Exception):
    """A run's owner lost its connection with everyone else, and may be about to return."""


class PostgresStore(Store):
    """A store in PostgreSQL.

    A world shows that it is alive by an advisory lock, which lasts as long as its connection.
    Every transaction also numbers itself in `receipts`. After a connection is lost, that tells
    whether its last commit happened.

    A restart frees every lock. For a while after one, a call that needs to know whether an owner
    is alive waits for it to return. Calling it alive would hide a dead one's runs from recovery.
    """

    shared = True
    _BYTES = "bytea"
    _JOINED = "string_agg"
    _FOR_UPDATE = " FOR NO KEY UPDATE"

    def __init__(self, url: str) -> None:
        given = _parameters(url)
        self._parameters = given
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self._key = secrets.randbits(63)
        self._me = f"{self._key:x}"
        self._serial = 0
        self._down = False
        try:
            self._connect(STARTED)
            try:
                self._migrate()
            except BaseException:
                self._db.close()
                raise
        except psycopg.Error as error:
            raise self._failure(error) from None

    def _connect(self, since: str) -> None:
        """Connect. The query `since` gives the time from which others could connect too."""
        db = psycopg.connect(autocommit=True, **self._parameters)
        try:
            require_session(db, self._parameters, self.name)
            db.execute(SESSION)
            self._up_since: float = db.execute(since).fetchall()[0][0]
            # The server may still hold an earlier connection, and with it an open transaction.
            db.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND "
                "mode = 'ExclusiveLock' AND (classid::bigint, objid::bigint) = (%s, %s)",
                divmod(self._key, 1 << 32),
            )
            db.execute("SELECT pg_advisory_lock(%s)", (self._key,))
        except BaseException:
            db.close()
            raise
        self._db = db

    def _table_names(self) -> list[str]:
        query = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'tickwork'"
        return [name for (name,) in self._rows(query)]

    def _format(self) -> int:
        names = self._table_names()
        if not names:
            return 0
        if "format" not in names:
            raise StoreError(
                f"the schema tickwork in {self.name} is some other program's. "
                "Name another database."
            )
        return check_format(self.name, self._rows("SELECT version FROM tickwork.format")[0][0])

    def _migrate(self) -> None:
        if self._format() == FORMAT and not tables.missing(self._table_names()):
            return
        with self._db.transaction():
            self._rows("SET LOCAL lock_timeout = 0")
            self._rows("SELECT pg_advisory_xact_lock(?, ?)", LOCKS, SCHEMA_LOCK)
            if not self._rows("SELECT FROM pg_namespace WHERE nspname = 'tickwork'"):
                self._rows("CREATE SCHEMA tickwork")
            for statements in MIGRATIONS[self._format() :]:
                self._db.execute(statements)
            for statement in tables.missing(self._table_names()):
                self._db.execute(statement)
            if "shares" in self._table_names():
                old_accounts = self._rows("SELECT name, total, limits FROM accounts")
                accounts.add_cluster_accounts(self, old_accounts)
                self._db.execute("DROP TABLE shares, accounts")
            self._rows("UPDATE format SET version = ?", FORMAT)

    def _reason(self, error: psycopg.Error) -> str:
        text = str(error).strip().partition("\n")[0].rstrip(".")
        password = self._parameters.get("password")
        if password:
            for form in (password, unquote(password)):
                text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "***", text)
        return text

    def _failure(self, error: psycopg.Error) -> StoreError:
        return StoreError(
            f"the store {self.name} failed: {self._reason(error)}. Check that PostgreSQL is "
            "running and has room, and that the URL's user may write to that database."
        )

    def _read(self, work: Callable[[], T]) -> T:
        # Once one call has waited in vain, those queued behind it try only once.
        deadline = time.monotonic() + (0 if self._down else OUTAGE)
        delay = 0.02
        while True:
            try:
                if self._db.closed:
                    self._connect(f"SELECT {NOW}")
                    self._down = False
                return work()
            except _OwnerAway:
                time.sleep(0.05)
            except psycopg.Error as error:
                contended = isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected)
                if not (contended or self._db.closed) or time.monotonic() > deadline:
                    self._down = self._db.closed
                    raise self._failure(error) from None
                if delay == 0.02:
                    log().warning("waiting for the store", reason=self._reason(error))
                if contended:
                    self._end_stalled()
                delay = min(delay * 2, 0.5)
                time.sleep(delay)

    def _end_stalled(self) -> None:
        """Disconnect worlds that hang inside a transaction. They reconnect if they recover."""
        with suppress(psycopg.Error):
            self._rows(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND application_name = 'tickwork' "
                f"AND wait_event_type = 'Client' AND xact_start < now() - interval '{STALL}s'"
            )

    def _write(self, work: Callable[[], T]) -> T:
        self._serial += 1
        unconfirmed: list[T] = []

        def attempt() -> T:
            query = "SELECT FROM receipts WHERE owner = ? AND serial = ?"
            if unconfirmed and self._rows(query, self._me, self._serial):
                return unconfirmed[0]
            try:
                self._db.execute("BEGIN")
                unconfirmed[:] = [work()]
                self._db.execute(
                    f"INSERT INTO receipts VALUES ('{self._me}', {self._serial}, now()) "
                    "ON CONFLICT (owner) DO UPDATE SET serial = excluded.serial, at = now(); COMMIT"
                )
            except BaseException:
                with suppress(psycopg.Error):
                    self._db.rollback()
                raise
            return unconfirmed[0]

        return self._read(attempt)

    def _rows(self, query: str, *values: object) -> list[Any]:
        # PostgreSQL's text cannot hold NUL, so no run has one in its id.
        given = [value.replace("\0", " ") if isinstance(value, str) else value for value in values]
        cursor = self._db.execute(query.replace("?", "%s"), given, binary=True)
        return [] if cursor.description is None else cursor.fetchall()

    def _each(self, query: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) == 1:
            self._rows(query, *rows[0])
        elif rows:
            self._db.cursor().executemany(query.replace("?", "%s"), rows)

    def _alive(self, owner: str | None) -> bool:
        if owner is None or owner == self._me:
            return owner is not None
        if not self._rows("SELECT pg_try_advisory_xact_lock_shared(?)", int(owner, 16))[0][0]:
            return True
        # A world that closed has no receipt, and a world that wrote after the restart has returned.
        query = f"SELECT FROM receipts WHERE owner = ? AND at < to_timestamp(?) AND {NOW} < ?"
        if self._rows(query, owner, self._up_since, self._up_since + GRACE):
            raise _OwnerAway
        return False

    def _lock_documents(self, *, alone: bool) -> None:
        function = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
        self._rows(f"SELECT {function}(?, ?)", LOCKS, DOCUMENTS_LOCK)

    def _tidy(self) -> None:
        with suppress(psycopg.Error):
            self._rows(
                "DELETE FROM receipts WHERE at < now() - interval '1 day' "
                "AND NOT EXISTS (SELECT FROM runs WHERE runs.owner = receipts.owner)"
            )

    def close(self) -> None:
        with suppress(psycopg.Error):
            self._rows("DELETE FROM receipts WHERE owner = ?", self._me)
            # Closing frees the locks too, but only once the server has noticed it.
            self._rows("SELECT pg_advisory_unlock_all()")
        self._db.close()
