"""Running a model's script: its calls are started, and their results go back to it."""

from itertools import islice

import msgspec

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import ToolCall
from tickwork.components.jobs import RunScript, ScriptStep
from tickwork.components.script import MAX_CALLS, Script
from tickwork.components.tick import Tick
from tickwork.systems.agents.lifecycle import abandon_call, end
from tickwork.systems.call_checks import advance_call
from tickwork.systems.context.script_report import script_report
from tickwork.systems.context.tool_results import finish_call
from tickwork.systems.flow import drop_job, enqueue
from tickwork.systems.policy.spending import has_time

READS_AT_ONCE = 32
SCRIPT_ENDED = "Not finished: the script ended first."


def run_script(tick: Tick, agent: Agent, script: Script) -> None:
    """Take the script as far as it can go now. Once it is over, give `run_code` its result."""
    index = script.started.index
    if script.ending:
        _close_calls(tick, agent, script)
        if not script.calls:
            finish_call(tick, agent, index, script_report(tick, agent, script, script.ending))
        return
    if not has_time(tick, agent):
        return
    _advance_calls(tick, agent, script)
    has_news = script.results or not script.steps
    if has_news and index not in agent.jobs and not agent.halted:
        work = RunScript(script.started, script.steps, script.clock, tuple(script.results))
        enqueue(tick, agent, index, work)


def record_step(tick: Tick, agent: Agent, step: ScriptStep) -> None:
    """Record the calls that the script has made, which get the round's next indices."""
    cursor = agent.cursor
    first = len(cursor.reply.calls) + cursor.round.script_calls
    calls = tuple(
        ev.ScriptCall(index, call, _lane(agent, call))
        for index, call in enumerate(step.calls, first)
    )
    tick.record(agent, ev.ScriptStepped(step.taken, calls, step.ending))


def _lane(agent: Agent, call: ToolCall) -> ev.Lane:
    if call.name == "spawn_agent":
        return "children"
    if call.name == "wait_for_agent":
        return "waits"
    spec = agent.plan.tools.get(call.name)
    return "changes" if spec and not spec.read_only else "reads"


def _advance_calls(tick: Tick, agent: Agent, script: Script) -> None:
    """Advance the calls that may go ahead, until none of them has made way for another."""
    tried = set[int]()
    while due := [index for index in _at_the_front(agent, script) if index not in tried]:
        tried.update(due)
        for index in due:
            # A limit may have paused the agent at the call before.
            if agent.halted:
                return
            advance_call(tick, agent, index, script.calls[index])


def _at_the_front(agent: Agent, script: Script) -> list[int]:
    """Return the calls that may go ahead. Their number does not grow with the script's."""
    # Results must not pile up in memory while the script computes or waits for a worker.
    if len(script.results) >= READS_AT_ONCE:
        return list(script.woken)
    most_children = agent.stage.spec.max_workers or MAX_CALLS
    free_places = max(most_children - len(script.children), 0)
    return [
        *script.woken,
        *islice(script.lanes["changes"], 1),
        *islice(script.lanes["reads"], READS_AT_ONCE),
        *islice(script.lanes["waits"], READS_AT_ONCE),
        *islice(script.lanes["children"], free_places),
    ]


def _close_calls(tick: Tick, agent: Agent, script: Script) -> None:
    """Give up an ended script's open calls, except those whose side effects are under way."""
    for job in list(agent.jobs.values()):
        if not (job.is_tool_call and job.changes and job.state == "running"):
            drop_job(tick, job)
    for index, call in list(script.calls.items()):
        if index not in agent.jobs:
            child = _awaited_child(agent, script, index, call)
            if child:
                end(tick, child, "cancelled", "the script that started it ended")
            abandon_call(tick, agent, index, call, SCRIPT_ENDED)


def _awaited_child(agent: Agent, script: Script, index: int, call: ToolCall) -> Agent | None:
    """Return the script's own child that this open call waits for, if there is one."""
    if call.name != "wait_for_agent":
        return agent.cursor.round.spawned.get(index)
    id = str(msgspec.json.decode(call.arguments).get("agent_id"))
    return agent.run.agents[id] if id in script.children else None
