"""Calls that wait: finding the one that an answer is for, and ending those whose time is up."""

from tickwork.components import events as ev
from tickwork.components.agent import Agent, RunState
from tickwork.components.jobs import Command
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolOutput

REASONS_SHOWN = 3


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
        output = ToolOutput(command.text, is_data=command.is_data)
        tick.record(agent, ev.WaitEnded(command.question, index, output, command.by))
        tick.mark(agent)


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
