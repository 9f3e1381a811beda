"""Calls wait and runs sleep on a cluster, with no worker holding them."""

import time

import pytest

from support.farm import RENDER, Farm, reporting, stage
from support.waiting import outcome, until
from support.worlds import blueprint
from tickwork import ToolContext, Wait, tool
from tickwork.testing import call

pytestmark = pytest.mark.cluster

SPREAD = """
[stages.split]
mode = "fan_out"
items_from = { input = "items" }
worker_stage = "work"
distribute = true
"""


async def test_temporals_timer_wakes_a_run_on_another_worker(worlds):
    farm = Farm(call("sleep", seconds=2), call("note"))
    stop = await worlds.worker(farm.model, farm.tools)
    world = await worlds.client(farm.model, farm.tools)
    run = await world.spawn(blueprint(stage("sleep", "note")), "Go.", id="r")

    async def due():
        info = await run.info()
        return info.code == "sleeping" and info.wake_at

    wake_at = await until(due)
    await stop()
    await worlds.worker(farm.model, farm.tools)
    assert (await outcome(run)).output.endswith("noted for None")
    assert len(farm.log) == 1 and farm.log[0] >= wake_at


async def test_a_call_is_answered_or_runs_out_of_time(worlds):
    farm = Farm(RENDER, RENDER, seconds=4)
    world = await worlds.start(farm.model, farm.tools, workers=1)
    run = await world.spawn(blueprint(stage("render")), "Go.")
    assert (await outcome(run)).code == "call_waiting"
    await run.answer(farm.jobs[0], {"frames": 1})
    await until(lambda: len(farm.model.requests) == 2)
    assert (await outcome(run)).output.startswith('{"frames": 1} | No result came')


async def test_the_calls_of_a_distributed_fan_out_are_answered_through_its_parent(worlds):
    farm = Farm(RENDER, call("sleep", seconds=1))
    world = await worlds.start(farm.model, farm.tools, workers=1)
    spread = blueprint(SPREAD + stage("render", "sleep", more="allow_as_worker = true"))
    began = time.time()
    run = await world.spawn(spread, "Go.", {"items": ["a", "b"]})

    async def both_wait():
        return len(await run.pending()) == 2

    await until(both_wait)
    assert (await outcome(run)).code == "call_waiting"
    for question in await run.pending():
        await run.answer(question.id, f"frames of {question.agent}", failed=question.agent == "2")
    result = await outcome(run)
    assert all(f"frames of {worker} | Slept" in result.output for worker in "12")
    answers = [request.messages[-2] for request in farm.model.requests[2:]]
    assert {one.text: one.is_error for one in answers} == {
        "frames of 1": False,
        "frames of 2": True,
    }
    assert time.time() > began + 1 and len(farm.jobs) == 2


async def test_a_script_that_waits_goes_on_at_another_worker(worlds):
    farm = Farm(call("run_code", code="await note()\n(await render('intro'))['frames'] + 1"))
    stop = await worlds.worker(farm.model, farm.tools)
    world = await worlds.client(farm.model, farm.tools)
    run = await world.spawn(blueprint(stage("run_code", "render", "note")), "Go.")
    assert (await outcome(run)).code == "call_waiting"
    await stop()
    await worlds.worker(farm.model, farm.tools)
    await run.answer(farm.jobs[0], {"frames": 1})
    await until(lambda: len(farm.model.requests) == 2)
    assert ((await outcome(run)).output, len(farm.log), len(farm.jobs)) == ("2", 1, 1)


async def test_a_shards_call_is_answered_by_the_ids_that_its_tool_was_given(worlds):
    @tool
    async def render(context: ToolContext, scene: str) -> Wait:
        """Render a scene, and answer before returning."""
        await (await world.get(context.run_id)).answer(context.call_id, "early")
        return Wait()

    world = await worlds.start(reporting(RENDER), [render], workers=1)
    spread = blueprint(SPREAD + stage("render", more="allow_as_worker = true"))
    result = await outcome(await world.spawn(spread, "Go.", {"items": ["a", "b"]}))
    assert (result.status, result.output.count("early")) == ("complete", 2)
