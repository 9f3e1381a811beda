"""What a model is told when its script is over."""

from collections import Counter

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.script import Effect, Script
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolOutput

EFFECTS_LISTED = 20
NO_OUTPUT = "The script printed nothing, and did not end with an expression that has a value."


def script_report(tick: Tick, agent: Agent, script: Script, ending: ToolOutput) -> ToolOutput:
    """Return the result of `run_code`. A script that did not finish its work says what it did."""
    parts = [ending.text if ending.text.strip() else NO_OUTPUT]
    if script.left_open and not ending.is_error:
        parts.append(
            f"[The script ended with {script.left_open} call(s) open, and those that had not "
            "started were dropped. Await every call and task.]"
        )
    effects = agent.cursor.round.effects[script.first_effect :]
    if effects and (ending.is_error or script.left_open):
        parts.append(_effects(tick, agent, script, effects))
    return ToolOutput("\n\n".join(parts), ending.is_error, taint=script.taint)


def _effects(tick: Tick, agent: Agent, script: Script, effects: list[Effect]) -> str:
    lead = "The script had made these calls with side effects. Do not repeat those that are done."
    lines = [f"- {effect.call.label}: {_ending(agent, effect)}" for effect in effects]
    if len(lines) <= EFFECTS_LISTED:
        return "\n".join([lead, *lines])
    whole = agent.window.new_entry("text", "\n".join(lines), taint=agent.window.taint)
    tick.record(agent, ev.Archived(CONVERSATION, whole))
    counts = Counter(effect.call.name for effect in effects)
    totals = ", ".join(f"{count} of {name}" for name, count in counts.items())
    failed = sum(bool(effect.error) for effect in effects)
    summary = (
        f"There were {totals}, and {failed} did not succeed. "
        f'recall(handle="{whole.handle}") lists them all. The last ones:'
    )
    return "\n".join([lead, summary, *lines[-EFFECTS_LISTED:]])


def _ending(agent: Agent, effect: Effect) -> str:
    if effect.child:
        child = agent.run.agents[effect.child]
        verb = "has" if child.ended == "failed" else "is"
        return f"agent {child.id} {verb} {child.ended or 'still running'}"
    if effect.error:
        return f"error: {' '.join(effect.error.split())}"
    return "done"
