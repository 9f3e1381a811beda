"""Replies that small models and their servers really give, in every dialect."""

import json

import pytest

from support.model_server import Answer, ModelServer, script
from support.worlds import blueprint
from tickwork import Reply, World, tool
from tickwork.testing import ScriptedModel

CHAT = "openai-chat"
CALL = '{"name": "lookup", "arguments": {"key": "a"}}'
TAGS = "<function=lookup>\n<parameter=key>\na\n</parameter>\n</function>"


def spelled(text):
    """A Chat stream of one character a delta."""
    deltas = [{"choices": [{"delta": {"content": letter}}]} for letter in text]
    return Answer(raw=[*deltas, {"choices": [{"finish_reason": "stop"}]}, "[DONE]"])


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"```json\n{CALL}\n```",
        f"\n```\r\n{CALL}\r\n```\n",
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}",
        f"[{CALL}]",
        f"[TOOL_CALLS][{CALL}]",
        f'{{"tool_calls": [{CALL}]}}',
        f"`{CALL}`",
        f"```python\n{CALL}\n```",
        '{"tool_name": "lookup", "args": {"key": "a"}}',
        '{"type": "function", "name": "lookup", "parameters": {"key": "a"}}',
        '{"function": {"name": "lookup", "arguments": "{\\"key\\": \\"a\\"}"}}',
        '<function=lookup>{"key": "a"}</function>',
        TAGS,
        f"<tool_call>\n{TAGS}\n</tool_call>",
        f"<think>I could say {{no}}.</think>\n{CALL}",
    ],
)
async def test_a_reply_that_is_only_a_call_is_that_call_and_is_not_streamed(lab, text):
    agent = lab.agent(CHAT, spelled(text))
    reply = await agent.step()
    made = [(call.name, json.loads(call.arguments), call.broken) for call in reply.calls]
    assert (made, reply.text, agent.deltas) == ([("lookup", {"key": "a"}, False)], "", [])


@pytest.mark.parametrize(
    ("text", "broken"),
    [
        ('lookup { "key": "a" }', [False]),
        ('lookup({"key": "a"})\n', [False]),
        ('lookup\n{"key": "a"}', [False]),
        ('**lookup**:\n```json\n{"key": "a"}\n```', [False]),
        ('```\nlookup\n{"key": "a"}\n```', [False]),
        ('I will look.\nlookup\n{"key": "a"}', [True]),
        ('lookup(key="a")', [True]),
        ('Use this:\n```python\nlookup(key="a")\n```', []),
        ("lookup (the tool) found nothing (sorry)", []),
        ("lookup {key: a}", [True]),
        ('lookup {"key": "a"} would give {"value": 1}', []),
        ('total {"key": "a"}', []),
    ],
)
async def test_a_tools_name_and_then_its_arguments_is_a_call(lab, text, broken):
    reply = await lab.agent(CHAT, text).step()
    assert [call.broken for call in reply.calls] == broken
    assert reply.text == (text.partition("lookup")[0].strip("`*\n") if broken else text)
    if broken == [False]:
        assert json.loads(reply.calls[0].arguments) == {"key": "a"}


async def test_several_calls_are_read_in_every_dialect_and_can_be_sent_back(lab, api, stream):
    note = '{"name": "note", "arguments": {"key": "</tool_call> } ```"}}'
    text = f"<tool_call>{CALL}</tool_call>\n<tool_call>{note}</tool_call>"
    agent = lab.agent(api, text, "ok", stream=stream)
    calls = (await agent.step()).calls
    assert [json.loads(call.arguments)["key"] for call in calls] == ["a", "</tool_call> } ```"]
    await agent.step()
    assert agent.server.seen[1].results == ["found", "found"]


@pytest.mark.parametrize(
    "text",
    [
        f"You could send {CALL} to look it up.",
        f"The form is `<tool_call>{CALL}</tool_call>`, as the manual says.",
        "To look it up yourself, run:\n\nlookup()",
        "I have two tools:\nlookup(key)\nnote(key)",
        '```\nlookup("a")\n```',
        "note(s) are final (no edits)",
        '```xml\n<invoke name="lookup"></invoke>\n```',
        '<invoke name="CheckCredit" partnerLink="bank"/>',
        "Mistral marks calls with **[TOOL_CALLS]** and then a name.",
        "[TOOL_CALLS] opens a call.",
        "| Kimi |<|tool_call_begin|>|",
        "lookup[ARGS]",
        'Their API takes:\n```json\n{"name": "other", "arguments": {}}\n```',
        '{"name": "Ada"}',
        '{"name": "Smith v. Jones", "arguments": ["a", "b"]}',
        "It ends with the tag </think>\nStrip that.",
        '{"name": "lookup", "description": "Look up.", "parameters": {}}',
        '[{"id": 1, "context": "lookup"}]',
        "```python\nprint({})\n```",
        "Close it with </think>, and open it with <think>.",
        "  indented <b>text</b>",
        "[",
    ],
)
async def test_a_quoted_call_and_other_text_stay_text(lab, text):
    agent = lab.agent(CHAT, spelled(text))
    reply = await agent.step()
    assert (reply.calls, reply.text, "".join(agent.deltas)) == ((), text, text)


