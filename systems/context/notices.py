"""Telling a model that tool results are about to leave its window, so that it can take notes.

A notice is added to the prompt and to no region, so the snapshot that it announces removes it.
"""

from collections.abc import Sequence

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import Entry, measure
from tickwork.components.tick import Tick
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.context.working_set import whole_results

OLD_RESULTS = "Old tool results are about to leave your context: {which}."
NEARLY_FULL = (
    "Your context holds {used:,} of {room:,} tokens, so tool results will soon leave it, oldest "
    "first."
)
TAKE_NOTES = "Write down what you will need from them, {where} as your next calls."
NOTE_TOOLS = ("context_write", "context_append")
RECALL = "recall can bring one back."


def was_told(agent: Agent) -> bool:
    """Whether the model has replied to a notice since the last snapshot."""
    told_at = agent.window.prompt.told_at
    return told_at is not None and agent.replies > told_at


def about_old_results(agent: Agent, surplus: Sequence[Entry], stale: int) -> str:
    """Return the notice of a snapshot that would save money, or "" if it would drop no result."""
    window = agent.window
    which = []
    if surplus:
        newer = sum(entry.id not in window.needed for entry in whole_results(agent)) - len(surplus)
        but = " and those that you have fetched twice" if window.needed else ""
        which.append(f"all but the newest {newer}{but}")
    for name in agent.stage.layout if stale else ():
        entries = window[name].entries
        has_evicted = name != CONVERSATION and window[name].added > len(entries)
        if has_evicted and entries and entries[-1].kind == "result":
            which.append(f"in region {name}, all but the newest {len(entries)}")
    return OLD_RESULTS.format(which="; ".join(which)) if which else ""


def about_pressure(agent: Agent, budget: TokenBudget) -> str:
    """Return a notice if the next step may put the window under pressure, and otherwise ""."""
    window = agent.window
    used = window.prompt.tokens
    line = budget.pressure_line()
    if used * 3 < line or agent.stage.blueprint.context.on_pressure == "handoff":
        return ""
    step = max(_latest_rounds(window.prompt.messages), budget.room // 8)
    if used + step < line or not any(entry.kind == "result" for entry in window.prompt.messages):
        return ""
    return NEARLY_FULL.format(used=budget.real(used), room=budget.size - budget.reserve)


def _latest_rounds(messages: Sequence[Entry]) -> int:
    """Return the size of the larger of the last two replies, each with all that followed it."""
    sizes = [0]
    for entry in reversed(messages):
        sizes[-1] += entry.tokens
        if entry.kind == "assistant":
            if len(sizes) == 2:
                return max(sizes)
            sizes.append(0)
    return sizes[0]


def tell(tick: Tick, agent: Agent, budget: TokenBudget, news: str) -> None:
    """Add a notice to the prompt, if the window has room for it."""
    tools = agent.stage.tools.by_name
    # The request may list such a tool for a later stage, and a call of it would be refused.
    has_tool = any(name in tools for name in NOTE_TOOLS)
    advice = TAKE_NOTES.format(
        where="in the same reply" if has_tool else "as text in the same reply"
    )
    if "recall" in tools:
        advice += f" {RECALL}"
    text = f"[{news} {advice}]"
    if agent.window.prompt.tokens + measure(text) <= budget.room:
        section = ev.Section(CONVERSATION, lead=text, lead_only=True)
        tick.record(agent, ev.PromptExtended((section,), warns=True))
