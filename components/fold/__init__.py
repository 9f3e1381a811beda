"""State as a fold over events. It runs no system and no hook, and needs no blueprint."""

from collections.abc import Iterable

from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.components.fold import (
    calls,
    context_window,
    messages,
    runs,
    scripts,
    shards,
    shared,
    stages,
    waits,
)
from tickwork.components.fold.base import FOLDS

__all__ = [
    "apply",
    "calls",
    "context_window",
    "messages",
    "restore",
    "runs",
    "scripts",
    "shards",
    "shared",
    "stages",
    "waits",
]

# The time before these does not count as running time: there may have been no process.
_FROM_OUTSIDE = {
    ev.RunStarted,
    ev.Adopted,
    ev.Commanded,
    ev.Prepared,
    ev.Revised,
    ev.ServerToolsChanged,
    ev.Resumed,
    ev.Paused,
    ev.MessageSent,
    ev.TurnRetried,
    ev.SystemMessageSet,
    ev.ModelChosen,
    ev.CompactionRequested,
    ev.LateResult,
    ev.QuestionAnswered,
    ev.WaitEnded,
}


def apply(run: RunState, event: ev.Event) -> None:
    kind = type(event)
    if run.status == "running" and kind not in _FROM_OUTSIDE:
        run.elapsed += event.at - run.at
    run.seq = event.seq
    run.at = event.at
    fold = FOLDS.get(kind)
    if fold:
        fold(run.agents[event.agent], event)
    elif isinstance(event, ev.AgentSpawned):
        runs.spawned(run, event)
        messages.begin(run.agents[event.agent])
    elif isinstance(event, ev.RunStarted):
        run.sources = event.sources
        run.launch = event.launch
        run.metadata = event.metadata
        run.batched = event.batched
        run.batch_account = event.batch_account
        run.started = event.at


def restore(run_id: str, events: Iterable[ev.Event]) -> RunState:
    run = RunState(run_id)
    for event in events:
        apply(run, event)
    return run
