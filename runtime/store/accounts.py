"""Accounts: limits that any number of runs and worlds share.

Each account is one row, which holds its limits, what has been spent and what each world has
reserved. A commit changes that row together with the journals, so a call is charged exactly once.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache

import msgspec

from tickwork.components.budgets import LAPSE, NOTHING, Amount, Period, has_spending_limit
from tickwork.components.models import NO_USAGE, Usage
from tickwork.runtime.errors import UsageError
from tickwork.runtime.store.database import Database, value_lists
from tickwork.runtime.store.rows import Charge, encode

TURN_LAPSE = 2.0  # A waiting world loses its turn if it is silent for this many seconds.
SPARE_SHARE = 1 / 8  # A world may reserve this share of what is left, beyond what it needs now.
LONGEST_NAME = 255
# In the store, the names of a host's account and of a batch's begin like this. A tree's account is
# named after its run and its agent.
NAMED = "account "
BATCH = "batch "
SECONDS_A_DAY = 86_400


@lru_cache(maxsize=4)
def _labels(day: float) -> dict[Period | None, str]:
    """Return the label of each period that contains a day of Unix time. All time has ""."""
    date = time.strftime("%Y-%m-%d", time.gmtime(day * SECONDS_A_DAY))
    return {None: "", "month": date[:7], "day": date}


class Reservation(msgspec.Struct, array_like=True):
    """The room that one world holds in an account."""

    amount: Amount
    renewed: float
    waiting_since: float = 0.0  # Other worlds' reservations have kept a call waiting since then.


class Balance(msgspec.Struct, omit_defaults=True):
    """An account's row."""

    limits: dict[str, float] = {}
    period: Period | None = None
    # What has been spent, by the label of each recent day and month, and of all time.
    spent: dict[str, Usage] = {}
    agents: int = 0
    reservations: dict[str, Reservation] = {}  # These are by their worlds' names as owners.

    def usage(self, at: float) -> Usage:
        """Return what has been spent in the period that contains this time."""
        return self.spent.get(_labels(at // SECONDS_A_DAY)[self.period], NO_USAGE)

    def charge(self, charge: Charge) -> None:
        if charge.opens:
            self.spent = {}
            self.agents = 0
        self.agents += charge.agents
        for label in _labels(charge.at // SECONDS_A_DAY).values():
            is_new = label not in self.spent
            self.spent[label] = self.spent.get(label, NO_USAGE) + charge.usage
            if is_new:
                # The period before the latest is kept, for a world whose clock is behind.
                alike = sorted(other for other in self.spent if len(other) == len(label))
                for old in alike[:-2]:
                    del self.spent[old]


class Posting(msgspec.Struct):
    """A world's request to change its reservation in one account, and the store's answer."""

    account: str
    kept: Amount  # The world has this much reserved already, and keeps it whatever is left.
    needed: Amount  # Its calls in flight and its waiting calls need this much.
    spare: Amount  # It would like this much more, for the calls that are likely to follow.
    waiting_since: float = 0.0
    # These replace the stored limits. A tree has them in its journals, and a pass was given them.
    limits: dict[str, float] | None = None
    # The store fills these in.
    balance: Balance = msgspec.field(default_factory=Balance)
    spent: Usage = NO_USAGE
    granted: Amount = NOTHING
    others: Amount = NOTHING
    yields: bool = False


_decode = msgspec.json.Decoder(Balance).decode


def name_of(name: str) -> str:
    """Return the store's name for the account that a host names, if it can have that name."""
    is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
    if not (is_text and 0 < len(name) <= LONGEST_NAME):
        raise UsageError(
            f"{name!r:.80} cannot be an account's name. Use text of 1 to {LONGEST_NAME} "
            "characters on one line, with no space at either end."
        )
    return NAMED + name


def _select(store: Database, names: Sequence[str]) -> dict[str, Balance]:
    found = {}
    for marks, some in value_lists(names):
        query = f"SELECT name, balance FROM ledger WHERE name IN ({marks}) ORDER BY name"
        for name, data in store._rows(query + store._FOR_UPDATE, *some):
            found[name] = _decode(data)
    return found


def _lock(store: Database, names: Iterable[str]) -> dict[str, Balance]:
    """Lock the accounts until the commit, and return them. Those that are missing are made."""
    wanted = sorted(set(names))
    found = _select(store, wanted)
    missing = [name for name in wanted if name not in found]
    if missing:
        query = "INSERT INTO ledger VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        store._each(query, [(name, "", "{}") for name in missing])
        found |= _select(store, missing)
    return found


def _save(store: Database, balances: Mapping[str, Balance]) -> None:
    store._each(
        "INSERT INTO ledger VALUES (?, ?, ?) "
        "ON CONFLICT (name) DO UPDATE SET balance = excluded.balance",
        [(name, "", encode(balance).decode()) for name, balance in balances.items()],
    )


def commit(store: Database, charges: Sequence[Charge], postings: Sequence[Posting]) -> None:
    """Make the charges and then answer the postings, inside the transaction of a commit."""
    names = [charge.account for charge in charges] + [posting.account for posting in postings]
    balances = _lock(store, names)
    changed = {}
    for charge in charges:
        balance = changed[charge.account] = balances[charge.account]
        balance.charge(charge)
        if charge.opens:
            store._rows("UPDATE ledger SET run = ? WHERE name = ?", charge.opens, charge.account)
    now = time.time()
    is_alive = cache(store._alive)
    for posting in postings:
        balance = posting.balance = balances[posting.account]
        before = balance.reservations
        balance.reservations = {
            owner: reservation
            for owner, reservation in before.items()
            if owner != store._me and reservation.renewed > now - LAPSE and is_alive(owner)
        }
        _grant(posting, now)
        if posting.granted != NOTHING or posting.waiting_since:
            mine = Reservation(posting.granted, now, posting.waiting_since)
            balance.reservations[store._me] = mine
        if balance.reservations != before:
            changed[posting.account] = balance
    _save(store, changed)


def _grant(posting: Posting, now: float) -> None:
    """Fill in a posting's answer. Its balance has only the other worlds' reservations."""
    balance = posting.balance
    limits = balance.limits if posting.limits is None else posting.limits
    posting.spent = balance.usage(now)
    others = NOTHING
    for reservation in balance.reservations.values():
        others = others.plus(reservation.amount)
    posting.others = others
    if not has_spending_limit(limits):
        posting.granted = NOTHING
        return
    posting.yields = any(
        0 < other.waiting_since < (posting.waiting_since or math.inf)
        and other.renewed > now - TURN_LAPSE
        for other in balance.reservations.values()
    )
    if posting.yields:
        posting.granted = posting.kept
        return
    free = Amount.allowed_by(limits).minus(Amount.of(posting.spent)).minus(others)
    needed = posting.needed.at_most(free)
    spare = posting.spare.at_most(NOTHING.plus(free.minus(needed), SPARE_SHARE))
    posting.granted = needed.plus(spare).at_least(posting.kept)


def read(store: Database, name: str) -> Balance:
    """Return an account. One that does not exist has no limits and has spent nothing."""
    for (data,) in store._rows("SELECT balance FROM ledger WHERE name = ?", name):
        return _decode(data)
    return Balance()


def named(store: Database) -> dict[str, Balance]:
    """Return the accounts that hosts have named, in the order of their names."""
    rows = store._rows("SELECT name, balance FROM ledger WHERE name LIKE ?", f"{NAMED}%")
    return {name.removeprefix(NAMED): _decode(data) for name, data in sorted(rows)}


@contextmanager
def editing(store: Database, name: str) -> Iterator[Balance]:
    """Give an account to change, inside a transaction. It is made if it does not exist."""
    balance = _lock(store, [name])[name]
    yield balance
    _save(store, {name: balance})


def open_batch(
    batch: str, limits: Mapping[str, float], earlier: Charge, store: Database, balance: Balance
) -> None:
    """Set a batch's limits at the start of a pass.

    `earlier` is what the batch's stored rows have spent. It is counted only if the account has
    counted nothing, which means that an earlier release ran those rows.
    """
    query = "SELECT id FROM runs WHERE seq > 0 AND id >= ? AND id < ? LIMIT 1"
    has_rows = store._rows(query, f"{batch}:", f"{batch};")
    in_use = any(map(store._alive, balance.reservations))
    if not (has_rows or in_use):  # The id may be in use again, after its rows were deleted.
        balance.spent = {}
        balance.agents = 0
    if not balance.spent:
        balance.charge(earlier)
    balance.limits = dict(limits)


def add_cluster_accounts(
    store: Database, rows: Iterable[tuple[str, Sequence[float], bytes | None]]
) -> None:
    """Take over the rows of the table in which formats 1 and 2 kept a cluster's accounts."""
    balances = {}
    for name, total, limits in rows:
        tokens, cost, agents = total[:3]
        spent = Usage(input_tokens=round(tokens), cost_usd=cost)
        balance = Balance(spent={"": spent}, agents=round(agents))
        balance.limits = msgspec.json.decode(limits) if limits else {}
        balances[name] = balance
    _save(store, balances)
