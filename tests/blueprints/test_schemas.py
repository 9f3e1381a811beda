"""JSON Schema checks give reasons that a model can act on."""

import socket

import pytest

from tickwork.blueprints.schemas import compile_schema


def test_each_reason_names_its_place():
    numbers = {"type": "array", "items": {"type": "integer"}}
    reasons = compile_schema({"properties": {"ids": numbers}, "required": ["name"]})
    assert reasons({"name": "x", "ids": [1]}) == []
    assert sorted(reasons({"ids": [1, "two"]})) == [
        '"name" is a required property',
        'ids[1]: "two" is not of type "integer"',
    ]


def test_a_huge_value_gives_few_short_reasons():
    reasons = compile_schema({"items": {"type": "integer"}})(["x" * 10_000] * 100)
    assert len(reasons) == 10
    assert all(len(reason) < 400 and "integer" in reason for reason in reasons)


def test_what_is_not_json_does_not_fit():
    assert compile_schema({"type": "object"})({1, 2})


@pytest.mark.parametrize("schema", [{"type": "thing"}, {"$ref": "#/absent"}, {"pattern": "("}])
def test_a_bad_schema_is_a_value_error(schema):
    with pytest.raises(ValueError, match="not a usable JSON Schema"):
        compile_schema(schema)


def test_another_document_is_never_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.json"
        for reference in (url, (tmp_path / "other.json").as_uri()):
            with pytest.raises(ValueError):
                compile_schema({"$ref": reference})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_value_outside_an_enum_is_told_all_the_choices():
    [reason] = compile_schema({"enum": ["a", "b", "c", "d", 5]})("e")
    assert reason == '"e" is not one of "a", "b", "c", "d", 5'
