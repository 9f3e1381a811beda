"""Patterns, deferred tools and the search for them."""

import pytest

from support.staging import last, stage_with, tool_names
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork import BlueprintError, events, tool
from tickwork.systems.tools.tool_search import overview
from tickwork.testing import call, replay

FILLER = "It covers one account, month by month. " * 8


def report(number, filler=FILLER, **options):
    def fetch(account: str) -> str:
        return f"REPORT-{number}"

    about = f"Fetch the topic{number:03} report. {filler}"
    return tool(fetch, name=f"crm_{number:03}", description=about, **options)


CATALOG = [report(number) for number in range(200)]


def search(query):
    return call("search_tools", query=query)


async def test_a_pattern_offers_the_hosts_tools_and_never_a_built_in_one(tmp_path):
    played = await play(stage_with("*"), ["Done."], world={"tools": CATALOG[:2]}, workdir=tmp_path)
    assert tool_names(played.requests[0]) == ["crm_000", "crm_001", "recall"]
    played = await play(stage_with("read_*"), ["Done."], workdir=tmp_path)
    assert "a built-in tool must be named" in played.result.warnings[0]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (stage_with("erp_*"), r"no tool matches 'erp_\*'"),
        (stage_with("crm_*", more='deferred_tools = ["erp_*"]'), r"no tool matches 'erp_\*'"),
        (
            stage_with("crm_000", more='deferred_tools = ["crm_001"]'),
            "must also be in available_tools",
        ),
    ],
)
async def test_a_name_or_pattern_that_can_have_no_effect_is_refused(source, problem):
    with pytest.raises(BlueprintError, match=problem):
        await play(source, [], world={"tools": CATALOG[:2]})


@pytest.mark.parametrize(
    ("count", "window", "more", "defined"),
    [
        (40, 200_000, "", 42),
        (200, 200_000, "", 3),
        (40, 32_000, "", 3),
        (4, 4000, "", 6),
        (200, 200_000, "deferred_tools = []", 202),
        (4, 200_000, 'deferred_tools = ["crm_00[01]", "context_read"]', 4),
    ],
)
async def test_tools_are_deferred_once_they_are_dear_or_when_asked(count, window, more, defined):
    source = stage_with("crm_*", "context_read", more=more)
    played = await play(source, ["Done."], window=window, world={"tools": CATALOG[:count]})
    [request] = played.requests
    assert len(request.tools) == defined
    assert (
        ("search_tools" in tool_names(request)) == ("search_tools" in request.text) == (defined < 5)
    )


async def test_a_found_tool_stays_defined_across_a_restart_a_fork_and_a_replay(tmp_path):
    tools = [*CATALOG, report(777, permission="ask")]
    script = [search("topic777"), call("crm_777", account="a"), last, last]
    model = StrictModel(script)
    options = {"tools": tools, "store": tmp_path / "runs.db"}
    async with world_for(model, **options) as world:
        run = await world.spawn(blueprint(stage_with("crm_*")), "Go.")
        [question] = (await run.result()).questions
    async with world_for(model, **options) as world:
        run = await world.get(run.id)
        await run.answer(question.id, "yes")
        assert (await run.result()).output == "REPORT-777"
        (tmp_path / "run.jsonl").write_bytes(await run.recording())
        fork = await run.fork(3)
        await fork.resume()
        assert (await fork.result()).output == "REPORT-777"
    first, found, resumed, forked = model.requests
    assert "crm_* (201 tools)" in first.text and first.tokens < 500
    assert (
        tool_names(found)
        == tool_names(resumed)
        == tool_names(forked)
        == [*tool_names(first), "crm_777"]
    )
    assert replay(tmp_path / "run.jsonl").output == "REPORT-777"


