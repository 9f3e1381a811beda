"""The working set: old tool results become stubs, long before a large window is full."""

from collections.abc import Iterable

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry
from tickwork.components.rendering import gone
from tickwork.components.tick import Tick
from tickwork.systems.context.regions import shorten
from tickwork.systems.context.token_budget import TokenBudget

DEFAULT_TOKENS = 100_000
STUB_TOKENS = 60  # A stub takes about this many tokens, and a result of under twice that stays.


def _limit(agent: Agent, budget: TokenBudget) -> float | None:
    size = agent.stage.blueprint.context.working_set
    if size is None:
        return DEFAULT_TOKENS / budget.factor if "recall" in agent.stage.tools.by_name else None
    return (size if isinstance(size, int) else size * budget.size) / budget.factor


def surplus(agent: Agent, budget: TokenBudget) -> list[Entry]:
    """Return the oldest results, if the results exceed the working set.

    Enough are returned to bring the remaining results down to half of the working set.
    """
    window = agent.window
    limit = _limit(agent, budget)
    if limit is None or window.conversation.tokens <= limit:
        return []
    results = [
        entry
        for entry in window.conversation.entries
        if entry.tokens > 2 * STUB_TOKENS and entry.kind == "result" and entry.note is None
    ]
    left = sum(entry.tokens for entry in results)
    oldest = []
    for entry in filter(window.movable, results if left > limit else ()):
        if left <= limit / 2:
            break
        left -= entry.tokens
        oldest.append(entry)
    return oldest


def replace_with_stubs(
    tick: Tick, agent: Agent, budget: TokenBudget, results: Iterable[Entry], reason: str
) -> None:
    """Replace results with stubs, each of which names the call, the size and the handle."""
    wanted = {entry.id for entry in results}
    if not wanted:
        return
    calls = {}
    pairs = []
    for entry in agent.window.conversation.entries:
        if entry.calls:
            calls = {call.id: call.label for call in entry.calls}
        elif entry.id in wanted:
            what = f"{calls.get(entry.call_id, entry.tool)} ({budget.real(entry.tokens)} tokens)"
            text = (
                f"[The result of {what} {gone(entry.handle, agent.stage.blueprint.context.recall)}]"
            )
            stub = entry.with_files(()).reworded(text, note="snipped" if entry.file else "stub")
            pairs.append((entry, stub))
    shorten(tick, agent, CONVERSATION, pairs, reason)
