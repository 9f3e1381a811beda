"""Tool schemas in the form that every API accepts.

Dropping a keyword only gives the model less guidance: arguments are checked against the original.
"""

import re
from typing import Any

from tickwork.runtime.providers.codec import Json

# These keywords hold schemas by name.
_NAMED = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
# These hold a schema, or a list of schemas.
_NESTED = {
    "items", "prefixItems", "additionalProperties", "propertyNames", "contains",
    "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
}  # fmt: skip
# These hold no schema.
_SIMPLE = {
    "type", "title", "description", "default", "examples", "enum", "const", "format", "$ref",
    "required", "dependentRequired", "minProperties", "maxProperties", "pattern", "minLength",
    "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "minItems", "maxItems", "uniqueItems",
}  # fmt: skip
_STRUCTURAL = {"type", "$ref", "required"}
# One pattern with a Unicode property or a named group makes OpenAI refuse the whole request.
_RARE_SYNTAX = re.compile(r"\\[pP]\{|\(\?<\w")


def portable(schema: Json) -> Json:
    """Return the schema with a simple object at its root, and only standard keywords below."""
    standard = _standard(schema)
    root = _flatten(standard, standard, 0)
    for keyword in ("not", "enum", "const", "if", "then", "else"):
        root.pop(keyword, None)
    return root | {"type": "object"}


def structure(schema: Json) -> Json:
    """Return only the keys and types of a schema, for a server to force on a reply.

    Forcing a rule about values would bend a wrong one, as "19 April" into the date "1904-04-26".
    """
    kept: Json = _standard(portable(schema), _STRUCTURAL)
    return kept


def _standard(schema: Any, simple: set[str] = _SIMPLE) -> Any:
    if isinstance(schema, list):
        return [_standard(item, simple) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    for keyword, value in schema.items():
        if keyword in _NAMED and isinstance(value, dict):
            kept[keyword] = {name: _standard(item, simple) for name, item in value.items()}
        elif keyword in _NESTED:
            kept[keyword] = _standard(value, simple)
        elif keyword in simple and not (keyword == "pattern" and _RARE_SYNTAX.search(str(value))):
            kept[keyword] = value
    if kept.get("type") == "array":
        kept.setdefault("items", {})  # OpenAI and Gemini refuse an array without it.
    return kept


def _flatten(schema: Any, root: Json, depth: int) -> Json:
    """Merge the properties of a reference, and of each branch of a union, into one object."""
    flat = dict(schema) if isinstance(schema, dict) and depth < 8 else {}
    properties = dict(flat.get("properties") or {})
    required = list(flat.get("required") or ())
    reference = flat.pop("$ref", None)
    if reference:
        section, _, name = reference.removeprefix("#/").partition("/")
        flat["allOf"] = [*flat.get("allOf", ()), root.get(section, {}).get(name)]
    for keyword in ("allOf", "anyOf", "oneOf"):
        branches = [_flatten(branch, root, depth + 1) for branch in flat.pop(keyword, ())]
        for branch in branches:
            for name, value in branch["properties"].items():
                known = properties.setdefault(name, value)
                if known != value:
                    properties[name] = {"allOf" if keyword == "allOf" else "anyOf": [known, value]}
            for name in branch.get("required", ()):
                in_all = all(name in other.get("required", ()) for other in branches)
                if keyword == "allOf" or in_all:
                    required.append(name)
    flat["properties"] = properties
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return flat
