"""A stage change reaches each model in a form that it takes, and only ever appends."""

import json
from itertools import pairwise

import pytest
from pydantic import TypeAdapter

from support.model_server import Answer, call
from support.worlds import blueprint
from tickwork import World, tool
from tickwork.components.inference import Block, ProviderError

CLAUDE, GPT = "lab/claude-sonnet-5-6", "openai/gpt-6.2-sol"
LONG = "A rule that every stage follows. " * 300


async def turn(agent, allowed=None):
    """Like a step, but nothing is added after a reply of plain text."""
    reply = await agent.step(LONG, allowed=allowed, tokens=9000)
    if not reply.calls:
        agent.entries.pop()


def enter(agent, name, *tools):
    agent.add("user", f"Stage {name} begins.", note="stage", tools=tools)
    return tools


def roles(seen):
    return [message["role"] for message in seen.body["messages"]]


async def staged_run(lab, api, model, restart=False):
    """Stages begin after text, after results, before a person's words and after each other."""
    agent = lab.agent(api, "planned", call("note", key="a"), *["ok"] * 4, model=model)
    agent.system = (Block(LONG, cache=True),)
    await turn(agent)
    await turn(agent, enter(agent, "write", "note"))
    enter(agent, "read", "lookup")
    await agent.gateway.complete(agent.request(allowed=("lookup",), tokens=9000))  # a lost reply
    agent.memo = {} if restart else agent.memo
    agent.add("user", "Are you there?")
    await turn(agent, ("lookup",))
    enter(agent, "skipped")
    enter(agent, "all", "lookup", "note")
    await turn(agent)
    return agent.server.seen


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("api", "model", "kind"),
    [
        ("anthropic", CLAUDE, "system"),
        ("anthropic", "lab/global.anthropic.claude-opus-5-6", "system"),
        ("anthropic", "lab/claude-sonnet-5", "user"),
        ("anthropic", "lab/claude-sonnet-5-5", "user"),
        ("anthropic", "lab/claude-haiku-5-5", "user"),
        ("anthropic", "lab/claude-sonnet-5-20260601", "user"),
        ("anthropic", "lab/unknown", "user"),
        ("openai-responses", GPT, "system"),
        ("openai-chat", GPT, "system"),
        ("openai-chat", "openai/qwen", "user"),
        ("openai-chat", "lab/anthropic/claude-sonnet-5.5", "user"),
        ("gemini", "lab/gemini-4-neon", "user"),
    ],
)
async def test_every_request_extends_the_last(lab, api, model, kind, restart):
    seen = await staged_run(lab, api, model, restart)
    assert {item.kind for item in seen[-1].items if item.text.startswith("Stage ")} == {kind}
    assert [later.cache_read for later in seen[1:]] == [earlier.tokens for earlier in seen[:-1]]
    for earlier, later in pairwise([(i.kind, i.text) for i in one.items] for one in seen):
        assert later[: len(earlier)] == earlier


async def test_claude_has_its_tools_removed_and_added(lab):
    from anthropic.types.beta import BetaMessageParam

    seen = await staged_run(lab, "anthropic", CLAUDE)
    both = ["lookup", "note"]
    assert [one.tools for one in seen] == [both, ["note"], ["lookup"], ["lookup"], both]
    assert not any("tool_choice" in one.body for one in seen)
    assert roles(seen[1]) == ["user", "assistant", "user", "system"]
    adapter = TypeAdapter(BetaMessageParam)
    for message in seen[-1].body["messages"]:
        assert list(adapter.validate_python(message)["content"]) == message["content"]


async def test_openai_gets_a_developer_message(lab):
    seen = await staged_run(lab, "openai-responses", GPT)
    assert seen[1].body["input"][-1] == {"role": "developer", "content": "Stage write begins."}
    assert seen[1].tools == ["note"]


@pytest.mark.parametrize("allowed", [None, ("lookup",)])
async def test_a_tool_that_may_be_called_is_never_removed(lab, allowed):
    agent = lab.agent("anthropic", "ok", model=CLAUDE)
    enter(agent, "announced before its tools changed", "note", "gone")
    await turn(agent, allowed)
    assert agent.server.seen[0].tools == ["lookup", "note"]


@pytest.mark.parametrize(
    ("api", "model", "refused", "kept", "tries"),
    [
        ("anthropic", CLAUDE, "tool_removal", '"role": "system"', 4),
        ("anthropic", CLAUDE, "anthropic-beta", '"role": "system"', 4),
        ("anthropic", CLAUDE, "inline-tools", "tool_removal", 3),
        ("anthropic", CLAUDE, '"role": "system"', "Stage write", 5),
        ("openai-responses", GPT, "allowed_tools", '"developer", "content": "Stage', 4),
        ("openai-responses", GPT, '"developer", "content": "Stage', "Stage write", 5),
        ("openai-chat", "lab/m", "allowed_tools", "Stage write", 2),
        ("gemini", "lab/m", "VALIDATED", "Stage write", 2),
    ],
)
async def test_what_a_server_refuses_in_any_words_is_not_sent_again(
    lab, api, model, refused, kept, tries
):
    def policy(seen):
        sent = json.dumps([seen.body, seen.headers])
        return Answer("Bad request.", status=400) if refused in sent else "ok"

    agent = lab.agent(api, policy=policy, model=model)
    agent.add("user", LONG)
    await turn(agent, enter(agent, "write", "note"))
    assert len(agent.server.seen) == tries
    await turn(agent, enter(agent, "read", "lookup"))
    *_, accepted, last = agent.server.seen
    assert len(agent.server.seen) == tries + 1 and not agent.retries
    assert kept in json.dumps(last.body) and last.cache_read == accepted.tokens
    assert ("summar" in json.dumps(last.body)) == (model in (CLAUDE, GPT))


async def test_an_error_with_another_cause_turns_nothing_off(lab):
    agent = lab.agent("anthropic", *[Answer("Not that.", status=400)] * 5, "ok", model=CLAUDE)
    allowed = enter(agent, "write", "note")
    with pytest.raises(ProviderError, match="Not that"):
        await turn(agent, allowed)
    await turn(agent, allowed)
    assert agent.server.seen[-1].tools == ["note"]


async def test_a_whole_run_on_claude_changes_stage_within_one_cached_prompt(lab):
    @tool(read_only=True)
    def read() -> str:
        """Read the rules."""
        return "No rules."

    @tool(read_only=True)
    def check() -> str:
        """Check the plan."""
        return "fine"

    stages = """
        [stages.plan]
        system_prompt = "Make a plan."
        available_tools = ["read"]
        [stages.plan.transitions.review]
        [stages.review]
        system_prompt = "Review the plan."
        available_tools = ["check"]
    """
    server = lab.server(call("read"), "A plan.", call("check"), "Approved.")
    async with World({"providers": {"lab": server.provider("anthropic")}}, [read, check]) as world:
        result = await (await world.spawn(blueprint(stages), LONG * 3, model=CLAUDE)).result()
    _, planned, entered, last = server.seen
    assert (result.output, sorted(entered.tools)) == ("Approved.", ["check", "recall"])
    assert entered.items[-1].kind == "system" and "Review the plan." in entered.items[-1].text
    assert (entered.cache_read, last.cache_read) == (planned.tokens, entered.tokens)
