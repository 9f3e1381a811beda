"""Telling whether a connection to PostgreSQL has a server session to itself."""

import selectors
from contextlib import closing, suppress
from typing import Any

import psycopg

from tickwork.runtime.errors import ConfigError

QUERY = "SELECT pg_backend_pid()"
ROUNDS = 3
# Seconds to wait for a second session, which a full pool in session mode cannot give.
WAIT = 2.0

Connection = psycopg.Connection[Any]


def require_session(db: Connection, parameters: dict[str, Any], name: str) -> None:
    if _shared(db, parameters):
        raise ConfigError(
            f"the store {name} is behind a pooler, such as PgBouncer, in transaction or statement "
            "mode. There, one process could take another's runs. Connect to PostgreSQL directly, "
            "or set pool_mode = session for this database."
        )


def _shared(db: Connection, parameters: dict[str, Any]) -> bool:
    """Return whether a pooler moves this client between sessions, or shares its session."""
    mine = _session(db)
    if mine == db.info.backend_pid:  # A pooler would have sent a number of its own.
        return False
    with suppress(psycopg.OperationalError), closing(psycopg.connect(**parameters)) as other:
        for _ in range(ROUNDS):
            if _session(db) != mine:
                return True
            theirs = _session_soon(other)
            if theirs == mine:
                return True
            if theirs is None:
                break
    return _session(db) != mine


def _session(db: Connection) -> int:
    return int(db.execute(QUERY, prepare=False).fetchall()[0][0])


def _session_soon(db: Connection) -> int | None:
    """Return the connection's session, or None if the pooler has none to give in time."""
    raw = db.pgconn
    session = None
    raw.send_query(QUERY.encode())
    with selectors.DefaultSelector() as selector:
        selector.register(raw.socket, selectors.EVENT_READ)
        while True:
            while raw.is_busy():
                if not selector.select(WAIT):
                    return None
                raw.consume_input()
            result = raw.get_result()
            if result is None:
                return session
            session = int(result.get_value(0, 0) or 0) if result.ntuples else None
