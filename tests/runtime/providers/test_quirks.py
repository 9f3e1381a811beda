"""What particular servers and models need."""

import json
import re
from itertools import pairwise

import pytest

from support.model_server import Answer, call
from tickwork.components.entries import ToolCall
from tickwork.runtime.providers.apis.schemas import portable

CHAT = "openai-chat"


def chunks(*deltas):
    """A Chat stream with neither a finish reason nor usage."""
    return Answer(raw=[*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]"])


def piece(name=None, arguments=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [piece("a", '{"n":', id="1"), piece(None, "1}"), piece("b", "", id="2")],
        [piece("a", '{"n":1}', index=0, id="1"), piece("b", "{}", index=0, id="2")],
        [piece("a", {"n": 1}, index=0), piece("b", "{}", index=0)],
        [piece("a", '{"n":1}', index=0, id="1"), piece("b", "{}", index=1, id="1")],
        [piece("a", '{"n":', index=0), piece("b", "{}", index=1), piece("a", "1}", index=0)],
    ],
    ids=["no index", "one index", "no ids", "one id", "interleaved"],
)
async def test_careless_tool_deltas_still_make_the_right_calls(lab, deltas):
    reply = await lab.agent(CHAT, chunks(*deltas)).step()
    assert [(c.name, json.loads(c.arguments)) for c in reply.calls] == [("a", {"n": 1}), ("b", {})]
    assert len({c.id for c in reply.calls if c.id}) == 2


@pytest.mark.parametrize("arguments", ["[1]", '{"n": NaN}', "{'n': 1}", "[" * 5000])
async def test_arguments_that_are_no_json_object_are_marked_broken(lab, arguments):
    (made,) = (await lab.agent(CHAT, Answer(calls=[("note", arguments)])).step()).calls
    assert (made.arguments, made.broken) == ("{}", True)


async def test_a_character_split_between_deltas_is_joined_and_usage_is_estimated(lab):
    reply = await lab.agent(CHAT, chunks({"content": "\ud83d"}, {"content": "\ude00"})).step()
    assert reply.text == "😀"
    assert reply.usage.input_tokens > 0 and reply.usage.output_tokens > 0
    assert reply.usage.cost_usd is None


async def test_deepseek_gets_its_reasoning_back_on_every_turn(lab):
    thinking = chunks({"reasoning_content": "H"}, {"reasoning_content": "m"}, piece("note", id="1"))
    agent = lab.agent(CHAT, thinking, chunks({"content": "ok"}), "end", model="lab/deepseek-flash")
    for _ in range(3):
        await agent.step()
    turns = [m for m in agent.server.seen[-1].body["messages"] if m["role"] == "assistant"]
    assert [turn["reasoning_content"] for turn in turns] == ["Hm", ""]


async def test_a_compatible_gemini_gets_its_signatures_back(lab):
    extra = {"google": {"thought_signature": "abc"}}
    agent = lab.agent(CHAT, chunks(piece("note", extra_content=extra)), "ok", model="lab/gemini-3")
    await agent.step()
    await agent.step()
    assert agent.server.seen[1].body["messages"][2]["tool_calls"][0]["extra_content"] == extra


async def test_mistral_gets_ids_of_nine_characters(lab):
    agent = lab.agent(CHAT, call("note"), "ok", model="lab/mistral-large")
    await agent.step()
    await agent.step()
    assert re.fullmatch(r"[a-z0-9]{9}", agent.server.seen[1].items[-1].id)


@pytest.mark.parametrize(
    ("model", "after"),
    [("devstral-small", ["assistant", "user"] * 2), ("qwen3", ["user"] * 2)],
)
@pytest.mark.parametrize("ahead", [(), ("note",)])
async def test_mistral_gets_turns_that_alternate(lab, model, after, ahead):
    agent = lab.agent(CHAT, call("note"), "ok", model=f"lab/{model}")
    await agent.step()
    agent.add("user", "[Old tool results are about to leave your context.]")
    agent.add("user", "Go on.")
    await agent.step(ahead=ahead)
    roles = [message["role"] for message in agent.server.seen[1].body["messages"]]
    assert roles[roles.index("tool") + 1 :] == after


