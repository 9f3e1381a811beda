"""What goes into a script, and what comes out of it."""

import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict

import pytest
from pydantic import BaseModel

from support.scripts import offering, output_of, play_script, results
from support.worlds import play
from tickwork import BlueprintError, tool
from tickwork.runtime.interpreter import script_run
from tickwork.runtime.loading import programs
from tickwork.runtime.tools.shapes import shape
from tickwork.testing import call


@tool(read_only=True)
def echo(value: object = None, other: int = 0):
    """Return the value."""
    return value


class Order(BaseModel):
    day: date
    status: Literal["paid", "late"]
    parts: list["Order"] = []


@dataclass
class Point:
    x: float
    label: str | None


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("print('a')\nprint(1, 2)\n'b'", "a\n1 2\nb"),
        ("1 + 1, {'a': [None]}", "(2, {'a': [None]})"),
        ("0", "0"),
        ("[await echo(value=v) for v in ('1', 1, '', None, [1.5], {'a': True})]",
         "['1', 1, '', None, [1.5], {'a': True}]"),
        ("await echo('first', other=2)", "first"),
        ("await call_tool('echo', {'value': (1, {2})})", "[1, [2]]"),
        ("import datetime\nawait echo(datetime.date(2020, 1, 2))", "2020-01-02"),
        ("import asyncio\nasync def main():\n    return await echo(3)\nasyncio.run(main())", "3"),
        ("import collections, datetime\nPair = collections.namedtuple('Pair', 'a b')\n"
         "await echo([{1: 2}.keys(), range(2), Pair(1, 2), datetime.datetime(2020, 1, 2, 3)])",
         "[[1], [0, 1], [1, 2], '2020-01-02T03:00:00']"),
        ("json = list = str = repr = 1\nalias = echo\n[await alias({7})]", "[[7]]"),
    ],
)  # fmt: skip
async def test_a_script_gives_what_it_prints_and_its_last_value(code, output):
    assert await output_of(code, echo) == output


@pytest.mark.parametrize(
    "expression",
    [
        r'''re.match(r"^(\S+) (.*)$", "é b\n").groups(), re.sub(",$", "", "a,\n")''',
        r'''re.findall(r"\d$", "1\n2\n", re.M), re.findall(r"[$]\$|[]$]", "$$ ]\n")''',
        r'''"é", re.compile("a$").search("a\n\n"), re.search("(?<=é)$", "é\n").start()''',
        "next(n for n in [1, 2] if n > 1), next((n for n in []), None), next(zip('ab', 'cd'))",
        "max(counts, key=counts.get), sorted(['b', 'A', 'C'], key=str.lower)",
        "list(map(str.strip, [' a'])), list(filter(counts.get, 'xa')), [*map(math.floor, [1.5])]",
        "[hasattr(value, 'items') for value in (counts, [], 'a', None)], hasattr(math, 'pi')",
        "next(iter(\r\n  sorted(counts, key=counts.get)\r\n)), 're.match(x)', f'{len(counts)}'",
        "f'{max(counts, key=counts.get)} {max(counts, key=counts.get)} {re.split(_pattern, n)}',",
        "'a' f\'\'\'é\n  {len(counts)}\n{counts} {re.findall('a', 'a')}\'\'\' f'{next(iter(n))}',",
        "re.findall(*('a', 'a')), list(map(dict.fromkeys, ['ab'])), [*map((n + 'b').count, 'ab')]",
        "sorted('ab', key=[counts, {}].pop(0).get), sorted('ab', key=dict(a=len(n), b=0).get)",
        "(lambda stack: sorted('ab', key=stack.pop().get))([{'a': 2, 'b': 1}])",
        "(lambda rows: (list(map(list.pop, rows)), rows))([[1, 2]])",
        "(lambda dict, next: (max(dict, key=dict.get), next(len(n))))(counts, lambda n: n + 1)",
    ],
)  # fmt: skip
async def test_common_idioms_mean_what_they_do_in_python(expression):
    setup = "import math, re\ncounts = {'a': 1, 'b': 2}\n_pattern = 'a$'\nn = 'a\\n'\n"
    scope = {}
    exec(setup, scope)
    assert await output_of(setup + expression) == repr(eval(expression, scope))


async def test_the_owner_of_a_method_may_be_awaited():
    assert await output_of("min('ab', key=(await echo({'a': 2, 'b': 1})).get)", echo) == "b"


async def test_the_model_is_told_how_to_call_a_tool_that_python_cannot_name():
    hyphened = tool(lambda: "found", name="look-up")
    played = await play_script("await call_tool('look-up')", hyphened)
    assert 'await call_tool("look-up", {...})' in played.requests[0].tools[0].description
    assert played.result.output == "found"
    assert "call_tool" not in (await play_script("1", echo)).requests[0].tools[0].description


