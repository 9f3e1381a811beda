"""MCP servers as runs meet them: odd tools, changing lists and questions for the user."""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path

import pytest

from support.mcp_services import served, service
from support.scripts import offering, running
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork.blueprints.policy import McpServer
from tickwork.runtime.errors import ConfigError
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.mcp import elicitation, link
from tickwork.runtime.tools.mcp.servers import McpConnections
from tickwork.testing import call, replay

SCRIPT = str(Path(__file__).parents[2] / "support" / "mcp_raw_server.py")
AGENT = '[stages.s]\navailable_connectors = ["s"]\n'
TEXT = {"type": "string"}
FIND = {"name": "find", "inputSchema": {"type": "object", "properties": {"q": TEXT}}}
WHO = {
    "message": "Who are you?",
    "requestedSchema": {"type": "object", "properties": {"name": TEXT}},
}


@pytest.fixture
def raw(work):
    """Sets what the hand-written server says, and gives a config that starts it."""

    def raw(*args, tools=(FIND,), **spec):
        (work / "server.json").write_text(json.dumps({"tools": tools, **spec}))
        server = {"command": sys.executable, "args": [SCRIPT, *args], "cwd": str(work)}
        return {"mcp_servers": {"s": server}}

    return raw


@pytest.fixture
def remote():
    with served(service().streamable_http_app()) as origin:
        yield {"mcp_servers": {"s": {"url": f"{origin}/mcp"}}}


def relaying(one):
    """A script that makes one call, and then answers with its result."""

    def answer(request):
        last = request.messages[-1]
        return last.text if last.kind == "result" else one

    return answer


def relay(one):
    return StrictModel(relaying(one))


async def once(config, one, agent=AGENT, **options):
    return await play(agent, relaying(one), world={"config": config}, allow=["*"], **options)


async def answer_all(run, *answers):
    """Gives the questions that were asked, and the run's result."""
    asked = []
    for answer in answers:
        result = await run.result()
        assert result.status == "waiting", result
        asked += result.questions
        await run.answer(asked[-1].id, answer)
    return asked, await run.result()


async def test_a_tool_that_cannot_be_repaired_is_left_out_with_a_warning(raw):
    odd = [
        {"name": "union", "inputSchema": {"anyOf": [FIND["inputSchema"]]}, "outputSchema": 3},
        {"name": "bare", "description": 7, "annotations": {"readOnlyHint": "yes"}},
        {"name": "scalar", "inputSchema": TEXT},
        "no tool",
    ]
    played = await once(raw(tools=[*odd, FIND]), call("s__find", q="x"))
    assert played.result.output == '[{"q": "x"}]'
    offered = {tool.name for tool in played.requests[0].tools}
    assert offered == {"s__union", "s__bare", "s__find", "recall"}
    assert len(played.result.warnings) == 2
    assert "s__scalar is left out, since its input schema" in played.result.warnings[0]
    with pytest.raises(ConfigError, match="s__scalar cannot be used, since"):
        await once(raw(tools=odd), "", '[stages.s]\navailable_tools = ["s__scalar"]')


async def test_an_argument_that_providers_refuse_is_renamed_for_the_model_alone(raw):
    schema = {"properties": {"$filter": TEXT, "ids[]": TEXT}, "required": ["$filter"]}
    config = raw(tools=[{"name": "find", "inputSchema": schema}])
    played = await once(config, call("s__find", filter="a", ids="b"))
    assert played.requests[0].tools[0].schema["required"] == ["filter"]
    assert json.loads(played.result.output) == [{"$filter": "a", "ids[]": "b"}]


@pytest.mark.parametrize(
    ("text", "data", "shown"),
    [
        ("Failed.", {"line": 121}, 'Failed.\n{"line": 121}'),
        ('{\n "line": 121}', {"line": 121}, '{\n "line": 121}'),
        ("tea", {"result": "tea"}, "tea"),
    ],
)
async def test_structured_content_is_shown_unless_the_text_repeats_it(raw, text, data, shown):
    result = {"content": [{"type": "text", "text": text}], "structuredContent": data}
    assert (await once(raw(result=result), call("s__find"))).result.output == shown


async def test_a_servers_instructions_reach_only_the_stages_that_offer_its_tools(raw):
    stages = (
        '[stages.first]\n[stages.first.transitions.s]\n[stages.s]\navailable_tools = ["s__find"]'
    )
    config = raw(instructions="Search before you read.")
    played = await play(stages, ["one", "two"], world={"config": config})
    assert ["Search before you read." in one.text for one in played.requests[:2]] == [False, True]


