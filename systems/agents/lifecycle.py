"""Ending an agent, and keeping one agent's errors from affecting the others."""

from collections.abc import Callable
from typing import TypeVarTuple

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import PUBLIC, ToolCall
from tickwork.components.jobs import FUNCTION
from tickwork.components.markers import Marker
from tickwork.components.text import clean
from tickwork.components.tick import System, Tick
from tickwork.components.tools import ToolOutput
from tickwork.systems.agents.turns import end_all_turns
from tickwork.systems.context.script_report import script_report
from tickwork.systems.context.shared_writes import call_key
from tickwork.systems.context.tool_results import close_round
from tickwork.systems.flow import (
    Halt,
    StageError,
    Suspended,
    drop_jobs,
    move,
    place,
    warn,
    warn_of_unknown_outcome,
)

Ts = TypeVarTuple("Ts")

STOPPED_BEFORE = "Interrupted: the stage was stopped first."
STOPPED_SCRIPT = "Interrupted: the script was stopped before its end."
DELEGATING_TOOLS = ("spawn_agent", "fan_out", "wait_for_agent")
STOPPED_AGENTS = (
    "Interrupted: the agents were stopped. What they had done stays done, and a call that one of "
    "them was making may have taken effect. Check before you have the work done again."
)
STOPPED_DURING = (
    "Interrupted: the stage was stopped while this ran, and its outcome is unknown. It may have "
    "taken effect, or may yet."
)


def each(marker: type[Marker], act: Callable[[Tick, Agent], None]) -> System:
    """Return the system that acts on every agent with this marker."""

    def system(tick: Tick) -> None:
        if tick.waiting(marker):
            for agent in tick.take(marker):
                attempt(tick, agent, act)

    system.__name__ = act.__name__
    return system


def attempt(tick: Tick, agent: Agent, act: Callable[[Tick, Agent, *Ts], None], *args: *Ts) -> None:
    try:
        act(tick, agent, *args)
    except Suspended:
        pass
    except StageError as error:
        abandon_round(tick, agent)
        move(tick, agent, "failing", reason=clean(str(error)), cause=error.cause)
    except Halt as halt:
        end(tick, agent, halt.status, str(halt), cause=halt.cause)


def abandon_round(tick: Tick, agent: Agent) -> None:
    """Answer every open call, since providers refuse a call without a result."""
    cursor = agent.cursor
    drop_jobs(tick, agent, in_flight=True)
    if FUNCTION in cursor.changing:
        warn_of_unknown_outcome(tick, agent, "the stage's function")
    if cursor.step != "replied" or not cursor.reply.calls:
        return
    script = cursor.round.script
    if script:
        for index, call in list(script.calls.items()):
            abandon_call(tick, agent, index, call, STOPPED_BEFORE)
        report = script_report(tick, agent, script, ToolOutput(STOPPED_SCRIPT, is_error=True))
        index = script.started.index
        abandon_call(tick, agent, index, cursor.reply.calls[index], report.text, script.taint)
    for index, call in enumerate(cursor.reply.calls):
        if index not in cursor.round.results:
            delegated = agent.children and call.name in DELEGATING_TOOLS
            abandon_call(tick, agent, index, call, STOPPED_AGENTS if delegated else STOPPED_BEFORE)
    # A held run has no plan by which to size results, and will make no further request.
    if agent.run.held:
        tick.record(agent, ev.RoundClosed())
    else:
        close_round(tick, agent, "ready")


def abandon_call(
    tick: Tick, agent: Agent, index: int, call: ToolCall, text: str, taint: int = PUBLIC
) -> None:
    """Give an open call this error, unless it has started and so has an unknown outcome."""
    if index in agent.cursor.round.started:
        text = STOPPED_DURING
        warn_of_unknown_outcome(tick, agent, call.name)
    elif call_key(index) in agent.cursor.outcomes:  # Its write to a shared region is on its way.
        text = STOPPED_DURING
    entry = agent.window.new_entry(
        "result", text, taint=taint, call_id=call.id, tool=call.name, is_error=True
    )
    in_script = agent.cursor.in_script(index)
    tick.record(agent, ev.ToolFinished(index, entry, code="abandoned", in_script=in_script))


def end(
    tick: Tick,
    agent: Agent,
    status: ev.Ending,
    error: str | None = None,
    code: ev.Code = "",
    *,
    cause: str = "",
) -> None:
    """End an agent and all of its descendants."""
    if agent.ended:
        return
    for child in agent.children:
        if not child.ended and status == "complete":
            warn(
                tick, agent, f"agent {child.id} ({child.name}) was cancelled when its parent ended"
            )
        end(tick, child, "cancelled", "its parent ended")
    # A task that is still in the inbox is not unread, since functions get it as `ctx.task`.
    unread = sum(message.turn != "task" for message in agent.inbox)
    if unread and status == "complete":
        warn(tick, agent, f"{place(agent)} ended with {unread} message(s) unread")
    try:
        abandon_round(tick, agent)
    finally:
        error = error and clean(error)
        end_all_turns(tick, agent, None if status == "complete" else f"{status}: {error}")
        tick.record(
            agent, ev.AgentEnded(status, error, code, _is_continuable(agent, status), cause)
        )
        for ancestor in agent.lineage()[1:]:  # Any ancestor may be waiting for this agent.
            tick.mark(ancestor)


def _is_continuable(agent: Agent, status: ev.Ending) -> bool:
    """Whether the agent's parent could send it a follow-up, for which it must keep its window."""
    parent = agent.parent
    if status != "complete" or parent is None or agent.origin.fanned:
        return False
    return any("send_to_agent" in stage.offered for stage in parent.plan.stages.values())
