import re

import pytest
from jsonschema import Draft202012Validator

from tickwork.runtime.providers.apis.schemas import portable
from tickwork.runtime.tools.mcp.schemas import rename_arguments, repair_tool

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def repaired(schema):
    schema, originals = rename_arguments(
        repair_tool({"name": "t", "inputSchema": schema})["inputSchema"]
    )
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    return schema, originals


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"type": "array", "items": [TEXT, NUMBER]}, ["a", 1, None], [1, "a"]),
        ({"type": "array", "items": [TEXT], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "number", "maximum": 1, "exclusiveMaximum": False}, 1, 2),
        ({"properties": {"b": {**TEXT, "required": True}}}, {"b": ""}, {}),
        ({"type": "INT", "required": None}, 1, "1"),
        ({"type": "any", "enum": [1]}, 1, 2),
        ("string", "a", 1),
        ({"type": ["STR", None]}, None, 1),
        ({**TEXT, "pattern": "(", "description": None, "maxLength": "3"}, "long", 1),
        ({**TEXT, "$ref": "#/$defs/Missing"}, "a", 1),
        ({**TEXT, "$ref": "https://schemas.test/a.json"}, "a", 1),
        ({"$ref": "#/definitions/Pair"}, [1], ["a"]),
    ],
)
def test_a_repaired_schema_is_valid_and_keeps_its_meaning(field, good, bad):
    given = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"a": field},
        "definitions": {"Pair": {"items": [NUMBER]}},
    }
    validator = Draft202012Validator(repaired(given)[0])
    assert validator.is_valid({"a": good}) and not validator.is_valid({"a": bad})


def test_a_sound_schema_is_unchanged():
    fields = {"required": TEXT, "type": {"default": {"type": "INT"}}, "next": {"$ref": "#"}}
    given = {"type": "object", "properties": fields, "additionalProperties": False}
    assert repaired(given) == (given, {})


def test_new_argument_names_are_valid_and_distinct():
    names = ["$top", "top", "@top", "größe", "名", "x" * 65, ""]
    inner = {"properties": dict.fromkeys(names, TEXT)}
    schema, originals = repaired({"$ref": "#/$defs/Input", "$defs": {"Input": inner}})
    assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in schema["properties"])
    assert [originals.get(name, name) for name in schema["properties"]] == names


@pytest.mark.parametrize("schema", [TEXT, [TEXT], {"$ref": "#"}])
def test_a_schema_that_describes_no_arguments_is_refused(schema):
    with pytest.raises(ValueError, match="its input schema"):
        repaired(schema)


@pytest.mark.parametrize(
    "reference", ["#/properties/$top", "#/properties/pair/items/0", "#/components/Tree"]
)
def test_a_reference_still_leads_somewhere_when_a_provider_gets_it(reference):
    tree = {"type": ["number", "array"], "items": {"$ref": "#/components/Tree"}}
    fields = {"a": {"$ref": reference}, "$top": NUMBER, "pair": {"items": [NUMBER]}}
    schema, _ = repaired({"properties": fields, "components": {"Tree": tree}})
    for validator in map(Draft202012Validator, (schema, portable(schema))):
        assert validator.is_valid({"a": 1}) and not validator.is_valid({"a": ["text"]})


@pytest.mark.parametrize(
    ("pattern", "sent"), [(r"^\p{L}+$", False), ("(?<year>[0-9]+)", False), ("^(?<!a)b$", True)]
)
def test_a_pattern_that_providers_cannot_read_is_only_checked_here(pattern, sent):
    given = {"properties": {"a": {**TEXT, "pattern": pattern}}}
    schema = repair_tool({"name": "t", "inputSchema": given})["inputSchema"]
    assert schema["properties"] == given["properties"]
    assert ("pattern" in portable(schema)["properties"]["a"]) == sent
