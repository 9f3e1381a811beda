"""A batch on a cluster, through an outage and after a pass in one process."""

import asyncio
import re
from collections import Counter

import pytest

from support.waiting import soon, until
from support.worlds import blueprint, world_for
from tickwork import ProviderError, Reply
from tickwork.components.models import Usage
from tickwork.runtime.batch.outages import final_result
from tickwork.testing import ScriptedModel

pytestmark = pytest.mark.cluster

WORK = blueprint("[stages.work]")
ROWS = [f"row-{n}" for n in range(8)]


async def submit(world, **options):
    runs = [await world.get(row.run_id) async for row in world.map(WORK, ROWS, id="b", **options)]
    return Counter([(await soon(final_result(run))).status for run in runs])


async def test_rows_keep_their_slots_in_an_outage_and_move_if_their_worker_stops(
    worlds, monkeypatch
):
    monkeypatch.setattr("tickwork.runtime.batch.outages.LEAST_PATIENCE", 600)
    tried, down = Counter(), True

    def policy(request):
        tried[re.search(r"row-\d", request.text)[0]] += 1
        if down:
            raise ProviderError("503", "outage")
        return "done"

    model = ScriptedModel(policy)
    stop = await worlds.worker(model, slots=2)
    results = asyncio.create_task(submit(await worlds.client(model)))
    await until(lambda: results.done() or max(tried.values(), default=0) >= 4)
    assert len(tried) <= 2
    await stop()
    down = False
    await worlds.worker(model, slots=2)
    assert await results == {"complete": 8}


async def test_what_a_batch_spent_in_one_process_counts_on_the_cluster(worlds):
    model = ScriptedModel(lambda request: Reply("done", usage=Usage(1, 500, output_tokens=500)))
    async with world_for(model, store=worlds.cluster["store"]) as local:
        assert len([row async for row in local.map(WORK, ROWS[:4], id="b")]) == 4
    world = await worlds.start(model, workers=1, slots=1)
    assert await submit(world, limits={"max_tokens": 6200}) == {"complete": 6, "paused": 2}
