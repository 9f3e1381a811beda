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

    # The first step whose request lacked the entries.
    step: int
    region: str
    reason: str
    tokens: int
    handles: list[str]


class ContextView(Struct):
    """One model call.

    `system`, `messages` and `tools` are what was sent. `regions` is what the window held then.
    """

    agent: str
    step: int
    steps: int
    stage: str
    model: str
    window: int
    # The estimate of the request's size, corrected by the provider's earlier counts.
    tokens: int
    taint: str
    # The provider's own count, if it answered.
    usage: Usage | None
    # Why the prompt was built afresh for this step, if it was.
    snapshot: str | None
    system: list[Block]
    messages: list[Entry]
    tools: list[str]
    regions: list[RegionView]
    # Everything that has left the window up to this step.
    departures: list[Departure]


def step_positions(events: Sequence[ev.Event], agent: str) -> list[int]:
    """Return the index in `events` of each step's model call, or of its last attempt."""
    positions: list[int] = []
    replies = 0
    for index, event in enumerate(events):
        if event.agent == agent:
            if isinstance(event, ev.ModelCalled):
                positions[replies:] = [index]
            replies += isinstance(event, ev.ModelReplied)
    return positions


def _handles(event: ev.EntriesRemoved | ev.EntriesReplaced) -> list[str]:
    if isinstance(event, ev.EntriesRemoved):
        return [f"h{id}" for id in event.ids]
    return [entry.handle for entry in event.entries]


def _next_usage(events: Sequence[ev.Event], agent_id: str) -> Usage | None:
    """Return the provider's count for the agent's first reply among these events."""
    for event in events:
        if event.agent == agent_id and isinstance(event, ev.ModelReplied):
            return event.usage if event.usage.calls else None
    return None


def context_at(events: Sequence[ev.Event], agent_id: str, step: int | None = None) -> ContextView:
    """Return what the model saw in one call. Steps count from 1, and the default is the latest."""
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
    for event in events[:end]:
        if event.agent != agent_id:
            continue
        if isinstance(event, ev.ModelReplied):
            replies += 1
            snapshot = None
        elif isinstance(event, ev.SnapshotTaken):
            snapshot = event.reason
        elif isinstance(event, ev.EntriesRemoved | ev.EntriesReplaced) and event.tokens:
            freed = round(event.tokens * factor)
            departures.append(
                Departure(replies + 1, event.region, event.reason, freed, _handles(event))
            )
    regions = [
        RegionView(
            name,
            round(region.tokens * factor),
            LEVELS[region.taint],
            name in window.hidden,
            region.entries,
        )
        for name, region in window.regions.items()
        if region.entries or region.rendered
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
        _next_usage(events[end:], agent_id),
        snapshot,
        list(window.prompt.system),
        window.prompt.messages,
        list(window.prompt.defined),
        regions,
        departures,
    )
