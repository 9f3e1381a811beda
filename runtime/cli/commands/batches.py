"""`run --tasks`: a run for each row of a file, and a line of JSON for each run."""

import asyncio
import secrets
import shlex
import sys
import time
import warnings
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NoReturn

import click

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.source import unknown
from tickwork.components.events import Paused
from tickwork.components.models import Usage
from tickwork.runtime import home
from tickwork.runtime.batch.stored_rows import FAILED
from tickwork.runtime.batch.task_file import Row, TaskFile, too_deep
from tickwork.runtime.cli import files
from tickwork.runtime.cli.formatting import many, spending
from tickwork.runtime.cli.live.person import Person
from tickwork.runtime.cli.live.progress import Progress
from tickwork.runtime.cli.outcome import EXIT_CODES
from tickwork.runtime.cli.start_options import Start
from tickwork.runtime.cli.terminal import line, note, out_json
from tickwork.runtime.cli.worlds import Interrupted, execute, user_world
from tickwork.runtime.errors import UsageError
from tickwork.runtime.placement import Placement
from tickwork.runtime.results import Result
from tickwork.runtime.world import World

Results = AsyncGenerator[Result, None]

# Without a terminal, a line of progress is printed after this many rows.
LINE_EVERY = 100
# An outage is reported at most once in this many seconds.
OUTAGE_NOTE_EVERY = 60


@dataclass
class Tally:
    """The rows of a batch that have given a result so far."""

    id: str
    statuses: Counter[str] = field(default_factory=Counter)
    usage: Usage = field(default_factory=Usage)
    # The reason of the latest row that paused.
    reason: str | None = None
    read_all: bool = False
    # True if a row's run failed. A row that could not be read is not worth retrying.
    can_retry: bool = False

    def add(self, result: Result) -> None:
        self.statuses[result.status] += 1
        self.usage += result.usage
        self.can_retry |= bool(result.run_id) and result.status in FAILED
        if result.status == "paused":
            self.reason = result.reason

    def __str__(self) -> str:
        counts = "".join(f", {n:,} {status}" for status, n in self.statuses.most_common())
        rows = many(self.statuses.total(), "row")
        spent = f"; {spending(self.usage)}" if self.usage.calls else ""
        return f"batch {self.id}: {rows}{counts}{spent}"


def run_batch(
    name: str,
    start: Start,
    file: str,
    task_column: str,
    concurrency: int,
    quiet: bool,
    placement: Placement | None = None,
    then: Callable[[World, Results], Results] | None = None,
    retry: bool = False,
) -> NoReturn:
    """Run the rows, print a line for each, and exit.

    With a `placement` on a cluster, a line only says that the row was submitted, unless `then`
    turns those receipts into results.
    """
    blueprint = Blueprint.load(name, [home.blueprint_folder()])
    for strange in sorted(start.inputs.keys() - blueprint.inputs.keys()):
        raise UsageError(f"{blueprint.agent.name}: {unknown('input', strange, blueprint.inputs)}")
    # Every batch has an id, so that one which is cut short can always be finished.
    tally = Tally(start.id or secrets.token_hex(4))

    progress = Progress(quiet, tally.__str__)

    async def rows() -> AsyncIterator[Row]:
        async for row in TaskFile(file, task_column, blueprint.inputs, files.warn):
            if isinstance(row, dict):
                row |= {
                    key: text for key, text in start.inputs.items() if row.get(key) in (None, "")
                }
            yield row
        tally.read_all = True

    async def work() -> None:
        person = Person(progress, start.options["unattended"])
        async with user_world(placement) as world, progress.following(world.events()):
            results = world.map(
                blueprint, rows(), concurrency, id=tally.id, retry_failed=retry, **start.options
            )
            results = then(world, results) if then else results
            async with reporting_outages(world, progress), aclosing(results):
                async for result in results:
                    if result.questions and person.present:
                        row = result.id
                        columns = result.metadata
                        run = await world.get(result.run_id)
                        progress.say(f"\nrow {row}: {line((await run.info()).task, 100)}")
                        result = await person.attend(run, world, chat=False)
                        result.id = row
                        result.metadata = columns
                    tally.add(result)
                    with progress.aside() if sys.stdout.isatty() else nullcontext():
                        out_json(_json_fields(result))
                    if result.error:
                        progress.say(line(f"{result.run_id}: {result.error}".lstrip(": "), 400))
                    if tally.statuses.total() % LINE_EVERY == 0 and progress.prints_lines:
                        note(str(tally))

    def warn(message: Warning | str, *_: object, **__: object) -> None:
        with progress.aside():
            files.warn(str(message))

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("always", module=r"tickwork\.runtime\.batch")
            warnings.showwarning = warn
            execute(work())
    except Interrupted as stop:
        note()
        _conclude(tally, start, stop.status)
    codes = {EXIT_CODES.get(status, 1) for status in tally.statuses if status != "running"}
    if 1 in codes:
        _conclude(tally, start, 1)
    unfinished = 3 in codes or not tally.read_all
    _conclude(tally, start, 3 if unfinished else 0)


@asynccontextmanager
async def reporting_outages(world: World, progress: Progress) -> AsyncIterator[None]:
    watching = asyncio.create_task(_report_outages(world, progress))
    try:
        yield
    finally:
        watching.cancel()


async def _report_outages(world: World, progress: Progress) -> None:
    quiet_until = 0.0
    async with aclosing(world.events()) as events:
        async for event in events:
            if isinstance(event, Paused) and event.stalled and time.monotonic() > quiet_until:
                quiet_until = time.monotonic() + OUTAGE_NOTE_EVERY
                progress.say(line(f"{event.run}: {event.reason}", 400))
                progress.say("During an outage, rows wait and try again. Ctrl-C stops the batch.")


def _json_fields(result: Result) -> dict[str, object]:
    if result.status == "running":
        return {"id": result.id, "run_id": result.run_id, "status": result.status}
    # Data that is nested too deeply cannot be written as JSON, but `output` has it as text.
    if too_deep(result.data):
        result.data = None
    return result.to_dict()


def _conclude(tally: Tally, start: Start, code: int) -> NoReturn:
    note(str(tally), fg={0: "green", 1: "red"}.get(code, "yellow"))
    if tally.reason:
        note(f"Paused: {tally.reason}")
    if tally.statuses["waiting"]:
        note("Some rows are waiting for an answer: see `tickwork ps`, and use `tickwork answer`.")
    context = click.get_current_context()
    args = context.meta["args"] + ([] if start.id else ["--id", tally.id])
    if tally.can_retry and context.command.name == "run":
        again = args if "--retry-failed" in args else [*args, "--retry-failed"]
        note(f"To try the failed rows again:\n  tickwork {shlex.join(again)}")
    if code > 1 or tally.reason or tally.statuses["waiting"] or not tally.read_all:
        unread = "" if tally.read_all else "Not every row was started. "
        note(f"{unread}To continue:\n  tickwork {shlex.join(args)}")
    raise SystemExit(code)
