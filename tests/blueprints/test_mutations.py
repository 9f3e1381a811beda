"""Whatever is done to a blueprint, loading gives a usable one or a BlueprintError."""

import tomllib

import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.lint import lint
from tickwork.runtime.cli.editors import mermaid

WORDS = """
plan scan report task input conversation stage_instructions tool_results tree bash shell 30% nan%
a/b fan_out custom pinned stuck x.py x.rhai kind model models provider seed tool tools script hooks
on_error context regions transitions schema $ref name
"""
NAMES = st.sampled_from(WORDS.split()) | st.text(max_size=4)
VALUES = st.recursive(
    NAMES | st.booleans() | st.integers() | st.floats() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)
SYNTAX = st.text("[]{}=,.\"'#\\\n\r\t \0\ufeffa1%", max_size=4)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def loads_or_is_refused(load):
    try:
        blueprint = load()
        for name in blueprint.stages:
            assert blueprint.task_region in blueprint.layout(name)
        lint(blueprint, window=8000)
        mermaid(blueprint)
    except BlueprintError as error:
        assert error.problems and all(problem.file for problem in error.problems)
    else:
        assert Blueprint.from_toml(blueprint.to_toml(), blueprint.folder) == blueprint


@settings(max_examples=300)
@given(data=st.data())
def test_changed_keys_and_values(everything, tmp_path, data):
    document = tomllib.loads(everything)
    for _ in range(data.draw(st.integers(1, 3))):
        found = list(places(document))
        node, key = found[data.draw(st.integers(0, len(found) - 1))]
        change = data.draw(st.sampled_from(["delete", "replace", "rename", "add"]))
        if change == "delete":
            del node[key]
        elif change == "replace" or isinstance(node, list):
            node[key] = data.draw(VALUES)
        else:
            node[data.draw(NAMES)] = node.pop(key) if change == "rename" else data.draw(VALUES)
    loads_or_is_refused(lambda: Blueprint.from_toml(tomli_w.dumps(document), tmp_path))


@settings(max_examples=300)
@given(data=st.data())
def test_changed_bytes(everything, tmp_path, data):
    saved = everything.encode(data.draw(st.sampled_from(["utf-8", "utf-16"])))
    start = data.draw(st.integers(0, len(saved)))
    end = start + data.draw(st.integers(0, 30))
    inserted = data.draw(SYNTAX.map(str.encode) | st.binary(max_size=3))
    (tmp_path / "agent.toml").write_bytes(saved[:start] + inserted + saved[end:])
    loads_or_is_refused(lambda: Blueprint.load(tmp_path))