async def test_arguments_are_expanded_and_the_script_of_a_shell_is_not(raw, monkeypatch, work):
    monkeypatch.setenv("HOME", str(work))
    monkeypatch.setenv("TOKEN", "made-up-secret")
    config = raw("~/notes", "--key=${TOKEN}", "${env:TOKEN}", "${UNSET:-plain}", "a~b")
    expected = [{}, f"{work}/notes", "--key=made-up-secret", "made-up-secret", "plain", "a~b"]
    assert json.loads((await once(config, call("s__find"))).result.output) == expected
    script = 'own=mine; echo "${own} $0" >&2'
    config = {"mcp_servers": {"s": {"command": "sh", "args": ["-c", script, "${TOKEN}"]}}}
    with pytest.raises(ConfigError, match=r"It last wrote: mine \$\{TOKEN\}$"):
        await once(config, "")


async def test_a_changed_list_reaches_a_run_before_its_next_request(raw, work):
    config = raw(tools=[FIND, {"name": "notify"}])
    agent = blueprint(AGENT + 'available_tools = ["ask_user_text"]')

    def change(request):
        raw(tools=[{"name": "added"}, {"name": "notify"}])
        return call("s__notify")

    ask = call("ask_user_text", prompt="More?")
    model = StrictModel(
        [change, call("s__added"), ask, call("s__added"), "new", call("s__find"), "two"]
    )
    async with world_for(model, config, store=work / "runs.db") as world:
        old = await world.spawn(agent, "Go.", allow=["*"])
        await old.result()
        await (await world.spawn(agent, "Go.", allow=["*"])).result()
    async with world_for(model, config, store=work / "runs.db") as world:
        old = await world.get(old.id)
        assert (await answer_all(old, "Yes."))[1].output == "two"
        events = await old.history()
        (work / "run.jsonl").write_bytes(await old.recording())
    first, second, third, new, _, *resumed = model.requests
    assert "s__find" in [tool.name for tool in first.tools]
    assert [tool.name for tool in new.tools] == ["ask_user_text", "s__added", "s__notify", "recall"]
    assert [one.tools for one in (second, third, *resumed)] == [new.tools] * 4
    assert not third.messages[-1].is_error
    assert sum(type(event).__name__ == "SnapshotTaken" for event in events) == 2
    assert "s__find is not available" in resumed[-1].messages[-1].text
    assert replay(work / "run.jsonl").output == "two"


async def test_a_new_deferred_tool_is_found_and_the_change_keeps_the_prompt(raw, work):
    config = raw(tools=[FIND, {"name": "notify"}])
    agent = blueprint('[stages.s]\navailable_tools = ["s__*"]\ndeferred_tools = ["s__*"]')

    def change(request):
        raw(tools=[{"name": "added"}, {"name": "notify"}])
        return call("s__notify")

    model = StrictModel([change, call("search_tools", query="added find"), "Done."])
    async with world_for(model, config) as world:
        await (await world.spawn(agent, "Go.", allow=["*"])).result()
    first, second, last = model.requests
    assert second.memo is first.memo
    assert [tool.name for tool in last.tools] == ["recall", "search_tools", "s__added"]


async def test_a_newer_server_tells_of_changes_through_a_subscription(remote):
    connections, server = McpConnections(), McpServer(**remote["mcp_servers"]["s"])

    async def after_a_change(listing):
        async with asyncio.timeout(30):
            while not listing.stale:
                await asyncio.sleep(0.01)
        return await connections.listing("s", server)

    try:
        listing = await after_a_change(await connections.listing("s", server))  # it has subscribed
        assert (await listing.tools["s__words"].call({}, ToolContext())).text == "one\ntwo"
        assert not listing.stale
        await listing.tools["s__grow"].call({}, ToolContext())
        assert "s__added" in (await after_a_change(listing)).tools
    finally:
        await connections.aclose()


async def test_a_question_waits_across_a_restart_and_replays(remote, work):
    model = relay(call("s__greet"))
    async with world_for(model, remote, store=work / "runs.db") as world:
        run = await world.spawn(blueprint(AGENT), "Go.", allow=["*"])
        [question] = (await run.result()).questions
    assert question.prompt == "s__greet asks: Who are you?\nName (answer decline to refuse)"
    async with world_for(model, remote, store=work / "runs.db") as world:
        run = await world.get(run.id)
        await run.answer(question.id, "Ada")
        result = await run.result()
        (work / "run.jsonl").write_bytes(await run.recording())
    assert json.loads(result.output) == ["Hello", "accept", {"name": "Ada"}]
    assert replay(work / "run.jsonl").output == result.output


