"""Events of a conversation with a user."""

from tickwork.components import events as ev
from tickwork.components.agent import Agent, Repetition
from tickwork.components.fold.base import on


def begin(agent: Agent) -> None:
    """Give a new agent the conversation that it takes over, and a task that is a message."""
    window = agent.window
    origin = agent.origin
    for entry in origin.history:
        window.admit(entry, seen=True)
        window.conversation.add(entry, origin.seq)
        window.active = entry.id if entry.kind == "user" else window.next_id
    if origin.task_is_message:
        agent.inbox = (ev.MessageSent(origin.task, turn="task", files=origin.files),)
        window.active = window.next_id


def _read(agent: Agent, turn: str) -> None:
    index = [message.turn for message in agent.inbox].index(turn)
    agent.inbox = agent.inbox[:index] + agent.inbox[index + 1 :]
    agent.messages_read += 1


@on(ev.MessageDelivered)
def _delivered(agent: Agent, event: ev.MessageDelivered) -> None:
    _read(agent, event.turn)
    if event.turn:
        agent.turns += (event.turn,)
    agent.window.admit(event.entry)
    agent.window.say(event.entry, event.seq)
    if event.opens:
        cursor = agent.cursor
        agent.window.active = event.entry.id
        cursor.iterations = cursor.faults = 0
        cursor.repetition = Repetition()
        cursor.stop = "end"
        agent.said = ""
        agent.submission = None


@on(ev.MessageAnswered)
def _answered(agent: Agent, event: ev.MessageAnswered) -> None:
    _read(agent, event.turn)
    if event.opens:
        agent.said = event.text
        agent.submission = None


@on(ev.Interrupted)
def _interrupted(agent: Agent, event: ev.Interrupted) -> None:
    agent.interrupted = True


@on(ev.Transferred)
def _transferred(agent: Agent, event: ev.Transferred) -> None:
    agent.cursor.transfer = event.target
    agent.transfers += 1
