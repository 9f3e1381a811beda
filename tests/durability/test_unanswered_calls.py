"""A model call that the provider began is counted, however it ends."""

import asyncio

import pytest

from support.waiting import until
from support.worlds import blueprint, world_for
from tickwork import ModelInfo, Prices, Reply, Usage
from tickwork.runtime.recordings.replay import replay
from tickwork.runtime.store import recording_file

WORK = blueprint("[stages.work]")
TEAM = blueprint("""
[stages.split]
mode = "fan_out"
items_from = { input = "items" }
worker_stage = "work"
[stages.work]
allow_as_worker = true
""")


class Ponderer:
    """A model that costs a dollar a token of input, and never answers until `answers` is set."""

    def __init__(self, answers=False):
        self.answers = answers
        self.sent = []

    def describe(self, model):
        return ModelInfo(model, 200_000, prices=(Prices(1e6, 0, 1e6, 1e6),))

    async def complete(self, request, on_text=None):
        self.sent.append(request.tokens)
        if not self.answers:
            await asyncio.Event().wait()
        return Reply("Done.", usage=Usage(input_tokens=request.tokens))


@pytest.mark.parametrize("ending", ["interrupt", "cancel", "close"])
async def test_the_calls_of_workers_count_when_they_are_stopped(tmp_path, ending):
    model = Ponderer()
    async with world_for(model, store=tmp_path / "runs.db") as world:
        run = await world.spawn(TEAM, inputs={"items": ["a", "b", "c"]}, id="r")
        await until(lambda: len(model.sent) == 3)
        if ending != "close":
            await getattr(run, ending)()
    async with world_for(model, store=tmp_path / "runs.db") as world:
        run = await world.get("r")
        usage = (await run.result()).usage
        replayed = replay(recording_file.read("r", await run.recording()))
    assert (usage.calls, usage.cost_usd) == (3, sum(model.sent))
    assert replayed.result.usage == usage


async def test_a_call_that_waits_for_a_slot_costs_nothing_when_it_is_stopped():
    model = Ponderer()
    config = {"models": {"test/model": {"max_concurrent": 1}}}
    async with world_for(model, config) as world:
        run = await world.spawn(TEAM, inputs={"items": ["a", "b", "c"]})
        await until(lambda: model.sent)
        await run.cancel()
        assert (await run.result()).usage.cost_usd == sum(model.sent) == model.sent[0]


async def test_a_fork_does_not_pay_for_the_call_that_it_was_cut_before():
    model = Ponderer(answers=True)
    async with world_for(model) as world:
        run = await world.spawn(WORK, "Go.")
        original = await run.result()
        fork = await run.fork(1)
        await fork.resume()
        assert (await fork.result()).usage == original.usage
