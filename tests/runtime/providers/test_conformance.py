"""The promises that every dialect keeps, against a server that refuses malformed requests."""

import asyncio
import json

import msgspec
import pytest

from support.model_server import APIS, Answer, call
from tickwork.components.entries import Entry, ToolCall
from tickwork.components.inference import Block, ProviderError
from tickwork.components.tools import ToolSpec

pytestmark = pytest.mark.usefixtures("either_client")

LONG = "A rule that every worker follows. " * 300


async def test_a_tool_round_trip_keeps_text_calls_and_reasoning(lab, api, stream):
    both = Answer("Looking, 請稍候.", [("lookup", {"key": "é"}), ("note", {"key": "b"})])
    agent = lab.agent(api, both, "All done.", "Yes.", stream=stream)
    first = await agent.step()
    assert "".join(agent.deltas) == first.text == "Looking, 請稍候."
    assert [(c.name, json.loads(c.arguments)) for c in first.calls] == both.calls
    assert len({c.id for c in first.calls}) == 2
    assert ((await agent.step()).text, (await agent.step()).stop) == ("All done.", "end")
    last = agent.server.seen[-1]
    assert last.of("assistant") == ["Looking, 請稍候.", "All done."]
    assert (last.system, last.results, len(last.of("thought"))) == ("Be brief.", ["found"] * 2, 2)
    assert agent.server.connections == 1


async def test_usage_and_cost_include_cached_tokens(lab, api, stream):
    prices = {"input": 2, "output": 10, "cache_read": 0.1, "cache_write": 2.5}
    agent = lab.agent(api, call("lookup", key="a"), "done", stream=stream, prices=prices)
    agent.system = (Block(LONG, cache=True),)
    await agent.step()
    usage, (first, seen) = (await agent.step()).usage, agent.server.seen
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (1, seen.tokens, 6)
    assert (usage.cache_read_tokens, usage.cache_write_tokens) == (first.tokens, seen.cache_write)
    assert usage.cost_usd == pytest.approx((seen.bill * 2 + 6 * 10) / 1e6)


async def test_a_wide_batch_of_calls_still_reads_the_cache(lab, api):
    agent = lab.agent(api, Answer(calls=[("lookup", {"key": "a"})] * 30), "done")
    agent.entries = [Entry(0, "user", LONG)]
    await agent.step()
    assert (await agent.step()).usage.cache_read_tokens == agent.server.seen[0].tokens


async def test_siblings_start_so_that_they_read_one_cache_entry(lab, api):
    agent = lab.agent(api, policy=lambda seen: Answer("ok", delay=0.03))
    agent.system = (Block(LONG, cache=True),)
    replies = await asyncio.gather(*(agent.sibling().step(shared=True) for _ in range(6)))
    assert [reply.usage.cache_read_tokens > 0 for reply in replies] == [False] + [True] * 5


async def test_a_stored_conversation_gives_the_same_request_again(lab, api):
    agent = lab.agent(api, policy=lambda seen: Answer("Next.", [("lookup", {"key": "a"})]))
    for _ in range(3):
        await agent.step(LONG)
    await agent.gateway.complete(agent.request())
    assert agent.memo
    agent.entries = msgspec.json.decode(msgspec.json.encode(agent.entries), type=list[Entry])
    await agent.gateway.complete(agent.request(memo={}))
    assert agent.server.seen[-1].body == agent.server.seen[-2].body


async def test_a_conversation_moves_between_all_dialects_and_back(lab):
    server = lab.server(policy=lambda seen: Answer("Next.", [("lookup", {"key": "a"})]))
    agent = lab.agent_of(lab.gateway(providers={a: server.provider(a) for a in APIS}), "")
    for api in APIS * 2:
        agent.model, agent.memo = f"{api}/m", {}
        await agent.step()
    assert [len(seen.of("thought")) for seen in server.seen] == [0] * 4 + [1] * 4


async def test_foreign_long_and_repeated_call_ids_are_mapped_on_calls_and_results(lab, api):
    agent = lab.agent(api, "one", "two")
    for id in ("x" * 300, "functions.lookup:0", "same", "same", "", "x" * 300):
        agent.add("assistant", calls=(ToolCall(id, "lookup", "{}"), ToolCall(id, "no such!", "{}")))
        agent.add("result", "a", call_id=id)
        agent.add("result", "", call_id=id, is_error=True)
    for _ in range(2):
        await agent.gateway.complete(agent.request(memo={}))
    first, second = agent.server.seen
    assert first.body == second.body
    assert first.results[::2] == ["a"] * 6


async def test_a_turn_that_was_edited_is_sent_as_edited(lab, api):
    agent = lab.agent(api, Answer("a secret", [("lookup", {}), ("note", {})]), "done")
    reply = await agent.gateway.complete(agent.request())
    agent.add("assistant", "[redacted by a hook]", calls=reply.calls[:1], reasoning=reply.reasoning)
    agent.add("result", "found", call_id=reply.calls[0].id)
    await agent.step()
    seen = agent.server.seen[-1]
    assert (seen.of("assistant"), seen.of("call")) == (["[redacted by a hook]"], ["lookup {}"])


