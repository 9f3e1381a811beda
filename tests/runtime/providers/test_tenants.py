"""Runs with keys and parameters of their own, in one world."""

import asyncio
import threading
from collections import Counter

import pytest

from support.model_server import Answer, ModelServer
from support.waiting import outcome, until
from support.worlds import blueprint, play
from tickwork import UsageError, World

WORK = blueprint("[stages.work]")
KEYS = {"acme": "acme-key", "busy": "busy-key", "wrong": "wrong-key"}


def world_of(server, api="openai-chat", keys=KEYS, retry=None, **table):
    provider = server.provider(api, token_provider=lambda metadata: keys[metadata["tenant"]])
    provider.pop("api_key_env", None)
    config = {"default_model": "lab/m", "providers": {"lab": provider | table}}
    return World(config | {"retry": retry or {"base_ms": 1}})


def start(world, tenant):
    return world.spawn(WORK, f"I am {tenant}.", metadata={"tenant": tenant})


def by_key(seen):
    key = seen.headers["authorization"].removeprefix("Bearer ")
    if key == "wrong-key":
        return Answer(f"invalid key {key}", status=401)
    if key == "busy-key":
        return Answer("slow down", status=429, headers={"retry-after": "250"})
    return key


async def test_a_tenants_bad_or_missing_key_fails_only_its_own_runs():
    with ModelServer(by_key) as server:
        async with world_of(server) as world:
            runs = [await start(world, tenant) for tenant in ("wrong", "acme", "unknown") * 8]
            wrong, acme, unknown, *others = [await outcome(run) for run in runs]
    assert acme.output == "acme-key"
    assert "Check providers.lab.token_provider" in wrong.error
    assert "wrong-key" not in wrong.error
    assert "token_provider failed (KeyError" in unknown.error
    assert Counter(result.status for result in others) == {"complete": 7, "failed": 14}


@pytest.mark.parametrize("slots", [2, 6])
async def test_a_tenant_that_is_rate_limited_takes_no_slot_and_opens_no_breaker_of_another(slots):
    with ModelServer(by_key) as server:
        async with world_of(server, retry={"base_ms": 60_000}, max_concurrent=slots) as world:
            for _ in range(12):
                await start(world, "busy")
            await until(lambda: len(server.seen) == slots)
            results = [await outcome(await start(world, "acme")) for _ in range(3)]
    assert [result.output for result in results] == ["acme-key"] * 3


@pytest.mark.parametrize("table", [{"max_concurrent": 2}, {"requests_per_minute": 2}])
async def test_the_configs_limits_hold_for_each_key(table):
    finish = threading.Event()
    with ModelServer(lambda seen: str(finish.wait(60))) as server:
        async with world_of(server, **table) as world:
            for tenant in ("acme", "busy") * 4:
                await start(world, tenant)
            await until(lambda: len(server.seen) == 4)
            await asyncio.sleep(0.2)
            keys = Counter(seen.headers["authorization"] for seen in server.seen)
            queued = (await world.health()).queued
            finish.set()
    assert queued == (4 if "max_concurrent" in table else 0)
    assert keys == {"Bearer acme-key": 2, "Bearer busy-key": 2}


@pytest.mark.parametrize(
    ("api", "key", "header", "sent"),
    [
        ("anthropic", "sk-ant-api03-abc", "x-api-key", "sk-ant-api03-abc"),
        ("anthropic", "sk-ant-oat01-abc", "authorization", "Bearer sk-ant-oat01-abc"),
        ("gemini", "AIzaSyabc", "x-goog-api-key", "AIzaSyabc"),
        ("openai-responses", "sk-proj-abc", "authorization", "Bearer sk-proj-abc"),
    ],
)
async def test_a_tenants_key_goes_in_the_header_that_its_api_takes(api, key, header, sent):
    with ModelServer(lambda seen: seen.headers[header]) as server:
        async with world_of(server, api, {"acme": key}) as world:
            assert (await outcome(await start(world, "acme"))).output == sent
    assert "tenant" not in str(server.seen[0].body)


async def test_a_value_that_the_server_refuses_costs_no_other_run_its_parameter():
    def policy(seen):
        too_hot = seen.body.get("temperature", 0) > 2
        return Answer("Invalid 'temperature': above maximum", status=400) if too_hot else "Hello."

    with ModelServer(policy) as server:
        async with world_of(server) as world:
            for temperature in (3, 0, 3):
                options = {
                    "metadata": {"tenant": "acme"},
                    "parameters": {"temperature": temperature},
                }
                await outcome(await world.spawn(WORK, "Go.", **options))
    assert [seen.body.get("temperature") for seen in server.seen] == [3, None, 0, None]


async def test_a_runs_parameters_replace_the_blueprints_and_outlast_a_restart(tmp_path):
    chat = blueprint(
        '[stages.talk]\nmode = "chat"\nmodel.parameters = { temperature = 1, top_p = 0.5 }'
    )
    with ModelServer(lambda seen: "Hello.") as server:
        config = {"default_model": "lab/m", "providers": {"lab": server.provider("anthropic")}}
        async with World(config, store=tmp_path / "runs.db") as world:
            parameters = {"temperature": 0, "max_tokens": 700}
            await (await world.spawn(chat, id="own", parameters=parameters)).ask("Hi")
            await (await world.spawn(chat)).ask("Hi")
        async with World(config, store=tmp_path / "runs.db") as world:
            await (await world.get("own")).ask("Again")
    own, plain, again = [seen.body for seen in server.seen]
    for body in (own, again):
        assert (body["temperature"], body["top_p"], body["max_tokens"]) == (0, 0.5, 700)
    assert plain["temperature"] == 1


@pytest.mark.parametrize(
    ("parameters", "problem"),
    [
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"max_tokens": 0}, "a whole number above 0"),
        ({"max_tokens": "10% of notes"}, "only a blueprint"),
        ({"seed": object()}, "parameters: "),
        ("temperature=0", "parameters: "),
    ],
)
async def test_bad_parameters_are_refused_before_the_run_starts(parameters, problem):
    with pytest.raises(UsageError, match=problem):
        await play("[stages.work]", ["done"], parameters=parameters)
