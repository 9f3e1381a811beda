"""Runs the checkup, and prints a report that can be pasted into a bug report."""

import platform
from dataclasses import asdict
from functools import partial
from importlib.metadata import version

from tickwork.runtime.cli import formatting
from tickwork.runtime.cli.checkup.checks import Check, run_checks
from tickwork.runtime.cli.checkup.trials import EXPECTED, LIMIT_FACTOR, TOOLS, Trials
from tickwork.runtime.cli.terminal import line, note, out, out_json
from tickwork.runtime.config import Config, Retry
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.providers.gateway import NO_MODEL_ADVICE
from tickwork.runtime.world import World, gateway_of

ATTEMPTS = 2  # A checkup reports an outage, and does not wait it out.
_COLOURS = {"held": "green", "adapted": "yellow", "failed": "red", "not tried": None}


async def check_live(config: Config, model_id: str | None, *, as_json: bool) -> bool:
    """Test a model, and return whether no check failed."""
    # The runs take only the user's providers. Nothing of them is stored, traced or sent to a hook.
    bare = Config(
        default_model=config.default_model,
        providers=config.providers,
        models=config.models,
        retry=Retry(attempts=ATTEMPTS, base_ms=config.retry.base_ms),
    )
    async with World(bare, TOOLS) as world:
        gateway = gateway_of(world)
        model_id = model_id or gateway.default_model()
        if not model_id:
            raise ConfigError(NO_MODEL_ADVICE)
        model = await world.describe(model_id)
        trials = Trials(world, model)
        note(f"Testing {model.id} with about a dozen calls. {_price(trials)}")
        about = {
            "version": version("tickwork"),
            "python": platform.python_version(),
            "model": model.id,
            "api": model.api,
            "context_window": model.context_window,
        }
        if not as_json:
            out(", ".join(f"{key} {value}" for key, value in about.items()), bold=True)
        checks = []
        refused = partial(gateway.refused, model.id)
        search = not config.web.has_search_service
        async for check in run_checks(trials, model, refused, search=search):
            checks.append(check)
            if not as_json:
                _print(check)
    if as_json:
        out_json({**about, "checks": list(map(asdict, checks)), "cost_usd": trials.spent.cost_usd})
    else:
        out(f"It took {formatting.spending(trials.spent)}.")
    return all(check.outcome != "failed" for check in checks)


def _price(trials: Trials) -> str:
    cost = trials.expected_cost
    if cost is None:
        most = LIMIT_FACTOR * EXPECTED.input_tokens
        usual = EXPECTED.input_tokens
        return f"Its price is unknown. They take about {usual:,} tokens, and stop at {most:,}."
    if not cost:
        return "They cost nothing."
    most_dollars = formatting.dollars(LIMIT_FACTOR * cost)
    return f"They cost about {formatting.dollars(cost)}, and stop at {most_dollars}."


def _print(check: Check) -> None:
    out(f"{check.outcome:11}{check.name}: {line(check.detail, 600)}", fg=_COLOURS[check.outcome])
    if check.advice:
        out(f"{'':11}{check.advice}")
