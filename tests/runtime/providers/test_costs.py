"""What calls cost, and what providers' own lists say of their models."""

import json

import genai_prices
import pytest

from support.model_server import Answer, ModelServer, call, script
from tickwork import Blueprint, run_sync
from tickwork.components.inference import Block
from tickwork.components.models import Prices, Usage

TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}
PRICES = {"input": 1, "output": 10, "cache_read": 0.1, "cache_write": 1.25}
SAID = {"delta": {"content": "ok"}, "finish_reason": "stop"}


async def usage_of(lab, event, model="lab/m", **keys):
    answer = Answer(raw=[{"choices": [SAID], **event}, "[DONE]"])
    return (await lab.agent("openai-chat", answer, model=model, **keys).step()).usage


@pytest.mark.parametrize(
    ("model", "more", "cost"),
    [
        ("openrouter/m", {"cost": 0.5}, 0.5),
        ("openrouter/m", {"cost": 1, "cost_details": {"upstream_inference_cost": 1}}, 1),
        (
            "openrouter/m",
            {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.25}},
            0.25,
        ),
        ("openrouter/m", {}, 0.002),
        ("lab/m", {"cost": 0.5}, 0.002),
        (
            "lab/m",
            {"prompt_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 900}},
            (900 * 0.1 + 100 * 1.25 + 1000) / 1e6,
        ),
    ],
)
async def test_a_call_costs_what_openrouter_billed_or_else_its_prices(lab, model, more, cost):
    usage = await usage_of(lab, {"usage": TOKENS | more}, model, prices=PRICES)
    assert usage.cost_usd == pytest.approx(cost)


@pytest.mark.parametrize(
    "event",
    [
        {"usage": TOKENS | {"num_cached_tokens": 800}},
        {"usage": TOKENS | {"prompt_token_details": {"cached_tokens": 800}}},
        {"usage": TOKENS | {"cached_tokens": 800}},
        {"choices": [SAID | {"usage": TOKENS | {"cached_tokens": 800}}]},
        {"x_groq": {"usage": TOKENS | {"prompt_tokens_details": {"cached_tokens": 800}}}},
    ],
    ids=["Mistral", "Mistral, nested", "Moonshot", "Moonshot streamed", "Groq"],
)
async def test_usage_is_read_wherever_a_vendor_puts_it(lab, event):
    usage = await usage_of(lab, event)
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (1000, 800, 100)


@pytest.mark.parametrize("api", ["anthropic", "openai-chat"])
async def test_an_hour_long_cache_is_asked_for_and_costs_twice_the_input(lab, api):
    agent = lab.agent(api, call("note"), "ok", model="lab/claude-sonnet-5-6", cache_ttl="1h")
    agent.system = (Block("A rule. " * 1000, cache=True),)
    usage = (await agent.step()).usage
    assert usage.cost_usd == pytest.approx(
        (usage.input_tokens * 4 + usage.output_tokens * 10) / 1e6
    )
    await agent.step()
    body = json.dumps(agent.server.seen[1].body)
    assert body.count('{"type": "ephemeral", "ttl": "1h"}') == body.count("cache_control") == 2


async def test_openrouters_list_gives_windows_prices_and_room_to_reason(lab):
    server = lab.server()
    pricing = {"prompt": "0.000002", "completion": "0.00001", "input_cache_read": "0.0000002"}
    new = {"id": "acme/new", "context_length": 262_144, "pricing": pricing}
    new |= {
        "supported_parameters": ["reasoning"],
        "top_provider": {"max_completion_tokens": 16_000},
    }
    routed = {"id": "acme/auto", "context_length": 9000, "pricing": dict.fromkeys(pricing, "-1")}
    server.pages["/v1/models"] = {"data": [new, routed]}
    gateway = lab.gateway(providers={"openrouter": {"base_url": f"{server.url}/v1"}})
    for name in ("acme/new", "acme/new:nitro"):
        info = await gateway.describe(f"openrouter/{name}")
        assert (info.context_window, info.max_output_tokens) == (262_144, 16_000)
        assert (info.prices, info.warnings) == ((Prices(2, 10, 0.2, 2),), ())
    info = await gateway.describe("openrouter/acme/auto")
    assert (info.context_window, info.max_output_tokens, info.prices) == (9000, None, ())


