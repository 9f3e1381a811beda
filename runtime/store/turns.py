"""The table by which a chat client's request finds its run. It has a row for each request.

The keys are hashes, which `protocols/turns.py` explains. Every look-up uses an index, so its cost
does not depend on how many conversations the store has.
"""

import time
from functools import partial
from itertools import product

import msgspec

from tickwork.runtime.store.sql import Store, transaction

CANDIDATES = 8  # A look-up returns at most this many rows.
RELEASED_CANDIDATES = 100


class TurnRow(msgspec.Struct, frozen=True):
    """A client's request, and the part of a run that answers it."""

    request: str
    variant: str = ""
    attempt: str = ""
    # The key of the conversation once the client has the reply. It is empty until that is known.
    outcome: str = ""
    run: str = ""
    # The turn's events come after `after_seq`. They end with `upto_seq`, which is 0 until then.
    after_seq: int = 0
    upto_seq: int = 0
    # This is 1 until another turn follows this one in its run.
    latest: int = 1
    # This is 1 once the client has the reply, or has gone on without it.
    delivered: int = 0
    # The text that a client had been sent when its reply broke off, if that is known.
    sent: str | None = None
    # The world that the client is connected to.
    holder: str | None = None
    created: float = 0.0
    number: int = 0


_FIELDS = TurnRow.__struct_fields__
_LIVE = "(SELECT seq FROM runs WHERE runs.id = turns.run) > 0"


def _select(
    store: Store, where: str, *values: object, variant: str | None = None, limit: int = CANDIDATES
) -> list[TurnRow]:
    if variant is not None:
        where += " AND variant = ?"
        values += (variant,)
    query = f"SELECT {', '.join(_FIELDS)} FROM turns WHERE {where} ORDER BY number DESC"
    rows = store._read(lambda: store._rows(f"{query} LIMIT {limit:d}", *values))
    return [TurnRow(*row) for row in rows]


def with_request(
    store: Store, request: str, *, delivered: bool, variant: str | None = None
) -> list[TurnRow]:
    """Return the newest turns of a request."""
    return _select(store, "request = ? AND delivered = ?", request, int(delivered), variant=variant)


def with_outcome(store: Store, outcome: str, variant: str | None = None) -> list[TurnRow]:
    """Return the newest turns that led to this key, and whose runs are still stored.

    Those that are the latest of their runs come first.
    """
    where = f"outcome = ? AND latest = ? AND {_LIVE}"
    latest = _select(store, where, outcome, 1, variant=variant)
    return latest + _select(store, where, outcome, 0, variant=variant)


def has_several_variants(store: Store, outcome: str) -> bool:
    """Return whether the turns that led to this key differ in their variants."""
    variants = set()
    for latest, extreme in product((0, 1), ("min", "max")):
        query = f"SELECT {extreme}(variant) FROM turns WHERE outcome = ? AND latest = ?"
        variants.add(store._read(partial(store._rows, query, outcome, latest))[0][0])
    return len(variants - {None}) > 1


def from_format_2(store: Store, topic: str) -> list[TurnRow]:
    """Return the rows that the migration to format 3 made for conversations with this topic."""
    where = "request = ? AND delivered = 1 AND latest = 1"
    return _select(store, where, f"topic {topic}", limit=RELEASED_CANDIDATES)


def latest_of(store: Store, run: str) -> TurnRow | None:
    return next(iter(_select(store, "run = ? AND latest = 1", run, limit=1)), None)


def is_connected(store: Store, turn: TurnRow) -> bool:
    """Return whether the turn's client is still connected to a world that is alive."""
    return store._read(lambda: store._alive(turn.holder))


def is_held_here(store: Store, number: int) -> bool:
    """Return whether no other request has taken this turn up, or has followed it."""
    return bool(_select(store, "number = ? AND holder = ? AND delivered = 0", number, store._me))


def _lock(store: Store, number: int) -> tuple[int, int, str | None, str | None]:
    """Lock a turn's row, and return its `latest`, `delivered`, `holder` and `sent`."""
    query = f"SELECT latest, delivered, holder, sent FROM turns WHERE number = ?{store._FOR_UPDATE}"
    return next(iter(store._rows(query, number)), (0, 1, None, None))


