"""A host's access to an account."""

import asyncio
import time
from operator import methodcaller
from typing import get_args

from tickwork.blueprints.source import unknown
from tickwork.components.budgets import JUST_READ, Period
from tickwork.components.models import Usage
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.launching import LimitsLike, read_limits
from tickwork.runtime.errors import UsageError
from tickwork.runtime.store import accounts
from tickwork.runtime.store.sql import Store

ACCOUNT_LIMITS = ("max_cost_usd", "max_tokens")


def _account_limits(limits: LimitsLike) -> dict[str, float]:
    """Return the limits if an account can have them."""
    checked = read_limits(limits)
    for name in sorted(checked.keys() - ACCOUNT_LIMITS):
        raise UsageError(
            f"an account cannot have {name}. It takes {' and '.join(ACCOUNT_LIMITS)}; "
            "give other limits to each run."
        )
    return checked


class Account:
    """A stored limit that any number of runs and processes share, as `World.account` returns it."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._stored_name = accounts.name_of(name)
        self.name = name
        self._engine = engine

    def __repr__(self) -> str:
        return f"Account({self.name!r})"

    async def set(self, limits: LimitsLike = None, period: Period | None = None) -> None:
        """Replace the account's limits and its period. Without a period, they hold for ever."""
        checked = _account_limits(limits)
        if period is not None and period not in get_args(Period):
            raise UsageError(unknown("period", str(period), get_args(Period)))

        def edit(_: Store, balance: accounts.Balance) -> None:
            balance.limits = checked
            balance.period = period

        await self._engine.ledger.change(self._stored_name, edit)
        # After this wait, a run that starts in any other world reads the new limits.
        await asyncio.sleep(JUST_READ)

    async def usage(self) -> Usage:
        """Return what the account has spent in its current period, which is reckoned in UTC."""
        return (await self._balance()).usage(time.time())

    async def limits(self) -> dict[str, float]:
        """Return the account's limits. An account that has never been set has none."""
        return (await self._balance()).limits

    async def _balance(self) -> accounts.Balance:
        balance: accounts.Balance = await self._engine.journal.query(
            methodcaller("reading", accounts.read, self._stored_name)
        )
        return balance
