"""Eviction: keeping each region within its limits, and then making the whole window fit."""

from collections.abc import Callable, Iterator
from itertools import zip_longest

from tickwork.blueprints.regions import CONVERSATION, RegionSpec
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry
from tickwork.components.markers import NeedsRequest
from tickwork.components.rendering import gone
from tickwork.components.tick import Tick
from tickwork.systems.context import compaction, files, handoff, region_hooks
from tickwork.systems.context.regions import (
    keep_count,
    losses,
    oldest,
    remove,
    total,
)
from tickwork.systems.context.summaries import replace_with_summary
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.context.truncation import truncate
from tickwork.systems.flow import StageError, notify

CONTINUE = "Go on, following your current instructions."


def evict(tick: Tick, agent: Agent) -> None:
    """Measure the window before a model call, and shrink it if it is too full."""
    window = agent.window
    context = agent.stage.blueprint.context
    budget = TokenBudget(tick, agent)
    if window.has_files:
        files.keep_within_request_limits(tick, agent, budget)
    if window.unanswered and budget.usage() <= budget.room:
        return tick.mark(agent, NeedsRequest)  # A resumed run sends the same prompt again.
    talk = window.conversation.entries
    if talk and talk[-1].kind == "assistant":
        notify(tick, agent, CONTINUE)
    if window.handoff and window.handoff.reset:
        handoff.reset_context(tick, agent, window.handoff)
    _keep_regions_in_bounds(tick, agent, budget)
    region_hooks.render_all(tick, agent)
    stopped = handoff.rung(agent) == "stopped"
    hands_off = context.on_pressure == "handoff" and not stopped
    line = min(max(context.high_water * budget.room, window.floor), budget.room)
    if hands_off:
        line = min(line, handoff.next_threshold(agent, budget))
    usage = budget.usage()
    if usage >= line or stopped or window.relieving:
        _shrink(tick, agent, budget, compact=not hands_off)
        usage = budget.usage()
    if stopped:
        tick.record(agent, ev.RungReached("none"))
    elif hands_off:
        handoff.check_thresholds(tick, agent, budget)
        usage = budget.usage()
        if usage > budget.room:
            _shrink(tick, agent, budget, compact=True)
            usage = budget.usage()
    if usage > budget.room:
        sizes = {**budget.sizes(), "tool definitions": agent.stage.tools.tokens}
        raise StageError(
            f"the window cannot fit: {budget.real(usage)} tokens remain after compaction, and "
            f"{budget.model.id} has room for {budget.real(budget.room)} "
            f"({', '.join(f'{name}: {budget.real(tokens)}' for name, tokens in sizes.items())}). "
            "Lower the largest budgets, or use a model with a larger window."
        )
    return tick.mark(agent, NeedsRequest)


def _keep_regions_in_bounds(tick: Tick, agent: Agent, budget: TokenBudget) -> None:
    """Shrink each region that is over its own limits.

    A new layout, a new token factor or a round of results may have put it over.
    """
    regions = agent.window.regions
    for name, spec in agent.stage.layout.items():
        region = regions.get(name)
        if not region or not region.entries:
            continue
        if region.passing:
            _drop_seen(tick, agent, name)
        if spec.rules.when_full == "refuse":
            continue
        if spec.summarises and not spec.refuses:
            _summarise_excess(tick, agent, budget, name, spec)
        keep_count(tick, agent, name)
        excess = region.tokens - budget.region_limit(name)
        if excess > 0 and not (name == CONVERSATION and spec.budget == 1):
            remove(tick, agent, name, losses(tick, agent, name, excess), "region full")


