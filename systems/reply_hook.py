"""Keeping a model's own text out of the journal, in a stage with an `after_inference` hook.

The hook is part of the model call's job, so the reply that lands has the hook's text already.
`act_on_reply` then finds the hook's verdict, and acts on a cancel or an error.

A reply that the output limit cuts off is withheld: it stays in memory, outside the window, until
the model has finished it, and the hook then sees it whole. After a restart the model begins again.
"""

import msgspec
from msgspec.structs import replace

from tickwork.components.agent import Agent
from tickwork.components.entries import Entry, measure
from tickwork.components.inference import Reply
from tickwork.components.jobs import Hooked, Infer
from tickwork.components.text import clean
from tickwork.components.tools import ToolOutput
from tickwork.systems.stage_hooks import hook_job
from tickwork.systems.stages.transitions import options_of, read_choice

MAX_FAULTS = 3
CUT_TEXT = "The output limit cut your reply off. Continue it from exactly where it stopped."
ALLOWED = ToolOutput("null")
NO_CHOICE = "(none of the names)"


def screen(agent: Agent, work: Infer, file: str) -> None:
    """Attach the hook or the choices that screen this call's reply.

    The hook does not see the choice of an edge.
    """
    cursor = agent.cursor
    request = work.request
    if cursor.choosing:
        work.choices = tuple(options_of(agent))
        return
    iteration = cursor.iterations + 1
    work.hook = hook_job(agent, file, "after_inference", iteration=iteration)
    work.continues = cursor.faults < MAX_FAULTS and iteration != agent.stage.spec.max_iterations
    if cursor.withheld and agent.withheld:
        work.begun = agent.withheld
        request.messages += (Entry(0, "assistant", work.begun), Entry(0, "user", CUT_TEXT))
        request.memo = None  # The memo is only for messages that stay in the prompt.


def withhold(work: Infer, reply: Reply) -> Reply | Hooked:
    """Return the whole reply for the hook, or an outcome with no text if more is to come.

    More is to come after a reply that was cut off, and after the choice of no tool.
    """
    if reply.stop == "no_call":
        return Hooked(reply, ALLOWED)
    reply = _reworded(reply, work.begun + reply.text)
    if not (work.continues and reply.stop == "length" and reply.text.strip()) or reply.calls:
        return reply
    text = clean(reply.text)
    return Hooked(_reworded(reply, ""), ALLOWED, text, measure(text) + measure(CUT_TEXT))


def only_choice(reply: Reply, choices: tuple[str, ...]) -> Reply:
    return _reworded(reply, read_choice(reply.text, choices) or NO_CHOICE)


def hooked(reply: Reply, verdict: ToolOutput) -> Hooked:
    """Apply the hook's verdict. The reply keeps its text only if the hook allows it."""
    match False if verdict.is_error else msgspec.json.decode(verdict.text):
        case None | True | {"action": "allow"}:
            return Hooked(reply, ALLOWED)
        case {"action": "modify", "value": str(text)}:
            return Hooked(_reworded(reply, text), ALLOWED)
        case _:
            return Hooked(replace(reply, text="", reasoning=None), verdict)


def _reworded(reply: Reply, text: str) -> Reply:
    """Return the reply with another text, and without reasoning, which may hold the old text."""
    return reply if text == reply.text else replace(reply, text=text, reasoning=None)
