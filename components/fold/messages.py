"""Events of a conversation with a user."""

from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.agent import Agent, Repetition
from tickwork.components.entries import Entry
from tickwork.components.fold.base import on
from tickwork.components.text import head

QUOTED_BYTES = 200


def begin(agent: Agent) -> None:
    """Give a new agent the conversation that it takes over, and a task that is a message."""
    window = agent.window
    origin = agent.origin
    for entry in origin.history[: origin.summarised]:
        window.admit(entry, seen=True)
    for entry in (*origin.summaries, *origin.history[origin.summarised :]):
        window.admit(entry, seen=True)
        window.conversation.add(entry, origin.seq)
        window.active = entry.id if entry.kind == "user" else window.next_id
    if origin.system_message:
        _set_system_message(agent, origin.system_message, origin.seq)
    if origin.task_is_message:
        agent.inbox = (ev.MessageSent(origin.task, turn="task", files=origin.files),)
        window.active = window.next_id


def _set_system_message(agent: Agent, text: str, seq: int) -> None:
    """Keep the text in the conversation, as an entry that is never evicted or summarised."""
    window = agent.window
    conversation = window.conversation
    if window.system_message:
        conversation.remove([window.system_message.id], seq)
    window.system_message = None
    window.prompt.void = window.prompt.void or "system message"
    if not text:
        return
    entry = window.new_entry("user", text, note="task")
    window.system_message = entry
    window.admit(entry, seen=True)
    conversation.add(entry, seq)
    # A message that changes at every turn spoils the least of the prompt cache if it comes last.
    # At any other step it could come between a tool call and its result.
    if agent.cursor.step != "listening":
        conversation.entries.insert(0, conversation.entries.pop())


@on(ev.SystemMessageSet)
def _system_message_set(agent: Agent, event: ev.SystemMessageSet) -> None:
    _set_system_message(agent, event.text, event.seq)


def _read(agent: Agent, turn: str) -> None:
    index = [message.turn for message in agent.inbox].index(turn)
    agent.inbox = agent.inbox[:index] + agent.inbox[index + 1 :]
    agent.messages_read += 1


def _last_reply(agent: Agent) -> Entry:
    """Return the start of the agent's answer, under the id of its latest turn."""
    turns = (entry for entry in agent.window.conversation.entries if entry.kind == "assistant")
    latest = max((entry.id for entry in turns), default=0)
    return Entry(latest, "assistant", head(" ".join(agent.output.split()), QUOTED_BYTES))


@on(ev.MessageDelivered)
def _delivered(agent: Agent, event: ev.MessageDelivered) -> None:
    _read(agent, event.turn)
    if not (agent.first_message or agent.origin.task):
        agent.first_message = head(event.entry.text, QUOTED_BYTES)
    if event.turn:
        agent.turns += (event.turn,)
    agent.window.admit(event.entry)
    agent.window.say(event.entry, event.seq)
    if event.opens:
        cursor = agent.cursor
        if agent.replies and agent.seeded_task and not agent.window.task_reply:
            agent.window.task_reply = _last_reply(agent)
        agent.window.active = event.entry.id
        cursor.iterations = cursor.faults = 0
        cursor.repetition = Repetition()
        cursor.stop = "end"
        cursor.declined = False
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


@on(ev.TurnRetried)
def _turn_retried(agent: Agent, event: ev.TurnRetried) -> None:
    agent.interrupted = False
    agent.window.prompt.void = agent.window.prompt.void or "turn retried"


@on(ev.ModelChosen)
def _model_chosen(agent: Agent, event: ev.ModelChosen) -> None:
    run = agent.run
    run.launch = replace(run.launch, model=event.model)
    run.outdated = frozenset(run.prepared)


@on(ev.CompactionRequested)
def _compaction_requested(agent: Agent, event: ev.CompactionRequested) -> None:
    agent.must_compact = True


@on(ev.Compacted)
def _compacted(agent: Agent, event: ev.Compacted) -> None:
    agent.must_compact = False
    if event.tokens:
        agent.window.prompt.void = agent.window.prompt.void or "compacted on request"


@on(ev.Transferred)
def _transferred(agent: Agent, event: ev.Transferred) -> None:
    agent.cursor.transfer = event.target
    agent.transfers += 1