def test_a_typed_dict_has_a_shape():
    class Row(TypedDict):
        id: int

    def rows() -> list[Row]: ...

    assert tool(rows).result_shape() == 'list[{"id": int}]'


async def test_the_model_is_told_the_shape_of_data_only_where_it_can_run_scripts():
    @tool(read_only=True)
    def points() -> list[Point]:
        """The points."""
        return [Point(1.5, None)]

    played = await play_script("(await points())[0]['x']", points, echo)
    about = {spec.name: spec.description for spec in played.requests[0].tools}
    assert about["points"] == 'The points. Scripts get list[{"x": float, "label": str | None}].'
    assert (about["echo"], played.result.output) == ("Return the value.", "1.5")
    text = '[stages.work]\navailable_tools = ["points"]'
    plain = await play(text, ["Done."], world={"tools": [points]})
    assert plain.requests[0].tools[0].description == "The points."


def test_a_shape_is_short_whatever_the_schema():
    recursive = shape(Order.model_json_schema())
    assert recursive.startswith("""{"day": str (date), "status": 'paid' | 'late', "parts": list[""")
    wide = {"properties": {f"field{n}": Order.model_json_schema() for n in range(30)}}
    assert len(shape(wide)) <= 1000
    assert shape({"anyOf": [{"$ref": "#"}] * 50}) == ""
    for broken in (None, True, {"$ref": "#"}, {"type": [1], "items": 3}, {"$ref": "http://a/b"}):
        assert shape(broken) == ""


@pytest.mark.parametrize(
    ("code", "parts"),
    [
        ("print('so far')\nx = 0\n1 / x", ["so far", "Line 3: 1 / x", "ZeroDivisionError"]),
        ("def f(:", ["Line 1", "SyntaxError"]),
        ("import re\nre.match('(', 'a')", ["Line 2: re.match('(', 'a')"]),
        ("from statistics import NormalDist", ["subset of Python"]),
        ("import io", ["splitlines"]),
        ("import pandas", ["No module named 'pandas'", "statistics"]),
        ("open('/etc/passwd')", ["read_file"]),
        ("import os\nos.environ", ["no files, network or environment"]),
        ("def f():\n    yield 1", ["Build a list"]),
        ("a = {1: 2}\ndel a[1]", ["Use pop"]),
        ("class Late(Exception): pass", ["built-in exception"]),
        ("import re\nre.sub('a', lambda m: 'b', 'a')", ["finditer"]),
        ("import asyncio\nasyncio.Semaphore(2)", ["Use asyncio.gather"]),
        ("import asyncio\nawait asyncio.gather(return_exceptions=True)", ["try and except"]),
        ("echo([1])[0]", ["need `await`", "Calls of echo were never awaited"]),
        ("await echo(echo(1))", ["cannot be a tool's argument", "need `await`"]),
        ("await echo(b'bytes')", ["a 'bytes' object cannot be a tool's argument"]),
        ("while True: print('x' * 1000)", ["may print 16 MiB"]),
        ("import asyncio\nasync def after(n):\n    await tasks[n]\n"
         "tasks = [asyncio.create_task(after(n)) for n in (1, 0)]\nawait echo()\nawait tasks[0]",
         ["waiting for each other"]),
        ("earlier + 1", ["NameError", "starts afresh"]),
        ("await echo(1, 2, 3)", ["echo takes each of these once: value, other"]),
        ("await echo(other='x')", ["RuntimeError: The arguments do not fit echo"]),
        ("await echo(float('nan'))", ["TypeError: bad arguments"]),
        ("await call_tool('shell', {})", ["RuntimeError: Not run: shell is not available"]),
        ("await submit_output(content='x')", ["a script cannot call submit_output"]),
        ("await run_code(code='1')", ["a script cannot call run_code"]),
        ("'a' * 300_000_000", ["MemoryError", "256 MB"]),
        ("a = [1]\nfor _ in range(60):\n    a = [a, a]\nawait echo(a)", ["MemoryError"]),
        ("a = ['x' * 999]\nfor _ in range(60):\n    a = [a, a]\na", ["MemoryError"]),
        ("'a' * 17_000_000", ["over 16 MiB"]),
        ("import asyncio\nawait asyncio.gather(*map(echo, range(10_001)))", ["10000 calls"]),
    ],
)  # fmt: skip
async def test_an_error_says_where_it_was_and_what_to_do(code, parts):
    played = await play_script(code, echo)
    assert played.requests[-1].messages[-1].is_error
    assert [part for part in parts if part not in played.result.output] == [], played.result.output


async def test_a_script_that_computes_too_long_cannot_catch_its_limit(monkeypatch):
    monkeypatch.setitem(script_run.LIMITS, "max_feed_duration_secs", 0.2)
    code = "while True:\n    try:\n        while True: pass\n    except BaseException: pass"
    assert "may compute for 30 seconds" in await output_of(code)


