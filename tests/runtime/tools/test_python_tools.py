import asyncio
import dataclasses
import datetime
import json
import subprocess
import sys
import threading
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from tickwork.blueprints.errors import TickworkError
from tickwork.components.entries import PRIVATE
from tickwork.components.tools import ToolError
from tickwork.runtime.tools.base import ToolContext, call_function, tool
from tickwork.runtime.tools.builtin import builtin_tools
from tickwork.runtime.tools.modules import load_module, tools_in

CONTEXT = ToolContext(deps={"rate": 2})


class Point(BaseModel):
    x: int


@dataclasses.dataclass
class Day:
    date: datetime.date


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool(read_only=True, name="find", output="private")
    def search(
        context: ToolContext,
        schema: "str",
        order: Literal["new", "old"] = "new",
        limit: Annotated[int, Field(ge=1, description="How many.")] = 5,
    ) -> "NotDefined":  # noqa: F821
        """Search the records.

        Args:
            schema: Where to
                look.
            order (str): Which come first.
        """

    spec = search.spec
    assert (spec.name, spec.description) == ("find", "Search the records.")
    assert (spec.read_only, spec.output, spec.permission) == (True, PRIVATE, "allow")
    assert spec.schema["required"] == ["schema"]
    assert {name: field["description"] for name, field in spec.schema["properties"].items()} == {
        "schema": "Where to look.",
        "order": "Which come first.",
        "limit": "How many.",
    }
    assert not jsonschema_rs.is_valid(spec.schema, {"schema": "a", "limit": 0})


async def test_arguments_arrive_as_their_types_and_the_function_stays_callable():
    @tool
    async def scale(point: Point, context: ToolContext, by: int = Field(3)) -> int:
        """Scale a point.

        :param point: What to scale.
        """
        return point.x * context.deps["rate"] * by

    assert scale.spec.schema["properties"]["point"]["description"] == "What to scale."
    assert (await scale.call({"point": {"x": 7}}, CONTEXT)).text == "42"
    assert await scale(Point(x=1), CONTEXT, 1) == 2
    refused = await scale.call({"point": {"x": "many"}}, CONTEXT)
    assert refused.is_error and "point.x" in refused.text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("half \ud83d pair", "half \ufffd pair"),
        (None, "Done."),
        ({"é": [Point(x=1), b"\xff"]}, '{"é": [{"x": 1}, "[binary data, 1 bytes]"]}'),
        (Day(datetime.date(2020, 1, 2)), json.dumps({"date": "2020-01-02"})),
        (b"\x89PNG", "[binary data, 4 bytes]"),
        (object(), "[object object, which is neither text nor JSON]"),
    ],
)
async def test_any_result_becomes_valid_text(value, text):
    output = await tool(lambda: value, name="give").call({}, CONTEXT)
    assert (output.text, output.is_error) == (text, False)


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ToolError("No such record."), "No such record."),
        (KeyError("k"), "KeyError: 'k'"),
        (SystemExit(3), "SystemExit: 3"),
        (StopIteration(), "RuntimeError: coroutine raised StopIteration"),
        (asyncio.CancelledError(), "CancelledError"),
    ],
)
async def test_whatever_a_tool_raises_is_an_error_result(error, text):
    @tool
    def fail():
        raise error

    output = await fail.call({}, CONTEXT)
    assert (output.text, output.is_error) == (text, True)


async def test_cancelling_a_call_is_not_swallowed():
    @tool
    async def wait():
        await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(wait.call({}, CONTEXT), 0.01)


async def test_blocking_functions_all_run_at_once():
    barrier = threading.Barrier(50, timeout=10)
    places = await asyncio.gather(*(call_function(barrier.wait) for _ in range(50)))
    assert sorted(places) == list(range(50))


def test_a_hung_tool_does_not_keep_the_process_alive_and_listing_tools_imports_nothing_heavy():
    program = """if True:
        import asyncio, sys, time
        from tickwork.runtime.tools.base import call_function
        from tickwork.runtime.tools.builtin import builtin_tools
        async def main():
            await asyncio.wait([asyncio.create_task(call_function(time.sleep, 600))], timeout=0.05)
        asyncio.run(main())
        builtin_tools()
        assert not {"regex", "mcp", "tickwork.runtime.tools.web.web"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program], timeout=30, check=True)


def test_a_function_that_cannot_be_a_tool_is_refused_when_it_is_decorated():
    def locked(lock: threading.Thread): ...
    def spread(*names): ...

    for function in (lambda: None, locked, spread):
        with pytest.raises(TickworkError, match=function.__name__):
            tool(function)


def test_built_in_tools_that_change_things_or_go_online_ask_first():
    specs = [each.spec for each in builtin_tools().values()]
    assert all(jsonschema_rs.meta.is_valid(spec.schema) for spec in specs)
    asking = {spec.name for spec in specs if spec.permission == "ask"}
    assert asking == {"write_file", "edit_file", "shell", "web_fetch", "web_search"}
    assert {spec.name for spec in specs if not spec.local} == {"shell", "web_fetch", "web_search"}


async def test_a_blueprints_file_loads_without_leaving_a_trace(work):
    (work / "json.py").write_text(
        "from __future__ import annotations\n"
        "from dataclasses import dataclass\n"
        "from tickwork.runtime.tools.base import tool\n"
        "@dataclass\nclass Pair:\n    a: int\n"
        "@tool\ndef first(pair: Pair): return pair.a\n"
        "alias = first\n"
    )
    before = list(sys.path)
    [first] = tools_in(load_module(work / "json.py"))
    assert (await first.call({"pair": {"a": 4}}, CONTEXT)).text == "4"
    assert (sys.path, sys.modules["json"]) == (before, json)
    assert [path.name for path in work.iterdir()] == ["json.py"]


@pytest.mark.parametrize("line", ["def broken(:", "import no_such_module", "raise SystemExit"])
def test_a_file_that_fails_is_named_with_its_line(work, line):
    (work / "tools.py").write_text(f"\n\n{line}\n")
    with pytest.raises(TickworkError, match=r"tools\.py:3: "):
        load_module(work / "tools.py")