@pytest.mark.parametrize("text", ["Hello there", "```python\nprint(1)\n```", '{"mood": "calm"}'])
async def test_text_that_is_no_call_is_streamed_as_it_comes(lab, text):
    await (agent := lab.agent(CHAT, spelled(text))).step()
    assert len(agent.deltas) > 5


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"Now I look.\n\n{TAGS}\n</tool_call>", "among other text"),
        (f"Now I look: <tool_call>{CALL}</tool_call>", "among other text"),
        (f"Now I look.\n```json\n{CALL}\n```", "among other text"),
        (f"First.\n<tool_call>{CALL}</tool_call>\nIt is 4.", "among other text"),
        (f"Here it is:\n\n{CALL}\n\nThat is the form.", "among other text"),
        (f"{CALL}\nThat will find it.", "among other text"),
        ('{"thought": "Hm.", ' + CALL[1:], "could not be read"),
        (CALL[:-1], "could not be read"),
        (CALL.replace('"', "'"), "could not be read"),
        ('<tool_call>lookup(key="a")</tool_call>', "could not be read"),
        ("<tool_call>" + "[" * 100_000, "could not be read"),
    ],
    ids=lambda value: value[:20],
)
async def test_what_only_looks_like_a_call_is_broken_and_leaves_the_text(lab, text, problem):
    reply = await lab.agent(CHAT, text).step()
    (call,) = reply.calls
    kept = "Now I look." if "```" in text else ""  # A call in a code block may be an example.
    assert (reply.text, call.broken) == (kept, True) and problem in call.problem
    assert json.loads(call.arguments) == ({"key": "a"} if "among" in problem else {})


@pytest.mark.parametrize(
    ("model", "keys", "read"),
    [
        ("lab/m", {"text_tool_calls": False}, False),
        ("openrouter/m", {}, False),
        ("openrouter/m", {"text_tool_calls": True}, True),
        ("llama/m", {}, True),
    ],
)
async def test_a_key_turns_it_off_and_the_hosted_presets_have_it_off(lab, model, keys, read):
    reply = await lab.agent(CHAT, CALL, model=model, **keys).step()
    assert (len(reply.calls), reply.text) == ((1, "") if read else (0, CALL))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<think>\nMaybe {no}.\n</think>\n\nYes.", "Yes."),
        (" <think></think><think>b</think> Yes, <think> is a tag.", "Yes, <think> is a tag."),
        ("<think>and never stops", ""),
    ],
)
async def test_think_blocks_are_neither_text_nor_streamed(lab, text, said):
    agent = lab.agent(CHAT, spelled(text))
    assert ((await agent.step()).text, "".join(agent.deltas)) == (said, said)


async def test_a_block_that_the_template_opened_is_dropped_and_from_then_on_not_streamed(lab):
    agent = lab.agent(CHAT, *[spelled("Hm.\n</think>\n\nYes.")] * 2, spelled("No."))
    assert (await agent.step()).text == "Yes."
    for said in ("Yes.", "No."):
        agent.deltas.clear()
        assert ((await agent.step()).text, "".join(agent.deltas)) == (said, said)


async def test_such_a_block_that_was_cut_off_is_no_text_either(lab):
    agent = lab.agent(CHAT, "Hm.</think>Yes.", Answer("On and on", stop="length"))
    assert [(await agent.step()).text for _ in range(2)] == ["Yes.", ""]


@pytest.mark.parametrize("arguments", ["null", "", '"{}"'])
async def test_no_arguments_may_be_written_in_several_ways(lab, arguments):
    (call,) = (await lab.agent(CHAT, Answer(calls=[("note", arguments)])).step()).calls
    assert (call.arguments, call.broken) == ("{}", False)


async def test_the_last_call_of_a_cut_off_reply_is_broken_though_it_parses(lab, api, stream):
    calls = [("note", {"key": "whole"}), ("note", {"key": "ha"})]
    reply = await lab.agent(api, Answer(calls=calls, stop="length"), stream=stream).step()
    assert [call.broken for call in reply.calls] == [False, True]
    reply = await lab.agent(api, Answer(CALL, stop="length"), stream=stream).step()
    assert [call.broken for call in reply.calls] == [True]


