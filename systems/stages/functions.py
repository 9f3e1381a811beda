"""Function stages: the user's code takes a model's place."""

from typing import Any

import msgspec

from tickwork.blueprints.regions import CONVERSATION
from tickwork.blueprints.scripts import split_function
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.entries import INTERNAL
from tickwork.components.jobs import FUNCTION
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError
from tickwork.systems.agents.interrupt import stop_turn
from tickwork.systems.context.regions import spill
from tickwork.systems.context.token_budget import TokenBudget
from tickwork.systems.flow import StageError, move, need
from tickwork.systems.stage_hooks import hook_job, outcomes_of
from tickwork.systems.stages.conditions import data_of, last_output
from tickwork.systems.tools.output import REFUSED, accept_output, submission


def call_function(tick: Tick, agent: Agent) -> None:
    """Call the stage's function, and make what it returns the stage's output."""
    stage = agent.stage
    cursor = agent.cursor
    if agent.interrupted and FUNCTION not in cursor.outcomes and FUNCTION not in cursor.changing:
        return stop_turn(tick, agent)
    value = _returned(tick, agent, stage.spec.function or "")
    if value is None:
        text = last_output(agent)
    else:
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    if stage.spec.output or stage.owes_output:
        # The schema may want a JSON string, such as a date or an enum's value.
        if isinstance(value, str):
            text = submission(agent, {"content": value})["content"]
        try:
            accept_output(tick, agent, text, "validator")
        except ToolError as error:
            reasons = str(error).removeprefix(REFUSED)
            raise StageError(
                f"{stage.spec.function} returned a wrong output: {reasons}", "output_invalid"
            ) from None
    if value is not None or cursor.submitted:
        tick.record(agent, ev.OutputSet(text, submitted=False, replaces=True))
    if value is not None and stage.edges:
        _show(tick, agent, f"Stage {stage.name} gave this output:\n{text}")
    return move(tick, agent, "routing")


def _returned(tick: Tick, agent: Agent, function: str) -> Any:
    cursor = agent.cursor
    text = last_output(agent)
    outcome = cursor.outcomes.get(FUNCTION)
    if outcome is None:
        if FUNCTION in cursor.changing and FUNCTION not in agent.jobs:
            raise StageError(
                f"the process stopped while {function} ran, so its outcome is unknown. If it is "
                "safe to run twice, set read_only = true",
                "outcome_unknown",
            )
        job = hook_job(
            agent,
            *split_function(function),
            text=text,
            data=data_of(text),
            message=_message(agent),
            workers=outcomes_of(agent.workers),
        )
        job.is_stage = True
        job.read_only = agent.stage.spec.read_only
        outcome = need(tick, agent, FUNCTION, job)
    if outcome.is_error:
        raise StageError(f"{function} failed: {outcome.text}", "function_failed")
    return msgspec.json.decode(outcome.text)


def _message(agent: Agent) -> str:
    """Return the message that opened this turn, or else the agent's task."""
    window = agent.window
    for entry in reversed(window.conversation.entries):
        if entry.id == window.active and entry.kind == "user" and not entry.note:
            return entry.text
    return agent.origin.task


def _show(tick: Tick, agent: Agent, text: str) -> None:
    taint = max(agent.window.taint, INTERNAL)
    entry = agent.window.new_entry("user", text, taint=taint, note="notice")
    room = TokenBudget(tick, agent).intake()
    if entry.tokens > room:
        entry = spill(tick, agent, CONVERSATION, entry, room)
    tick.record(agent, ev.EntryAdded(CONVERSATION, entry))