def _drop_seen(tick: Tick, agent: Agent, name: str) -> None:
    seen = list(filter(agent.window.movable, agent.window[name].passing))
    if name != CONVERSATION:
        remove(tick, agent, name, seen, "seen")
    elif seen:  # Every call in the conversation needs a result, so a stub replaces it.
        recall = agent.stage.blueprint.context.recall
        stubs = [
            e.with_files(()).reworded(
                f"[You saw this result. It {gone(e.handle, recall)}]", note=None
            )
            for e in seen
        ]
        tick.record(
            agent, ev.EntriesReplaced(name, tuple(stubs), "seen", total(seen) - total(stubs))
        )


def _summarise_excess(
    tick: Tick, agent: Agent, budget: TokenBudget, name: str, spec: RegionSpec
) -> None:
    region = agent.window[name]
    limit = budget.region_limit(name)
    if "compact_at" in spec.rules.keys:
        threshold = spec.threshold_tokens / budget.factor if spec.threshold_tokens else limit
        limit = int(min(limit * spec.compact_at, threshold))
    elif "source_region" in spec.rules.keys:
        # Summaries enter this region unasked, and pressure removes none of them.
        limit = min(limit, region.tokens + budget.spare() - budget.room // 8)
    tokens = region.tokens - limit // 2 if region.tokens > limit else 0
    extra = len(region.entries) - spec.item_limit if spec.item_limit else 0
    # Summarising adds the summary, and in the conversation perhaps the user's quoted words.
    new = 2 if name == CONVERSATION else 1
    count = max(spec.compact_count, extra + new) if extra > 0 else 0
    if tokens or count:
        old = oldest(agent, name, tokens=tokens, count=max(count, 2))
        replace_with_summary(tick, agent, name, old, "region summary")


def _shrink(tick: Tick, agent: Agent, budget: TokenBudget, *, compact: bool) -> None:
    window = agent.window
    context = agent.stage.blueprint.context
    if not window.relieving:
        tick.record(agent, ev.PressureRose(budget.real(budget.usage())))
    target = context.target * budget.room
    if not compact:
        target = min(target, handoff.next_threshold(agent, budget))

    def excess() -> int:
        region_hooks.render_all(tick, agent)
        return int(budget.live() - target) + 1

    steps = _cascade(tick, agent, excess, compact=compact)
    while excess() > 0 and next(steps, "done") is None:
        pass
    if compact and budget.live() > budget.room:
        truncate(tick, agent, budget)
    left = budget.live()
    floor = left + (budget.room - left) // 2 if left >= target else 0
    tick.record(agent, ev.PressureEased(budget.real(left), floor))


def _cascade(
    tick: Tick, agent: Agent, excess: Callable[[], int], *, compact: bool
) -> Iterator[None]:
    """Yield after each eviction, for the caller to stop once there is room.

    Stale text goes first, and needs no step: usage is now that of a snapshot.
    """
    window = agent.window

    def regions(rule: str) -> list[str]:
        layout = agent.stage.layout.items()
        return [n for n, spec in layout if spec.rules.under_pressure == rule and not spec.refuses]

    def movable(name: str) -> list[Entry]:
        return list(filter(window.movable, window[name].entries))

    for name in regions("clear"):
        remove(tick, agent, name, movable(name), "cleared")
        yield None
    if compact and window.has_files:
        files.evict_files(tick, agent, excess())
        yield None
    names = regions("evict")
    for name in filter(agent.stage.custom.__contains__, names):
        remove(
            tick, agent, name, region_hooks.on_overflow(tick, agent, name, excess()), "on_overflow"
        )
        yield None
    while any(queues := [movable(name) for name in names]):
        needed = excess()
        taken = [0] * len(names)
        for row in zip_longest(*queues):
            for index, entry in enumerate(row):
                if entry and needed > 0:
                    needed -= entry.tokens
                    taken[index] += 1
        for name, queue, count in zip(names, queues, taken, strict=True):
            remove(tick, agent, name, queue[:count], "oldest")
        yield None
    for name in regions("summarise"):
        replace_with_summary(tick, agent, name, movable(name), "pressure summary")
        yield None
    if compact:
        for stage in compaction.STAGES:
            stage(tick, agent)
            yield None
