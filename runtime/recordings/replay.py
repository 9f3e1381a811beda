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
from tickwork.components.events import PROMPT_EDITION, AgentSpawned
from tickwork.runtime.errors import UsageError
from tickwork.runtime.recordings.diffs import Asked
from tickwork.runtime.recordings.editions import fold_and_compare
from tickwork.runtime.recordings.plans import EditedPlans, RecordedPlans
from tickwork.runtime.recordings.player import Difference, Player
from tickwork.runtime.results import Result, result_of
from tickwork.runtime.store.recording_file import Recording
from tickwork.runtime.tools.modules import load_module

Compared = Literal["requests", "blueprint", "nothing"]


@dataclass(frozen=True, slots=True)
class Replay:
    """With a `difference`, the result is `failed` and its error tells of that."""

    result: Result
    difference: Difference | None
    # What was compared with the recording. The requests of another prompt edition cannot be.
    compared: Compared
    edition: int


def replay(
    recording: Recording, edited: Blueprint | None = None, folders: Iterable[Path] = ()
) -> Replay:
    if any(isinstance(e, AgentSpawned) and (e.part or e.stand_in) for e in recording.events):
        raise UsageError(f"{recording.name} holds only some of a distributed fan-out's calls")
    plans = RecordedPlans(recording)
    edited_plans = _edited_plans(plans, edited, folders) if edited else None
    compared: Compared = "requests"
    if plans.started.edition == PROMPT_EDITION:
        player = _played(plans, plans, {})
        if edited_plans:  # the first pass has worked out what the summaries and seeds were asked
            player = _played(plans, edited_plans, player.asked)
        then = player.then
        run = player.run
        difference = player.difference
    else:
        compared = "blueprint" if edited else "nothing"
        then = run = RunState(plans.started.run)
        with _as_damage(recording, run):
            difference = fold_and_compare(run, plans, edited_plans)
    result = result_of(run)
    if difference:
        result.status = "failed"
        result.output = ""
        result.data = None
        result.error = "\n".join(filter(None, (difference.summary, difference.diff)))
    else:
        planned = {text for one in then.prepared.items() for text in plans.plan(*one).warnings}
        rest = [text for text in then.warnings if text not in planned or not edited]
        result.warnings = list(dict.fromkeys(rest + result.warnings))
        if result.status == "running" or then.status == "running":
            result.status = "paused"
            result.reason = "the recording ends here"
    result.warnings += recording.warnings
    return Replay(result, difference, compared, plans.started.edition)


def _edited_plans(plans: RecordedPlans, edited: Blueprint, folders: Iterable[Path]) -> EditedPlans:
    for _, file, function in python_files(edited):
        if function == "render":  # so that its mistakes show as they would in a run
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
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise UsageError(
            f"{recording.name} is damaged: near event {run.seq}, it does not fit "
            f"what came before ({type(error).__name__}: {error}). Export the run again."
        ) from error
