"""What is checked before every model call."""

from tickwork.blueprints.regions import INSTRUCTIONS
from tickwork.blueprints.stages import Edge
from tickwork.components.agent import Agent
from tickwork.components.jobs import TURN, Prepare
from tickwork.components.markers import NeedsRoom
from tickwork.components.tick import Tick
from tickwork.systems.agents.late_results import show_late_results
from tickwork.systems.context.shared_views import refresh
from tickwork.systems.flow import Halt, StageError, move, need, notify, place, warn
from tickwork.systems.stage_hooks import run_region_hook
from tickwork.systems.stages.enter import renew, write_instructions
from tickwork.systems.stages.messages import attend_to_user
from tickwork.systems.stages.project_rules import show_folder_rules
from tickwork.systems.stages.transitions import (
    escape,
    leave_report,
    open_edges,
    report_of,
    take_escape,
)

WRITING_TOOLS = ("write_file", "edit_file")


def guard(tick: Tick, agent: Agent) -> None:
    # A retried turn comes here from any kind of stage.
    if not (agent.stage.spec.calls_model or agent.cursor.choosing):
        move(tick, agent, "entering")
        return
    if TURN in agent.jobs or not attend_to_user(tick, agent):
        return
    if agent.origin.blueprint in agent.run.outdated:
        _renew_tools(tick, agent)
    if agent.revised:
        renew(tick, agent)
    if _overview_is_stale(agent):
        write_instructions(tick, agent)
    if not agent.cursor.choosing and (
        _stuck(tick, agent) or _repeating(tick, agent) or _capped(tick, agent)
    ):
        return
    if agent.late_results:
        show_late_results(tick, agent)
    if agent.file_versions and not agent.cursor.choosing:
        show_folder_rules(tick, agent)
    if agent.stage.spec.hooks.before_inference:
        run_region_hook(tick, agent, "before_inference")
    if agent.stage.shared:
        refresh(tick, agent)
    tick.mark(agent, NeedsRoom)


def _renew_tools(tick: Tick, agent: Agent) -> None:
    """Prepare the agent's blueprint again, with its new model or its MCP servers' new tools."""
    outcome = need(tick, agent, "renew tools", Prepare(agent.origin.blueprint))
    if outcome.is_error:
        warn(tick, agent, f"the run keeps its earlier model and MCP tools: {outcome.text}")


def _overview_is_stale(agent: Agent) -> bool:
    """Whether the instructions name other deferred tools than the stage has now.

    An MCP server may have changed its tools, or an earlier release may have begun the stage.
    """
    stage = agent.stage
    defers = len(stage.offered) > len(stage.tools.specs)
    return defers and agent.window[INSTRUCTIONS].text != stage.instructions


def _stuck(tick: Tick, agent: Agent) -> bool:
    """Take a `stuck` edge if one of its limits is reached, and return whether one was taken."""
    if agent.stage.edges:
        for target, edge in open_edges(agent, "stuck").items():
            reason = _stuck_reason(agent, edge)
            if reason:
                take_escape(tick, agent, target, "stuck", reason)
                return True
    return False


def _stuck_reason(agent: Agent, edge: Edge) -> str | None:
    cursor = agent.cursor
    path = max(cursor.edits, key=cursor.edits.__getitem__, default="")
    rounds = cursor.attempts.rounds if cursor.attempts else {}
    worst = max(rounds, key=rounds.__getitem__, default="")
    for limit, count, what in (
        (edge.stuck_after_iterations, cursor.iterations, "model calls"),
        (edge.stuck_after_tool_calls, cursor.tool_calls, "tool calls"),
        (edge.stuck_after_same_file_edits, cursor.edits.get(path, 0), f"edits of {path}"),
        (
            edge.stuck_after_failed_rounds,
            rounds.get(worst, 0),
            f"rounds of editing {worst} and seeing a command fail",
        ),
        (edge.stuck_after_minutes, (agent.run.elapsed - cursor.entered_at) / 60, "minutes"),
    ):
        if limit and count >= limit:
            return f"it was not done after {limit:g} {what}"
    return None


def _repeating(tick: Tick, agent: Agent) -> bool:
    """Nudge or stop a model that repeats itself, and return whether it was stopped."""
    cursor = agent.cursor
    rules = agent.stage.blueprint.repetition_detection
    if not rules.enabled or not cursor.reply.calls:
        return False
    counts = cursor.repetition
    if counts.repeats >= min(rules.max_repeat_calls, rules.stop_after):
        names = ", ".join(dict.fromkeys(call.name for call in cursor.reply.calls))
        fact = f"called {names} {counts.repeats} times with the same arguments and the same result"
        if counts.repeats >= rules.stop_after:
            last = next(reversed(agent.window.conversation.entries), None)
            if last and last.is_error:
                fact += f": {last.text[:300]}"
            if escape(tick, agent, "stuck", f"it {fact}"):
                return True
            if not agent.chats:
                raise Halt("stuck", f"{place(agent)} {fact}", "repetition")
            warn(tick, agent, f"{place(agent)} was cut short: it {fact}")
            move(tick, agent, "listening")
            return True
        notify(tick, agent, f"You have {fact}. Do something different, or finish.")
    elif (
        counts.read_streak
        and not counts.read_streak % rules.max_readonly_streak
        and any(name in agent.stage.offered for name in WRITING_TOOLS)
    ):
        streak = f"Your last {counts.read_streak} steps only read."
        notify(tick, agent, f"[{streak} Go on if the task needs more, and otherwise finish it.]")
    return False


def _capped(tick: Tick, agent: Agent) -> bool:
    """End the stage if it has reached `max_iterations`, and return whether it has."""
    if not agent.capped:
        return False
    reason = f"it was not done after max_iterations = {agent.stage.spec.max_iterations} model calls"
    if escape(tick, agent, "max_iterations", reason):
        return True
    if not agent.chats and not any(edge.normal for edge in agent.stage.edges.values()):
        raise StageError(reason, "max_iterations")
    warn(tick, agent, f"{place(agent)} was cut short: {reason}")
    if agent.chats:
        move(tick, agent, "listening")
    else:
        # The stage ends in the usual way, so its acceptance checks and checkpoints still apply.
        leave_report(tick, agent, "max_iterations", report_of(agent, "max_iterations", reason))
        move(tick, agent, "ending", reason=reason)
    return True
