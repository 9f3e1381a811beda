"""With no search service, `web_search` uses the provider's own, and the run pays for it."""

import threading

import pytest

from support.crashes import store_with
from support.hosted_search import SEARCH_TOKENS, asks_for_search, searched
from support.model_server import Answer, ModelServer, call
from support.worlds import blueprint
from tickwork import World, events
from tickwork.runtime.store import recording_file
from tickwork.testing import replay

MODELS = {
    "anthropic": ("anthropic/claude-sonnet-5-6", 0.01),
    "openai-responses": ("openai/gpt-6.2-sol", 0.01),
    "openai-chat": ("openrouter/anthropic/claude-sonnet-5.6", 0.01),
    "gemini": ("google/gemini-4-neon", 0.014),
}
STAGE = '[stages.work]\navailable_tools = ["web_search"]\n'
ALLOW = {"allow": ["web_search"]}


def searching(search=searched, **arguments):
    def policy(seen):
        if asks_for_search(seen):
            return search(seen)
        return "done" if seen.results else call("web_search", query="tides", **arguments)

    return policy


def world_on(server, api="anthropic", model=None, web=None, store=None, **keys):
    model = model or MODELS[api][0]
    table = server.provider(api, prices={"input": 1, "output": 0}, **keys)
    config = {"default_model": model, "providers": {model.partition("/")[0]: table}}
    return World(config | {"web": web or {}, "retry": {"attempts": 2, "base_ms": 1}}, store=store)


async def played(policy, api="anthropic", text=STAGE, limits=None, **keys):
    with ModelServer(policy) as server:
        async with world_on(server, api, **keys) as world:
            run = await world.spawn(blueprint(text), "Secret task.", limits=limits, **ALLOW)
            return server.seen, await run.result(), await run.history()


async def test_the_model_gets_pages_and_the_run_pays_for_tokens_and_the_fee(api, stream):
    seen, result, history = await played(searching(freshness="week"), api, stream=stream)
    _, search, last = seen
    assert "Query: tides" in search.text and "past week" in search.text
    assert "Secret task" not in search.text
    summary = "Summary: " if api == "gemini" else ""
    assert last.results == [
        f"1. Tide tables\nhttps://tides.example/\n{summary}High tide is at 14:10.\n\n"
        "2. Harbour news\nhttps://news.example/harbour"
    ]
    tokens = sum(one.tokens for one in seen)
    assert (result.usage.calls, result.usage.input_tokens) == (3, tokens)
    assert result.usage.cost_usd == pytest.approx(tokens / 1e6 + MODELS[api][1])
    (billed,) = (event for event in history if isinstance(event, events.Billed))
    assert (billed.tool, billed.model) == ("web_search", MODELS[api][0])
    assert billed.usage.input_tokens == search.tokens > SEARCH_TOKENS


async def test_count_limits_the_results():
    seen, _, _ = await played(searching(count=1))
    assert seen[-1].results == ["1. Tide tables\nhttps://tides.example/\nHigh tide is at 14:10."]


async def test_a_search_that_the_limit_cannot_pay_for_waits_for_a_higher_one():
    with ModelServer(searching()) as server:
        async with world_on(server) as world:
            limits = {"max_cost_usd": 0.03}
            run = await world.spawn(blueprint(STAGE), "Go.", limits=limits, **ALLOW)
            result = await run.result()
            assert (result.status, len(server.seen)) == ("paused", 1)
            await run.resume({"max_cost_usd": 1})
            assert (await run.result()).output == "done"
    assert "tides.example" in server.seen[-1].results[0]


async def test_parallel_searches_stay_within_the_limit():
    def policy(seen):
        if asks_for_search(seen):
            return searched(seen)
        return Answer(calls=[("web_search", {"query": f"q{n}"}) for n in range(30)])

    seen, result, _ = await played(policy, limits={"max_cost_usd": 0.2})
    assert result.status == "paused"
    assert 5 < sum(map(asks_for_search, seen)) < 11
    assert result.usage.cost_usd <= 0.2


async def test_a_cached_search_is_paid_for_once():
    def policy(seen):
        if asks_for_search(seen):
            return searched(seen)
        return "done" if len(seen.results) == 2 else call("web_search", query="tides")

    seen, result, _ = await played(policy, text=STAGE + 'cached_tools = ["web_search"]')
    assert sum(map(asks_for_search, seen)) == 1
    assert result.usage.cost_usd == pytest.approx(sum(one.tokens for one in seen) / 1e6 + 0.01)


async def test_a_search_that_times_out_is_counted():
    over = threading.Event()

    def hang(seen):
        over.wait()
        return "late"

    seen, result, _ = await played(searching(hang), text=STAGE + "tool_timeout_secs = 0.5")
    over.set()
    assert result.output == "done"
    assert result.usage.input_tokens > seen[0].tokens + seen[-1].tokens + SEARCH_TOKENS
    assert result.usage.cost_usd == pytest.approx(result.usage.input_tokens / 1e6 + 0.01)


