"""Events of the calls that wait for an answer or for a time."""

from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.agent import Agent, Repetition
from tickwork.components.fold.base import on


@on(ev.CallWaiting)
def _waiting(agent: Agent, event: ev.CallWaiting) -> None:
    calls = agent.cursor.round
    index = event.index
    # The id is made here, so that a fork's copy of the call has one of its own.
    id = calls.waiting[index] = agent.call_id(index)
    answered = index in calls.answers
    if not answered:
        call = agent.cursor.tool_call(index)
        call = replace(call, arguments=event.arguments or call.arguments)
        agent.run.waits[id] = ev.OpenWait(id, agent.id, index, call, event.waiting)
    if event.waiting.sleeping:  # To look again after a sleep is no loop.
        agent.cursor.repetition = Repetition()
    if index in calls.started:
        agent.run.barrier = event.seq
    if calls.script and agent.cursor.in_script(index):
        calls.script.park(index)
        if answered:
            calls.script.wake(index)


@on(ev.WaitEnded)
def _wait_ended(agent: Agent, event: ev.WaitEnded) -> None:
    run = agent.run
    if event.index is None:
        del run.waits[event.id]
        run.shards[agent.origin.part].wake()
        return
    calls = agent.cursor.round
    calls.answers[event.index] = event.output
    if event.index in calls.waiting:
        del run.waits[calls.waiting[event.index]]
        if calls.script:
            calls.script.wake(event.index)


def forget_wait(agent: Agent, index: int) -> None:
    """Drop what is kept for a call that now has its result, or has been given up."""
    calls = agent.cursor.round
    calls.answers.pop(index, None)
    if index in calls.waiting:
        agent.run.waits.pop(calls.waiting.pop(index), None)
