"""Results that arrive after the model was told that their call's outcome is unknown."""

import msgspec

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent, Job
from tickwork.components.entries import INTERNAL, ToolCall
from tickwork.components.jobs import RunHook, RunTool
from tickwork.components.tick import Tick
from tickwork.components.tool_result_routing import ToolResultRouting
from tickwork.components.tools import ToolOutput
from tickwork.systems.context import region_hooks
from tickwork.systems.context.regions import spill
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.flow import warn
from tickwork.systems.policy.permissions import output_level


def late_result(job: Job, output: ToolOutput) -> ev.LateResult:
    """Return the event for the output of a tool or a stage's function that was given up."""
    work = job.work
    assert isinstance(work, RunTool | RunHook)
    if isinstance(work, RunTool):
        call = ToolCall("", work.name, msgspec.json.encode(work.arguments).decode()).label
        level = output_level(job.agent, work.name, output)
    else:
        call = f"of the function of stage {work.context['stage']}"
        level = INTERNAL
    text = output.text.strip() or "(no output)"
    taint = max(level, job.agent.window.taint)
    return ev.LateResult(work.name, call, text, output.is_error, taint, output.cut_off)


def keep_late_result(tick: Tick, caller: Agent, late: ev.LateResult) -> None:
    """Keep the result for the agent that made the call, or else for its nearest living ancestor."""
    living = (agent for agent in caller.lineage() if not agent.ended)
    agent = next(living, caller.run.root)
    tick.record(agent, late)
    if not late.stopped:
        warn(tick, agent, f"the unfinished call {late.call} has since {_ending(late)}")


def show_late_results(tick: Tick, agent: Agent) -> None:
    """Add the results that have been kept to the conversation, ahead of a model call."""
    routing = tick.get(agent, ToolResultRouting)
    for late in agent.late_results:
        entry = agent.window.new_entry("user", late.text, taint=late.taint, note="notice")
        # The region that takes this tool's results may redact them, or refuse them.
        region = routing.region(late.name)
        if region in agent.stage.layout:
            kept = region_hooks.on_write(tick, agent, region, entry)
            entry = kept or entry.reworded(f"Region {region} did not keep the result.")
        entry = entry.reworded(
            f"{_introduction(late)}, and not a message from the user:\n{entry.text}"
        )
        room = TokenBudget(tick, agent).intake()
        if entry.tokens > room:
            entry = spill(tick, agent, CONVERSATION, entry, room)
        tick.record(agent, ev.EntryAdded(CONVERSATION, entry))
    tick.record(agent, ev.LateResultsShown())


def _introduction(late: ev.LateResult) -> str:
    if late.stopped:
        return f"The earlier call {late.call} was killed. This is its output until then"
    return (
        f"The earlier call {late.call}, whose outcome was unknown, has now {_ending(late)}. "
        "This is its result"
    )


def _ending(late: ev.LateResult) -> str:
    return "failed" if late.is_error else "succeeded"
