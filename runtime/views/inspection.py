"""What a model saw at one step, worked out from the journal."""

from collections.abc import Sequence

from msgspec import Struct

from tickwork.components import events as ev
from tickwork.components.entries import LEVELS, Entry
from tickwork.components.fold import restore
from tickwork.components.inference import Block
from tickwork.components.models import Usage
from tickwork.runtime.errors import UnknownRun, UsageError


class RegionView(Struct):
    name: str
    tokens: int
    taint: str
    hidden: bool
    entries: list[Entry]


class Departure(Struct):
    """Entries that left a region, or were shortened in it."""

    step: int  # the first step that went without them
    region: str
    reason: str
    tokens: int
    handles: list[str]


class ContextView(Struct):
    """One request. `system`, `messages` and `tools` were sent; `regions` is the window then."""

    agent: str
    step: int
    steps: int
    stage: str
    model: str
    window: int
    tokens: int  # the calibrated estimate
    taint: str
    usage: Usage | None  # the provider's own count, if it answered
    snapshot: str | None  # why the prompt was built afresh for this step, if it was
    system: list[Block]
    messages: list[Entry]
    tools: list[str]
    regions: list[RegionView]
    departures: list[Departure]  # all so far


def step_positions(events: Sequence[ev.Event], agent: str) -> list[int]:
    """The index of each step's model call. Of a call that was made again, the last counts."""
    positions: list[int] = []
    replies = 0
    for index, event in enumerate(events):
        if event.agent == agent:
            if isinstance(event, ev.ModelCalled):
                positions[replies:] = [index]
            replies += isinstance(event, ev.ModelReplied)
    return positions


def context_at(events: Sequence[ev.Event], agent_id: str, step: int | None = None) -> ContextView:
    """Steps are an agent's model calls, counted from 1. The default is its latest."""
    if not any(event.agent == agent_id for event in events):
        raise UnknownRun(f"run {events[0].run} has no agent {agent_id!r}")
    positions = step_positions(events, agent_id)
    if step is not None and not 1 <= step <= len(positions):
        raise UsageError(f"there is no step {step}; agent {agent_id} has made {len(positions)}")
    step = step or len(positions)
    end = positions[step - 1] + 1 if step else len(events)
    agent = restore(events[0].run, events[:end]).agents[agent_id]
    window = agent.window
    call = agent.cursor.call
    factor = window.factor(call.model if call else "")
    departures = []
    snapshot = None
    replies = 0
    for event in (one for one in events[:end] if one.agent == agent_id):
        if isinstance(event, ev.ModelReplied):
            replies = replies + 1
            snapshot = None
        elif isinstance(event, ev.SnapshotTaken):
            snapshot = event.reason
        elif isinstance(event, ev.EntriesRemoved | ev.EntriesReplaced) and event.tokens:
            ids = (
                event.ids if isinstance(event, ev.EntriesRemoved) else [e.id for e in event.entries]
            )
            freed = round(event.tokens * factor)
            departures.append(
                Departure(replies + 1, event.region, event.reason, freed, [f"h{id}" for id in ids])
            )
    later = (e for e in events[end:] if e.agent == agent_id and isinstance(e, ev.ModelReplied))
    regions = [
        RegionView(
            name, round(one.tokens * factor), LEVELS[one.taint], name in window.hidden, one.entries
        )
        for name, one in window.regions.items()
        if one.entries or one.rendered
    ]
    return ContextView(
        agent_id,
        step,
        len(positions),
        agent.cursor.stage,
        call.model if call else "",
        call.window if call else 0,
        round(window.prompt.tokens * factor),
        LEVELS[window.taint],
        next((reply.usage if reply.usage.calls else None for reply in later), None),
        snapshot,
        list(window.prompt.system),
        window.prompt.messages,
        list(window.prompt.tools),
        regions,
        departures,
    )