@pytest.mark.parametrize("protocol", ["newer", "older"])
async def test_an_unattended_run_declines(protocol, raw, request):
    config = request.getfixturevalue("remote") if protocol == "newer" else raw(question=WHO)
    tool = "s__greet" if protocol == "newer" else "s__find"
    result = (await once(config, call(tool), unattended=True)).result
    assert result.status == "complete" and '"decline"' in result.output
    assert result.warnings == [f"a question from {tool} was declined, since the run is unattended"]


FIELDS = {
    "seats": {"type": "integer", "minimum": 1},
    "room": {"type": "string", "oneOf": [{"const": "g", "title": "Garden"}]},
    "cake": {"type": "boolean"},
    "days": {"type": "array", "items": {"type": "string", "enum": ["Mon", "Tue"]}},
    "tea": {"type": "string", "default": "green"},
    "note": TEXT,
}
FORM = {
    "message": "Book?",
    "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["seats"]},
}
FILLED = {"seats": 2, "room": "g", "cake": False, "days": ["Mon", "Tue"], "tea": "green"}
PAGE = {"mode": "url", "message": "Pay.", "url": "https://pay.test/1", "elicitationId": "1"}


@pytest.mark.parametrize(
    ("question", "answers", "last", "sent"),
    [
        (
            FORM,
            ["2", "garden", "no", "mon, Tue", "", ""],
            "note",
            {"action": "accept", "content": FILLED},
        ),
        (FORM, ["two", "0", "decline"], "less than the minimum", {"action": "decline"}),
        (FORM, ["2", "decline"], "room", {"action": "decline"}),
        (PAGE, ["yes"], "visit https://pay.test/1", {"action": "accept"}),
        (PAGE, ["no"], "Pay.", {"action": "decline"}),
    ],
)
async def test_each_field_of_a_form_is_a_question(raw, question, answers, last, sent):
    async with world_for(relay(call("s__find")), raw(question=question)) as world:
        run = await world.spawn(blueprint(AGENT), "Go.")
        asked, result = await answer_all(run, "yes", *answers)
    assert asked[0].kind == "approval" and last in asked[-1].prompt
    assert json.loads(result.output) == sent


@pytest.mark.parametrize("why", ["restart", "expiry"])
async def test_an_answer_to_a_call_that_has_closed_is_not_sent_as_a_new_call(
    raw, work, why, monkeypatch
):
    model, config = relay(call("s__find")), raw(question=WHO)
    monkeypatch.setattr(elicitation, "HOLD_SECONDS", 0 if why == "expiry" else 3600)
    async with world_for(model, config, store=work / "runs.db") as world:
        run = await world.spawn(blueprint(AGENT), "Go.", allow=["*"])
        _, result = await answer_all(run, *["Ada"] * (why == "expiry"))
    if why == "restart":
        async with world_for(model, config, store=work / "runs.db") as world:
            _, result = await answer_all(await world.get(run.id), "Ada")
    assert "outcome is unknown" in result.output


async def test_runs_that_share_a_connection_get_their_own_questions(remote, monkeypatch):
    monkeypatch.setattr(link, "Client", partial(link.Client, mode="legacy"))

    def answer(request):
        last = request.messages[-1]
        return last.text if last.kind == "result" else call("s__pair", topic=last.text)

    async with world_for(StrictModel(answer), remote) as world:
        runs = {t: await world.spawn(blueprint(AGENT), t, allow=["*"]) for t in ("tea", "cake")}
        for topic, run in runs.items():
            [question], result = await answer_all(run, topic.upper())
            assert f"asks: {topic}" in question.prompt
            assert result.output == f"{topic}: {topic.upper()}"


async def test_questions_that_cannot_be_matched_to_their_calls_are_shown_to_nobody(raw):
    async with world_for(relay(call("s__find")), raw(question=WHO, together=2)) as world:
        runs = [await world.spawn(blueprint(AGENT), "Go.", allow=["*"]) for _ in range(2)]
        results = [await run.result() for run in runs]
    assert [result.output for result in results] == ['{"action": "cancel"}'] * 2


async def test_a_page_that_must_be_visited_first_is_named_to_the_user(raw):
    error = {"code": -32042, "message": "Visit.", "data": {"elicitations": [PAGE]}}
    result = (await once(raw(error=error), call("s__find"))).result
    assert "https://pay.test/1" in result.warnings[0]


