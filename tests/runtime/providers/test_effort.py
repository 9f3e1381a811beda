"""A stage's effort reaches each API, and the model's reasoning reaches listeners."""

import json
from contextlib import suppress
from itertools import pairwise

import pytest
from pydantic import TypeAdapter

from support.model_server import Answer, ModelServer, call, script
from support.model_server_replies import THOUGHT
from support.worlds import blueprint
from tickwork import InferenceConfig, ProviderError, World, events, tool

LONG = "A rule that every stage follows. " * 700
CLAUDE = ("anthropic", "anthropic/claude-sonnet-5-6")
GPT = ("openai-responses", "openai/gpt-6.2-sol")
ROUTED = ("openai-chat", "openrouter/anthropic/claude-sonnet-5.6")
GEMINI = ("gemini", "google/gemini-4-neon")
KEEP_CACHE = [CLAUDE, ("anthropic", "anthropic/claude-haiku-5-5"), GPT, ROUTED]
LOSE_CACHE = [
    ("anthropic", "anthropic/claude-opus-4-8"),
    ("openai-responses", "openai/gpt-5.4"),
    ("openai-chat", "lab/qwen"),
    GEMINI,
]
STAGES = """
[agent]
name = "staged"
nudge.enabled = false
effort = "low"
[stages.plan]
effort = "high"
available_tools = ["lookup"]
max_iterations = 2
transitions.write.condition = "max_iterations"
[stages.write]
available_tools = ["lookup"]
transitions.check = {}
[stages.check]
effort = "Medium"
available_tools = ["lookup"]
"""
# The first stage ends on a tool's result, and the second on text.
ANSWERS = [*(call("lookup", key=key) for key in "abc"), "written", "checked"]
EFFORTS = ["high", "high", "low", "low", "medium"]


@tool(read_only=True)
def lookup(key: str) -> str:
    """Look up a record."""
    return "found"


def world_on(server, api, model, **options):
    table = server.provider(api, prices={"input": 1, "output": 1})
    config = {"default_model": model, "providers": {model.partition("/")[0]: table}}
    return World(config, [lookup], **options)


async def played(api, model, text=STAGES, policy=None):
    with ModelServer(policy or script(*ANSWERS)) as server:
        async with world_on(server, api, model) as world:
            result = await (await world.spawn(blueprint(text), LONG)).result()
    assert result.status == "complete", result.error
    return server.seen, result


def read_all_before(seen):
    return [later.cache_read == earlier.tokens for earlier, later in pairwise(seen)]


@pytest.mark.parametrize(("api", "model"), KEEP_CACHE + LOSE_CACHE)
async def test_each_stage_has_its_effort_and_keeps_the_cache_where_the_api_can(api, model):
    seen, result = await played(api, model)
    assert [one.effort for one in seen] == EFFORTS
    kept = (api, model) in KEEP_CACHE
    assert read_all_before(seen) == [True, kept, True, kept]
    assert not any("effort" in one.body for one in seen)
    assert not [text for text in result.warnings if "effort" in text]


async def test_changes_of_effort_fit_the_sdks_types():
    from anthropic.types.beta import BetaSystemMessageParam
    from openai.types.responses import ResponseInputItemParam

    seen, _ = await played(*CLAUDE)
    changes = [one for one in seen[-1].body["messages"] if "output_config" in one]
    checked = map(TypeAdapter(BetaSystemMessageParam).validate_python, changes)
    assert [one["output_config"] for one in checked] == [{"effort": "low"}, {"effort": "medium"}]
    seen, _ = await played(*GPT)
    changes = [one for one in seen[-1].body["input"] if one.get("type") == "configuration_update"]
    assert len(changes) == 2
    assert list(map(TypeAdapter(ResponseInputItemParam).validate_python, changes)) == changes


@pytest.mark.parametrize(("api", "model"), [CLAUDE, GPT])
async def test_a_stage_with_no_effort_has_the_models_default(api, model):
    seen, _ = await played(api, model, STAGES.replace('effort = "low"\n', ""))
    assert [one.effort for one in seen] == ["high", "high", "", "", "medium"]
    assert read_all_before(seen)[2:] == [True, True]


async def test_a_restart_sends_the_same_changes_of_effort(tmp_path):
    text = STAGES + 'mode = "chat"\n'
    with ModelServer(script(*ANSWERS, "again")) as server:
        async with world_on(server, *CLAUDE, store=tmp_path / "runs.db") as world:
            await (await world.spawn(blueprint(text), LONG, id="one")).result()
        async with world_on(server, *CLAUDE, store=tmp_path / "runs.db") as world:
            assert await (await world.get("one")).ask("More?") == "again"
    assert server.seen[-1].effort == "medium"
    assert all(read_all_before(server.seen))


async def test_a_host_can_change_the_effort_between_two_tool_calls():
    def think_less(tick):
        for agent, config in tick.query(InferenceConfig):
            if agent.replies and not config.parameters:
                tick.attach(agent, InferenceConfig(config.models, parameters={"effort": "low"}))

    with ModelServer(script(*ANSWERS)) as server:
        async with world_on(server, *CLAUDE) as world:
            world.add_system(think_less)
            text = '[stages.work]\navailable_tools = ["lookup"]'
            await (await world.spawn(blueprint(text), LONG)).result()
    assert [one.effort for one in server.seen] == ["", "low", "low", "low"]
    assert all(read_all_before(server.seen))


