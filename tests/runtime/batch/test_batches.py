"""Batches over several passes, through outages, and with rows that cannot be run."""

import asyncio
import json
import re
from collections import Counter

import pytest

from support.waiting import soon, until
from support.worlds import blueprint, world_for
from tickwork import ProviderError, Reply, tool
from tickwork.components.models import Usage
from tickwork.runtime.batch.task_file import MAX_DEPTH
from tickwork.testing import ScriptedModel

WORK = blueprint("[stages.work]")
LIMIT = {"max_tokens": 20_000}


class Service(ScriptedModel):
    """Bills 1,000 tokens a call, and fails for the tasks that `down` picks."""

    def __init__(self, down=lambda task: False, kind="outage"):
        super().__init__(self.answer)
        self.down, self.kind, self.tokens, self.tried = down, kind, 0, Counter()

    async def answer(self, request):
        task = re.search(r"row-\w+", request.text)[0]
        self.tried[task] += 1
        await asyncio.sleep(0.001)
        if self.down(task):
            raise ProviderError("503", self.kind)
        self.tokens += 1000
        return Reply(task, usage=Usage(1, 500, output_tokens=500))


def rows(count, mark=""):
    return [{"id": f"{mark}{n}", "task": f"row-{mark}{n}"} for n in range(count)]


async def collect(results):
    async def read():
        return [result async for result in results]

    return await soon(read())


def statuses(results):
    return Counter(result.status for result in results)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("tickwork.runtime.batch.outages.LEAST_PATIENCE", 0.3)


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr("tickwork.runtime.batch.outages.LEAST_PATIENCE", 600)


@pytest.mark.parametrize("later", [rows(30, "new") + rows(15), rows(30, "new")])
async def test_all_stored_spending_counts_before_any_row_starts(tmp_path, later, monkeypatch):
    monkeypatch.setattr("tickwork.runtime.batch.stored_rows.PAGE", 4)
    model = Service()
    for tasks in (rows(15), later, later):
        async with world_for(model, store=tmp_path / "runs.db") as world:
            await collect(world.map(WORK, tasks, 4, id="b", limits=LIMIT))
    assert 15_000 < model.tokens <= 20_000


async def test_a_batch_whose_id_begins_alike_is_not_counted():
    async with world_for(Service()) as world:
        for id in ("b:1", "b1", "b"):
            results = await collect(world.map(WORK, rows(12), id=id, limits=LIMIT))
            assert statuses(results) == {"complete": 12}


async def test_a_pass_at_its_limit_still_gives_the_rows_that_have_ended():
    model = Service(lambda task: task == "row-0", "quota")
    async with world_for(model) as world:
        first = await collect(world.map(WORK, rows(40), 1, id="b", limits=LIMIT))
        model.down = lambda task: False
        again = await collect(world.map(WORK, rows(40), 1, id="b", limits=LIMIT))
    assert statuses(first)["complete"] == statuses(again)["complete"] == model.tokens / 1000 > 10


async def test_an_outage_holds_the_feed_and_every_row_finishes_after_it(patient):
    model = Service(lambda task: True)
    async with world_for(model) as world:
        results = asyncio.create_task(collect(world.map(WORK, rows(100), 8)))
        await until(lambda: results.done() or max(model.tried.values(), default=0) >= 2)
        assert 8 <= len(await world.runs()) <= 16  # with a probe each time the wait doubles
        model.down = lambda task: False
        assert statuses(await results) == {"complete": 100}
    assert model.tokens == 100_000


async def test_a_person_can_pause_or_cancel_a_row_that_is_held(patient):
    model = Service(lambda task: True)
    async with world_for(model) as world:
        results = asyncio.create_task(collect(world.map(WORK, rows(2), id="b")))
        await until(lambda: len(model.tried) == 2)
        await (await world.get("b:0")).pause()
        await (await world.get("b:1")).cancel()
        assert statuses(await results) == {"paused": 1, "cancelled": 1}


@pytest.mark.parametrize(("kind", "most"), [("outage", 24), ("quota", 16)])
async def test_a_provider_that_stays_away_stops_the_batch_early(impatient, kind, most):
    model = Service(lambda task: True, kind)
    async with world_for(model) as world:
        results = await collect(world.map(WORK, rows(200), 8, id="b"))
        assert statuses(results).keys() == {"paused"} and len(results) <= most
        model.down = lambda task: False
        assert statuses(await collect(world.map(WORK, rows(200), id="b"))) == {"complete": 200}


async def test_streams_that_are_cut_every_time_are_no_sign_that_the_provider_is_back(impatient):
    class Cutter:
        async def complete(self, request, on_text):
            on_text("It began")
            raise ProviderError("the stream was cut", "outage")

    async with world_for(Cutter()) as world:
        (result,) = await collect(world.map(WORK, rows(1)))
    assert result.status == "paused" and result.usage.calls > 1


