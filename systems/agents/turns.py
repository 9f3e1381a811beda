"""Which messages an agent reads next, and which of them its reply answers.

A message with a turn id gets a reply of its own, so it waits for the turn in progress to end. Any
other message steers that turn.
"""

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.tick import Tick

UNREAD = "the agent ended before it read the message"


def due_messages(agent: Agent, *, opens: bool) -> list[ev.MessageSent]:
    """Return the messages that the agent may read now.

    `opens` says that it has not begun on a reply.
    """
    if not (agent.inbox and _replies_again(agent)):
        return list(agent.inbox)
    free = not agent.turns and (opens or not agent.chats)
    first = next((message.turn for message in agent.inbox if message.turn and free), "")
    return [message for message in agent.inbox if message.turn in ("", first)]


def _replies_again(agent: Agent) -> bool:
    """Whether the agent can wait in a chat. If not, its output is the reply to every message."""
    stages = agent.stage.blueprint.stages.values()
    alone = agent.parent or agent.run.launch.unattended
    chats = not alone and any(stage.mode == "chat" for stage in stages)
    return chats or bool(agent.follow_up_stage)


def end_turns(tick: Tick, agent: Agent, error: str | None = None) -> None:
    """Answer the messages that the agent has read, with its reply, its output or an error."""
    reply = agent.said if agent.cursor.step == "listening" else agent.output
    for turn in agent.turns:
        tick.record(agent, ev.TurnEnded(turn, "" if error else reply, error))


def end_all_turns(tick: Tick, agent: Agent, error: str | None) -> None:
    """Leave no sender waiting for an agent that ends."""
    end_turns(tick, agent, error)
    # A worker of a distributed fan-out reads its messages in another run.
    error = error or (None if agent.origin.part else UNREAD)
    for message in agent.inbox:
        if message.turn:
            tick.record(agent, ev.TurnEnded(message.turn, "" if error else agent.output, error))
