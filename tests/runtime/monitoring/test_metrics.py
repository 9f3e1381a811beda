import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from support.hosted_search import asks_for_search, searched
from support.model_server import ModelServer
from support.model_server import call as server_call
from support.serving import hosted
from support.waiting import until
from support.worlds import StrictModel, blueprint, world_for
from tickwork import Health, ProviderError, Reply, StoreError, ToolError, Usage, World, tool
from tickwork.runtime.monitoring import health
from tickwork.runtime.world import engine_of
from tickwork.testing import call

ONE_STAGE = "[stages.s]"


class Readings:
    def __init__(self):
        self.reader = InMemoryMetricReader()
        self.provider = MeterProvider([self.reader], shutdown_on_exit=False)

    def of(self, name, by):
        """A metric's values, or a histogram's counts, by one attribute."""
        [resource] = self.reader.get_metrics_data().resource_metrics
        [scope] = resource.scope_metrics
        [metric] = [metric for metric in scope.metrics if metric.name == name]
        return {
            point.attributes.get(by): point.count if hasattr(point, "count") else point.value
            for point in metric.data.data_points
        }


async def test_tokens_cost_calls_and_endings_are_counted():
    @tool
    def lookup(key: str) -> str:
        """Look a key up."""
        if key == "bad":
            raise ToolError("No such key.")
        return "Found."

    cached = Reply("Done.", usage=Usage(1, 900, 700, 100, 5))
    script = [[call("lookup", key="good"), call("lookup", key="bad")], cached, ProviderError("No.")]

    class Model(StrictModel):
        async def complete(self, request, on_text=None):
            reply = await super().complete(request, on_text)
            return reply if reply.calls else cached

    readings = Readings()
    stage = blueprint('[stages.s]\navailable_tools = ["lookup"]')
    async with world_for(
        Model(script, price=2), tools=[lookup], metrics=readings.provider
    ) as world:
        usage = (await (await world.spawn(stage, "Go.")).result()).usage
        await (await world.spawn(stage, "Go.")).result()
    for name, expected in {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read.input_tokens": 700,
        "cache_write.input_tokens": 100,
    }.items():
        found = readings.of(f"gen_ai.client.inference.usage.{name}", "gen_ai.request.model")
        assert found == {"model": expected}
    assert usage.cost_usd
    assert readings.of("tickwork.cost", "gen_ai.agent.name") == {
        "test": pytest.approx(usage.cost_usd)
    }
    assert readings.of("gen_ai.client.inference.duration", "error.type") == {None: 2, "rejected": 1}
    assert readings.of("gen_ai.execute_tool.duration", "error.type") == {None: 1, "tool_error": 1}
    assert readings.of("tickwork.run.stops", "tickwork.status") == {"complete": 1, "failed": 1}


async def test_a_stop_is_counted_with_its_code():
    readings = Readings()
    async with world_for(StrictModel(["Done."]), metrics=readings.provider) as world:
        await world.account("acme").set({"max_tokens": 1})
        await (await world.spawn(blueprint(ONE_STAGE), "Go.", account="acme")).result()
    assert readings.of("tickwork.run.stops", "tickwork.code") == {"account_limit": 1}


async def test_the_runs_and_queues_of_two_worlds_add_up_and_a_closed_world_has_none():
    release = asyncio.Event()

    async def slow(request):
        await release.wait()
        return "Done."

    readings = Readings()
    config = {"models": {"test/model": {"max_concurrent": 1}}}
    models = [StrictModel(slow), StrictModel(slow)]
    first, second = (world_for(model, config, metrics=readings.provider) for model in models)
    async with second:
        async with first:
            for world in (first, first, first, second, second):
                await world.spawn(blueprint(ONE_STAGE), "Go.")
            await (await first.spawn(blueprint('[stages.s]\nmode = "chat"'))).result()
            await until(lambda: all(model.requests for model in models), "the first calls")
            assert readings.of("tickwork.runs", "tickwork.status") == {"running": 5, "waiting": 1}
            assert readings.of("tickwork.calls.queued", "tickwork.queue")["test/model"] == 3
            assert await first.health() == Health(ok=True, running=3, waiting=1, queued=2)
        assert readings.of("tickwork.runs", "tickwork.status") == {"running": 2, "waiting": 0}
    assert await first.health() == Health(ok=False, problems=["the world is not open"])


async def test_a_server_whose_store_hangs_is_unhealthy_until_it_answers(tmp_path, monkeypatch):
    release = threading.Event()
    async with hosted(tmp_path, StrictModel([]), {}) as server:
        engine_of(server.world).db(lambda store: release.wait(100))
        with monkeypatch.context() as patch:
            patch.setattr(health, "STORE_SECONDS", 0.01)
            answer = await server.http.get("/healthz")
        release.set()
        assert answer.status_code == 503 and "did not answer" in answer.json()["status"]
        assert (await server.http.get("/healthz")).json() == {"status": "ok"}
        assert "--metrics" in (await server.http.get("/metrics")).json()["error"]


async def test_a_world_whose_store_refuses_a_commit_is_unhealthy(tmp_path, caplog):
    async with world_for(StrictModel(["Done."]), store=tmp_path / "runs.db") as world:
        with closing(sqlite3.connect(tmp_path / "runs.db")) as other:
            other.execute("ALTER TABLE journal RENAME TO lost")
        with pytest.raises(StoreError):
            await (await world.spawn(blueprint(ONE_STAGE), "Go.")).result()
        assert (await world.health()).problems == ["the store has refused to save a run"]
    assert "run not saved" in caplog.text


async def test_a_providers_own_search_is_in_the_cost():
    def policy(seen):
        if asks_for_search(seen):
            return searched(seen)
        return "Done." if seen.results else server_call("web_search", query="tides")

    readings = Readings()
    stage = blueprint('[stages.s]\navailable_tools = ["web_search"]')
    with ModelServer(policy) as server:
        table = server.provider("anthropic", prices={"input": 1, "output": 0})
        config = {"default_model": "anthropic/claude-sonnet-5-6", "providers": {"anthropic": table}}
        async with World(config, metrics=readings.provider) as world:
            result = await (await world.spawn(stage, "Go.", allow=["*"])).result()
    assert result.usage.cost_usd > 0.01
    cost = readings.of("tickwork.cost", "gen_ai.provider.name")
    assert cost == {"anthropic": pytest.approx(result.usage.cost_usd)}
