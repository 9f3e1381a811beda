"""Eviction: keeping each region within its limits, and then making the whole window fit."""

from collections.abc import Callable, Iterator
from itertools import zip_longest

from tickwork.blueprints.regions import CONVERSATION, RegionSpec
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.agent_tools import defined_tools
from tickwork.components.entries import Entry
from tickwork.components.markers import NeedsRequest
from tickwork.components.rendering import gone
from tickwork.components.tick import Tick
from tickwork.systems.context import compaction, files, handoff, region_hooks
from tickwork.systems.context.regions import (
    choose_evictions,
    enforce_item_limit,
    oldest,
    remove,
    total,
)
from tickwork.systems.context.summaries import replace_with_summary
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.context.truncation import truncate
from tickwork.systems.flow import StageError, notify

# A request must not end with the model's own turn, so this notice follows such a turn.
CONTINUE = "Go on, following your current instructions."


def evict(tick: Tick, agent: Agent) -> None:
    """Measure the window before a model call, and shrink it if it is too full."""
    window = agent.window
    context = agent.stage.blueprint.context
    budget = TokenBudget(tick, agent)
    if window.has_files:
        files.keep_within_request_limits(tick, agent, budget)
    if agent.must_compact:
        compaction.compact_on_request(tick, agent)
    if window.unanswered and budget.usage() <= budget.room:
        return tick.mark(agent, NeedsRequest)  # A resumed run sends the same prompt again.
    messages = window.conversation.entries
    if messages and messages[-1].kind == "assistant":
        notify(tick, agent, CONTINUE)
    if window.handoff and window.handoff.reset:
        handoff.reset_context(tick, agent, window.handoff)
    _keep_regions_in_bounds(tick, agent, budget)
    region_hooks.render_all(tick, agent)
    # An agent that was paused for not handing off has been resumed, and is compacted instead.
    missed_handoff = handoff.rung(agent) == "stopped"
    uses_handoff = context.on_pressure == "handoff" and not missed_handoff
    shrink_at = budget.pressure_line()
    if uses_handoff:
        shrink_at = min(shrink_at, handoff.next_threshold(agent, budget))
    usage = budget.usage()
    if usage >= shrink_at or missed_handoff or window.relieving:
        _shrink(tick, agent, budget, compact=not uses_handoff)
        usage = budget.usage()
    if missed_handoff:
        tick.record(agent, ev.RungReached("none"))
    elif uses_handoff:
        handoff.check_thresholds(tick, agent, budget)
        usage = budget.usage()
        if usage > budget.room:
            _shrink(tick, agent, budget, compact=True)
            usage = budget.usage()
    if usage > budget.room:
        sizes = {**budget.sizes(), "tool definitions": defined_tools(agent).tokens}
        raise StageError(
            f"the window cannot fit: {budget.real(usage)} tokens remain after compaction, and "
            f"{budget.model.id} has room for {budget.real(budget.room)} "
            f"({', '.join(f'{name}: {budget.real(tokens)}' for name, tokens in sizes.items())}). "
            "Lower the largest budgets, or use a model with a larger window.",
            "window_full",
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
        enforce_item_limit(tick, agent, name)
        # A conversation whose budget is the whole window is left to `_shrink`.
        if name == CONVERSATION and spec.budget == 1:
            continue
        excess = region.tokens - budget.region_limit(name)
        if excess > 0:
            remove(tick, agent, name, choose_evictions(tick, agent, name, excess), "region full")


def _drop_seen(tick: Tick, agent: Agent, name: str) -> None:
    """Remove the results that were to stay only until the model had seen them."""
    seen = list(filter(agent.window.movable, agent.window[name].passing))
    if name != CONVERSATION:
        remove(tick, agent, name, seen, "seen")
    elif seen:  # Every call in the conversation needs a result, so a stub replaces it.
        recall = agent.stage.blueprint.context.recall
        stubs = [
            entry.with_files(()).reworded(
                f"[You saw this result. It {gone(entry.handle, recall)}]", note=None
            )
            for entry in seen
        ]
        tick.record(
            agent, ev.EntriesReplaced(name, tuple(stubs), "seen", total(seen) - total(stubs))
        )


def _summarise_excess(
    tick: Tick, agent: Agent, budget: TokenBudget, name: str, spec: RegionSpec
) -> None:
    """Summarise the oldest entries of a region that has too many tokens or too many entries."""
    region = agent.window[name]
    limit = budget.region_limit(name)
    if "compact_at" in spec.rules.keys:  # This kind of region is summarised before it is full.
        threshold = spec.threshold_tokens / budget.factor if spec.threshold_tokens else limit
        limit = int(min(limit * spec.compact_at, threshold))
    elif "source_region" in spec.rules.keys:
        # This region collects another's summaries, and a full window evicts none of them.
        # It must therefore leave an eighth of the window for the agent to work in.
        limit = min(limit, region.tokens + budget.spare() - budget.room // 8)
    # A region that is over its limit is brought down to half of that limit.
    tokens = region.tokens - limit // 2 if region.tokens > limit else 0
    extra_entries = len(region.entries) - spec.item_limit if spec.item_limit else 0
    # Summarising adds the summary, and in the conversation perhaps the user's quoted words.
    added_entries = 2 if name == CONVERSATION else 1
    count = max(spec.compact_count, extra_entries + added_entries) if extra_entries > 0 else 0
    if tokens or count:
        old = oldest(agent, name, tokens=tokens, count=max(count, 2))
        replace_with_summary(tick, agent, name, old, "region summary")


def _shrink(tick: Tick, agent: Agent, budget: TokenBudget, *, compact: bool) -> None:
    """Evict until the window is down to its target. With `compact`, compaction may run too.

    A step that needs a summary suspends the agent. `window.relieving` then brings it back here.
    """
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
    while excess() > 0:
        if not next(steps, False):
            break
    if compact and budget.live() > budget.room:
        truncate(tick, agent, budget)
    left = budget.live()
    # If the target was missed, the next attempt waits until half of the free room is used.
    floor = left + (budget.room - left) // 2 if left >= target else 0
    tick.record(agent, ev.PressureEased(budget.real(left), floor))


def _cascade(
    tick: Tick, agent: Agent, excess: Callable[[], int], *, compact: bool
) -> Iterator[bool]:
    """Evict in steps, and yield True after each, so that the caller can stop once there is room.

    Text that is in the old prompt but no longer in a region needs no step. It goes when the
    prompt is rebuilt, and `excess` does not count it.
    """
    window = agent.window

    def regions(rule: str) -> list[str]:
        layout = agent.stage.layout.items()
        return [
            name for name, spec in layout if spec.rules.under_pressure == rule and not spec.refuses
        ]

    def movable(name: str) -> list[Entry]:
        return list(filter(window.movable, window[name].entries))

    for name in regions("clear"):
        remove(tick, agent, name, movable(name), "cleared")
        yield True
    if compact and window.has_files:
        files.evict_files(tick, agent, excess())
        yield True
    names = regions("evict")
    for name in filter(agent.stage.custom.__contains__, names):
        chosen = region_hooks.on_overflow(tick, agent, name, excess())
        remove(tick, agent, name, chosen, "on_overflow")
        yield True
    # The regions take turns to give up their oldest entry.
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
        yield True
    for name in regions("summarise"):
        replace_with_summary(tick, agent, name, movable(name), "pressure summary")
        yield True
    if compact:
        for stage in compaction.STAGES:
            stage(tick, agent)
            yield True