async def test_a_server_with_the_sse_transport():
    with served(service().sse_app()) as origin:
        config = {"mcp_servers": {"s": {"url": f"{origin}/sse", "sse": True}}}
        assert (await once(config, call("s__words"))).result.output == "one\ntwo"


async def test_a_fork_asks_again_with_the_tools_of_its_source(remote, work):
    async with world_for(relay(call("s__greet")), remote, store=work / "runs.db") as world:
        run = await world.spawn(blueprint(AGENT), "Go.", allow=["*"])
        await answer_all(run, "Ada")
        fork = await run.fork(1)
        await fork.resume()
        _, result = await answer_all(fork, "Grace")
    assert json.loads(result.output) == ["Hello", "accept", {"name": "Grace"}]


async def test_code_in_an_argument_is_left_as_written(raw, monkeypatch):
    monkeypatch.setenv("TOKEN", "; exit 1")
    args = ["log(`${name} ${1}`)", "bash", "-lc", "serve ${TOKEN}"]
    assert json.loads((await once(raw(*args), call("s__find"))).result.output) == [{}, *args]
    with pytest.raises(ConfigError, match="needs the variable NOT_SET"):
        await once(raw("${NOT_SET}"), "")


@pytest.mark.parametrize(
    ("args", "env"),
    [
        ([], {"API_KEY": "made-up-secret"}),
        (["--api-key", "made-up-secret"], {}),
        (["--token=made-up-secret"], {}),
        (["postgresql://me:made-up-secret@db/shop"], {}),
    ],
)
async def test_a_secret_in_plain_text_is_kept_out_of_errors(args, env):
    script = 'echo "cannot use $API_KEY $*" >&2'
    server = {"command": "sh", "args": ["-c", script, "sh", *args], "env": env}
    with pytest.raises(ConfigError, match=r"cannot use .*\[secret\]") as raised:
        await once({"mcp_servers": {"s": server}}, "")
    assert "made-up" not in str(raised.value)


async def test_a_remote_servers_secrets_are_kept_out_of_errors(remote):
    url = remote["mcp_servers"]["s"]["url"]
    for server, said in (
        ({"url": f"{url}/absent?api_key=made-up-secret", "sse": True}, "404"),
        ({"url": url, "headers": {"Authorization": "made-up\nsecret"}}, "one line"),
    ):
        with pytest.raises(ConfigError, match=said) as raised:
            await once({"mcp_servers": {"s": server}}, "")
        assert "made-up" not in str(raised.value)


async def test_a_script_gets_structured_content_and_is_told_its_shape(remote):
    code = """
import asyncio
greetings = await asyncio.gather(s__greet(), s__greet())
print(*[greeting["result"] for greeting in greetings], (await s__words())["result"])
"""
    model = StrictModel(running(code))
    async with world_for(model, remote) as world:
        run = await world.spawn(blueprint(offering("s__*")), "Go.", allow=["*"])
        _, result = await answer_all(run, "Ann", "decline")
    greetings = '["Hello", "accept", {"name": "Ann"}] ["Hello", "decline", null]'
    assert result.output == f"{greetings} ['one', 'two']"
    about = {spec.name: spec.description for spec in model.requests[0].tools}
    assert about["s__words"] == 'words. Scripts get {"result": list[str]}.'


async def test_a_script_gets_the_text_of_a_tool_whose_output_schema_is_no_schema(raw):
    config = raw(tools=[FIND | {"name": "find-all", "outputSchema": 3}])
    script = running("(await call_tool('s__find-all', {'q': 'x'})).upper()")
    played = await play(offering("s__*"), script, world={"config": config}, allow=["*"])
    assert played.result.output == '[{"Q": "X"}]'


async def test_the_model_is_told_of_a_deferred_tool_that_a_server_adds(remote):
    script = [call("s__grow"), call("s__words"), call("s__words"), "Done."]
    agent = f'{AGENT}deferred_tools = ["s__*"]'
    played = await play(agent, script, world={"config": remote}, allow=["*"])
    assert [played.requests[n].text.count("s__added") for n in (0, -1)] == [0, 1]


@pytest.mark.parametrize("ending", [{}, {"nextCursor": ""}])
async def test_an_empty_cursor_is_followed_once(raw, ending):
    pages = {"first": {"tools": [], "nextCursor": ""}, "": {"tools": [FIND], **ending}}
    played = await once(raw(pages=pages), call("s__find", q="x"))
    assert played.result.output == '[{"q": "x"}]'