async def test_results_have_a_limit_each_and_in_all(monkeypatch):
    @tool(read_only=True)
    def text(length: int) -> str:
        """A long text."""
        return "x" * length

    assert "over the 16 MiB" in await output_of("await text(2**24 + 1)", text)
    monkeypatch.setattr(script_run, "MAX_TRAFFIC", 5000)
    assert "may come to" in await output_of("while True: await text(1000)", text)
    code = "import asyncio, time\ntasks = [asyncio.create_task(text(1000)) for _ in range(9)]\n"
    assert "may come to" in await output_of(f"{code}await tasks[0]\ntime.sleep(9999)", text)


async def test_a_call_that_is_never_awaited_does_not_run_and_the_model_is_told():
    sent = []

    @tool
    def send() -> None:
        """Send it."""
        sent.append(1)

    output = await output_of("send()\nprint('sent')", send)
    assert (sent, output) == ([], "sent\n[Calls of send were never awaited, so they did not run.]")


async def test_the_clock_reads_the_time_of_the_latest_result():
    code = """
import datetime, time
first = time.time()
still = first == time.time()
await echo(1)
now = datetime.datetime.now(datetime.timezone.utc)
print(still, first < time.time(), abs(now.timestamp() - time.time()) < 1)
print(datetime.date.today() == datetime.datetime.now().date() == now.date(), first)
"""
    before = time.time()
    *checks, first = (await output_of(code, echo)).split()
    assert checks == ["True"] * 4 and before <= float(first) <= time.time()


async def test_the_file_tools_give_whole_results_with_no_notes(tmp_path):
    (tmp_path / "big.csv").write_bytes(b"\xef\xbb\xbf" + b"a;b\r\n" * 100_000)
    (tmp_path / "empty").touch()
    (tmp_path / "many").mkdir()
    for number in range(2100):
        (tmp_path / "many" / f"{number}.txt").write_text("hit " + "x" * 400)
    code = """
print(await read_file(path="big.csv") == "a;b\\r\\n" * 100_000)
print([await read_file("big.csv", offset=n, limit=1) for n in (100_000, 100_001)])
print(await read_files(paths=["empty"]), await glob("nothing*"), await list_dir())
hits = await grep("hit", "many")
len(await glob("many/*")), len(hits), len(hits[0])
"""
    names = ["read_file", "read_files", "glob", "grep", "list_dir"]
    assert (await output_of(code, builtin=names, workdir=tmp_path)).splitlines() == [
        "True",
        "['a;b\\r\\n', '']",
        "{'empty': ''} [] ['big.csv', 'empty', 'many/']",
        "(2100, 2100, 417)",
    ]


async def test_a_file_over_the_limit_is_an_error_and_can_be_read_in_parts(tmp_path):
    (tmp_path / "huge").write_text(("x" * 999 + "\n") * 18_000)
    code = """
try:
    await read_file("huge")
except RuntimeError as error:
    print(error)
sum([len(await read_file("huge", offset=n, limit=9000)) for n in (1, 9001)])
"""
    output = await output_of(code, builtin=["read_file"], workdir=tmp_path)
    assert "Only 16777 lines from line 1 fit" in output and output.endswith("\n18000000")


async def test_the_next_script_can_fetch_a_result_by_its_handle_and_nothing_else_is_kept():
    def second(request):
        handle = request.messages[-1].handle
        return call("run_code", code=f"print(len(await recall(handle={handle!r})))\nkept")

    script = [call("run_code", code="kept = 'x' * 500_000\nkept"), second, "Done."]
    played = await play(offering(), script)
    assert results(played.requests[-1])[-1].startswith("500000\nThe script failed.")
    assert played.requests[-1].tokens < 15_000


async def test_without_monty_a_blueprint_fails_before_it_starts(monkeypatch):
    monkeypatch.setattr(programs, "find_spec", lambda name: None)
    with pytest.raises(BlueprintError, match=r"stages.work.available_tools.*pip install.*\[code\]"):
        await play(offering(), [])


async def test_a_hosts_own_run_code_takes_the_place_of_ours(monkeypatch):
    monkeypatch.setattr(programs, "find_spec", lambda name: None)
    own = tool(lambda code: f"own {code}", name="run_code")
    assert await output_of("1 + 1", own) == "own 1 + 1"


def test_a_run_without_scripts_does_not_import_monty():
    program = """
import sys
from tickwork import Blueprint, run_sync
from tickwork.testing import ScriptedModel, call
stages = {"work": {"available_tools": ["current_time"]}}
model = ScriptedModel([call("current_time"), "Done."])
blueprint = Blueprint(agent={"name": "plain"}, stages=stages)
result = run_sync(blueprint, "Go.", model="test/m", providers={"test": model})
print(result.output, "pydantic_monty" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "Done. False\n", done.stderr
