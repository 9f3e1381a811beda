"""Playing a recording back. It answers in place of the model and the tools."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Literal

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.scripts import python_files
from tickwork.components.agent import RunState
from tickwork.components.events import PROMPT_EDITION
from tickwork.runtime.errors import UsageError
from tickwork.runtime.recordings.diffs import Asked
from tickwork.runtime.recordings.editions import fold_and_compare
from tickwork.runtime.recordings.fork import is_spread
from tickwork.runtime.recordings.plans import EditedPlans, RecordedPlans
from tickwork.runtime.recordings.player import Difference, Player
from tickwork.runtime.results import Result, result_of
from tickwork.runtime.store.recording_file import Recording
from tickwork.runtime.tools.modules import load_module

Compared = Literal["requests", "blueprint", "nothing"]


@dataclass(frozen=True, slots=True)
class Replay:
    """The outcome of a replay. With a `difference`, the result is `failed` and says why."""

    result: Result
    difference: Difference | None
    # What was compared with the recording. The requests of another prompt edition cannot be.
    compared: Compared
    edition: int


def replay(
    recording: Recording, edited: Blueprint | None = None, folders: Iterable[Path] = ()
) -> Replay:
    """Play a recording, with an `edited` blueprint in place of the recorded one if it is given."""
    if is_spread(recording.events):
        raise UsageError(f"{recording.name} holds only some of a distributed fan-out's calls")
    plans = RecordedPlans(recording)
    edited_plans = _edited_plans(plans, edited, folders) if edited else None
    compared: Compared = "requests"
    if plans.started.edition == PROMPT_EDITION:
        player = _played(plans, plans, {})
        if edited_plans:
            # The first pass has worked out the requests of the summaries and seeds.
            player = _played(plans, edited_plans, player.asked)
        then = player.then
        run = player.run
        difference = player.difference
    else:
        compared = "blueprint" if edited else "nothing"
        run = RunState(plans.started.run)
        then = run
        with _as_damage(recording, run):
            difference = fold_and_compare(run, plans, edited_plans)
    result = result_of(run)
    if difference:
        result.status = "failed"
        result.output = ""
        result.data = None
        result.error = "\n".join(filter(None, (difference.summary, difference.diff)))
    else:
        # The warnings about the recorded blueprint may not be true of an edited one.
        planned: set[str] = set()
        for name, facts in then.prepared.items():
            planned.update(plans.plan(name, facts, then.sources).warnings)
        rest = [text for text in then.warnings if text not in planned or not edited]
        result.warnings = list(dict.fromkeys(rest + result.warnings))
        if result.status == "running" or then.status == "running":
            result.status = "paused"
            result.reason = "the recording ends here"
    result.warnings += recording.warnings
    return Replay(result, difference, compared, plans.started.edition)


def _edited_plans(plans: RecordedPlans, edited: Blueprint, folders: Iterable[Path]) -> EditedPlans:
    for _, file, function in python_files(edited):
        # Load each region's script now, so that its mistakes are reported as they are in a run.
        if function == "render":
            load_module((edited.folder or Path()) / file)
    return EditedPlans(plans, edited, folders)


def _played(original: RecordedPlans, plans: RecordedPlans, asked: dict[int, Asked]) -> Player:
    player = Player(original, plans, asked)
    with _as_damage(plans.recording, player.then):
        for _, tick in groupby(plans.recording.events, attrgetter("at")):
            player.play(list(tick))
            if player.difference:
                return player
        player.finish()
    return player


@contextmanager
def _as_damage(recording: Recording, run: RunState) -> Iterator[None]:
    """Report an error in applying the events as damage to the recording."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise UsageError(
            f"{recording.name} is damaged: near event {run.seq}, it does not fit "
            f"what came before ({type(error).__name__}: {error}). Export the run again."
        ) from error
