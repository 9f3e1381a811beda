"""Options that several commands share."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import click

Command = Callable[..., Any]


def _cost(text: str) -> float:
    with suppress(ValueError):
        cost = float(text.removeprefix("$"))
        if 0 < cost < math.inf:
            return cost
    raise click.BadParameter(f"{text!r} is not an amount of dollars above 0, such as 2.50")


def _count(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}|\d{1,3}(?:[,_]\d{3})+)([km]?)", text.strip().lower())
    count = int(found[1].replace(",", "")) if found else 0
    if not found or count == 0:
        raise click.BadParameter(f"{text!r} is not a whole number above 0, such as 50000 or 50k")
    return count * {"": 1, "k": 1000, "m": 1_000_000}[found[2]]


def _metadata(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for pair in pairs:
        name, _equals, value = pair.partition("=")
        name = name.strip()
        if not (name and value.strip()):
            raise click.BadParameter(f"it takes NAME=VALUE, such as user=ann, not {pair!r:.80}")
        if name in metadata:
            raise click.BadParameter(f"{name} is given twice")
        metadata[name] = value
    return metadata


def _account(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    """Say so if the account is new, since a misspelt name would escape the real one's limits."""
    if name is not None:
        from tickwork.runtime.cli.stores import user_store
        from tickwork.runtime.cli.terminal import note
        from tickwork.runtime.store import accounts

        stored_name = accounts.name_of(name)
        with user_store() as store:
            balance = store.reading(accounts.read, stored_name)
        if not (balance.limits or balance.spent):
            note(
                f"Account {name!r} is new, and has no limit. `tickwork accounts` lists the others."
            )
    return name


metadata_option = click.option(
    "--metadata",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_metadata,
    help="Store a value with the run, such as its user.",
)
account_option = click.option(
    "--account",
    metavar="NAME",
    callback=_account,
    help="Charge the calls to this account, and obey its limits.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
file_option = click.option(
    "--file", "attached", metavar="PATH", multiple=True, help="Attach an image or a PDF."
)
deny_option = click.option(
    "--deny", metavar="TOOL", multiple=True, help="Hide a tool, or all that match a pattern."
)
model_option = click.option(
    "--model", "-m", metavar="PROVIDER/NAME", help="Use this model in every stage."
)


def limit_options(command: Command) -> Command:
    """Add --max-cost and --max-tokens to a command, which gets them as the dict `limits`."""

    @click.option("--max-cost", metavar="USD", type=_cost, help="Pause before spending more.")
    @click.option(
        "--max-tokens", metavar="N", type=_count, help="Pause before total tokens exceed N."
    )
    @wraps(command)
    def limited(max_cost: float | None, max_tokens: int | None, **rest: Any) -> Any:
        given = {"max_cost_usd": max_cost, "max_tokens": max_tokens}
        return command(limits={name: limit for name, limit in given.items() if limit}, **rest)

    return limited
