"""Attempts that a provider bills though they give no reply."""

import asyncio

import pytest

from support.model_server import Answer, ModelServer
from support.raw_http import agent_at, listening, read_head
from tickwork import Blueprint, World
from tickwork.components.inference import ProviderError
from tickwork.components.models import Meter
from tickwork.runtime.providers.apis import reader
from tickwork.testing import replay

PRICES = {"input": 3, "output": 15}
LONG = "word " * 3000
BLUEPRINT = Blueprint(agent={"name": "a"}, stages={"work": {"model": "lab/m"}})


async def meter_of(agent, **fields):
    meter = Meter(await agent.gateway.describe(agent.model))
    await agent.step(meter=meter, tokens=1000, **fields)
    return meter


def cut_after(words):
    """A stream that breaks once it has sent this many words, of about a token each."""
    event = {"choices": [{"delta": {"content": "word " * words}}]}
    return Answer(raw=[event, event], fault="cut")


def world_at(server, **options):
    providers = {"lab": server.provider(prices=PRICES)}
    return World({"providers": providers, "retry": {"base_ms": 1}}, **options)


@pytest.mark.parametrize("fault", ["cut", "unfinished"])
@pytest.mark.parametrize("answer", [{"text": LONG}, {"calls": [("note", {"key": LONG})]}])
async def test_a_stream_that_breaks_is_counted(lab, api, fault, answer):
    agent = lab.agent(api, Answer(**answer, fault=fault), "whole", prices=PRICES)
    meter = await meter_of(agent, max_output_tokens=9000)
    lost = meter.unanswered
    assert (lost.calls, meter.answered.calls) == (1, 1)
    assert lost.input_tokens in (1000, agent.server.seen[0].tokens)
    assert lost.cost_usd == pytest.approx((lost.input_tokens * 3 + lost.output_tokens * 15) / 1e6)


@pytest.mark.parametrize(
    ("delta", "tokens"),
    [
        ({"content": LONG}, 3000),
        ({"reasoning_content": LONG}, 3000),
        ({"tool_calls": [{"function": {"name": "note", "arguments": LONG}}]}, 3000),
        ({"role": "assistant"}, 0),
    ],
    ids=["text", "reasoning", "arguments", "nothing"],
)
async def test_an_error_in_a_stream_costs_what_came_before_it(lab, delta, tokens):
    events = [{"choices": [{"delta": delta}]}, {"error": {"message": "overloaded"}}]
    agent = lab.agent("openai-chat", Answer(raw=events), "whole")
    lost = (await meter_of(agent, max_output_tokens=9000)).unanswered
    assert (lost.calls, lost.output_tokens) == (bool(tokens), pytest.approx(tokens, rel=0.2))


@pytest.mark.parametrize(("status", "calls"), [(429, 0), (503, 0), (504, 1)])
async def test_a_request_that_is_refused_costs_nothing(lab, api, status, calls):
    meter = await meter_of(lab.agent(api, Answer(status=status), "whole"))
    assert meter.unanswered.calls == calls


async def test_thinking_behind_keep_alives_is_counted_up_to_the_output_limit(lab, monkeypatch):
    monkeypatch.setattr(reader, "THINKING_TOKENS_PER_SECOND", 1_000_000)

    async def respond(source, out):
        await read_head(source)
        out.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        for _ in range(5):
            await asyncio.sleep(0.02)
            out.write(b": thinking\n\n")

    async with listening(respond) as port:
        agent = agent_at(lab, f"http://127.0.0.1:{port}/v1", attempts=1)
        meter = Meter(await agent.gateway.describe(agent.model))
        with pytest.raises(ProviderError, match="before it was complete"):
            await agent.step(meter=meter, tokens=1000, max_output_tokens=700)
    assert (meter.unanswered.input_tokens, meter.unanswered.output_tokens) == (1000, 700)


@pytest.mark.parametrize("limits", [{}, {"max_cost_usd": 100}])
async def test_a_call_that_finally_fails_is_counted_for_each_attempt(limits):
    with ModelServer(lambda seen: cut_after(1500)) as server:
        async with world_at(server) as world:
            result = await (await world.spawn(BLUEPRINT, "Go.", limits=limits)).result()
    assert (result.status, result.usage.calls, len(server.seen)) == ("paused", 6, 6)
    assert "cannot reach its model" in result.reason
    assert result.usage.output_tokens == pytest.approx(6 * 1500, rel=0.2)


async def test_retries_stop_at_the_limit_and_go_on_once_it_is_raised(tmp_path):
    def policy(seen):
        if len(server.seen) > 4:
            return "Done."
        return cut_after(seen.body["max_tokens"])

    recording = tmp_path / "run.jsonl"
    with ModelServer(policy) as server:
        async with world_at(server) as world:
            run = await world.spawn(
                BLUEPRINT, "Go.", limits={"max_cost_usd": 0.1}, record=recording
            )
            paused = await run.result()
            sent = sum(seen.body["max_tokens"] for seen in server.seen) * 15 / 1e6
            assert "max_cost_usd" in paused.reason and len(server.seen) == 2
            assert sent <= 0.1 and paused.usage.cost_usd == pytest.approx(0.1, rel=0.15)
            await run.resume(limits={"max_cost_usd": 10})
            result = await run.result()
    assert (result.output, result.usage.calls) == ("Done.", 5)
    assert await asyncio.to_thread(replay, recording) == result