def refusing(word, message):
    answers = script(*ANSWERS)

    def policy(seen):
        if word in json.dumps([seen.body, seen.headers]):
            return Answer(message, status=400)
        return answers(seen)

    return policy


@pytest.mark.parametrize("message", ["unknown field in messages: effort", "no"])
@pytest.mark.parametrize(
    ("api", "model", "word"),
    [(*CLAUDE, "output-config"), (*GPT, "configuration_update"), (*ROUTED, "configuration_update")],
)
async def test_a_server_that_refuses_changes_still_gets_each_effort(api, model, word, message):
    seen, _ = await played(api, model, policy=refusing(word, message))
    accepted = [one for one in seen if word not in json.dumps([one.body, one.headers])]
    assert [one.effort for one in accepted] == EFFORTS


@pytest.mark.parametrize(
    ("api", "model"),
    [
        ("anthropic", "anthropic/claude-haiku-4-5"),
        ("openai-responses", "openai/gpt-4o"),
        ("gemini", "google/gemini-2.5-flash"),
        ("openai-chat", "lab/qwen"),
    ],
)
async def test_a_model_that_takes_no_effort_runs_with_a_warning(api, model):
    policy = refusing("reasoning_effort", '"qwen" does not support thinking')
    seen, result = await played(api, model, policy=policy)
    assert [one.effort for one in seen[-5:]] == [""] * 5
    assert f"{model} does not accept 'effort', so it was not sent." in result.warnings


async def test_a_parameter_adds_to_the_fields_that_hold_the_effort(lab):
    agent = lab.agent(GPT[0], "ok", model=GPT[1])
    await agent.step(parameters={"effort": "low", "reasoning": {"mode": "pro"}})
    sent = agent.server.seen[0].body["reasoning"]
    assert sent == {"effort": "low", "summary": "auto", "mode": "pro"}
    agent = lab.agent(CLAUDE[0], "ok", model=CLAUDE[1])
    await agent.step(parameters={"thinking": {"type": "disabled"}})
    assert agent.server.seen[0].body["thinking"] == {"type": "disabled"}


async def streamed(api, model, text="[stages.work]", policy=None, folder=None):
    with ModelServer(policy or script("The answer.")) as server:
        async with world_on(server, api, model) as world:
            run = await world.spawn(blueprint(text, folder), "Go.")
            heard = [event async for event in run.events()]
            stored = await run.history()
            assert (await run.result()).output == "The answer."
    assert not any(isinstance(event, events.ReasoningDelta) for event in stored)
    return "".join(event.text for event in heard if isinstance(event, events.ReasoningDelta))


@pytest.mark.parametrize(("api", "model"), [CLAUDE, GPT, ROUTED, GEMINI])
async def test_reasoning_streams_as_an_event_of_its_own(api, model):
    assert await streamed(api, model) == THOUGHT


async def test_reasoning_that_a_server_sends_in_two_fields_is_shown_once():
    detail = {"type": "reasoning.text", "index": 0, "text": "Hm."}
    deltas = [{"reasoning": "Hm.", "reasoning_details": [detail]}, {"content": "The answer."}]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    assert await streamed(*ROUTED, policy=script(Answer(raw=[*chunks, "[DONE]"]))) == "Hm."


async def test_reasoning_is_kept_back_on_request_and_where_a_hook_screens_replies(tmp_path):
    hidden = '[agent]\nname = "a"\nshow_reasoning = false\n[stages.work]\n'
    assert await streamed(*CLAUDE, hidden) == ""
    assert await streamed(*CLAUDE, hidden + "show_reasoning = true") == THOUGHT
    (tmp_path / "hook.py").write_text("def after_inference(ctx):\n    return None\n")
    hooked = '[stages.work]\nhooks.after_inference = "hook.py"'
    assert await streamed(*CLAUDE, hooked, folder=tmp_path) == ""


@pytest.mark.parametrize("message", ["You must be verified to generate reasoning summaries", "no"])
@pytest.mark.parametrize(
    ("api", "model", "word"),
    [(*CLAUDE, "summarized"), (*GPT, '"summary": "auto"'), (*GEMINI, "includeThoughts")],
)
async def test_a_server_that_refuses_summaries_is_asked_for_one_only_once(
    api, model, word, message
):
    seen, result = await played(api, model, policy=refusing(word, message))
    assert [one.effort for one in seen[1:]] == EFFORTS
    assert not [text for text in result.warnings if "accept" in text]


async def test_the_beta_is_sent_only_with_a_change_and_its_refusal_costs_nothing_else():
    seen, _ = await played(*CLAUDE, policy=refusing("output-config", "invalid beta flag"))
    betas = [one.headers["anthropic-beta"] for one in seen]
    assert ["output-config" in beta for beta in betas] == [False, False, True, False, False, False]
    assert "inline-tools" in betas[-1] and "thinking" in seen[-1].body


@pytest.mark.parametrize("began", [False, True])
async def test_summaries_refused_in_a_stream_are_dropped_unless_the_reply_has_begun(lab, began):
    error = {"type": "invalid_request_error", "message": "reasoning.summary is not supported"}
    text = [{"type": "response.output_text.delta", "delta": "Half"}] if began else []
    refusal = Answer(raw=[*text, {"type": "error", "error": error}])
    agent = lab.agent(GPT[0], refusal, "ok", model=GPT[1])
    with suppress(ProviderError):
        await agent.step()
    assert "".join(agent.deltas) == ("Half" if began else "ok")
