"""Calls that wait: beginning a wait, and ending it with an answer or when its time is up."""

import msgspec
from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.agent import Agent, RunState
from tickwork.components.jobs import Command, RunTool
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolOutput, Waiting

REASONS_SHOWN = 3


def begin_wait(tick: Tick, agent: Agent, index: int, work: RunTool, waiting: Waiting) -> None:
    """Record that a call waits, with the arguments that it ran with if they are not the model's."""
    event = ev.CallWaiting(index, waiting)
    if work.arguments != msgspec.json.decode(agent.cursor.tool_call(index).arguments):
        event.arguments = msgspec.json.encode(work.arguments).decode()
    tick.record(agent, event)


def find_call(run: RunState, id: str) -> tuple[Agent, int | None] | None:
    """Return the agent and the index of the call with this id, if that call can take an answer.

    A call whose tool has not returned yet can take one. A sleep never can.
    """
    wait = run.waits.get(id)
    if wait:
        return None if wait.waiting.sleeping else (run.agents[wait.agent], wait.index)
    for agent in run.agents.values():
        cursor = agent.cursor
        calls = cursor.round
        if cursor.step == "replied" and not agent.ended:
            own = (index for index in range(len(cursor.reply.calls)) if index not in calls.results)
            for index in (*own, *(calls.script.calls if calls.script else ())):
                if index not in calls.answers and agent.call_id(index) == id:
                    return agent, index
    return None


def answer_call(tick: Tick, run: RunState, command: Command) -> None:
    found = find_call(run, command.question)
    if found:
        agent, index = found
        output = ToolOutput(command.text, is_error=command.failed, is_data=command.is_data)
        tick.record(agent, ev.WaitEnded(command.question, index, output, command.by))
        tick.mark(agent)


def answer_of(ended: ev.WaitEnded) -> Command:
    """Return the command that gave a call this answer, so that it can be given again."""
    output = ended.output
    answer = Command("answer", ended.agent, output.text, ended.id, by=ended.by)
    return replace(answer, is_data=output.is_data, failed=output.is_error)


def wake(tick: Tick, run: RunState) -> None:
    """End the waits whose time has come, and give a host's systems the tick that they asked for."""
    for wait in [wait for wait in run.waits.values() if 0 < wait.due <= tick.now]:
        agent = run.agents[wait.agent]
        output = ToolOutput(wait.waiting.text, is_error=not wait.waiting.sleeping)
        tick.record(agent, ev.WaitEnded(wait.id, wait.index, output, expired=True))
        tick.mark(agent)
    for id in sorted(run.waking):
        agent = run.agents[id]
        if agent.wake_at <= tick.now and not agent.ended:
            tick.record(agent, ev.WakeSet())


def why_waiting(run: RunState) -> tuple[str, ev.Code]:
    """Return what a run's open waits are for. It is asleep only if none of them needs an answer."""
    waits = run.waits.values()
    tools = list(dict.fromkeys(wait.call.name for wait in waits if not wait.waiting.sleeping))
    if tools:
        return f"the result of {', '.join(tools[:REASONS_SHOWN])}", "call_waiting"
    first = min((wait.waiting for wait in waits), key=lambda waiting: waiting.until)
    return first.sleeping, "sleeping"
