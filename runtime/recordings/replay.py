"""Playing a recording back. It answers in place of the model and the tools."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.scripts import python_files
from tickwork.components.events import AgentSpawned
from tickwork.runtime.errors import UsageError
from tickwork.runtime.recordings.casting import Cast, Recast
from tickwork.runtime.recordings.diffs import Asked
from tickwork.runtime.recordings.file import Recording
from tickwork.runtime.recordings.player import Difference, Player
from tickwork.runtime.results import Result, result_of
from tickwork.runtime.tools.modules import load_module


@dataclass(frozen=True, slots=True)
class Replay:
    """With a `difference`, the result is `failed` and its error tells of that."""

    result: Result
    difference: Difference | None


def replay(
    recording: Recording, edited: Blueprint | None = None, folders: Iterable[Path] = ()
) -> Replay:
    if any(isinstance(e, AgentSpawned) and (e.part or e.stand_in) for e in recording.events):
        raise UsageError(f"{recording.name} holds only some of a distributed fan-out's calls")
    cast = Cast(recording)
    player = _played(cast, cast, {})
    if edited:  # the first pass has worked out what the summaries and seeds were asked
        for _, file, function in python_files(edited):
            if function == "render":  # so that its mistakes show as they would in a run
                load_module((edited.folder or Path()) / file)
        player = _played(cast, Recast(cast, edited, folders), player.asked)
    result, difference = result_of(player.run), player.difference
    if difference:
        result.status, result.output, result.data = "failed", "", None
        result.error = "\n".join(filter(None, (difference.summary, difference.diff)))
    else:
        planned = {text for n in player.then.prepared for text in player.recorded_plan(n).warnings}
        rest = [text for text in player.then.warnings if text not in planned or not edited]
        result.warnings = list(dict.fromkeys(rest + result.warnings))
        if result.status == "running" or player.then.status == "running":
            result.status, result.reason = "paused", "the recording ends here"
    result.warnings += recording.warnings
    return Replay(result, difference)


def _played(original: Cast, cast: Cast, asked: dict[int, Asked]) -> Player:
    player = Player(original, cast, asked)
    try:
        for _, tick in groupby(cast.recording.events, attrgetter("at")):
            player.play(list(tick))
            if player.difference:
                return player
        player.finish()
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise UsageError(
            f"{cast.recording.name} is damaged: near event {player.then.seq}, it does not fit "
            f"what came before ({type(error).__name__}: {error}). Export the run again."
        ) from error
    return player
