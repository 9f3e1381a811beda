"""Tools that join a prompt later keep its cache, on the APIs that allow it."""

import json
from itertools import pairwise

import pytest
from pydantic import TypeAdapter

from support.model_server import Answer, call
from support.worlds import blueprint
from tickwork import ContextWindow, World, events, tool
from tickwork.components.inference import Block
from tickwork.testing import replay

CLAUDE = "lab/claude-sonnet-5-6"
GPT = "openai/gpt-6.2-sol"
LONG = "A rule that every stage follows. " * 900
TOOLS = [
    tool(lambda: "fine", name=name, description=f"The {name} tool.", read_only=True)
    for name in ("look", "edit", "stamp", "seal")
]
STAGES = """
    [stages.plan]
    available_tools = ["look", "stamp", "seal"]
    deferred_tools = ["s*"]
    transitions.work = {}
    [stages.work]
    available_tools = ["edit", "ask_user_text"]
    transitions.check = {}
    [stages.check]
    available_tools = ["look", "stamp", "seal"]
    deferred_tools = ["s*"]
"""
SCRIPT = [
    call("search_tools", query="stamp"),
    call("stamp"),
    "Planned.",
    call("ask_user_text", prompt="Go on?"),
    "Worked.",
    call("search_tools", query="seal"),
    call("seal"),
    "Checked.",
]


async def staged(server, api, model, folder):
    """Run the stages with a restart halfway, and return why the prompt was built each time."""
    config = {"providers": {model.partition("/")[0]: server.provider(api, api_key_env="LAB_KEY")}}
    async with World(config, TOOLS, store=folder / "runs.db") as world:
        run = await world.spawn(blueprint(STAGES), LONG, model=model)
        [question] = (await run.result()).questions
    async with World(config, TOOLS, store=folder / "runs.db") as world:
        run = await world.get(run.id)
        await run.answer(question.id, "Yes.")
        assert (await run.result()).output == "Checked."
        history = await run.history()
        (folder / "run.jsonl").write_bytes(await run.recording())
    assert replay(folder / "run.jsonl").output == "Checked."
    return [event.reason for event in history if isinstance(event, events.SnapshotTaken)]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("LAB_KEY", "unused")


def offered(seen):
    return " ".join(sorted(set(seen.tools) - {"recall", "search_tools", "ask_user_text"}))


EXPECTED = ["look", *["look stamp"] * 2, "edit", "edit", "look stamp", *["look seal stamp"] * 2]


@pytest.mark.parametrize(("api", "model"), [("anthropic", CLAUDE), ("openai-responses", GPT)])
async def test_searches_and_stages_add_tools_to_one_cached_prompt(lab, api, model, tmp_path):
    from anthropic.types.beta import BetaMessageParam
    from openai.types.responses.response_input_param import AdditionalTools

    server = lab.server(*SCRIPT)
    assert await staged(server, api, model, tmp_path) == ["stage entry"]
    assert list(map(offered, server.seen)) == EXPECTED
    for earlier, later in pairwise(server.seen):
        assert later.cache_read == earlier.tokens
        assert later.body.get("prompt_cache_key") == earlier.body.get("prompt_cache_key")
    body = server.seen[-1].body
    messages = TypeAdapter(BetaMessageParam)
    additions = TypeAdapter(AdditionalTools)
    for message in body.get("messages", ()):
        for block in message["content"]:  # The SDK's type drops the schema's other keywords.
            if "definition" in block.get("tool", ()):
                block["tool"]["definition"]["input_schema"].pop("additionalProperties")
        checked = messages.validate_python(message)
        assert list(checked["content"]) == message["content"]
    for item in body.get("input", ()):
        if item.get("type") == "additional_tools":
            checked = additions.validate_python(item)
            assert list(checked["tools"]) == item["tools"]