async def test_a_spent_quota_is_not_waited_out(impatient):
    model = Service(lambda task: True, "quota")
    async with world_for(model) as world:
        results = await collect(world.map(WORK, rows(1)))
    assert statuses(results) == {"paused": 1}
    assert model.tried == {"row-0": 1}


@pytest.mark.parametrize(("bad", "concurrency"), [([0], 2), ([0], 1), ([2, 3], 1), ([0, 1], 2)])
async def test_rows_that_always_fail_are_left_paused_while_the_others_finish(
    patient, bad, concurrency
):
    async with world_for(Service(lambda task: int(task[4:]) in bad)) as world:
        results = await collect(world.map(WORK, rows(30), concurrency))
    assert statuses(results) == {"complete": 30 - len(bad), "paused": len(bad)}


@pytest.mark.parametrize("concurrency", [1, 8])
async def test_a_last_row_that_always_fails_has_a_shorter_wait(patient, monkeypatch, concurrency):
    monkeypatch.setattr("tickwork.runtime.batch.outages.LAST_ROWS_SHARE", 0.0001)
    async with world_for(Service(lambda task: task == "row-9")) as world:
        for _ in range(2):  # the second time, it is the only row left to run
            results = await collect(world.map(WORK, rows(10), concurrency, id="b"))
            assert statuses(results) == {"complete": 9, "paused": 1}


@pytest.mark.parametrize(
    ("change", "plan", "model"),
    [
        ("blueprint", blueprint('[stages.work]\nsystem_prompt = "Be brief."'), None),
        ("blueprint", blueprint('[agent]\nname = "other"\n[stages.work]'), None),
        ("model", WORK, "test/other"),
    ],
)
async def test_old_answers_come_with_a_warning_if_the_agent_has_changed(change, plan, model):
    async with world_for(Service()) as world:
        for _ in range(2):
            assert not any(one.warnings for one in await collect(world.map(WORK, rows(2), id="b")))
        with pytest.warns(UserWarning, match=f"another {change},") as caught:
            results = await collect(world.map(plan, rows(3), 1, id="b", model=model))
    assert len(caught) == 1
    assert [len(result.warnings) for result in results] == [1, 1, 0]


@pytest.mark.parametrize("edited", ["hooks.py", "tools.py", "description"])
async def test_old_answers_come_with_a_warning_if_the_code_has_changed(tmp_path, edited):
    text = '[agent]\nname = "a"\ntools = ["tools.py"]\n[stages.s]\navailable_tools = ["look"]\n'
    plan = blueprint(text + 'hooks.on_completion = "hooks.py"', write_code(tmp_path))

    async def warnings(description="Look."):
        look = tool(name="look", description=description)(lambda: "")
        async with world_for(Service(), tools=[look], store=tmp_path / "runs.db") as world:
            return (await collect(world.map(plan, rows(1), id="b")))[0].warnings

    assert await warnings() == await warnings()
    if edited != "description":
        (tmp_path / edited).write_text("def on_completion(ctx): return True")
    with pytest.warns(UserWarning, match="other (tools|Python code),"):
        found = await warnings("See." if edited == "description" else "Look.")
    assert "new id" in found[-1]


def write_code(folder):
    for name in ("hooks.py", "tools.py"):
        (folder / name).write_text("def on_completion(ctx): pass")
    return folder


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize("depth", [MAX_DEPTH, 980, 100_000])
@pytest.mark.parametrize("key", ["extra", "id"])
@pytest.mark.parametrize("form", ["{}\n{}\n{}", "[{},\n{},\n{}]"])
async def test_a_row_that_is_too_deep_fails_alone(tmp_path, form, key, depth):
    fits = f'{{"task": "row-a ]}}\\"[", "extra": {nested(MAX_DEPTH - 1)}}}'
    deep = f'{{"task": "row-b", "{key}": {nested(depth)}}}'
    (path := tmp_path / "rows.json").write_text(form.format(fits, deep, json.dumps("row-c")))
    async with world_for(Service()) as world:
        first, second, third = await collect(world.map(WORK, path, 1))
    assert (first.output, third.output) == ("row-a", "row-c")
    assert second.error.startswith("row 2: it is nested more than 100 levels deep")


async def test_odd_rows_from_python_spoil_no_other():
    loop = {"task": "row-a"}
    loop["left"] = loop["right"] = loop
    async with world_for(Service()) as world:
        odd = [loop, {"id": "\ud800", "task": "row-b"}]
        first, second = await collect(world.map(WORK, odd, 1, id="b"))
    assert "nested" in first.error and second.output == "row-b"


@pytest.mark.parametrize("key", ["id", "task", "extra"])
async def test_a_number_too_large_to_write_fails_only_its_row(key):
    async with world_for(Service()) as world:
        odd = [{"task": "row-a", key: 10**5000}, "row-b"]
        first, second = await collect(world.map(WORK, odd, 1, id="b"))
    assert first.error.startswith("row 1: ") and second.output == "row-b"