@transaction
def begin(store: Store, turn: TurnRow, follows: TurnRow | None = None) -> TurnRow | None:
    """Add a turn that this world holds, as the latest of its run.

    With `follows`, return None unless that turn is still the latest. So only one of several
    requests continues a run, in whichever processes they are.
    """
    if follows:
        latest, *_ = _lock(store, follows.number)
        if not latest:
            return None
        store._rows(
            "UPDATE turns SET outcome = ? WHERE number = ?", follows.outcome, follows.number
        )
    return _add(store, turn)


@transaction
def begin_once(store: Store, turn: TurnRow, after: int) -> TurnRow | None:
    """Add a turn as `begin` does, unless another sending of its request has one.

    A delivered turn counts only if its number is above `after`.
    """
    store._lock_runs([turn.run])
    query = (
        "SELECT 1 FROM turns WHERE request = ? AND variant = ? "
        "AND (delivered = 0 OR (number > ? AND upto_seq > 0))"
    )
    if store._rows(query, turn.request, turn.variant, after):
        return None
    return _add(store, turn)


def _add(store: Store, turn: TurnRow) -> TurnRow:
    _supersede(store, turn.run, turn.after_seq)
    turn = msgspec.structs.replace(turn, holder=store._owner(), created=time.time())
    columns = _FIELDS[:-1]
    marks = ", ".join("?" * len(columns))
    values = msgspec.structs.astuple(turn)[:-1]
    store._rows(f"INSERT INTO turns ({', '.join(columns)}) VALUES ({marks})", *values)
    query = "SELECT max(number) FROM turns WHERE run = ? AND latest = 1"
    return msgspec.structs.replace(turn, number=store._rows(query, turn.run)[0][0])


def _supersede(store: Store, run: str, seq: int) -> None:
    store._rows(
        "UPDATE turns SET latest = 0, delivered = 1, sent = NULL, "
        "upto_seq = CASE upto_seq WHEN 0 THEN ? ELSE upto_seq END WHERE run = ? AND latest = 1",
        seq,
        run,
    )


@transaction
def hold(store: Store, number: int, *, from_anyone: bool = False) -> bool:
    """Hold a turn whose reply is undelivered, unless its client is still connected.

    With `from_anyone`, that is no obstacle, but another world that is stopping the turn is one.
    """
    _, delivered, holder, sent = _lock(store, number)
    being_stopped = sent is not None and holder != store._me
    if delivered or ((being_stopped or not from_anyone) and store._alive(holder)):
        return False
    query = "UPDATE turns SET holder = ?, sent = NULL WHERE number = ?"
    store._rows(query, store._owner(), number)
    return True


@transaction
def begin_stopping(store: Store, number: int, sent: str) -> bool:
    """Keep other worlds from taking a turn up until `let_go`. Return False if one already has."""
    _, delivered, holder, _ = _lock(store, number)
    if delivered or holder != store._me:
        return False
    store._rows("UPDATE turns SET sent = ? WHERE number = ?", sent, number)
    return True


@transaction
def update(store: Store, /, number: int, **columns: object) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    store._rows(f"UPDATE turns SET {assignments} WHERE number = ?", *columns.values(), number)


@transaction
def move(store: Store, turn: TurnRow, run: str, after_seq: int) -> TurnRow:
    """Set where a turn begins, once its message is about to be sent."""
    query = "UPDATE turns SET run = ?, after_seq = ? WHERE number = ?"
    store._rows(query, run, after_seq, turn.number)
    return msgspec.structs.replace(turn, run=run, after_seq=after_seq)


@transaction
def let_go(store: Store, number: int, delivered: bool, sent: str) -> None:
    """Note that a turn's client is no longer connected, and what it was sent."""
    if delivered:
        query = "UPDATE turns SET holder = NULL, delivered = 1, sent = NULL WHERE number = ?"
        store._rows(query, number)
    else:
        query = "UPDATE turns SET holder = NULL, sent = ? WHERE number = ? AND delivered = 0"
        store._rows(f"{query} AND holder = ?", sent, number, store._me)


@transaction
def withdraw(store: Store, turn: TurnRow) -> None:
    """Delete a turn that never reached its run. The turn before it is the latest again."""
    store._rows("DELETE FROM turns WHERE number = ?", turn.number)
    newest = "SELECT max(number) FROM turns WHERE run = ?"
    store._rows(f"UPDATE turns SET latest = 1 WHERE number = ({newest})", turn.run)
