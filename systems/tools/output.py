"""Submitting an output, and what makes one valid."""

import csv
import io
import re
import tomllib
from typing import Any

import msgspec

from tickwork.blueprints.stages import Output
from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.plan import StagePlan
from tickwork.components.tick import Tick
from tickwork.components.tools import ToolError
from tickwork.systems.stage_hooks import run_check
from tickwork.systems.tools.registry import TEXT, Call, engine_tool

REFUSED = "Not accepted. Fix this, and submit it again:"
FENCED = re.compile(r"```\w*[ \r]*\n(.*)```", re.DOTALL)
_OTHER_REFERENCE = re.compile(rb'"\$ref":"(?!#/(\$defs|definitions)/)')


def unfenced(text: str) -> str:
    """Remove the code fence that a model may have put around the whole text."""
    fenced = FENCED.fullmatch(text.strip())
    return fenced[1].rstrip() if fenced else text


def _read_xml(text: str) -> None:
    from xml.parsers import expat

    try:
        expat.ParserCreate().Parse(text, True)
    except expat.ExpatError as error:
        raise ValueError(error) from None


def _read_csv(text: str) -> list[list[str]]:
    rows = [row for row in csv.reader(io.StringIO(text), strict=True) if row]
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"row {number} has {len(row)} fields, and the first has {len(rows[0])}"
            )
    return rows


READERS: dict[str | None, Any] = {
    "json": msgspec.json.decode,
    "toml": tomllib.loads,
    "xml": _read_xml,
    "csv": _read_csv,
}


@engine_tool(content=TEXT)
def submit_output(call: Call, content: str) -> str:
    """Submit your final output. A valid submission ends this stage."""
    accept_output(call.tick, call.agent, content, f"validator:{call.index}")
    return "Accepted."


def submission(agent: Agent, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `submit_output`, with the output as text under `content`.

    A model may give a JSON value there, or pass an object's fields as the arguments themselves.
    """
    if arguments and "content" not in arguments and output_format(agent.stage.output) == "json":
        arguments = {"content": arguments}
    content = arguments.get("content", "")
    if isinstance(content, str) and not _is_string_value(agent, content):
        return arguments
    return arguments | {"content": msgspec.json.encode(content).decode()}


def _is_string_value(agent: Agent, content: str) -> bool:
    """Whether this text is itself the JSON value, rather than JSON that came in a string."""
    schema = content_schema(agent.stage)
    if schema is None or schema.get("type") in ("object", "array"):
        return False
    problems = agent.plan.check(schema)
    try:
        parsed = msgspec.json.decode(unfenced(content))
    except (msgspec.MsgspecError, RecursionError):
        return True
    meant_as_json = isinstance(parsed, dict | list | str) and not problems(parsed)
    return not (meant_as_json or problems(content))


def content_schema(stage: StagePlan) -> dict[str, Any] | None:
    """Return the output's schema, if it can be nested in the schema of `submit_output`."""
    schema = stage.output.json_schema
    if not schema or output_format(stage.output) != "json" or not _names_types(schema):
        return None
    return None if _OTHER_REFERENCE.search(msgspec.json.encode(schema)) else schema


def _names_types(schema: Any) -> bool:
    """Whether the schema says what kind of value it takes, which providers require."""
    if not isinstance(schema, dict):
        return False
    options = schema.get("anyOf") or schema.get("oneOf")
    named = schema.keys() & {"type", "enum", "const", "$ref"}
    return bool(named or (options and all(map(_names_types, options))))


def output_format(rules: Output) -> str | None:
    return rules.format if rules.format in READERS or rules.json_schema is None else "json"


def accept_output(tick: Tick, agent: Agent, content: str, key: str) -> None:
    """Make this the agent's output, or raise a ToolError that says what is wrong with it."""
    rules = agent.stage.output
    reasons = []
    if not content.strip():
        raise ToolError("The output is empty.")
    form = output_format(rules)
    if form in READERS:
        content = unfenced(content)
        try:
            value = READERS[form](content)
        except (ValueError, csv.Error, msgspec.MsgspecError, RecursionError) as error:
            raise ToolError(f"Not accepted: it is not valid {form}: {error}") from None
        if rules.json_schema is not None:
            reasons = agent.plan.check(rules.json_schema)(value)
    if not reasons and agent.run.check and agent.stage.final:
        reasons = agent.run.check(content)
    if not reasons and rules.validator:
        reasons = run_check(tick, agent, key, rules.validator, "validate", content)
    if reasons:
        raise ToolError("\n- ".join([REFUSED, *reasons]))
    tick.record(agent, ev.OutputSet(content))
