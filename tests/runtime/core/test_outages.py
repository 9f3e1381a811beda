"""Whole runs against providers that fail."""

import asyncio
import random
import re
import threading

import pytest

from support.model_server import APIS, Answer, ModelServer, call, script
from support.worlds import blueprint
from tickwork import World, tool

WORK = '[stages.work]\navailable_tools = ["look"]'
QUICK = {"attempts": 2, "base_ms": 1}
FAULTS = [
    Answer(status=500),
    Answer(status=503),
    Answer(status=429, headers={"retry-after": "0"}),
    *(
        Answer("a wrong answer that never ends", fault=fault)
        for fault in ("cut", "unfinished", "error", "garbage", "hangup")
    ),
]


@tool(read_only=True)
async def look(key: str) -> str:
    """Look something up."""
    return f"value of {key}"


def honest(seen):
    key = re.search(r"Find (\S+)", seen.text)[1]
    return seen.results[-1] if seen.results else call("look", key=key)


async def test_a_thousand_agents_finish_while_three_calls_in_ten_fail():
    dice, lock, failed = random.Random(6), threading.Lock(), []

    def policy(seen):
        with lock:
            if dice.random() < 0.3:
                failed.append(dice.choice(FAULTS))
                return failed[-1]
        return honest(seen)

    with ModelServer(policy) as server:
        providers = {api: server.provider(api) | {"max_concurrent": 8} for api in APIS}
        async with World({"providers": providers, "retry": {"base_ms": 1}}, [look]) as world:
            work = blueprint(WORK)
            runs = [
                await world.spawn(work, f"Find k{n}", model=f"{APIS[n % 4]}/m") for n in range(1000)
            ]
            results = await asyncio.gather(*(run.result() for run in runs))
    assert [result.output for result in results] == [f"value of k{n}" for n in range(1000)]
    assert {result.status for result in results} == {"complete"}
    # A failed attempt counts only if the provider had begun it.
    assert 2000 < sum(result.usage.calls for result in results) < 2000 + len(failed)
    assert len(failed) > 700


async def test_an_outage_leaves_runs_to_resume_and_the_provider_unhammered(tmp_path):
    with ModelServer(lambda seen: Answer(status=503)) as server:
        config = {"providers": {"lab": server.provider() | {"max_concurrent": 8}}}
        config |= {"default_model": "lab/m", "retry": {"attempts": 4, "base_ms": 20}}
        async with World(config, [look], store=tmp_path / "runs.db") as world:
            runs = [await world.spawn(blueprint(WORK), f"Find k{n}") for n in range(200)]
            results = await asyncio.gather(*(run.result() for run in runs))
        assert {result.status for result in results} == {"paused"}
        assert "503" in results[0].reason
        assert len(server.seen) < 200

        server.policy = honest
        async with World(config, [look], store=tmp_path / "runs.db") as world:
            resumed = [await world.resume(run.id) for run in runs]
            outputs = [(await run.result()).output for run in resumed]
    assert outputs == [f"value of k{n}" for n in range(200)]


@pytest.mark.parametrize("second", APIS)
@pytest.mark.parametrize("first", APIS)
async def test_another_provider_takes_over_in_mid_stage(first, second):
    def failing(seen):
        return Answer(status=500) if seen.results else honest(seen)

    with ModelServer(failing) as one, ModelServer(honest) as other:
        providers = {"one": one.provider(first), "other": other.provider(second)}
        async with World({"providers": providers, "retry": QUICK}, [look]) as world:
            run = await world.spawn(blueprint(f'{WORK}\nmodel = ["one/a", "other/b"]'), "Find k")
            result = await run.result()
    assert (result.status, result.output, len(other.seen)) == ("complete", "value of k", 1)
    assert any("other/b took over from one/a" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("answer", "status", "advice"),
    [
        (Answer("bad key", status=401), "failed", "LAB_KEY"),
        (Answer("insufficient_quota", status=429), "paused", "Add credit"),
    ],
)
async def test_key_and_quota_errors_are_not_retried(answer, status, advice, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "not-a-real-key")
    with ModelServer(script(answer)) as server:
        config = {"providers": {"lab": server.provider() | {"api_key_env": "LAB_KEY"}}}
        async with World(config, [look]) as world:
            result = await (await world.spawn(blueprint(WORK), "Find k", model="lab/m")).result()
    assert (result.status, len(server.seen)) == (status, 1)
    assert advice in (result.error or result.reason)


async def test_a_refusal_is_not_passed_off_as_a_result():
    with ModelServer(lambda seen: Answer("I will not.", stop="refusal")) as server:
        async with World({"providers": {"lab": server.provider("anthropic")}}, [look]) as world:
            result = await (await world.spawn(blueprint(WORK), "Find k", model="lab/m")).result()
    assert result.status == "failed"
    assert "refus" in result.error
