"""A run says once that its cache keeps missing, and only where a hit was to be expected."""

import pytest
from pydantic import TypeAdapter

from support.model_server import Answer, ModelServer, call
from support.model_server_replies import WRITERS
from support.worlds import blueprint
from tickwork import World, tool
from tickwork.runtime.providers import cache_watch

LONG = "A rule that every step follows. " * 700
PRICES = {"input": 2, "output": 10, "cache_read": 0.1}
CLAUDE = ("anthropic", "anthropic/claude-sonnet-5-6")
GPT = ("openai-responses", "openai/gpt-6.2-sol")
STEPS = 8


@tool(read_only=True)
def lookup(key: int) -> str:
    """Look up a record."""
    return f"record {key}"


def diagnosed(seen, answer):
    """The answer with the provider's reason for a miss, if the request names an earlier reply."""
    from anthropic.types import Message
    from openai.types.responses import Response

    whole, _ = WRITERS[seen.api](seen, answer, [f"c{len(seen.results)}"] * len(answer.calls))
    if seen.body.get("diagnostics", {}).get("previous_message_id") == "msg_1":
        reason = {"type": "system_changed", "cache_missed_input_tokens": seen.tokens}
        whole["diagnostics"] = {"cache_miss_reason": reason}
        TypeAdapter(Message).validate_python(whole)
    elif seen.body.get("prompt_cache_options") == {"comparison_response_id": "resp_1"}:
        miss = {"type": "cache_miss", "reason": "tools_changed", "cache_missed_tokens": seen.tokens}
        whole["prompt_cache_diagnostics"] = miss
        TypeAdapter(Response).validate_python(whole)
    return Answer(raw=whole)


async def played(api, model, missing, *, task=LONG, prices=PRICES, refused=""):
    def policy(seen):
        step = len(seen.results)
        if refused in seen.body:
            return Answer("no", status=400)
        answer = call("lookup", key=step) if step < STEPS else Answer("done")
        if step not in missing:
            return answer
        seen.cache_read = 0
        return diagnosed(seen, answer)

    with ModelServer(policy) as server:
        providers = {model.partition("/")[0]: server.provider(api, prices=prices)}
        async with World({"default_model": model, "providers": providers}, [lookup]) as world:
            run = await world.spawn(blueprint('[stages.work]\navailable_tools = ["lookup"]'), task)
            result = await run.result()
    assert result.output == "done"
    return server.seen, result.warnings


@pytest.mark.parametrize(
    ("api", "model", "said"),
    [
        (*CLAUDE, "Its reason: system_changed."),
        (*GPT, "Its reason: tools_changed."),
        ("gemini", "google/gemini-4-neon", "It gives no reason."),
        ("openai-chat", "openrouter/anthropic/claude-sonnet-5.6", "It gives no reason."),
    ],
)
async def test_a_run_is_warned_once_with_the_providers_reason(api, model, said):
    _, warnings = await played(api, model, range(STEPS + 1))
    (warning,) = warnings
    assert warning.startswith(f"{model} keeps missing its prompt cache")
    assert said in warning


@pytest.mark.parametrize(("api", "model"), [CLAUDE, GPT])
async def test_a_run_whose_cache_hits_asks_for_no_diagnostics(api, model):
    seen, warnings = await played(api, model, ())
    assert not warnings
    assert not any({"diagnostics", "prompt_cache_options"} & one.body.keys() for one in seen)


@pytest.mark.parametrize(
    ("missing", "options"),
    [
        ((1, 2, 4, 5, 7, 8), {}),
        (range(STEPS + 1), {"task": "A prompt that is too short to be cached."}),
        (range(STEPS + 1), {"prices": {"input": 2, "output": 10}}),
    ],
    ids=["now and then", "short prompt", "no discount"],
)
async def test_a_miss_that_is_normal_or_costs_nothing_gives_no_warning(missing, options):
    assert (await played(*CLAUDE, missing, **options))[1] == []


async def test_a_cache_that_has_had_time_to_expire_gives_no_warning(monkeypatch):
    monkeypatch.setattr(cache_watch, "CACHED_SECS", 0)
    assert (await played(*CLAUDE, range(STEPS + 1)))[1] == []


@pytest.mark.parametrize(
    ("api", "model", "field"), [(*CLAUDE, "diagnostics"), (*GPT, "prompt_cache_options")]
)
async def test_a_gateway_that_refuses_diagnostics_does_not_fail_the_run(api, model, field):
    seen, (warning,) = await played(api, model, range(STEPS + 1), refused=field)
    assert sum(field in one.body for one in seen) == 1
    assert "It gives no reason." in warning
