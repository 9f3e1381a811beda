"""`tier = "flex"` is asked for in each API's way, priced as served, and waited for."""

import asyncio
import json

import pytest

from support.model_server import Answer, ModelServer
from support.model_server_replies import WRITERS
from support.worlds import blueprint
from tickwork import UsageError, World
from tickwork.components.inference import ProviderError
from tickwork.runtime.providers import endpoints

FLEX = {"parameters": {"tier": "flex"}}
MODELS = {
    "openai-responses": "openai/gpt-6-luna",
    "openai-chat": "openai/gpt-6-luna",
    "gemini": "google/gemini-4-neon",
}
FAN_OUT = """
[stages.split]
mode = "fan_out"
items_from.input = "items"
worker_stage = "work"
merge_stage = "merge"
[stages.work]
allow_as_worker = true
tier = "flex"
[stages.merge]
"""


def tier_of(seen):
    return seen.body.get("service_tier") or seen.body.get("serviceTier")


def served_at(tier):
    def policy(seen):
        whole, _ = WRITERS[seen.api](seen, Answer("ok"), [])
        if seen.api == "gemini":
            whole["usageMetadata"]["serviceTier"] = tier
        else:
            whole["service_tier"] = tier
        return Answer(raw=whole)

    return policy


@pytest.mark.parametrize("api", MODELS)
@pytest.mark.parametrize(("served", "share"), [("flex", 0.5), (None, 1), ("standard", 1)])
async def test_a_call_is_priced_at_the_tier_that_served_it(lab, api, served, share):
    agent = lab.agent(api, policy=served_at(served), model=MODELS[api])
    reply = await agent.step(**FLEX)
    standard = (await agent.gateway.describe(agent.model)).cost(reply.usage)
    assert tier_of(agent.server.seen[0]) == "flex" and "tier" not in agent.server.seen[0].body
    assert reply.usage.cost_usd == pytest.approx(share * standard)
    assert not reply.warnings


@pytest.mark.parametrize(
    ("api", "model"), [("anthropic", "anthropic/claude-sonnet-5-6"), *MODELS.items()]
)
async def test_a_model_with_no_flex_tier_is_called_and_priced_at_the_standard_one(lab, api, model):
    def policy(seen):
        return Answer("Invalid service_tier argument", status=400) if tier_of(seen) else "ok"

    agent = lab.agent(api, policy=policy, model=model)
    reply = await agent.step(**FLEX)
    assert reply.usage.cost_usd == (await agent.gateway.describe(model)).cost(reply.usage)
    assert reply.warnings == (f"{model} does not accept 'tier', so it was not sent.",)
    assert not (await agent.step(parameters={"tier": "standard"})).warnings


async def test_an_error_with_another_cause_never_moves_a_call_to_the_dearer_tier(lab):
    agent = lab.agent("gemini", policy=lambda _: Answer("No.", status=400), model=MODELS["gemini"])
    with pytest.raises(ProviderError):
        await agent.step(**FLEX)
    assert set(map(tier_of, agent.server.seen)) == {"flex"}


async def test_only_a_flex_call_may_wait_in_the_queue(lab, monkeypatch):
    monkeypatch.setattr(endpoints, "SILENCE_SECS", 0.05)
    slow = Answer("ok", delay=0.3)
    agent = lab.agent("gemini", slow, slow, model=MODELS["gemini"], retry={"attempts": 1})
    assert (await agent.step(**FLEX)).text == "ok"
    assert agent.server.seen[0].headers["x-server-timeout"] == "1800"
    with pytest.raises(ProviderError):
        await agent.step()


async def test_a_full_flex_tier_is_waited_for_longer_and_holds_up_no_standard_call(lab):
    failing_once = [Answer(status=503)]

    def policy(seen):
        if tier_of(seen):
            return Answer("Resource unavailable", status=429)
        return failing_once.pop() if failing_once else "ok"

    api = "openai-responses"
    agent = lab.agent(api, policy=policy, model=MODELS[api], retry={"attempts": 3, "base_ms": 4})
    calls = [agent.step(**FLEX), *(agent.sibling().step(**FLEX) for _ in range(5))]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert {outcome.kind for outcome in outcomes} == {"outage"}
    assert agent.retries[0][1] >= 15 * 0.004 / 2
    assert (await agent.step()).text == "ok"


async def test_a_fan_outs_workers_alone_take_the_tier():
    with ModelServer(lambda _: "ok") as server:
        config = {"providers": {"google": server.provider("gemini")}}
        async with World(config | {"default_model": MODELS["gemini"]}) as world:
            inputs = {"items": json.dumps(["a", "b"])}
            result = await (await world.spawn(blueprint(FAN_OUT), "Go.", inputs=inputs)).result()
    assert result.status == "complete"
    assert list(map(tier_of, server.seen)) == ["flex", "flex", None]


async def test_a_misspelt_tier_is_an_error_and_not_the_full_price():
    async with World() as world:
        with pytest.raises(UsageError, match=r"tier must be .* found 'felx'"):
            await world.spawn(blueprint("[stages.work]"), "Go.", parameters={"tier": "felx"})