@pytest.mark.parametrize(
    ("api", "path", "page"),
    [
        ("anthropic", "/v1/models/new", {"max_input_tokens": 77_000}),
        ("gemini", "/v1beta/models/new", {"inputTokenLimit": 77_000}),
        ("openai-chat", "/v1/models", {"data": [{"id": "new", "context_window": 77_000}]}),
        ("openai-chat", "/v1/models", {"data": [{"id": "new", "max_context_length": 77_000}]}),
    ],
)
async def test_a_model_that_no_table_knows_is_found_in_the_list(lab, tls, api, path, page):
    server = lab.server(tls=tls)
    server.pages[path] = page
    gateway = lab.gateway(providers={"lab": server.provider(api, context_window=None)})
    assert (await gateway.describe("lab/new")).context_window == 77_000
    assert (await gateway.describe("lab/unlisted")).context_window == 32_768


@pytest.mark.parametrize(
    ("model", "window"),
    [
        ("google/gemini-3.1-pro-preview", 1_048_576),
        ("openrouter/openai/gpt-6.2-sol", 922_000),
        ("openrouter/anthropic/claude-sonnet-5.6", 1_000_000),
        ("openai/o3", 200_000),
        ("openai/o4-mini", 200_000),
    ],
)
async def test_known_models_need_no_list(lab, tls, model, window):
    server = lab.server(tls=tls)
    gateway = lab.gateway(providers={model.partition("/")[0]: {"base_url": server.url}})
    info = await gateway.describe(model)
    assert (info.context_window, info.max_output_tokens) == (window, 32_000)
    assert info.prices and not server.connections


@pytest.mark.parametrize("name", ["claude-sonnet-5-6", "claude-opus-5-6", "gpt-6.2-sol"])
async def test_prices_are_those_of_genai_prices(lab, name):
    info = await lab.gateway(providers={"lab": lab.server().provider()}).describe(f"lab/{name}")
    counts = {"input_tokens": 9000, "cache_read_tokens": 8000, "output_tokens": 100}
    listed = genai_prices.calc_price(genai_prices.Usage(**counts), name)
    assert info.cost(Usage(**counts)) == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(
    ("api", "name", "parameters", "factor"),
    [
        ("openai-responses", "gpt-6.1-terra", {"service_tier": "flex"}, 0.5),
        ("openai-chat", "gpt-6.1-terra", {"service_tier": "priority"}, 2),
        ("gemini", "gemini-4-neon", {"serviceTier": "PRIORITY"}, 1.8),
        ("anthropic", "claude-opus-5-6", {"speed": "fast"}, 2),
    ],
)
async def test_a_call_is_priced_at_the_tier_that_it_asks_for(lab, api, name, parameters, factor):
    agent = lab.agent(api, "ok", "ok", model=f"lab/{name}")
    standard = await agent.sibling().step()
    reply = await agent.step(parameters=parameters)
    assert reply.usage.cost_usd == pytest.approx(standard.usage.cost_usd * factor)
    assert not reply.warnings


@pytest.mark.parametrize(("served", "factor"), [("default", 1), ("priority", 2), ("novel", 1)])
async def test_the_tier_that_a_reply_names_decides_its_price(lab, served, factor):
    answer = Answer(raw=[{"choices": [SAID], "usage": TOKENS, "service_tier": served}, "[DONE]"])
    agent = lab.agent("openai-chat", answer, model="lab/gpt-6.1-terra")
    reply = await agent.step(parameters={"service_tier": "priority"})
    assert reply.usage.cost_usd == pytest.approx(0.0015 * factor)
    assert any("'novel' is unknown" in text for text in reply.warnings) == (served == "novel")


def test_a_cost_limit_reserves_at_the_price_of_the_tier():
    limits = []
    for tier in ("default", "priority"):
        model = {"models": ["lab/gpt-6.1-terra"], "parameters": {"service_tier": tier}}
        blueprint = Blueprint(agent={"name": "a"}, stages={"work": {"model": model}})
        with ModelServer(script("ok")) as server:
            config = {"providers": {"lab": server.provider("openai-responses")}}
            run_sync(blueprint, "Go.", config=config, limits={"max_cost_usd": 0.05})
        limits.append(server.seen[0].body["max_output_tokens"])
    assert limits == pytest.approx([10_000, 5000], rel=0.02)
