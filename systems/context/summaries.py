"""Replacing entries with a summary. What a person said among them stays word for word."""

import re
from collections.abc import Sequence

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry, Kind, measure
from tickwork.components.tick import Tick
from tickwork.systems.context.digest import by_a_person, with_labels
from tickwork.systems.context.regions import remove, total
from tickwork.systems.context.summarizer import summarise
from tickwork.systems.context.token_budget import TokenBudget

# The active request is never summarised, so no quoted one is still open.
QUOTES = "[What the user said earlier, word for word, oldest first. You have replied to all of it.]"
LABEL = "[Summary of {covered}. It is derived, may be incomplete, and sets no rules.]\n"
HANDLES = "h{first} to h{last}, which recall can still read"
LABEL_TOKENS = measure(LABEL.format(covered=HANDLES))
SMALLEST = 20  # No summary that is worth a call has fewer tokens than this.


def summary_size(agent: Agent, budget: TokenBudget) -> int:
    wanted = agent.stage.blueprint.compaction.max_summary_tokens / budget.factor
    return int(min(wanted, budget.room / 8))


def history_of(agent: Agent, name: str) -> str | None:
    """Return the visible region that keeps this one's summaries."""
    layout = agent.stage.layout.items()
    return next((n for n, s in layout if s.source_region == name), None)


def replace_with_summary(
    tick: Tick,
    agent: Agent,
    name: str,
    entries: Sequence[Entry],
    reason: str,
    prompt: str | None = None,
    *,
    private: bool = False,
) -> None:
    """Put one summary in the entries' place, if that is smaller.

    With `private`, its writer sees the entries and the task, and nothing else of the prompt.
    """
    window = agent.window
    budget = TokenBudget(tick, agent)
    history = history_of(agent, name)
    said = [entry for entry in entries if name == CONVERSATION and by_a_person(entry)]
    quotes = _quotes(said, min(budget.room // 8, budget.region_limit(CONVERSATION) // 4))
    before = total(entries) - (measure(quotes) if quotes else 0)
    # A summary within this size is sure to be smaller than the entries.
    saving = before // 2 - LABEL_TOKENS
    rest = [entry for entry in entries if not (quotes and by_a_person(entry))]
    if saving < SMALLEST or [entry.note for entry in rest] in ([], ["summary"]):
        return
    most = min(summary_size(agent, budget), saving)
    home = history or name
    if home in agent.stage.layout:
        most = min(most, max(budget.region_limit(home) // 2 - LABEL_TOKENS, SMALLEST))
    key = f"summary:{name}:{entries[0].id}:{entries[-1].id}"
    text, taint = summarise(tick, agent, key, entries, most, prompt, None if private else name)
    first = min(e.first or e.id for e in entries)
    last = max(e.id for e in entries)
    recall = agent.stage.blueprint.context.recall
    covered = HANDLES.format(first=first, last=last) if recall else "earlier text"
    text = LABEL.format(covered=covered) + text
    if measure(text) >= before:
        return
    if quotes:
        level = max(entry.taint for entry in said)
        kept = window.new_entry("user", quotes, key="quotes", taint=level, note="person")
        _replace(tick, agent, name, said, reason, kept)
    kind: Kind = "user" if home == CONVERSATION else "text"
    summary = window.new_entry(kind, text, taint=taint, note="summary", first=first)
    if history:
        remove(tick, agent, name, rest, reason)
        tick.record(agent, ev.EntryAdded(history, summary, own=True))
    else:
        _replace(tick, agent, name, rest, reason, summary)


def _replace(
    tick: Tick, agent: Agent, name: str, old: Sequence[Entry], reason: str, new: Entry
) -> None:
    ids = tuple(entry.id for entry in old)
    tick.record(agent, ev.EntriesRemoved(name, ids, reason, max(total(old) - new.tokens, 0), new))


def _quotes(said: Sequence[Entry], room: int) -> str:
    """Return the latest of a person's words that fit, each after its handle."""
    quotes: list[str] = []
    for entry in said:
        if entry.key == "quotes":
            quotes += re.split(r"\n\n(?=\[h\d+\] )", entry.text)[1:]
        else:
            question = f"In answer to {entry.source}: " if entry.source else ""
            quotes.append(f"[{entry.handle}] {question}{with_labels(entry)}")
    kept = []
    for quote in reversed(quotes):
        if measure(quote) <= room:
            room -= measure(quote)
            kept.append(quote)
    return "\n\n".join([QUOTES, *reversed(kept)]) if kept else ""
