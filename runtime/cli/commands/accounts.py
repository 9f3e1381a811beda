"""`tickwork accounts`: stored limits that runs share."""

import time
from typing import Any, get_args

import click
import msgspec

from tickwork.components.budgets import Period
from tickwork.runtime.cli import formatting
from tickwork.runtime.cli.options import json_option, limit_options
from tickwork.runtime.cli.stores import user_store
from tickwork.runtime.cli.terminal import line, note, out_json, table
from tickwork.runtime.errors import UsageError
from tickwork.runtime.store import accounts as stored
from tickwork.runtime.store.sql import Store

FOR_EVER = "ever"
COLUMNS = ("ACCOUNT", "PERIOD", "CALLS", "TOKENS", "MAX TOKENS", "COST", "MAX COST")


@click.command()
@click.argument("name", required=False)
@limit_options
@click.option(
    "--period",
    type=click.Choice([*get_args(Period), FOR_EVER], case_sensitive=False),
    help="Start counting again each day or month, in UTC.",
)
@click.option("--no-limits", is_flag=True, help="Remove the account's limits.")
@json_option
def accounts(
    name: str | None, limits: dict[str, float], period: str | None, no_limits: bool, as_json: bool
) -> None:
    """List accounts with what they have spent in this period, or show and set the one named.

    An option changes only what it names. Runs use an account with --account NAME.
    """
    changes = bool(limits or period or no_limits)
    if changes and name is None:
        raise UsageError("name the account to set, as in: tickwork accounts acme --max-cost 200")
    if limits and no_limits:
        raise UsageError("--no-limits cannot be used with --max-cost or --max-tokens")
    with user_store() as store:
        if name is not None and changes:
            store.writing(_set, stored.name_of(name), None if no_limits else limits, period)
        found = store.reading(stored.named)
    if name is not None:
        if name not in found:
            note("No such account. `tickwork accounts` lists what there is.")
            raise SystemExit(1)
        found = {name: found[name]}
    if as_json:
        out_json([_fields(name, balance) for name, balance in found.items()])
    elif found:
        table(COLUMNS, [_row(name, balance) for name, balance in found.items()], right=COLUMNS[2:])
    else:
        note("No accounts yet. Make one with: tickwork accounts NAME --max-cost 200 --period month")


def _set(store: Store, name: str, limits: dict[str, float] | None, period: Any) -> None:
    """Change what the options name. None for `limits` removes them all."""
    with stored.editing(store, name) as balance:
        balance.limits = {} if limits is None else balance.limits | limits
        if period:
            balance.period = None if period == FOR_EVER else period


def _fields(name: str, balance: stored.Balance) -> dict[str, Any]:
    usage = msgspec.structs.asdict(balance.usage(time.time()))
    return {"name": name, "limits": balance.limits, "period": balance.period, "usage": usage}


def _row(name: str, balance: stored.Balance) -> list[str]:
    usage = balance.usage(time.time())
    most_tokens = balance.limits.get("max_tokens")
    return [
        line(name),
        balance.period or FOR_EVER,
        f"{usage.calls:,}",
        formatting.tokens(usage),
        "-" if most_tokens is None else formatting.short(int(most_tokens)),
        formatting.dollars(usage.cost_usd),
        formatting.dollars(balance.limits.get("max_cost_usd")),
    ]
