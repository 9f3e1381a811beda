"""Reading a user's messages, and acting on an interrupt or a transfer."""

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.text import clean
from tickwork.components.tick import Tick
from tickwork.systems.agents.interrupt import stop_turn
from tickwork.systems.agents.late_results import show_late_results
from tickwork.systems.agents.lifecycle import end
from tickwork.systems.agents.turns import due_messages, end_turns
from tickwork.systems.context.compaction import compact_on_request
from tickwork.systems.context.regions import spill
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.flow import move, place, warn
from tickwork.systems.stage_hooks import run_message_hook
from tickwork.systems.stages.exit import follow_up
from tickwork.systems.stages.transitions import take_edge


def listen(tick: Tick, agent: Agent) -> None:
    """End the turns that the agent has answered, and go on if another message has come."""
    end_turns(tick, agent)
    if agent.must_compact:
        compact_on_request(tick, agent)
    if not agent.inbox:
        return
    # The output of a command that the user stopped comes before what the user says next.
    if any(late.stopped for late in agent.late_results):
        show_late_results(tick, agent)
    delivered = _deliver(tick, agent, opens=True)
    if not delivered and agent.parent:  # The `on_message` hook has answered a child's follow-up.
        end(tick, agent, "complete")
    elif not delivered:
        move(tick, agent, "listening", target=agent.cursor.target)
    elif agent.cursor.target:
        follow_up(tick, agent, agent.cursor.target)
    else:
        move(tick, agent, "ready" if agent.stage.spec.calls_model else "entering")


def attend_to_user(tick: Tick, agent: Agent) -> bool:
    """Do what must come before a model call, and say whether that call is still to be made."""
    cursor = agent.cursor
    spec = agent.stage.spec
    target = cursor.transfer
    if target:
        take_edge(tick, agent, target)
        return False
    has_task = agent.origin.task_is_message and not agent.messages_read
    if agent.inbox and not cursor.choosing and (spec.accepts_messages or has_task):
        opens = has_task or (spec.mode == "chat" and not (cursor.iterations or agent.transfers))
        if not _deliver(tick, agent, opens=opens) and has_task:
            # The `on_message` hook has answered the task, so the model has nothing to do.
            if agent.chats:
                move(tick, agent, "listening")
            else:
                end(tick, agent, "complete")
            return False
    if agent.interrupted:
        stop_turn(tick, agent)
        return False
    return True


def _deliver(tick: Tick, agent: Agent, *, opens: bool) -> bool:
    """Read the messages that are due, and say whether any of them is for the model."""
    due = due_messages(agent, opens=opens)
    delivered = False
    # All the hooks run before anything is recorded, since waiting for one restarts this function.
    verdicts = [
        run_message_hook(tick, agent, f":{agent.messages_read}:{index}", message.text)
        for index, message in enumerate(due)
    ]
    for message, (text, answers) in zip(due, verdicts, strict=True):
        if answers:
            first = opens and not delivered
            tick.record(agent, ev.MessageAnswered(message.text, clean(text), message.turn, first))
            if message.turn:
                tick.record(agent, ev.TurnEnded(message.turn, clean(text)))
            continue
        entry = agent.window.new_entry("user", clean(text), taint=message.taint)
        budget = TokenBudget(tick, agent)
        if message.files:
            entry = entry.with_files(budget.model.media.counted(message.files))
        room = budget.spare() * 3 // 4
        if entry.tokens > room:
            warn(tick, agent, f"a message was too large for {place(agent)}, which got a preview")
            entry = spill(tick, agent, CONVERSATION, entry, room)
        tick.record(agent, ev.MessageDelivered(entry, opens and not delivered, message.turn))
        delivered = True
    return delivered
