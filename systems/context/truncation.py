"""Truncation: the last resorts, for a window that does not fit even after eviction."""

import msgspec
from msgspec.structs import replace

from tickwork.blueprints.regions import CONVERSATION, RegionSpec
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry, measure
from tickwork.components.rendering import without_reasoning
from tickwork.components.tick import Tick
from tickwork.systems.context import region_hooks
from tickwork.systems.context.files import squeeze_files
from tickwork.systems.context.regions import (
    SMALLEST_PREVIEW,
    oldest,
    preview,
    remove,
    shorten,
    total,
    units,
)
from tickwork.systems.context.token_budget import TokenBudget, even_share
from tickwork.systems.flow import place, warn

TOO_MANY = (
    "[Your last {count} tool calls were answered, but that many do not fit in your context. "
    "Recall can read the calls as {turn} and their results as h{first} to h{last}. "
    "Make fewer calls at once.]"
)


def truncate(tick: Tick, agent: Agent, budget: TokenBudget) -> None:
    """Cut the window down until it fits. Each step runs only if the one before was not enough."""
    window = agent.window

    def over() -> int:
        region_hooks.render_all(tick, agent)
        return budget.live() - budget.room

    def unseen() -> list[tuple[str, Entry]]:
        return [
            (name, entry)
            for name, spec in agent.stage.layout.items()
            if name == CONVERSATION or not spec.refuses or _optional_seed(agent, spec)
            for entry in window[name].entries
            if entry.id in window.unseen and entry.id != window.active and entry.note != "task"
        ]

    if window.has_files:  # A file cannot be cut, so old turns make way for it first.
        remove(tick, agent, CONVERSATION, oldest(agent, CONVERSATION, tokens=over()), "squeeze")
        squeeze_files(tick, agent, over())
    # What is new keeps up to half the room, or else the agent could learn nothing more.
    news = [(name, entry) for name, entry in unseen() if not window.holds(entry)]
    beyond = sum(entry.tokens for _, entry in news) - budget.spare() // 2
    _cut(tick, agent, news, min(over() + budget.room // 10, beyond))
    remove(tick, agent, CONVERSATION, oldest(agent, CONVERSATION, tokens=over()), "squeeze")
    for entry in list(window.conversation.entries):
        steers = entry.kind == "user" and entry.note is None and entry.id != window.active
        if steers and entry.id not in window.unseen and over() > 0:
            warn(tick, agent, f"the messages to {place(agent)} filled its window; the oldest left")
            remove(tick, agent, CONVERSATION, [entry], "squeeze")
    if over() > 0:
        turns = (entry for entry in window.conversation.entries if entry.calls)
        shorten(tick, agent, CONVERSATION, [(one, _outline(one)) for one in turns], "squeeze")
    _cut(tick, agent, unseen(), over())
    if over() > 0:
        _withdraw_round(tick, agent, over())


def _optional_seed(agent: Agent, spec: RegionSpec) -> bool:
    """Whether the region holds an optional seed that the model has not seen.

    Such a seed would have been cut to a preview, had its size been known before the provider
    refused it.
    """
    return bool(spec.seed) and not spec.required and not agent.replies


def _withdraw_round(tick: Tick, agent: Agent, needed: int) -> None:
    """Replace a round with the range of its handles, if not even a handle for each result fits."""
    for turn, *results in list(units(agent, CONVERSATION)):
        if not results:
            continue
        ids = [result.id for result in results]
        window = agent.window
        routed = {
            name: [entry for entry in window[name].entries if entry.id in ids]
            for name, spec in agent.stage.layout.items()
            if name != CONVERSATION and not spec.refuses
        }
        text = TOO_MANY.format(count=len(ids), turn=turn.handle, first=min(ids), last=max(ids))
        note = window.new_entry("user", text, note="notice")
        freed = total([turn, *results]) - note.tokens
        if freed > 0 and freed + sum(map(total, routed.values())) >= needed:
            warn(
                tick, agent, f"a batch of tool calls was too wide for the window of {place(agent)}"
            )
            for name, entries in routed.items():
                remove(tick, agent, name, entries, "squeeze")
            gone = ev.EntriesRemoved(CONVERSATION, (turn.id, *ids), "squeeze", freed, note)
            tick.record(agent, gone)


def _cut(tick: Tick, agent: Agent, entries: list[tuple[str, Entry]], needed: int) -> None:
    """Shorten the largest of these entries to previews that free this much."""
    sizes = [entry.tokens - entry.file_tokens for _, entry in entries]
    cap = even_share(sizes, sum(sizes) - needed)
    for (name, entry), tokens in zip(entries, sizes, strict=True):
        if tokens > max(cap, SMALLEST_PREVIEW):
            shorter = entry.reworded(preview(entry, cap - (tokens - measure(entry.text))))
            shorten(tick, agent, name, [(entry, shorter)], "squeeze")


def _outline(turn: Entry) -> Entry:
    """Return the model's own turn, with a handle in place of whatever in it is long."""
    turn = without_reasoning(turn)
    most = 4 * SMALLEST_PREVIEW
    if measure(turn.text) > most:
        turn = turn.reworded(preview(turn, most))
    stub = msgspec.json.encode({"arguments left out; see recall": turn.handle}).decode()
    calls = tuple(
        replace(call, arguments=stub) if measure(call.arguments) > most else call
        for call in turn.calls
    )
    freed = sum(measure(c.arguments) for c in turn.calls) - sum(measure(c.arguments) for c in calls)
    return replace(turn, calls=calls, tokens=turn.tokens - freed)
