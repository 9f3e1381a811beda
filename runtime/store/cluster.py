"""What a cluster's workers need of PostgreSQL, beyond a store."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from tickwork.components.models import Usage
from tickwork.runtime.errors import Conflict, UnknownRun
from tickwork.runtime.store.postgres import PostgresStore
from tickwork.runtime.store.rows import encode
from tickwork.runtime.store.sql import transaction


class Share(NamedTuple):
    """What counts against limits that several runs have in common."""

    tokens: float = 0
    cost: float = 0
    agents: float = 0
    held_tokens: float = 0  # This and `held_cost` are the worst case of the calls in flight.
    held_cost: float = 0

    @staticmethod
    def of(usages: Iterable[Usage]) -> "Share":
        each = [(used.input_tokens + used.output_tokens, used.cost_usd or 0) for used in usages]
        return Share(*map(sum, zip(*each, strict=True)))

    def plus(self, other: Sequence[float]) -> "Share":
        return Share(*map(operator.add, self, other))

    def minus(self, other: Sequence[float]) -> "Share":
        return Share(*map(operator.sub, self, other))


class Account(NamedTuple):
    """What runs with common limits have spent, as one of those runs sees it."""

    # The sum of every other run's share.
    others: Share
    # The limits, if the runs are a batch. The limits of a tree of shards are in its journals.
    limits: dict[str, float] | None


class ClusterStore(PostgresStore):
    @transaction
    def seize(self, id: str, fence: tuple[int, int]) -> tuple[bool, tuple[int, int]]:
        """Own the run if `fence`, a segment and an attempt, is higher than any before it.

        Return whether the run is now owned, and the fence that it had.
        An earlier attempt loses the run even if its worker is alive. Any other world keeps it.
        """
        query = "SELECT seq, owner, lessee, segment, attempt FROM runs WHERE id = ?"
        rows = self._rows(query + self._FOR_UPDATE, id) or [(0, None, None, 0, 0)]
        seq, owner, lessee, segment, attempt = rows[0]
        last = (segment, attempt)
        if fence <= last or (owner != lessee and self._alive(owner)):
            return False, last
        if seq <= 0:
            raise UnknownRun(f"there is no run {id!r} in {self.name}")
        query = "UPDATE runs SET owner = ?, lessee = ?, segment = ?, attempt = ? WHERE id = ?"
        self._rows(query, self._me, self._me, *fence, id)
        return True, last

    @transaction
    def forward(self, id: str, commands: Sequence[tuple[int, bytes]]) -> None:
        """Post commands to a shard, each only once. They are numbered by the parent's events."""
        query = "SELECT forwarded FROM runs WHERE id = ?" + self._FOR_UPDATE
        for (last,) in self._rows(query, id):
            new = [(id, command) for seq, command in commands if seq > last]
            self._each("INSERT INTO inbox (run, command) VALUES (?, ?)", new)
            query = "UPDATE runs SET forwarded = ? WHERE id = ?"
            self._rows(query, max(last, commands[-1][0]), id)

    def _open_accounts(self, id: str, names: Sequence[str]) -> None:
        zero = [0.0] * len(Share._fields)
        query = "INSERT INTO accounts (name, total) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._each(query, [(name, zero) for name in names])
        query = "INSERT INTO shares VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._each(query, [(id, name, zero) for name in names])

    @transaction
    def enrol(self, id: str, account: str, limits: Mapping[str, float], *, merge: bool) -> None:
        """Count a run towards a batch, and set that batch's limits, or only some of them."""
        self._open_accounts(id, [account])
        earlier = self._accounts(id, [account])[account].limits if merge else None
        query = "UPDATE accounts SET limits = ? WHERE name = ?"
        self._rows(query, encode({**(earlier or {}), **limits}), account)

    def _accounts(self, id: str, names: list[str]) -> dict[str, Account]:
        rows = self._rows(
            "SELECT name, total, share, limits FROM accounts JOIN shares ON account = name "
            "WHERE run = ? AND name = ANY(?) ORDER BY name FOR UPDATE OF accounts",
            id,
            names,
        )
        return {
            name: Account(Share(*total).minus(share), limits and msgspec.json.decode(limits))
            for name, total, share, limits in rows
        }

    def _set_share(self, id: str, name: str, account: Account, share: Share) -> None:
        total = [*map(float, account.others.plus(share))]
        self._rows("UPDATE accounts SET total = ? WHERE name = ?", total, name)
        query = "UPDATE shares SET share = ? WHERE run = ? AND account = ?"
        self._rows(query, [*map(float, share)], id, name)

    @transaction
    def carry(self, id: str, account: str, share: Share) -> None:
        """Count towards a batch what one of its rows has spent outside the cluster."""
        self._open_accounts(id, [account])
        self._set_share(id, account, self._accounts(id, [account])[account], share)

    @transaction
    def charge(
        self,
        id: str,
        shares: Mapping[str, Share],
        fits: Callable[[dict[str, Account]], bool] = lambda _: True,
    ) -> tuple[bool, dict[str, Account]]:
        """Replace an owned run's share of each account, if `fits` agrees while they are locked."""
        if self._lock_runs([id]).get(id, (0, None))[1] != self._me:
            raise Conflict(f"run {id} has another owner now")
        names = sorted(shares)
        accounts = self._accounts(id, names)
        if len(accounts) < len(names):
            self._open_accounts(id, names)
            accounts = self._accounts(id, names)
        if not fits(accounts):
            return False, accounts
        for name, share in shares.items():
            self._set_share(id, name, accounts[name], share)
        return True, accounts
