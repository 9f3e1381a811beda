"""Interaction points: a person reviews the work at the end of a stage."""

from tickwork.blueprints.stages import InteractionPoint
from tickwork.components import events as ev
from tickwork.components.agent import Agent, RunState
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError
from tickwork.systems.context.regions import remove, write
from tickwork.systems.flow import Halt, StageError, ask, move, notify
from tickwork.systems.stages.completion import answer_of
from tickwork.systems.stages.transitions import REVISION

DROPPED = "That is dropped. Say what to do instead."
REVISE = "revise: "  # An answer that begins like this says what to change.
_KEY = "point"
KINDS: dict[str, ev.QuestionKind] = {
    "free_text": "text",
    "multiple_choice": "choice",
    "confirm": "confirm",
}


def review(tick: Tick, agent: Agent) -> None:
    """Put the stage's current checkpoint to the person, and move on unless they refuse."""
    points = agent.stage.spec.interaction_points
    index = agent.cursor.point
    point = points[index]
    document = _document(tick, agent, point)
    asks = not agent.run.launch.unattended or point.unattended == "ask"
    if asks and _held_back(tick, agent, point, document):
        return
    move(tick, agent, "reviewing" if index + 1 < len(points) else "routing", point=index + 1)


def takes_revision(run: RunState, question: ev.Question) -> bool:
    """Whether an open question is a checkpoint that has options, and so takes `REVISE` too."""
    key, _ = run.questions.get(question.id, ("", question))
    return key == _KEY and bool(question.options)


def _document(tick: Tick, agent: Agent, point: InteractionPoint) -> str:
    """Return the text to review: the point's region if the model wrote it, or else its answer."""
    cursor = agent.cursor
    name = point.document_region
    answer = answer_of(agent)
    if name is None:
        return answer
    wrote = any(tool in cursor.succeeded for tool in ("context_write", "context_append"))
    earlier = agent.stage.spec.interaction_points[: cursor.point]
    kept = cursor.outcomes or any(other.document_region == name for other in earlier)
    if answer and not kept and not (wrote and agent.window[name].changed > cursor.round_seq):
        _keep(tick, agent, name, answer)
    return agent.window[name].text or answer


def _keep(tick: Tick, agent: Agent, name: str, text: str) -> None:
    try:
        write(tick, agent, name, text, replace=True, taint=agent.window.taint, too_large="grow")
    except ToolError as error:
        raise StageError(f"the document does not fit: {error}", "window_full") from None


def _abort(tick: Tick, agent: Agent, point: InteractionPoint, answer: str) -> None:
    """Cancel the run or, during a follow-up, drop that work and wait for the next message."""
    if not (agent.follow_up_stage and agent.old_visits):
        raise Halt("cancelled", f"the user answered {answer!r} at {point.name!r}")
    region = point.document_region
    if region:
        remove(tick, agent, region, list(agent.window[region].entries), "rejected")
    text = f"The user answered {answer!r} at {point.name!r}. Do not go on with what you proposed."
    notify(tick, agent, text, note="person")
    tick.record(agent, ev.OutputSet(DROPPED, submitted=False, replaces=True))
    move(tick, agent, "listening", target=agent.follow_up_stage)


def _send_back(tick: Tick, agent: Agent, point: InteractionPoint, text: str) -> None:
    notify(tick, agent, text, note="person")
    # There is no limit on revisions, because going on would take a refusal for consent.
    move(tick, agent, "ready", tried=f"{REVISION}{point.name}")


def _held_back(tick: Tick, agent: Agent, point: InteractionPoint, document: str) -> bool:
    """Ask the person, act on the answer, and return whether it keeps the run from going on."""
    options = point.options or (("yes", "no") if point.style == "confirm" else ())
    kind = "choice" if point.options and point.style == "confirm" else KINDS[point.style]
    prompt = point.prompt or point.name
    answer = ask(
        tick,
        agent,
        _KEY,
        kind,
        prompt,
        options=options,
        document=document,
        optional=not point.required,
    )
    declined = point.style == "confirm" and answer.casefold() == "no"
    if answer in point.abort_options or (declined and answer not in point.directives):
        _abort(tick, agent, point, answer)
        return True
    if answer in point.directives:
        text = f"The user answered {answer!r} at {point.name!r}. {point.directives[answer]}"
        _send_back(tick, agent, point, text)
        return True
    if options and answer not in options and answer.startswith(REVISE):
        text = (
            f"Asked {prompt!r}, the user did not approve, and wrote:\n"
            f"{answer.removeprefix(REVISE)}\n\nTake that in, and give the whole revised version."
        )
        _send_back(tick, agent, point, text)
        return True
    if answer in point.edit_options:
        edited = (
            ask(tick, agent, "edit", "edit", prompt, document=document, optional=True) or document
        )
        if point.document_region:
            _keep(tick, agent, point.document_region, edited)
            if edited != document:
                text = f"The user edited the document. Region {point.document_region} holds it now."
                notify(tick, agent, text)
        else:
            notify(
                tick, agent, f"The user edited the document. It now reads:\n{edited}", note="person"
            )
        tick.record(agent, ev.OutputSet(edited, submitted=agent.cursor.submitted))
    elif answer:
        notify(tick, agent, f"Asked {prompt!r}, the user answered: {answer}", note="person")
    return False
