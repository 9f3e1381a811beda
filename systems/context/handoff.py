"""Handoff: an agent that is short of room leaves itself notes, and empties its conversation."""

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.context_window import Handoff
from tickwork.components.tick import Tick
from tickwork.systems.context.regions import total, units
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.flow import Suspended, notify, pause, place

# At these thresholds, the model may call only these tools.
ALLOWED = {"urgent": ("write_handoff", "new_context"), "saved": ("new_context",)}
WARNING = (
    "Your context is filling up. At the next good moment, call write_handoff with what is done, "
    "what you have learned and what comes next. Then call new_context."
)
URGENT = "Your context is nearly full. Call write_handoff now, and then new_context."


def rung(agent: Agent) -> str:
    """Return the last handoff threshold that the agent reached. `Handoff` lists them."""
    return agent.window.handoff.rung if agent.window.handoff else "none"


def next_threshold(agent: Agent, budget: TokenBudget) -> float:
    """Return the usage at which the next warning or restriction applies."""
    line = budget.room - budget.threshold_gap() * {"none": 3, "warned": 2}.get(rung(agent), 1)
    share = agent.stage.blueprint.context.handoff_at
    return min(line, share * budget.room) if share and rung(agent) == "none" else line


def check_thresholds(tick: Tick, agent: Agent, budget: TokenBudget) -> None:
    state = agent.window.handoff or Handoff()
    usage = budget.usage()
    gap = budget.threshold_gap()
    if agent.replies <= state.reached or agent.cursor.choosing:
        return
    # Long notes may cross the last threshold, and an agent that did as it was told is not stopped.
    due = state.rung == "urgent" or (state.rung == "warned" and usage >= budget.room - gap)
    if due and state.saved == agent.replies:
        tick.record(agent, ev.RungReached("saved"))
    elif state.rung in ALLOWED or usage >= budget.room - gap:
        tick.record(agent, ev.RungReached("stopped"))
        reason = f"{place(agent)} filled its window without handing off; resuming compacts it"
        pause(tick, agent, reason)
        raise Suspended
    elif usage >= budget.room - 2 * gap:
        tick.record(agent, ev.RungReached("urgent"))
        notify(tick, agent, URGENT)
    elif usage >= next_threshold(agent, budget):
        tick.record(agent, ev.RungReached("warned"))
        notify(tick, agent, WARNING)


def reset_context(tick: Tick, agent: Agent, state: Handoff) -> None:
    window = agent.window
    turns = (entry for entry in reversed(window.conversation.entries) if entry.kind == "assistant")
    asked = next(turns, None)  # An edge may have cleared the turn that asked for the reset.
    cut = asked.id if asked else window.next_id
    gone = [
        entry
        for unit in units(agent, CONVERSATION)
        if unit[0].id < cut and not window.holds(unit[0])
        for entry in unit
    ]
    notes = None
    # Notes that were saved in the latest reply stay in the window with that round.
    if state.saved < agent.replies or not asked:
        text = f"[Your own handoff notes. Recall can read all before h{cut}.]\n{state.notes}"
        notes = window.new_entry("user", text, taint=window.taint, note="summary")
    freed = total(gone) - (notes.tokens if notes else 0)
    ids = tuple(entry.id for entry in gone)
    tick.record(agent, ev.EntriesRemoved(CONVERSATION, ids, "handoff", freed, notes))
    tick.record(agent, ev.ResetRequested(pending=False))
