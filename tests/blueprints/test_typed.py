"""The types for building a blueprint in Python agree with the schema that the loader checks.

Both are reduced to a *shape*, which is a dict of the kinds of value that a key accepts.
"""

import collections.abc
import types
import typing

from tickwork.blueprints import typed
from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.definition import Definition

SCHEMA = Blueprint.model_json_schema()
SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
# The loader expands these short forms before it checks the schema.
SHORT_FORMS = {
    "ModelChoice": {"string": None, "array": {"string": None}},
    "Seed": {"string": None},
}
# The types leave the keys of such a table to be checked when the blueprint is built.
ANY_TABLE = "any table"


def shape_of_type(hint):
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return {kind: inner for part in arguments for kind, inner in shape_of_type(part).items()}
    if origin is collections.abc.Callable or hint is Definition:
        # A Python object is replaced by its name.
        return {"string": None}
    if origin is typing.Literal:
        return {"enum": set(arguments)}
    if origin is collections.abc.Sequence:
        return {"array": shape_of_type(arguments[0])}
    if origin is collections.abc.Mapping:
        is_open = arguments[1] in (typing.Any, float)
        return {"object": ANY_TABLE if is_open else {"*": shape_of_type(arguments[1])}}
    if typing.is_typeddict(hint):
        keys = {key: shape_of_type(value) for key, value in typing.get_type_hints(hint).items()}
        return {"object": keys, "required": set(hint.__required_keys__)}
    return {SCALARS[hint]: None}


def shape_of_schema(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return shape_of_schema(SCHEMA["$defs"][name]) | SHORT_FORMS.get(name, {})
    if "anyOf" in schema:
        shapes = map(shape_of_schema, schema["anyOf"])
        return {kind: inner for shape in shapes for kind, inner in shape.items() if kind != "null"}
    if "enum" in schema:
        return {"enum": set(schema["enum"])}
    if schema["type"] == "array":
        return {"array": shape_of_schema(schema["items"])}
    if "properties" in schema:
        keys = {key: shape_of_schema(value) for key, value in schema["properties"].items()}
        return {"object": keys, "required": set(schema.get("required", ()))}
    if schema["type"] == "object":
        values = schema["additionalProperties"]
        return {"object": ANY_TABLE if values is True else {"*": shape_of_schema(values)}}
    return {schema["type"]: None}


def differences(ours, theirs, path):
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        if ours != theirs:
            yield f"{path}: {ours} in the types, {theirs} in the schema"
        return
    if ours.get("object") == ANY_TABLE and "object" in theirs:
        theirs = {kind: theirs[kind] for kind in theirs.keys() - {"required"}}
        theirs["object"] = ANY_TABLE
    for key in sorted(ours.keys() | theirs.keys()):
        inner = (shape.get(key, "absent") for shape in (ours, theirs))
        yield from differences(*inner, f"{path}/{key}")


def test_every_key_has_the_same_values_in_both_and_is_required_in_both_or_neither():
    assert list(differences(shape_of_type(typed.Tables), shape_of_schema(SCHEMA), "")) == []


def test_the_comparison_reaches_nested_keys(monkeypatch):
    monkeypatch.setitem(typed.Edge.__annotations__, "stuck_after_minutes", int)
    found = list(differences(shape_of_type(typed.Tables), shape_of_schema(SCHEMA), ""))
    assert found and all("stuck_after_minutes" in line for line in found)