async def test_a_reply_that_used_its_whole_limit_counts_as_cut_whatever_the_server_says(lab):
    answer = Answer(calls=[("note", {"key": "ha"})])
    reply = await lab.agent(CHAT, answer).step(max_output_tokens=answer.tokens)
    assert (reply.stop, reply.calls[0].broken) == ("length", True)


async def test_of_interleaved_calls_any_may_be_the_cut_one(lab):
    pieces = [(0, "note", '{"key": "h'), (1, "note", '{"key": "b"}'), (0, None, 'a"}')]
    calls = [{"index": i, "function": {"name": n, "arguments": a}} for i, n, a in pieces]
    events = [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]
    answer = Answer(raw=[*events, {"choices": [{"finish_reason": "length"}]}, "[DONE]"])
    assert [call.broken for call in (await lab.agent(CHAT, answer).step()).calls] == [True, True]


async def served(api, *answers, tools='["lookup"]', stream=True, more=""):
    @tool(read_only=True)
    def lookup(key: str) -> str:
        """Look up."""
        return f"value of {key}"

    with ModelServer(script(*answers)) as server:
        config = {
            "default_model": "lab/m",
            "providers": {"lab": server.provider(api, stream=stream)},
        }
        async with World(config, tools=[lookup]) as world:
            text = f"[stages.a]\navailable_tools = {tools}\n{more}"
            run = await world.spawn(blueprint(text), "Go.", unattended=True)
            return await run.result(), server.seen


GROQ = {
    "error": {
        "message": "Failed to call a function.",
        "type": "invalid_request_error",
        "code": "tool_use_failed",
        "failed_generation": "<function=lookup{key: a}",
    }
}


def gemini(reason):
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 7}
    return Answer(raw=[{"candidates": [{"finishReason": reason}], "usageMetadata": usage}])


@pytest.mark.parametrize(
    ("api", "mistake", "told"),
    [
        (CHAT, Answer(raw=GROQ, status=400), "You wrote: <function=lookup{key: a}"),
        (CHAT, Answer(raw=[GROQ]), "Failed to call a function"),
        (CHAT, CALL[:-1], '"arguments": {'),
        (CHAT, CALL.replace("lookup", "look"), "look is not available"),
        ("gemini", gemini("UNEXPECTED_TOOL_CALL"), "not available"),
        ("gemini", gemini("MALFORMED_FUNCTION_CALL"), "malformed"),
    ],
)
async def test_the_model_is_told_of_its_mistake_which_is_paid_for(api, mistake, told):
    result, seen = await served(api, mistake, CALL, "Found.")
    assert (result.status, result.output, result.usage.calls) == ("complete", "Found.", 3)
    assert result.usage.input_tokens > seen[1].tokens + seen[2].tokens
    assert told in seen[1].results[0] and "you can call: lookup" in seen[1].results[0]
    assert seen[2].results[1] == "value of a"


async def test_a_call_in_a_stage_without_tools_is_answered_with_a_request_for_text():
    result, seen = await served("gemini", gemini("UNEXPECTED_TOOL_CALL"), "Fine.", tools="[]")
    assert result.output == "Fine." and "answer in text" in seen[1].results[0]


async def test_a_model_that_never_writes_a_usable_call_fails_with_no_output():
    result, seen = await served(CHAT, *[CALL[:-1]] * 4)
    assert (result.status, result.output, len(seen)) == ("failed", "", 4)
    assert "could not be read" in result.error


async def test_an_example_that_the_model_insists_on_is_its_answer_with_a_warning():
    text = f"You would send:\n```json\n{CALL}\n```"
    result, seen = await served(CHAT, text, text)
    assert (result.output, len(seen)) == (text, 2) and "not run" in result.warnings[0]


async def test_a_call_written_as_text_passes_the_gates():
    _, seen = await served(CHAT, CALL, "No.", more='tool_permissions.lookup = "deny"')
    assert "denied" in seen[1].results[0]


async def test_thinking_that_used_the_whole_limit_is_asked_for_an_answer():
    model = ScriptedModel([Reply("<think>On and on", stop="length"), "Yes."])
    async with World({"default_model": "own/m"}, providers={"own": model}) as world:
        result = await (await world.spawn(blueprint("[stages.a]"), "Go.")).result()
    assert result.output == "Yes." and "Think less" in model.requests[1].messages[-1].text
