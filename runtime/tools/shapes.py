"""The shape of a tool's data, in a few words that a model can write a script against."""

import inspect
import json
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec
from pydantic import PydanticUserError, TypeAdapter

from tickwork.runtime.tools.annotations import resolve

LONGEST = 1000  # A longer description leaves out the most deeply nested fields.
DEEPEST = 8
_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def shape_of_result(function: Callable[..., Any]) -> str:
    """Describe what a function's annotation says that it returns."""
    annotation = inspect.signature(function).return_annotation
    result = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
    while isinstance(function, partial):
        function = function.func
    try:
        return shape(_schema_of(resolve(result, function, {})))
    except Exception:  # A return type need not exist at run time, nor be one that JSON can hold.
        return ""


def _schema_of(kind: Any) -> dict[str, Any]:
    try:
        return TypeAdapter(kind).json_schema(mode="serialization")
    except PydanticUserError:  # Before Python 3.12, pydantic refuses a typing.TypedDict.
        return msgspec.json.schema(kind)


def shape(schema: Any) -> str:
    """Describe a JSON Schema as Python data. Return "" if it allows only text, or anything."""

    @cache  # A schema that refers to itself in many places would take exponential time.
    def referred(reference: str, depth: int) -> str:
        return _describe(_find(schema, reference), referred, depth)

    text = ""
    for depth in range(1, DEEPEST + 1):
        deeper = _describe(schema, referred, depth)
        if len(deeper) > LONGEST:
            return text or deeper[:LONGEST]
        text = deeper
    return "" if text in ("str", "Any", "None") else text


def _describe(schema: Any, referred: Callable[[str, int], str], depth: int) -> str:
    """Describe a schema. One from an MCP server may be malformed in any part."""
    level = partial(_describe, referred=referred, depth=depth)
    inner = partial(level, depth=depth - 1)
    if depth < -1:
        return "Any"
    match schema:
        case {"$ref": str(reference)}:
            return referred(reference, depth - 1)
        case {"enum": list(values)}:
            return " | ".join(map(repr, values))
        case {"const": value}:
            return repr(value)
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return " | ".join(dict.fromkeys(map(level, options)))
        case {"type": list(kinds)}:
            return " | ".join(level(schema | {"type": str(one)}) for one in kinds)
        case {"properties": dict(fields)} if fields and depth > 0:
            parts = (f"{json.dumps(name)}: {inner(field)}" for name, field in fields.items())
            return f"{{{', '.join(parts)}}}"
        case {"type": "object", "additionalProperties": dict(values)} if depth > 0:
            return f"dict[str, {inner(values)}]"
        case {"type": "object"}:
            return "dict"
        case {"type": "array", "prefixItems": list(items)} if depth > 0:
            return f"[{', '.join(map(inner, items))}]"
        case {"type": "array", "items": dict(items)} if depth > 0:
            return f"list[{inner(items)}]"
        case {"type": "array"}:
            return "list"
        case {"type": "string", "format": str(form)}:
            return f"str ({form})"
        case {"type": str(kind)}:
            return _NAMES.get(kind, "Any")
    return "Any"


def _find(root: Any, reference: str) -> Any:
    found = root
    for part in reference.split("/")[1:]:
        found = found.get(part) if isinstance(found, dict) else None
    return found
