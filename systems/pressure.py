"""Making a window fit: each region's own rule, then the cascade."""

from collections.abc import Callable, Iterator
from itertools import zip_longest

from tickwork.blueprints.regions import CONVERSATION, RegionSpec
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry
from tickwork.components.markers import NeedsRequest
from tickwork.components.tick import Tick
from tickwork.systems import compaction, custom, handoff
from tickwork.systems.flow import StageError, notify
from tickwork.systems.gauge import Gauge
from tickwork.systems.squeezing import squeeze
from tickwork.systems.summaries import condense
from tickwork.systems.writing import (
    keep_count,
    losses,
    oldest,
    refuses,
    remove,
    summarises,
    total,
)

CONTINUE = "Go on, following your current instructions."


def make_room(tick: Tick, agent: Agent) -> None:
    """Measure the window before a model call, and shrink it if it is too full."""
    window, context, gauge = agent.window, agent.stage.blueprint.context, Gauge(tick, agent)
    if window.unanswered and gauge.usage() <= gauge.room:
        return tick.mark(agent, NeedsRequest)  # a resumed run sends the same prompt again
    if (talk := window.conversation.entries) and talk[-1].kind == "assistant":
        notify(tick, agent, CONTINUE)
    if window.handoff and window.handoff.reset:
        handoff.start_afresh(tick, agent, window.handoff)
    _keep_regions_in_bounds(tick, agent, gauge)
    custom.render_all(tick, agent)
    stopped = handoff.rung(agent) == "stopped"
    hands_off = context.on_pressure == "handoff" and not stopped
    line = min(max(context.high_water * gauge.room, window.floor), gauge.room)
    if hands_off:
        line = min(line, handoff.next_rung(agent, gauge))
    usage = gauge.usage()
    if usage >= line or stopped or window.relieving:
        _relieve(tick, agent, gauge, compact=not hands_off)
        usage = gauge.usage()
    if stopped:
        tick.record(agent, ev.RungReached("none"))
    elif hands_off:
        handoff.climb(tick, agent, gauge)
        if (usage := gauge.usage()) > gauge.room:
            _relieve(tick, agent, gauge, compact=True)
            usage = gauge.usage()
    if usage > gauge.room:
        sizes = {**gauge.sizes(), "tool definitions": agent.stage.tools.tokens}
        raise StageError(
            f"the window cannot fit: {gauge.real(usage)} tokens remain after compaction, and "
            f"{gauge.model.id} has room for {gauge.real(gauge.room)} "
            f"({', '.join(f'{name}: {gauge.real(tokens)}' for name, tokens in sizes.items())}). "
            "Lower the largest budgets, or use a model with a larger window."
        )
    return tick.mark(agent, NeedsRequest)


def _keep_regions_in_bounds(tick: Tick, agent: Agent, gauge: Gauge) -> None:
    """A layout, a factor or a round may have put a region over its own limits."""
    regions = agent.window.regions
    for name, spec in agent.stage.layout.items():
        if not (region := regions.get(name)) or not region.entries:
            continue
        if region.passing:
            _drop_seen(tick, agent, name)
        if spec.kind == "pinned":
            continue
        if summarises(spec) and not refuses(spec):
            _summarise_excess(tick, agent, gauge, name, spec)
        keep_count(tick, agent, name)
        excess = region.tokens - gauge.budget(name)
        if excess > 0 and not (name == CONVERSATION and spec.budget == 1):
            remove(tick, agent, name, losses(tick, agent, name, excess), "region full")


def _drop_seen(tick: Tick, agent: Agent, name: str) -> None:
    seen = list(filter(agent.window.movable, agent.window[name].passing))
    if name != CONVERSATION:
        remove(tick, agent, name, seen, "seen")
    elif seen:  # a call keeps a result
        stubs = [e.reworded(f"[Seen already, and kept as {e.handle}.]", note=None) for e in seen]
        tick.record(
            agent, ev.EntriesReplaced(name, tuple(stubs), "seen", total(seen) - total(stubs))
        )


def _summarise_excess(tick: Tick, agent: Agent, gauge: Gauge, name: str, spec: RegionSpec) -> None:
    region, limit = agent.window[name], gauge.budget(name)
    if spec.kind == "compacting":
        threshold = spec.threshold_tokens / gauge.factor if spec.threshold_tokens else limit
        limit = int(min(limit * spec.compact_at, threshold))
    elif spec.kind == "compact_history":  # summaries enter it unasked, and pressure takes none
        limit = min(limit, region.tokens + gauge.spare() - gauge.room // 8)
    tokens = region.tokens - limit // 2 if region.tokens > limit else 0
    extra = len(region.entries) - spec.max_items if spec.kind == "sliding_window" else 0
    count = max(spec.compact_count, extra + 1) if extra > 0 else 0
    if tokens or count:
        old = oldest(agent, name, tokens=tokens, count=max(count, 2))
        condense(tick, agent, name, old, "region summary")


def _relieve(tick: Tick, agent: Agent, gauge: Gauge, *, compact: bool) -> None:
    window, context = agent.window, agent.stage.blueprint.context
    if not window.relieving:
        tick.record(agent, ev.PressureRose(gauge.real(gauge.usage())))
    target = context.target * gauge.room
    if not compact:
        target = min(target, handoff.next_rung(agent, gauge))

    def excess() -> int:
        custom.render_all(tick, agent)
        return int(gauge.live() - target) + 1

    steps = _cascade(tick, agent, excess, compact=compact)
    while excess() > 0 and next(steps, "done") is None:
        pass
    if compact and gauge.live() > gauge.room:
        squeeze(tick, agent, gauge)
    left = gauge.live()
    floor = left + (gauge.room - left) // 2 if left >= target else 0
    tick.record(agent, ev.PressureEased(gauge.real(left), floor))


def _cascade(
    tick: Tick, agent: Agent, excess: Callable[[], int], *, compact: bool
) -> Iterator[None]:
    """Yield after each loss, for the caller to stop once there is room.

    Stale text is the first loss, and needs no step: usage is now that of a snapshot.
    """
    window = agent.window

    def regions(*kinds: str) -> list[str]:
        layout = agent.stage.layout.items()
        return [name for name, spec in layout if spec.kind in kinds and not refuses(spec)]

    def movable(name: str) -> list[Entry]:
        return list(filter(window.movable, window[name].entries))

    for name in regions("clearable"):
        remove(tick, agent, name, movable(name), "cleared")
        yield None
    for name in regions("custom"):
        remove(tick, agent, name, custom.on_overflow(tick, agent, name, excess()), "on_overflow")
        yield None
    names = regions("temporary", "custom")
    while any(queues := [movable(name) for name in names]):
        needed, taken = excess(), [0] * len(names)
        for row in zip_longest(*queues):
            for index, entry in enumerate(row):
                if entry and needed > 0:
                    needed -= entry.tokens
                    taken[index] += 1
        for name, queue, count in zip(names, queues, taken, strict=True):
            remove(tick, agent, name, queue[:count], "oldest")
        yield None
    for name in regions("compacting"):
        condense(tick, agent, name, movable(name), "pressure summary")
        yield None
    for stage in compaction.STAGES if compact else ():
        stage(tick, agent)
        yield None
