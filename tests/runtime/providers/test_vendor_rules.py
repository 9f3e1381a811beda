"""Rules of particular vendors and gateways, from their SDKs and their published errors."""

import json
from typing import get_args

import pytest
from pydantic import TypeAdapter

from support.model_server import ROUTES, Answer, ModelServer, call
from support.model_server_replies import WRITERS
from support.model_server_requests import UNSIGNED
from support.worlds import blueprint
from tickwork import World, tool
from tickwork.components.entries import ToolCall
from tickwork.components.inference import ProviderError
from tickwork.runtime.providers.endpoints import PRESETS, Endpoint
from tickwork.runtime.providers.remote import dialect_for

RESPONSES = "openai-responses"


async def test_gemini_keeps_its_signatures_when_the_prompt_is_rebuilt():
    @tool(read_only=True)
    def lookup(key: int) -> str:
        """Look up a record."""
        return f"record {key} " * 200

    text = """
    [context]
    assembly = "snapshot"
    [stages.work]
    available_tools = ["lookup"]
    tool_routing.persist = false
    """
    with ModelServer(
        lambda s: call("lookup", key=len(s.results)) if len(s.results) < 3 else "ok"
    ) as server:
        config = {"providers": {"google": server.provider("gemini")}}
        async with World(config | {"default_model": "google/gemini-4-neon"}, [lookup]) as world:
            await (await world.spawn(blueprint(text), "Go.")).result()
    last = server.seen[-1]
    assert "record 0 record 0" not in last.text
    assert len(last.of("thought")) == 3 and UNSIGNED not in json.dumps(last.body)


@pytest.mark.parametrize(
    ("url", "name", "id"),
    [
        (PRESETS["google"].url, "gemini-4-neon", "c1"),
        (PRESETS["google"].url, "gemini-2.5-flash", None),
        ("https://gateway.example", "gemini-4-neon", None),
    ],
)
async def test_only_google_gets_an_id_for_a_call_that_has_lost_its_state(lab, url, name, id):
    agent = lab.agent_of(None, f"google/{name}")
    agent.add("assistant", calls=(ToolCall("c1", "lookup", "{}"),))
    agent.add("result", "found", call_id="c1")
    body, _ = dialect_for(Endpoint("google", "gemini", url), agent.model).body(agent.request())
    _, asked, answered = (turn["parts"][0] for turn in json.loads(body)["contents"])
    assert asked["functionCall"].get("id") == answered["functionResponse"].get("id") == id


@pytest.mark.parametrize("status", [400, 401])
async def test_a_key_that_spans_workspaces_is_told_where_the_header_goes(lab, status):
    def policy(seen):
        if seen.headers.get("anthropic-workspace-id") == "wrkspc_1":
            return "ok"
        return Answer("anthropic-workspace-id is required for this key", status=status)

    model = "anthropic/claude-sonnet-5-6"
    with pytest.raises(
        ProviderError, match=r"headers = \{ anthropic-work.*\[providers.anthropic\]"
    ):
        await lab.agent("anthropic", policy=policy, model=model).step()
    headers = {"anthropic-workspace-id": "wrkspc_1"}
    agent = lab.agent("anthropic", policy=policy, model=model, headers=headers)
    assert (await agent.step()).text == "ok"


@pytest.mark.parametrize("api", ["openai-chat", RESPONSES])
@pytest.mark.parametrize(
    "message", ["prompt_cache_breakpoint is not supported on this model", "no"]
)
async def test_a_gateway_that_refuses_breakpoints_gets_none(lab, api, message):
    def policy(seen):
        refused = "prompt_cache_breakpoint" in json.dumps(seen.body)
        return Answer(message, status=400) if refused else "ok"

    agent = lab.agent(api, policy=policy, model="openai/gpt-6.2-sol")
    await agent.step()
    tries = len(agent.server.seen)
    assert (await agent.step()).text == "ok"
    assert len(agent.server.seen) == tries + 1
    assert "prompt_cache_key" in agent.server.seen[-1].body


async def test_gpt_on_bedrock_gets_the_cache_fields(lab, monkeypatch):
    server = lab.server("ok")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "key")
    table = {"preset": "bedrock", "region": "us-east-1", "base_url": server.url}
    gateway = lab.gateway(providers={"aws": table})
    monkeypatch.setitem(ROUTES, "/openai/v1/responses", RESPONSES)
    await lab.agent_of(gateway, "aws/us.openai.gpt-6-luna").step()
    body = server.seen[0].body
    assert "prompt_cache_key" in body and "prompt_cache_breakpoint" in json.dumps(body)


async def test_a_request_that_nothing_follows_does_not_pay_to_be_cached(lab):
    agent = lab.agent(RESPONSES, "ok", "ok", "ok", model="openai/gpt-6.2-sol")
    await agent.sibling().step(memo=None)
    await agent.step()
    await agent.step(memo=None)  # This one must read the conversation from the cache.
    options = [seen.body.get("prompt_cache_options") for seen in agent.server.seen]
    assert options == [{"mode": "explicit"}, None, None]


@pytest.mark.parametrize("name", ["openai/gpt-6.2-sol", "qwen/qwen3"])
async def test_openrouter_gets_a_session_and_no_list_of_allowed_tools(lab, name):
    agent = lab.agent("openai-chat", "ok", "ok", model=f"openrouter/{name}")
    await agent.step(allowed=("note",))
    await agent.step()
    first, second = (seen.body for seen in agent.server.seen)
    assert "tool_choice" not in first
    assert first["session_id"] == second["session_id"]
    assert ("prompt_cache_breakpoint" in json.dumps(first)) == ("gpt" in name)


@pytest.mark.parametrize("api", ["anthropic", "gemini"])
async def test_a_refusal_comes_with_the_providers_reason(lab, api, stream):
    from anthropic.types import RefusalStopDetails

    details = {"type": "refusal", "category": "cyber", "explanation": "It may enable harm."}
    TypeAdapter(RefusalStopDetails).validate_python(details)

    def policy(seen):
        whole, events = WRITERS[api](seen, Answer(stop="refusal"), [])
        if api == "anthropic":
            whole["stop_details"] = events[-2]["delta"]["stop_details"] = details
        return Answer(raw=events if stream else whole)

    reply = await lab.agent(api, policy=policy, stream=stream).step()
    reason = "cyber: It may enable harm." if api == "anthropic" else "SAFETY"
    assert (reply.stop, reply.warnings) == (
        "refusal",
        (f"lab/m gave this reason for refusing: {reason}",),
    )


async def test_only_a_failure_that_may_pass_is_tried_again(lab):
    from openai.types.responses import ResponseError

    retried = set()
    for code in get_args(ResponseError.model_fields["code"].annotation):
        failed = {"status": "failed", "error": {"code": code, "message": "It failed."}}
        answer = Answer(raw=[{"type": "response.failed", "response": failed}])
        agent = lab.agent(RESPONSES, answer, retry={"attempts": 1})
        with pytest.raises(ProviderError) as caught:
            await agent.step()
        if caught.value.kind == "outage":
            retried.add(code)
    assert retried == {"server_error", "rate_limit_exceeded", "vector_store_timeout"}