async def test_a_deferred_tool_can_be_called_without_a_search_but_only_in_its_stage():
    first = stage_with("crm_*", more="transitions.t = {}")
    source = f'{first}[stages.t]\navailable_tools = ["crm_001"]\nnudge.max = 0'
    use = call("crm_005", account="a")
    script = [call("crm_005"), use, search("topic005"), "Next.", use, last]
    played = await play(source, script, "word " * 5000, world={"tools": CATALOG})
    assert played.requests[1].allowed == ("recall", "search_tools")
    assert "do not fit crm_005" in last(played.requests[1])
    assert last(played.requests[2]) == "REPORT-5"
    assert "crm_005 is not available" in played.result.output


async def test_a_script_can_call_a_deferred_tool_but_not_a_denied_one():
    code = "print(await crm_005('a'))\nawait call_tool('crm_006', {'account': 'a'})"
    script = [call("run_code", code=code), last]
    source = stage_with("crm_*", "run_code")
    played = await play(source, script, world={"tools": CATALOG}, deny=["crm_006"])
    assert played.result.output.startswith("REPORT-5")
    assert "crm_006 is not available" in played.result.output


def named(name, about="Does a thing.", **parameters):
    made = tool(lambda: "", name=name, description=about)
    made.spec.schema["properties"] = parameters
    return made


OFFICE = [
    named("mail__sendMessage", "Send an email to some people.", cc={"description": "Recipients"}),
    named("mail__list", "List the messages that were sent, so that one can be sent again."),
    named("tracker__create_issue", "Open a ticket.", priority={"enum": ["urgent", "low"]}),
    named("tracker__create_issue_comment", "Create a comment on an issue."),
    named("store__put", "文件を保存する", bucket={"type": "string"}),
    *CATALOG[:20],
]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("sending messages", "mail__sendMessage"),
        ("recipient", "mail__sendMessage"),
        ("tracker__create_issue", "tracker__create_issue"),
        ("URGENT", "tracker__create_issue"),
        ("comment on the issues", "tracker__create_issue_comment"),
        ("bucket", "store__put"),
        ("保存", "store__put"),
        ("the report on topic013", "crm_013"),
    ],
)
async def test_a_search_matches_names_descriptions_and_parameters(query, best):
    source = stage_with("*", more='deferred_tools = ["*"]')
    played = await play(source, [search(query), last], world={"tools": OFFICE})
    found = [line.split()[1].rstrip(":") for line in played.result.output.splitlines()[1:]]
    assert found[0] == best and len(found) <= 5
    assert tool_names(played.requests[1])[2:] == found


async def test_a_search_that_finds_nothing_says_what_there_is():
    many = [named(f"git__{verb}_{n}_branch") for verb in ("list", "merge") for n in range(60)]
    source = stage_with("*", more='deferred_tools = ["*"]')
    played = await play(source, [search(" "), search("zebra"), last], world={"tools": many})
    assert played.requests[1].messages[-1].is_error
    assert "git__* (120 tools: branch, list, merge)" in played.result.output


async def test_found_tools_never_fill_a_small_window():
    tools = [*CATALOG, report(999, "word " * 3000)]
    script = [*(search(f"topic0{tens}") for tens in range(10)), search("topic999"), last]
    played = await play(stage_with("crm_*"), script, window=8000, world={"tools": tools})
    defined = tool_names(played.requests[-1])
    assert "crm_090" in defined and "crm_000" not in defined and "crm_999" not in defined
    assert "does not fit your context. Arguments: account" in played.result.output


async def test_a_hosts_own_search_tools_wins_and_nothing_is_deferred():
    own = tool(lambda: "MINE", name="search_tools", description="Search the tool shed.")
    world = {"tools": [*CATALOG, own]}
    played = await play(
        stage_with("crm_*", "search_tools"), [call("search_tools"), last], world=world
    )
    assert played.result.output == "MINE" and len(played.requests[0].tools) == 202
    assert not any(isinstance(event, events.ToolsFound) for event in played.events)


def test_an_overview_gives_one_form_of_each_word():
    names = [f"crm__{verb}_{noun}" for verb in ("get", "list") for noun in ("deal", "deals")]
    many = [f"{name}_{number}" for name in names for number in range(30)]
    assert overview(many) == "crm__* (120 tools: deal, get, list)"
