"""Function stages, and edges that are chosen by `when`."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest

from support.waiting import outcome, soon
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork import Blueprint, BlueprintError, UsageError, World, run_sync, tool
from tickwork import events as ev
from tickwork.runtime.cli.editors import mermaid
from tickwork.runtime.recordings.replay import replay
from tickwork.runtime.store import recording_file
from tickwork.testing import call

REVISE = """
[stages.draft]
max_revisits = 3
[stages.score]
function = "score"
transitions.publish = { when = { good = true } }
transitions.draft = {}
[stages.publish]
system_prompt = "PUBLISH"
"""


def score(ctx):
    return {"good": "better" in ctx.text, "words": len(ctx.text.split())}


def path(played):
    return [event.stage for event in played.events if isinstance(event, ev.StageEntered)]


async def test_a_function_scores_a_draft_and_its_result_chooses_the_edge():
    replies = ["poor", "much better", "Published."]
    played = await play(REVISE, replies, world={"functions": [score]})
    assert path(played) == ["draft", "score", "draft", "score", "publish"]
    assert (played.result.output, played.result.usage.calls) == ("Published.", 3)
    assert '{"good":false,"words":1}' in played.requests[1].text
    assert '{"good":true,"words":2}' in played.requests[2].text


def test_a_blueprint_of_functions_needs_no_model(tmp_path):
    (tmp_path / "steps.py").write_text(
        "def parse(ctx):\n    return [int(word) for word in ctx.task.split()]\n"
        "async def add(ctx):\n    return sum(ctx.data)\n"
        "def log(ctx):\n    pass\n"
    )
    stages = "".join(f'[stages.{n}]\nfunction = "steps.py:{n}"\n' for n in ("parse", "add", "log"))
    result = run_sync(blueprint(stages, tmp_path), "1 2 39", output_type=int)
    assert (result.status, result.data, result.usage.calls) == ("complete", 42, 0)


def test_a_function_may_return_a_dataclass():
    @dataclass
    class Total:
        cents: int

    def total(ctx):
        return Total(ctx.deps)

    made = Blueprint(agent={"name": "sum"}, stages={"total": {"function": total}})
    assert run_sync(made, "Add.", deps=7, output_type=Total).data == Total(7)


@pytest.mark.parametrize(
    ("when", "data", "taken"),
    [
        ("{ kind = ['a', 'b'] }", {"kind": "b"}, True),
        ("{ kind = ['a', 'b'] }", {"kind": "c"}, False),
        ("{ 'a.b' = 1 }", {"a": {"b": 1.0}}, True),
        ("{ a.b = 1 }", {"a": {"b": 1, "c": 2}}, True),
        ("{ 'a.0' = 'x' }", {"a": ["x"]}, True),
        ("{ 'a.b' = 1 }", {"a": 1}, False),
        ("{ good = true }", {"good": 1}, False),
        ("{ good = false }", {}, False),
        ("{ a = 1, b = 2 }", {"a": 1, "b": 3}, False),
        ("{ a = 1 }", [1], False),
    ],
)
async def test_when_matches_the_fields_of_a_models_output(when, data, taken):
    text = f"""
    [stages.sort]
    mode = "output"
    output.format = "json"
    transitions.yes = {{ when = {when} }}
    transitions.no = {{}}
    [stages.yes]
    transitions = {{}}
    [stages.no]
    """
    played = await play(text, [call("submit_output", content=json.dumps(data)), "Done."])
    assert path(played) == ["sort", "yes" if taken else "no"]


async def test_the_first_match_wins_and_with_none_and_no_other_edge_the_run_ends():
    def echo(ctx):
        return json.loads(ctx.task)

    text = """
    [stages.sort]
    function = "echo"
    transitions.first = { when = { a = 1 } }
    transitions.second = { when = { b = 1 } }
    [stages.second]
    transitions = {}
    [stages.first]
    """
    both = await play(text, ["Done."], '{"a": 1, "b": 1}', world={"functions": [echo]})
    neither = await play(text, [], '{"a": 2}', world={"functions": [echo]})
    assert (path(both), path(neither)) == (["sort", "first"], ["sort"])
    assert (neither.result.status, neither.result.output) == ("complete", '{"a":2}')


@pytest.mark.parametrize(
    ("function", "keys", "said"),
    [
        (lambda ctx: 1 / 0, "", "division by zero"),
        (lambda ctx: object(), "", "JSON"),
        (lambda ctx: "text", "output.schema = { type = 'array' }", "returned a wrong output"),
    ],
)
async def test_a_function_that_fails_is_a_stage_error(function, keys, said):
    function.__name__ = "step"
    text, world = f"[stages.work]\nfunction = 'step'\n{keys}\n", {"functions": [function]}
    failed = await play(text, [], world=world)
    assert failed.result.status == "failed"
    assert said in failed.result.error
    text += "transitions.mend = { condition = 'error' }\n[stages.mend]"
    mended = await play(text, ["Mended."], world=world)
    assert mended.result.output == "Mended."
    assert said in mended.requests[0].text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[stages.a]\ntransitions.b.when.x = 1\n[stages.b]", "no JSON output to match"),
        ("[stages.a]\nmode = 'function'", "needs a function"),
        ("[stages.a]\nfunction = 'gone.py:score'", "gone.py"),
        ("[stages.a]\nfunction = 'steps.py:scor'", "scor"),
        ("[stages.a]\nfunction = 'steps.py'", "FILE.py:FUNCTION"),
        ("[stages.a]\nfunction = 'f'\nsystem_prompt = 'Hi'", "calls no model"),
        ("[stages.a]\nread_only = true", "read_only"),
        ("[stages.a]\nfunction = 'f'\ntransitions.b.when = {}\n[stages.b]", "names no field"),
        (
            "[stages.a]\nfunction = 'f'\ntransitions = { b = {}, c = {} }\n[stages.b]\n[stages.c]",
            "no model to choose an edge",
        ),
        (
            "[stages.a]\nmode = 'output'\ntransitions.b.when.god = true\n[stages.a.output.schema]\n"
            "properties.good = {}\nadditionalProperties = false\n[stages.b]",
            "good",
        ),
    ],
)
def test_a_mistake_is_reported_when_the_blueprint_is_loaded(tmp_path, text, said):
    (tmp_path / "steps.py").write_text("def score(ctx):\n    pass\n")
    with pytest.raises(BlueprintError, match=said):
        blueprint(text, tmp_path)


def test_the_graph_shows_functions_and_conditions():
    graph = mermaid(blueprint(REVISE))
    assert 's1{{"score"}}' in graph
    assert 's1 -->|"good = true"| s2' in graph


async def test_a_function_that_the_world_lacks_stops_a_run_from_starting():
    async with world_for(StrictModel([])) as world:
        with pytest.raises(BlueprintError, match=r"no function named 'score'.*functions=\["):
            await world.spawn(blueprint(REVISE), "Write.")
        assert await world.runs() == []


async def test_a_replay_and_a_fork_do_not_call_a_function_again():
    seen = []

    def score(ctx):
        seen.append(ctx.text)
        return {"good": "better" in ctx.text}

    model = StrictModel(["poor", "better", "Published.", "Published again."])
    async with world_for(model, functions=[score]) as world:
        run = await world.spawn(blueprint(REVISE), "Write.")
        result = await run.result()
        recording = recording_file.read("run", await run.recording())
        fork = await run.fork(3)
        await fork.resume()
        assert (await fork.result()).output == "Published again."
    assert replay(recording).result == result
    assert seen == ["poor", "better"]


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_function_that_was_running_when_its_world_closed(tmp_path, read_only):
    calls, started = [], asyncio.Event()

    async def charge(ctx):
        calls.append(ctx.task)
        started.set()
        if len(calls) == 1:
            await asyncio.Event().wait()
        return "Charged."

    stage = {"function": charge, "read_only": read_only}
    async with World(store=tmp_path / "runs.db", shutdown_secs=0) as world:
        await world.spawn(Blueprint(agent={"name": "till"}, stages={"a": stage}), "Pay.", id="r")
        await started.wait()
    async with World(store=tmp_path / "runs.db", functions=[charge]) as world:
        result = await (await world.resume("r")).result()
    if read_only:
        assert (result.output, len(calls)) == ("Charged.", 2)
    else:
        assert (result.status, len(calls)) == ("failed", 1)
        assert "outcome is unknown" in result.error
        assert ["outcome is unknown" in text for text in result.warnings] == [True]


@tool(permission="ask")
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


def shout(ctx):
    return {"action": "modify", "value": ctx.text.upper()}


def polite(ctx):
    return "thank" in ctx.text or "Thank the customer."


async def test_callables_are_stored_by_name_and_a_resuming_world_must_have_them(tmp_path):
    stage = {
        "mode": "output",
        "available_tools": [refund],
        "hooks": {"on_completion": shout},
        "output": {"validator": polite},
    }
    made, store = Blueprint(agent={"name": "desk"}, stages={"work": stage}), tmp_path / "runs.db"
    async with world_for(StrictModel([call("refund", order=1)]), store=store) as world:
        assert (await (await world.spawn(made, "Refund 1.", id="r")).result()).status == "waiting"

    model = StrictModel(
        [call("submit_output", content=text) for text in ("Done.", "Done, thanks.")]
    )
    for known, missing in (
        ({"tools": [refund]}, "shout"),
        ({"functions": [shout, polite]}, "refund"),
    ):
        async with world_for(model, store=store, **known) as world:
            with pytest.raises(BlueprintError, match=missing):
                await world.resume("r")
    async with world_for(model, store=store, tools=[refund], functions=[shout, polite]) as world:
        run = await world.resume("r")
        await run.answer("q1", "yes")
        assert (await run.result()).output == "DONE, THANKS."
    assert "Thank the customer." in model.requests[-1].text


async def test_a_name_belongs_to_one_function():
    def make(value):
        def step(ctx):
            return value

        return Blueprint(agent={"name": "one"}, stages={"a": {"function": step}})

    with pytest.raises(BlueprintError, match="Define it with `def`"):
        Blueprint(agent={"name": "one"}, stages={"a": {"function": lambda ctx: 1}})
    async with World() as world:
        first = make("first")
        for _ in range(2):
            assert (await (await world.spawn(first, "Go.")).result()).output == "first"
        with pytest.raises(UsageError, match="another function named step"):
            await world.spawn(make("second"), "Go.")


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Literal["a", "b"], "a"), (date, date(2020, 1, 2)), (int | str, "5"), (int | str, 5)],
)
def test_a_function_may_return_a_string_of_the_output_type(kind, value):
    def give(ctx):
        return value

    stages = blueprint('[stages.only]\nfunction = "give"')
    assert run_sync(stages, functions=[give], output_type=kind).data == value


def test_functions_split_work_and_merge_with_no_model():
    totals = []

    def square(ctx):
        return int(ctx.message) ** 2

    def total(ctx):
        totals.append(sum(int(worker["output"]) for worker in ctx.workers))
        return {"rounds": len(totals)}

    stages = blueprint("""