@pytest.mark.parametrize("status", [400, 500])
async def test_a_server_that_asks_for_alternating_turns_gets_them_from_then_on(lab, status):
    def policy(seen):
        roles = [message["role"] for message in seen.body["messages"]]
        if ("user", "user") in pairwise(roles):
            return Answer("Conversation roles must alternate user/assistant", status=status)
        return "ok"

    agent = lab.agent(CHAT, policy=policy)
    agent.add("user", "A long message. " * 1000)
    for _ in range(2):
        agent.add("user", "[A notice.]")
        agent.add("user", "Go on.")
        assert (await agent.step()).text == "ok"
    assert len(agent.server.seen) == 3


async def test_claude_behind_a_chat_api_gets_cache_marks_and_keeps_a_tool(lab):
    agent = lab.agent(CHAT, "ok", model="lab/anthropic/claude-sonnet-5.5")
    agent.add("assistant", calls=(ToolCall("a", "note", "{}"),))
    agent.add("result", "noted", call_id="a")
    assert (await agent.step(tools=())).reasoning.bound
    (seen,) = agent.server.seen
    marked = ["cache_control" in json.dumps(message) for message in seen.body["messages"]]
    assert marked == [True, False, False, True]
    assert (len(seen.of("tool")), seen.tools) == (1, [])


async def test_a_parameter_that_the_model_rejects_is_left_out_with_a_warning(lab):
    agent = lab.agent("anthropic", "ok", model="lab/claude-sonnet-5-6")
    reply = await agent.step(parameters={"temperature": 0, "output_config": {"effort": "low"}})
    body = agent.server.seen[0].body
    assert "temperature" not in body and body["output_config"] == {"effort": "low"}
    assert "temperature" in reply.warnings[0]


@pytest.mark.parametrize(("limit", "budget"), [(9000, 8000), (4000, 3000), (600, None)])
async def test_a_thinking_budget_stays_below_a_lowered_output_limit(lab, limit, budget):
    agent = lab.agent("anthropic", "ok", model="lab/claude-haiku-4-5")
    thinking = {"type": "enabled", "budget_tokens": 8000}
    await agent.step(max_output_tokens=limit, parameters={"thinking": thinking})
    assert agent.server.seen[0].body.get("thinking", {}).get("budget_tokens") == budget


async def test_optional_fields_that_a_server_rejects_are_dropped_for_good(lab):
    def policy(seen):
        if "max_tokens" in seen.body:
            return Answer("Unsupported: 'max_tokens'. Use 'max_completion_tokens'.", status=400)
        for name in ("stream_options", "tool_choice", "temperature"):
            if name in seen.body and seen.body[name] != "none":
                return Answer(f"Unknown field {name}", status=400)
        return "ok"

    agent = lab.agent(CHAT, policy=policy)
    for allowed in (("note",), ()):
        await agent.step(allowed=allowed, parameters={"temperature": 0})
    assert (len(agent.server.seen), agent.server.seen[-1].tools) == (6, [])


async def test_gemini_is_asked_to_continue_and_retried_after_a_malformed_reply(lab):
    def says(text, reason, **more):
        candidate = {"content": {"parts": [{"text": text}]}, "finishReason": reason, **more}
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 2}
        return Answer(raw=[{"candidates": [candidate], "usageMetadata": usage}])

    more = says("one ", "CONTINUATION", continuationToken="dG9rZW4=")
    agent = lab.agent("gemini", says("", "MALFORMED_RESPONSE"), more, says("two", "STOP"))
    reply = await agent.step(parameters={"thinking_config": {"thinkingLevel": "LOW"}})
    assert (reply.text, reply.stop, reply.usage.output_tokens) == ("one two", "end", 4)
    body = agent.server.seen[2].body
    assert body["continuationToken"] == "dG9rZW4="
    assert body["generationConfig"]["thinkingConfig"] == {"thinkingLevel": "LOW"}


async def test_responses_echoes_the_phase_but_no_item_id_without_reasoning(lab):
    agent = lab.agent("openai-responses", Answer("Wait.", [("note", {})], think=False), "ok")
    await agent.step()
    await agent.step()
    assert agent.server.seen[1].body["input"][2]["phase"] == "commentary"


def test_a_schema_keeps_properties_named_like_keywords_and_resolves_its_root():
    node = {"properties": {"x-id": {}, "tags": {"type": "array"}}, "required": ["x-id"]}
    schema = portable({"$schema": "any", "$ref": "#/$defs/Node", "$defs": {"Node": node}})
    assert schema["properties"] == {"x-id": {}, "tags": {"type": "array", "items": {}}}
    assert (set(schema), schema["required"]) == (
        {"type", "properties", "required", "$defs"},
        ["x-id"],
    )