async def test_a_search_that_a_crash_cut_off_is_counted_and_made_again(tmp_path):
    with ModelServer(searching()) as server:
        async with world_on(server) as world:
            run = await world.spawn(blueprint(STAGE), "Go.", id="r", **ALLOW)
            await run.result()
            (tmp_path / "run.jsonl").write_bytes(await run.recording())
        recorded = recording_file.load(tmp_path / "run.jsonl")
        billed = next(event for event in recorded.events if isinstance(event, events.Billed))
        store = store_with(recorded.events[: billed.seq - 1], recorded.documents)
        async with world_on(server, store=store) as world:
            result = await (await world.resume("r")).result()
    assert (result.output, result.usage.calls) == ("done", 4)
    assert result.usage.cost_usd == pytest.approx(result.usage.input_tokens / 1e6 + 0.02)


def failed_search(seen):
    error = {"type": "web_search_tool_result_error", "error_code": "too_many_requests"}
    block = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": error}
    return Answer(raw={"content": [block], "stop_reason": "end_turn"})


@pytest.mark.parametrize(
    ("search", "said"),
    [
        (lambda seen: "From memory: https://made-up.example/", "made no search"),
        (lambda seen: Answer("Web search is not enabled", status=400), "not enabled. Under [web]"),
        (lambda seen: Answer(status=500), "Try again later"),
        (failed_search, "search failed (too_many_requests)"),
    ],
)
async def test_a_search_that_fails_is_an_error_result_with_no_fee(search, said):
    seen, result, _ = await played(searching(search))
    assert said in seen[-1].results[0] and "made-up" not in seen[-1].results[0]
    assert result.output == "done" and result.usage.cost_usd < 0.011
    assert "summarized" in str(seen[-1].body)  # The failure has turned nothing off.


async def test_without_snippets_an_excerpt_is_marked_as_the_models_summary():
    def search(seen):
        if "include" in seen.body:
            return Answer("Invalid value for 'include'", status=400)
        answer = searched(seen)
        del answer.raw["output"][0]["results"]
        return answer

    seen, _, _ = await played(searching(search), "openai-responses", stream=False)
    assert seen[-1].results[0].endswith("\nSummary: It has the tides.")


async def test_a_search_service_comes_first_and_another_model_has_no_search():
    with ModelServer(searching()) as server:
        server.pages["/search?q=tides&format=json"] = {"results": [{"url": "https://own.example/"}]}
        async with world_on(server, web={"search_url": server.url}) as world:
            await (await world.spawn(blueprint(STAGE), "Go.", **ALLOW)).result()
    assert len(server.seen) == 2 and "own.example" in server.seen[-1].results[0]
    seen, _, _ = await played(searching(), "openai-chat", model="lab/qwen")
    assert len(seen) == 2 and "search_url" in seen[-1].results[0]


async def test_a_recording_replays_with_the_same_usage(tmp_path):
    with ModelServer(searching()) as server:
        async with world_on(server) as world:
            run = await world.spawn(blueprint(STAGE), "Go.", **ALLOW)
            result = await run.result()
            (tmp_path / "run.jsonl").write_bytes(await run.recording())
    assert replay(tmp_path / "run.jsonl").usage == result.usage


async def test_researcher_needs_only_the_models_key():
    def policy(seen):
        if asks_for_search(seen):
            return searched(seen)
        if "fan_out" in seen.tools:
            return call("fan_out", items=[{"id": "a", "context": "When is high tide?"}])
        if "web_search" in seen.tools:
            return seen.results[0] if seen.results else call("web_search", query="tides")
        return call("submit_output", content="14:10" if "tides.example" in seen.text else "unknown")

    with ModelServer(policy) as server:
        async with world_on(server) as world:
            run = await world.spawn("researcher", "When is high tide?", **ALLOW)
            assert (await run.result()).output == "14:10"


async def test_a_search_goes_only_where_the_stages_parameters_allow():
    routing = 'provider = { zdr = true }, response_format = { type = "text" }'
    text = f'{STAGE}tier = "flex"\nmodel.parameters = {{ {routing} }}'
    (_, search, _), _, _ = await played(searching(), "openai-chat", text)
    assert search.body["provider"] == {"zdr": True}
    assert not {"response_format", "service_tier", "session_id"} & search.body.keys()


@pytest.mark.parametrize(
    ("api", "limits"), [("gemini", {"max_cost_usd": 0.1}), ("anthropic", {"max_tokens": 25_000})]
)
async def test_even_a_lone_search_needs_room_for_its_worst_case(api, limits):
    seen, result, _ = await played(searching(), api, limits=limits)
    assert (result.status, len(seen)) == ("paused", 1)


async def test_what_a_server_refuses_beside_its_search_stays_in_other_requests():
    def search(seen):
        return Answer("No search at this effort", status=400) if seen.effort else searched(seen)

    seen, result, _ = await played(searching(search), text=STAGE + 'effort = "high"')
    assert "tides.example" in seen[-1].results[0]
    assert (seen[-1].effort, result.warnings) == ("high", [])
