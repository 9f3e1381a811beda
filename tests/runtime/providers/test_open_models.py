"""The markups and the needs of open models."""
# ruff: noqa: RUF001

import json

import pytest

from support.model_server import Answer, call
from tickwork.components.entries import ToolCall

CHAT = "openai-chat"
# Each is the text before the calls, one call with KEY for its argument, and the text after them.
MARKUPS = {
    "deepseek-v4": (
        "<｜DSML｜tool_calls>\n",
        '<｜DSML｜invoke name="lookup">\n<｜DSML｜parameter name="key" string="true">KEY'
        "</｜DSML｜parameter>\n</｜DSML｜invoke>\n",
        "</｜DSML｜tool_calls>",
    ),
    "deepseek-v3.1": (
        "<｜tool▁calls▁begin｜>",
        '<｜tool▁call▁begin｜>lookup<｜tool▁sep｜>{"key": "KEY"}<｜tool▁call▁end｜>',
        "<｜tool▁calls▁end｜>",
    ),
    "deepseek-r1": (
        "<｜tool▁calls▁begin｜>",
        '<｜tool▁call▁begin｜>function<｜tool▁sep｜>lookup\n```json\n{"key": "KEY"}\n```'
        "<｜tool▁call▁end｜>\n",
        "<｜tool▁calls▁end｜>",
    ),
    "kimi": (
        "<|tool_calls_section_begin|>",
        '<|tool_call_begin|>functions.lookup:0<|tool_call_argument_begin|>{"key": "KEY"}'
        "<|tool_call_end|>",
        "<|tool_calls_section_end|>",
    ),
    "gpt-oss": (
        "<|channel|>analysis<|message|>I need it.<|end|>",
        "<|start|>assistant<|channel|>commentary to=functions.lookup <|constrain|>json"
        '<|message|>{"key": "KEY"}<|call|>',
        "",
    ),
    "minimax": (
        "<minimax:tool_call>\n",
        '<invoke name="lookup">\n<parameter name="key">KEY</parameter>\n</invoke>\n',
        "</minimax:tool_call>",
    ),
    "glm": (
        "",
        "<tool_call>lookup\n<arg_key>key</arg_key>\n<arg_value>KEY</arg_value>\n</tool_call>",
        "",
    ),
    "devstral": ("", '[TOOL_CALLS]lookup[ARGS]{"key": "KEY"}', ""),
}
families = pytest.mark.parametrize("family", MARKUPS)


def written(family, *keys):
    before, one, after = MARKUPS[family]
    return before + "".join(one.replace("KEY", key) for key in keys) + after


@families
async def test_calls_in_a_models_own_markup_run_and_are_not_streamed(lab, family):
    letters = [{"choices": [{"delta": {"content": one}}]} for one in written(family, "a <b>", "c")]
    answer = Answer(raw=[*letters, {"choices": [{"finish_reason": "stop"}]}, "[DONE]"])
    agent = lab.agent(CHAT, answer, model=f"openrouter/vendor/{family}")
    reply = await agent.step()
    made = [(one.name, json.loads(one.arguments), one.broken) for one in reply.calls]
    assert made == [("lookup", {"key": "a <b>"}, False), ("lookup", {"key": "c"}, False)]
    assert (reply.text, agent.deltas) == ("", [])


@families
async def test_such_a_call_after_prose_or_cut_short_is_neither_run_nor_the_answer(lab, family):
    whole = written(family, "a").rpartition("<|end|>")[2]
    cut = whole[: whole.index("key")]
    agent = lab.agent(CHAT, f"Let me look.{whole}", cut)
    for _ in range(2):
        reply = await agent.step()
        assert (reply.text, [one.broken for one in reply.calls]) == ("", [True])


@families
async def test_a_markup_that_is_quoted_stays_text(lab, family):
    text = f"It is written as `{written(family, 'a').replace('`', '')}` by that model."
    reply = await lab.agent(CHAT, text).step()
    assert (reply.text, reply.calls) == (text, ())


async def test_an_answer_among_a_models_own_tokens_comes_without_its_reasoning(lab):
    text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>4"
    agent = lab.agent(CHAT, text)
    reply = await agent.step(tools=())
    assert (reply.text, agent.deltas, (await lab.agent(CHAT, text).step()).text) == (
        "4",
        ["4"],
        "4",
    )


async def test_a_markup_that_cannot_be_read_still_names_its_tool(lab):
    text = 'I will look.]<]minimax[>[<tool_call>\n]<]minimax[>[<invoke name="lookup"><key>a</key>'
    reply = await lab.agent(CHAT, text).step()
    assert (reply.text, [(one.name, one.broken) for one in reply.calls]) == ("", [("lookup", True)])


@pytest.mark.parametrize(("model", "refusals"), [("deepseek-v4", 0), ("kimi-k2.6", 1)])
async def test_a_model_that_needs_reasoning_content_takes_over_a_history(lab, model, refusals):
    def policy(seen):
        turns = [one for one in seen.body["messages"] if one["role"] == "assistant"]
        if all("reasoning_content" in turn for turn in turns):
            return "ok"
        return Answer("thinking is enabled but reasoning_content is missing at index 2", status=400)

    agent = lab.agent(CHAT, policy=policy, model=f"lab/{model}")
    agent.add("assistant", calls=(ToolCall("a", "note", "{}"),))
    agent.add("result", "A long result. " * 1000, call_id="a", tool="note")
    assert [(await agent.step()).text for _ in range(2)] == ["ok", "ok"]
    assert len(agent.server.seen) == 2 + refusals


@pytest.mark.parametrize(
    ("model", "refusals"), [("devstral-2", 0), ("gemma-3-4b", 0), ("alias", 1)]
)
async def test_a_message_after_a_stopped_call_keeps_the_turns_alternating(lab, model, refusals):
    def policy(seen):
        spoken = [one for one in seen.body["messages"][1:] if not one.get("tool_calls")]
        roles = [one["role"] for one in spoken if one["role"] != "tool"]
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            return Answer("Jinja Exception: conversation roles must alternate", status=500)
        return "ok" if seen.results else call("note")

    agent = lab.agent(CHAT, policy=policy, model=f"lab/{model}")
    await agent.step(result="Stopped by the user.")
    agent.add("user", "Skip that.")
    assert (await agent.step()).text == "ok"
    assert len(agent.server.seen) == 2 + refusals