@pytest.mark.parametrize(
    ("api", "model"),
    [("openai-chat", GPT), ("openai-responses", "openai/gpt-5.5"), ("gemini", "lab/gemini-4-neon")],
)
async def test_other_apis_get_a_new_list_of_tools(lab, api, model, tmp_path):
    server = lab.server(*SCRIPT)
    assert "tools changed" in await staged(server, api, model, tmp_path)
    assert list(map(offered, server.seen)) == EXPECTED


@pytest.mark.parametrize(
    ("api", "model", "refused"),
    [("anthropic", CLAUDE, "tool_definition"), ("openai-responses", GPT, "additional_tools")],
)
async def test_a_server_that_refuses_added_tools_gets_them_in_the_list(
    lab, api, model, refused, tmp_path
):
    script = iter(SCRIPT)

    def policy(seen):
        if refused in json.dumps(seen.body):
            return Answer(f"Unknown type {refused}.", status=400)
        answer = next(script)
        return (
            Answer(answer, think=False)
            if isinstance(answer, str)
            else Answer(calls=answer.calls, think=False)
        )

    server = lab.server(policy=policy)
    await staged(server, api, model, tmp_path)
    accepted = [seen for seen in server.seen if refused not in json.dumps(seen.body)]
    assert list(map(offered, accepted)) == EXPECTED


async def test_claude_does_not_see_a_listed_tool_before_its_stage(lab):
    agent = lab.agent("anthropic", "ok", "ok", model=CLAUDE)
    await agent.step(LONG, allowed=("lookup",), ahead=("note",), tokens=9000)
    agent.entries.pop()
    agent.add("user", "Stage write begins.", note="stage", tools=("note",))
    await agent.step(LONG, allowed=("note",), ahead=("note",), tokens=9000)
    before, after = agent.server.seen
    assert (before.tools, after.tools) == (["lookup"], ["note"])


async def test_a_stage_that_changes_many_tools_stays_within_the_caches_lookback(lab):
    agent = lab.agent("anthropic", call("note", key="a"), "ok", model=CLAUDE)
    agent.system = tuple(Block(f"{number} {LONG}", cache=True) for number in range(3))
    many = tuple(tool(lambda: "", name=f"t{n}", description="Act.").spec for n in range(25))
    agent.tools = (*agent.tools, *many)
    await agent.step(LONG, tokens=9000)
    agent.add("user", "Stage write begins.", note="stage", tools=("note",))
    await agent.step(allowed=("note",), tokens=9000)
    before, after = agent.server.seen
    assert (after.tools, after.cache_read) == (["note"], before.tokens)


DEFERRED_LATER = """
    [stages.first]
    available_tools = ["look", "edit"]
    transitions.second = {}
    [stages.second]
    available_tools = ["look", "edit", "stamp"]
    deferred_tools = ["edit", "stamp"]
    transitions.third = {}
    [stages.third]
    available_tools = ["look"]
"""


@pytest.mark.parametrize("rebuilds", [False, True])
@pytest.mark.parametrize(("api", "model"), [("anthropic", CLAUDE), ("openai-responses", GPT)])
async def test_a_search_brings_back_a_tool_that_a_stage_took_away(lab, api, model, rebuilds):
    searches = [call("search_tools", query=name) for name in ("edit", "stamp")]
    server = lab.server(call("edit"), "One.", *searches, call("edit"), "Two.", call("look"), ".")
    config = {"providers": {model.partition("/")[0]: server.provider(api, api_key_env="LAB_KEY")}}

    def rebuild_once_both_are_found(tick):
        for agent, window in tick.query(ContextWindow):
            if rebuilds and agent.replies == 4 and window.prompt.added:
                window.prompt.void = "pressure"

    async with World(config, TOOLS) as world:
        world.add_system(rebuild_once_both_are_found, phase="assemble")
        result = await (await world.spawn(blueprint(DEFERRED_LATER), LONG, model=model)).result()
    assert result.output == "."
    found = ["edit look", *["edit look stamp"] * 2]
    assert list(map(offered, server.seen)) == [*["edit look"] * 2, "look", *found, "look", "look"]
    misses = [later.cache_read < earlier.tokens for earlier, later in pairwise(server.seen)]
    assert sum(misses) == rebuilds
