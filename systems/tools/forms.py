"""Asking the user to fill in a running tool's form, with one question for each field."""

from typing import Any

import msgspec

from tickwork.blueprints.schemas import compile_schema
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.tick import Tick
from tickwork.components.tools import Answers, Form, ToolError
from tickwork.systems.flow import ask, warn

# One tool call may ask the user this many times.
MAX_REQUESTS = 10
DECLINE = "decline"
SKIP = "skip"


class Declined(Exception):
    """The user refused the whole form."""


def answers_for(tick: Tick, agent: Agent, index: int, tool: str) -> Answers | None:
    """Return the user's answers to the call's latest request, if it waits for any."""
    calls = agent.cursor.round
    if index not in calls.asking:
        return None
    requests = [event.request for event in calls.asked if event.index == index]
    if len(requests) > MAX_REQUESTS:
        raise ToolError(f"{tool} was stopped, as it asked the user more than {MAX_REQUESTS} times.")
    request = requests[-1]
    if agent.run.launch.unattended:
        warn(tick, agent, f"a question from {tool} was declined, since the run is unattended")
        return Answers(dict.fromkeys(request.forms), request.state)
    values = {
        id: _fill(tick, agent, f"form:{index}:{len(requests)}:{number}", tool, form)
        for number, (id, form) in enumerate(request.forms.items())
    }
    return Answers(values, request.state)


def _fill(tick: Tick, agent: Agent, key: str, tool: str, form: Form) -> dict[str, Any] | None:
    heading = f"{tool} asks: {form.message}"
    if not form.properties:
        agreed = ask(tick, agent, key, "confirm", heading, options=("yes", "no")) == "yes"
        return {} if agreed else None
    try:
        values = {
            name: _field(tick, agent, f"{key}:{number}", heading, form, name)
            for number, name in enumerate(form.properties)
        }
    except Declined:
        return None
    return {name: value for name, value in values.items() if value is not None}


def _field(tick: Tick, agent: Agent, key: str, heading: str, form: Form, name: str) -> Any:
    """Ask until the answer fits the field's schema. A field that is skipped gives its default."""
    schema = form.properties[name]
    default = schema.get("default")
    choices = _choices(schema)
    optional = name not in form.required or default is not None
    label = ": ".join(
        map(str, filter(None, [schema.get("title") or name, schema.get("description")]))
    )
    hints = [] if default is None else [f"the default is {msgspec.json.encode(default).decode()}"]
    options: tuple[str, ...] = ()
    if choices:
        ways_out = [SKIP, DECLINE] if optional else [DECLINE]
        options = tuple(dict.fromkeys([*choices, *ways_out]))
    else:
        if schema.get("type") == "array":
            among = ", ".join(_choices(schema.get("items"))) or "the values"
            hints.append(f"list any of {among}, with commas between")
        if optional:
            hints.append("it may be left empty")
        hints.append(f"answer {DECLINE} to refuse")
    prompt = f"{heading}\n{label}" + (f" ({'; '.join(hints)})" if hints else "")
    kind: ev.QuestionKind = "choice" if choices else "text"
    more = {"options": options} if choices else {"optional": optional}
    attempt = 0
    problem = ""
    while True:
        said = ask(tick, agent, f"{key}:{attempt}", kind, prompt + problem, **more)
        if said in choices:
            return choices[said]
        if said.strip().casefold() == DECLINE:
            raise Declined
        if choices or not said:
            return default
        value = _parse(said, schema)
        reasons = _problems(value, schema)
        if not reasons:
            return value
        attempt += 1
        problem = f"\nThat answer does not fit: {'; '.join(reasons)}"


def _choices(schema: Any) -> dict[str, Any]:
    """Return the values that a schema allows, by the words with which the user picks them."""
    if not isinstance(schema, dict):
        return {}
    if schema.get("type") == "boolean":
        return {"yes": True, "no": False}
    values = schema.get("enum")
    if isinstance(values, list):
        titles = schema.get("enumNames")
        pairs = list(zip(titles if isinstance(titles, list) else values, values, strict=False))
    else:
        branches = schema.get("oneOf") or schema.get("anyOf")
        if not isinstance(branches, list):
            return {}
        pairs = [
            (branch.get("title") or branch["const"], branch["const"])
            for branch in branches
            if isinstance(branch, dict) and "const" in branch
        ]
    titled = {str(title): value for title, value in pairs}
    return titled if len(titled) == len(pairs) else {str(value): value for _, value in pairs}


def _parse(said: str, schema: dict[str, Any]) -> Any:
    if schema.get("type") == "array":
        known = {title.casefold(): value for title, value in _choices(schema.get("items")).items()}
        words = filter(None, map(str.strip, said.split(",")))
        return [known.get(word.casefold(), word) for word in words]
    if schema.get("type") in ("integer", "number"):
        try:
            return msgspec.json.decode(said, type=int | float)
        except msgspec.MsgspecError:
            return said
    return said


def _problems(value: Any, schema: dict[str, Any]) -> list[str]:
    try:
        return compile_schema(schema)(value)
    except ValueError:  # The schema is broken, so the tool must check the value itself.
        return []
