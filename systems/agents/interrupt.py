"""Stopping an agent's turn, so that it waits for the next message."""

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.jobs import TURN, Infer
from tickwork.components.models import NO_USAGE
from tickwork.components.text import clean
from tickwork.components.tick import Tick
from tickwork.systems.agents.lifecycle import abandon_round, end
from tickwork.systems.agents.turns import end_turns
from tickwork.systems.context.regions import remove
from tickwork.systems.flow import move, notify

STOPPED = "The user stopped you here. Go on with that work only if they ask you to."
# A stage that is half entered or half left could not take a message, and a function
# may be changing something.
_RUN_TO_THEIR_END = ("seeding", "entering", "calling", "leaving", "failing", "listening")


def interrupt(tick: Tick, agent: Agent) -> None:
    """Stop the agent's turn now, or else before its next model call."""
    for child in agent.children:
        end(tick, child, "cancelled", "its parent was interrupted")
    if agent.cursor.step == "listening" and not agent.inbox:
        return
    tick.record(agent, ev.Interrupted())
    step = agent.cursor.step
    # A held run has no plan that could say whether its function is read-only.
    only_reads = step == "calling" and not agent.run.held and agent.stage.spec.read_only
    if step not in _RUN_TO_THEIR_END or only_reads:
        stop_turn(tick, agent)


def stop_turn(tick: Tick, agent: Agent) -> None:
    _keep_text(tick, agent)
    abandon_round(tick, agent)
    if agent.window.conversation.entries or agent.origin.task:
        notify(tick, agent, STOPPED)
    move(tick, agent, "listening")
    end_turns(tick, agent)


def retry_turn(tick: Tick, agent: Agent) -> None:
    """Go on with a stopped turn. The model is shown neither the stop nor the text that it cut."""
    tick.record(agent, ev.TurnRetried())
    cursor = agent.cursor
    if cursor.step != "listening" or cursor.target:
        return
    entries = agent.window.conversation.entries
    notices = [entry for entry in entries[-1:] if entry.note == "notice"]
    cut = [entry for entry in entries[-2:] if entry.kind == "assistant" and not entry.calls]
    remove(tick, agent, CONVERSATION, cut + notices, "retried")
    move(tick, agent, "ready")


def _keep_text(tick: Tick, agent: Agent) -> None:
    """Make a reply of the text that has streamed. Its cost is billed when its job is dropped."""
    job = agent.jobs.get(TURN)
    if job and job.state == "running" and isinstance(job.work, Infer):
        text = clean("".join(job.streamed or ()))
        text = text if text.strip() else ""
        entry = agent.window.new_entry("assistant", text, taint=agent.window.taint)
        tick.record(agent, ev.ModelReplied(entry, NO_USAGE))
