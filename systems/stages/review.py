"""Interaction points: a person reviews the work at the end of a stage."""

from tickwork.blueprints.stages import InteractionPoint
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError
from tickwork.systems.context.regions import write
from tickwork.systems.flow import Halt, StageError, ask, move, notify, place, send_back, warn
from tickwork.systems.stages.completion import answer_of

MAX_ROUNDS = 4
KINDS: dict[str, ev.QuestionKind] = {
    "free_text": "text",
    "multiple_choice": "choice",
    "confirm": "confirm",
}


def review(tick: Tick, agent: Agent) -> None:
    points = agent.stage.spec.interaction_points
    index = agent.cursor.point
    point = points[index]
    document = _document(tick, agent, point)
    asks = not agent.run.launch.unattended or point.unattended == "ask"
    if asks and _sent_back(tick, agent, point, document):
        return
    move(tick, agent, "reviewing" if index + 1 < len(points) else "routing", point=index + 1)


def _document(tick: Tick, agent: Agent, point: InteractionPoint) -> str:
    """What the person is shown: the point's region if the model has written it, else its answer."""
    cursor = agent.cursor
    name = point.document_region
    answer = answer_of(agent)
    if name is None:
        return answer
    wrote = any(tool in cursor.succeeded for tool in ("context_write", "context_append"))
    earlier = agent.stage.spec.interaction_points[: cursor.point]
    kept = cursor.outcomes or any(one.document_region == name for one in earlier)
    if answer and not kept and not (wrote and agent.window[name].changed > cursor.round_seq):
        _keep(tick, agent, name, answer)
    return agent.window[name].text or answer


def _keep(tick: Tick, agent: Agent, name: str, text: str) -> None:
    try:
        write(tick, agent, name, text, replace=True, taint=agent.window.taint, too_large="grow")
    except ToolError as error:
        raise StageError(f"the document does not fit: {error}") from None


def _sent_back(tick: Tick, agent: Agent, point: InteractionPoint, document: str) -> bool:
    options = point.options or (("yes", "no") if point.style == "confirm" else ())
    kind = "choice" if point.options and point.style == "confirm" else KINDS[point.style]
    prompt = point.prompt or point.name
    if agent.cursor.tries.get(f"point:{point.name}", 0) >= MAX_ROUNDS:
        prompt += (
            f" (All {MAX_ROUNDS} revisions are used, so there are no more. If you ask for another, "
            "the run goes on without it.)"
        )
    answer = ask(
        tick,
        agent,
        "point",
        kind,
        prompt,
        options=options,
        document=document,
        optional=not point.required,
    )
    declined = kind == "confirm" and answer == "no" and answer not in point.directives
    if declined or answer in point.abort_options:
        raise Halt("cancelled", f"the user answered {answer!r} at {point.name!r}")
    if answer in point.directives:
        text = f"The user answered {answer!r} at {point.name!r}. {point.directives[answer]}"
        if send_back(tick, agent, f"point:{point.name}", MAX_ROUNDS, text, note="person"):
            return True
        warn(
            tick,
            agent,
            f"{place(agent)} went on unapproved after {MAX_ROUNDS} rounds at {point.name!r}",
        )
    elif answer in point.edit_options:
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
