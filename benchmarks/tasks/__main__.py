"""How often a model succeeds at small jobs: `python benchmarks/tasks --model PROVIDER/NAME`.

Each trial is printed as a line of JSON on standard error, and the table on standard output.
"""

import asyncio
import json
import os
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from statistics import mean

import click
from jobs import JOBS
from runners import RUNNERS, Outcome, Target

from tickwork import TickworkError
from tickwork.runtime import home
from tickwork.runtime.config import ProviderConfig
from tickwork.runtime.providers.endpoints import resolve
from tickwork.runtime.providers.local.llama import Server

PEER = "pydantic-ai-slim[openai,anthropic,google]==2.82.0"
LLAMA_WINDOW = 8192

Trials = dict[tuple[str, str], list[tuple[bool, Outcome]]]


@asynccontextmanager
async def serving(model: str, max_output_tokens: int) -> AsyncIterator[Target]:
    """A `llama/` model gets one server for all trials of both runtimes."""
    config = home.user_config()
    provider, _, name = model.partition("/")
    endpoint = resolve(provider, config.providers.get(provider, ProviderConfig()))
    if endpoint.url:
        yield Target(model, endpoint, config, max_output_tokens)
        return
    server = Server(endpoint, name, LLAMA_WINDOW, 1)
    try:
        await server.ready()
        os.environ["TASKS_KEY"] = server.endpoint.key
        table = ProviderConfig(base_url=server.endpoint.url, api_key_env="TASKS_KEY")
        config = config.model_copy(update={"providers": {provider: table}})
        yield Target(model, server.endpoint, config, max_output_tokens)
    finally:
        await server.aclose()


async def measure(
    target: Target, seeds: range, jobs: list[str], runtimes: list[str], record: Path | None
) -> Trials:
    trials: Trials = defaultdict(list)
    for seed in seeds:
        for name in jobs:
            target.recording = record and record / f"{name}-{seed}.jsonl"
            for runtime in runtimes:
                with tempfile.TemporaryDirectory() as scratch:
                    folder = Path(scratch).resolve()
                    job = JOBS[name](random.Random(f"{name} {seed}"), folder)
                    outcome = await RUNNERS[runtime](job, folder, target)
                    passed = outcome.answer is not None and job.check(outcome.answer) is True
                trials[name, runtime].append((passed, outcome))
                row = {"job": name, "seed": seed, "runtime": runtime, "passed": passed}
                print(json.dumps(row | asdict(outcome), default=str), file=sys.stderr, flush=True)
    return trials


def table(trials: Trials) -> str:
    lines = [
        "| job | runtime | passed | calls | tokens in | tokens out |",
        "|---|---|" + "---:|" * 4,
    ]
    for (job, runtime), rows in trials.items():
        calls, sent, written = (
            mean(getattr(outcome, key) for _, outcome in rows)
            for key in ("calls", "input_tokens", "output_tokens")
        )
        passed = f"{sum(passed for passed, _ in rows)} of {len(rows)}"
        lines.append(
            f"| {job} | {runtime} | {passed} | {calls:.1f} | {sent:,.0f} | {written:,.0f} |"
        )
    return "\n".join(lines)


@click.command()
@click.option("--model", required=True, metavar="PROVIDER/NAME")
@click.option("--trials", type=click.IntRange(1), default=3, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Of the first trial's data.")
@click.option("--job", "jobs", type=click.Choice(list(JOBS)), multiple=True, default=list(JOBS))
@click.option(
    "--runtime", "runtimes", type=click.Choice(list(RUNNERS)), multiple=True, default=list(RUNNERS)
)
@click.option(
    "--max-output-tokens", default=400, show_default=True, help="Raise it for a model that reasons."
)
@click.option(
    "--record",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder for recordings of Tickwork's trials.",
)
def main(
    model: str,
    trials: int,
    seed: int,
    jobs: list[str],
    runtimes: list[str],
    max_output_tokens: int,
    record: Path | None,
) -> None:
    """Run each job, and report successes and the mean calls and tokens of a trial."""
    if "pydantic-ai" in runtimes and not find_spec("pydantic_ai"):
        raise click.UsageError(f"Run `pip install '{PEER}'`, or pass `--runtime tickwork`.")

    async def run() -> Trials:
        async with serving(model, max_output_tokens) as target:
            return await measure(target, range(seed, seed + trials), jobs, runtimes, record)

    try:
        print(table(asyncio.run(run())))
    except TickworkError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