async def test_blank_text_beside_a_call_is_not_sent_back(lab, api):
    agent = lab.agent(api, Answer(" \n", [("lookup", {})]), "done")
    assert [(await agent.step()).text for _ in range(2)][-1] == "done"
    assert not agent.server.seen[-1].of("assistant")


async def test_tools_are_narrowed_without_being_removed(lab, api):
    agent = lab.agent(api, policy=lambda seen: "ok")
    for allowed in (None, (), ("note",)):
        await agent.step(allowed=allowed)
    both = ["lookup", "note"]
    some = both if api == "anthropic" else ["note"]
    assert [seen.tools for seen in agent.server.seen] == [both, [], some]
    assert all(len(seen.of("tool")) == 2 for seen in agent.server.seen)


async def test_a_request_needs_no_tools_system_prompt_or_memo(lab, api):
    agent = lab.agent(api, "ok")
    agent.system, agent.tools, agent.memo = (Block(" "),), (), None
    assert (await agent.step(allowed=())).text == "ok"
    assert "cache_control" not in json.dumps(agent.server.seen[0].body)


async def test_a_union_at_the_root_of_a_schema_is_flattened(lab, api):
    agent = lab.agent(api, "ok")
    branches = [{"properties": {name: {"type": "string", "x-private": 1}}} for name in "ab"]
    agent.tools = (ToolSpec("either", "Either.", {"anyOf": branches}),)
    await agent.step()
    (definition,) = agent.server.seen[0].of("tool")
    assert '"a"' in definition and '"b"' in definition and "x-private" not in definition


async def test_lone_surrogates_go_neither_out_nor_in(lab, api, stream):
    agent = lab.agent(api, Answer("a\ud83d", [("note", {"key": "\udc00"})]), "ok", stream=stream)
    agent.entries = [Entry(0, "user", "half \ud83d")]
    reply = await agent.step()
    assert reply.text == "".join(agent.deltas) == "a\ufffd"
    assert json.loads(reply.calls[0].arguments) == {"key": "\ufffd"}
    await agent.step()


@pytest.mark.parametrize("api", APIS[:3])
async def test_a_call_cut_by_the_output_limit_is_marked_and_never_replayed(lab, api, stream):
    cut = Answer(calls=[("lookup", {"key": "a"}), ("note", '{"key": "b')], stop="length")
    agent = lab.agent(api, cut, "ok", stream=stream)
    reply = await agent.step()
    assert reply.stop == "length"
    assert [c.broken for c in reply.calls] == [False, True]
    await agent.step()
    assert agent.server.seen[1].of("call")[1] == "note {}"


async def test_a_refusal_runs_no_tool(lab, api, stream):
    agent = lab.agent(api, Answer("No.", [("lookup", {})], stop="refusal"), stream=stream)
    reply = await agent.step()
    assert (reply.stop, reply.calls) == ("refusal", ())


@pytest.mark.parametrize("fault", ["cut", "unfinished", "stall", "error", "garbage"])
async def test_half_a_reply_is_discarded_and_retried(lab, api, stream, fault):
    silence = 0.15 if fault == "stall" else 30
    answers = [Answer("the first half of a reply", fault=fault)] + ["whole"] * 5
    agent = lab.agent(api, *answers, stream=stream, silence_secs=silence)
    assert (await agent.step()).text == "".join(agent.deltas) == "whole"
    assert agent.retries
    assert ("silence_secs" in agent.retries[0][0]) == (fault == "stall")


async def test_an_overflow_names_both_sizes_and_is_not_retried(lab, api):
    agent = lab.agent(api, window=1000)
    agent.system = (Block(LONG),)
    with pytest.raises(ProviderError) as caught:
        await agent.step()
    assert (caught.value.kind, caught.value.limit) == ("overflow", 1000)
    assert caught.value.sent > 2500
    assert agent.server.overflows == 1


async def test_a_rejected_key_names_its_variable_but_never_itself(lab, api, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "sk-very-secret\n")
    agent = lab.agent(api, Answer("Bad key sk-very-secret", status=401), api_key_env="LAB_KEY")
    with pytest.raises(ProviderError, match="LAB_KEY") as caught:
        await agent.step()
    assert caught.value.kind == "key"
    assert "very-secret" not in repr(caught.value)
    (seen,) = agent.server.seen
    header = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(api, "authorization")
    assert seen.headers[header].removeprefix("Bearer ") == "sk-very-secret"


async def test_thinking_whose_prefix_changed_is_a_reasoning_fault(lab):
    agent = lab.agent("anthropic", call("lookup", key="a"))
    assert (await agent.step()).reasoning.bound
    agent.system, agent.memo = (Block("Another prompt."),), {}
    with pytest.raises(ProviderError) as caught:
        await agent.step()
    assert caught.value.kind == "reasoning"
    agent.server.refusals.clear()