[stages.split]
mode = "fan_out"
items_from = { input = "numbers" }
worker_stage = "square"
merge_stage = "total"
[stages.square]
function = "square"
allow_as_worker = true
[stages.total]
function = "total"
transitions.split = { when = { rounds = 1 } }
""")
    result = run_sync(stages, inputs={"numbers": ["3", "4"]}, functions=[square, total])
    assert (result.status, totals) == ("complete", [25, 25])


async def test_stop_aborts_a_function_that_only_reads():
    started, calls = asyncio.Event(), []

    async def search(ctx):
        calls.append(ctx.message)
        if not started.is_set():
            started.set()
            await asyncio.Event().wait()
        return "Found."

    stages = blueprint('[stages.only]\nfunction = "search"\nread_only = true')
    async with World(functions=[search]) as world:
        run = await world.spawn(stages, "Kettles")
        await soon(started.wait())
        await run.interrupt()
        assert (await outcome(run)).status == "waiting"
        assert await run.ask("Teapots") == "Found."
    assert calls == ["Kettles", "Teapots"]


def test_a_hook_that_a_function_stage_would_never_call_is_refused():
    with pytest.raises(BlueprintError, match=r"hooks\.on_message: has no effect in a function"):
        blueprint('[stages.only]\nfunction = "score"\nhooks.on_message = "guard"')
