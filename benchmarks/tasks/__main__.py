"""How often a model succeeds at small jobs: `python benchmarks/tasks --model PROVIDER/NAME`.

Each trial is printed as a line of JSON on standard error, and the table on standard output.
"""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path

import click
from jobs import JOBS
from runners import RUNNERS, Target

from tickwork import TickworkError
from tickwork.runtime import home
from tickwork.runtime.config import ProviderConfig
from tickwork.runtime.errors import missing_extra
from tickwork.runtime.evals.scores import Score
from tickwork.runtime.providers.endpoints import resolve
from tickwork.runtime.providers.local.llama import Server

PEER = "pydantic-ai-slim[openai,anthropic,google]==2.82.0"
LLAMA_WINDOW = 8192

Scores = dict[tuple[str, str], Score]  # These are by job and runtime.


@asynccontextmanager
async def serving(model: str, max_output_tokens: int, scratch: Path) -> AsyncIterator[Target]:
    """A `llama/` model gets one server for all trials of both runtimes."""
    config = home.user_config()
    provider, _, name = model.partition("/")
    endpoint = resolve(provider, config.providers.get(provider, ProviderConfig()))
    if endpoint.url:
        yield Target(model, endpoint, config, max_output_tokens, scratch)
        return
    server = Server(endpoint, name, LLAMA_WINDOW, 1)
    try:
        await server.ready()
        os.environ["TASKS_KEY"] = server.endpoint.key
        table = ProviderConfig(base_url=server.endpoint.url, api_key_env="TASKS_KEY")
        config = config.model_copy(update={"providers": {provider: table}})
        yield Target(model, server.endpoint, config, max_output_tokens, scratch)
    finally:
        await server.aclose()


async def measure(target: Target, seeds: range, jobs: list[str], runtimes: list[str]) -> Scores:
    scores = {}
    for name in jobs:
        cases = [JOBS[name].case(seed, target.scratch) for seed in seeds]
        for runtime in runtimes:
            score = await RUNNERS[runtime](JOBS[name], cases, target)
            scores[name, runtime] = score
            for trial in score.to_dict()["trials"]:
                print(json.dumps({"runtime": runtime} | trial), file=sys.stderr, flush=True)
    return scores


def table(scores: Scores) -> str:
    lines = [
        "| job | runtime | passed | calls | tokens in | cached | tokens out |",
        "|---|---|" + "---:|" * 5,
    ]
    for (job, runtime), score in scores.items():
        usage = score.usage
        count = score.total or 1
        cells = [
            f"{score.passed} of {score.total}",
            f"{usage.calls / count:.1f}",
            f"{usage.input_tokens / count:,.0f}",
            f"{score.cache_share:.0%}",
            f"{usage.output_tokens / count:,.0f}",
        ]
        lines.append(f"| {' | '.join([job, runtime, *cells])} |")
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
    if "script" in jobs and not find_spec("pydantic_monty"):
        raise click.UsageError(missing_extra("code", "The job `script`"))

    async def run() -> Scores:
        with tempfile.TemporaryDirectory() as scratch:
            async with serving(model, max_output_tokens, Path(scratch).resolve()) as target:
                target.recordings = record
                return await measure(target, range(seed, seed + trials), jobs, runtimes)

    try:
        print(table(asyncio.run(run())))
    except TickworkError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
