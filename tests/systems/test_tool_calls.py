"""Offer, schema and permission, and the tools that reach outside, through a whole run."""

import asyncio
import sys
from pathlib import Path

import pytest

from support.programs import missing
from support.staging import offered, results, warned
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork import ConfigError, UsageError, tool
from tickwork.blueprints.policy import Sandbox
from tickwork.runtime.config import Config
from tickwork.runtime.loading.programs import known_tools
from tickwork.runtime.tools.shell.sandbox import check_sandbox
from tickwork.testing import call

WORK = '[stages.work]\navailable_tools = ["read_file", "write_file", "shell"]\n'
WRITE = call("write_file", path="made", content="x")
SERVER = Path(__file__).parents[1] / "support" / "mcp_server.py"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def batch(work):
    """Make these calls in one reply. Gives their results and the run's."""

    async def run(text, calls, config=None, **options):
        played = await play(text, [calls, "ok"], workdir=work, world={"config": config}, **options)
        return results(played.requests[-1]), played.result

    return run


async def test_a_call_is_refused_at_the_first_gate_that_it_fails(batch, work):
    (work / "a").write_text("TEXT")
    calls = [call("edit_file"), call("nonesuch"), call("write_file", path=7), WRITE]
    text = WORK + 'tool_permissions.write_file = "deny"'
    said, result = await batch(text, [*calls, call("read_file", path="a")], allow=["*"])
    expected = ("not available", "not available", "do not fit", "denied", "TEXT")
    assert all(word in one for word, one in zip(expected, said, strict=True))
    assert not (work / "made").exists() and warned(result, "write_file", "denies")


@pytest.mark.parametrize(
    ("wanted", "config", "allow", "outcome"),
    [
        (None, None, [], "ask"),
        ("allow", None, [], "ask"),
        (None, None, ["shell"], "ask"),
        (None, None, ["write_file"], "allow"),
        ("ask", None, ["*"], "allow"),
        ("ask", "allow", [], "allow"),
        ("deny", "allow", ["write_file"], "deny"),
        ("allow", "deny", ["*"], "deny"),
    ],
)
async def test_only_the_user_lifts_ask_and_nothing_lifts_deny(
    batch, work, wanted, config, allow, outcome
):
    text = WORK + (f'[tool_permissions]\nwrite_file = "{wanted}"' if wanted else "")
    config = {"tool_permissions": {"write_file": config} if config else {}}
    _, result = await batch(text, [WRITE], config, allow=allow)
    assert result.status == ("waiting" if outcome == "ask" else "complete")
    assert (work / "made").exists() == (outcome == "allow")
    assert warned(result, "cannot allow write_file") == (wanted == "allow")


async def test_a_blueprint_can_tighten_a_tool_and_a_misspelt_allow_is_an_error(batch):
    _, result = await batch(
        WORK + 'tool_permissions.read_file = "ask"', [call("read_file", path="a")]
    )
    assert [question.tool for question in result.questions] == ["read_file"]
    with pytest.raises(UsageError, match="write_file"):
        await batch(WORK, [], allow=["write_fil"])


async def test_an_unattended_run_refuses_what_it_would_ask_and_names_the_flag(batch, work):
    (said,), result = await batch(WORK, [WRITE], unattended=True)
    assert "unattended" in said and not (work / "made").exists()
    assert result.status == "complete" and warned(result, "--allow write_file")


async def test_an_approval_covers_one_call_unless_it_is_for_always(work):
    model = StrictModel([[call("write_file", path=name, content="x") for name in "abcd"], "ok"])
    async with world_for(model) as world:
        run = await world.spawn(blueprint(WORK), "The task.", workdir=work)
        for name, answer in (("a", "yes"), ("b", "no: NOT B"), ("c", "always")):
            (question,) = (await run.result()).questions
            assert question.arguments["path"] == name
            await run.answer(question.id, answer)
        assert (await run.result()).output == "ok"
    assert sorted(path.name for path in work.iterdir()) == ["a", "c", "d"]
    assert "NOT B" in results(model.requests[1])[1]


async def test_a_run_with_no_workdir_has_no_file_or_shell_tools():
    played = await play(WORK, ["ok"])
    assert offered(played.requests[0]) == set() and warned(played.result, "no workdir")


async def test_reads_run_together_changes_alone_and_results_keep_their_order():
    log, both = [], asyncio.Barrier(2)

    @tool(read_only=True)
    async def read(name: str) -> str:
        await both.wait()
        log.append("read")
        return name

    @tool
    async def change(name: str) -> str:
        log.append("begin")
        await asyncio.sleep(0.01)
        log.append("end")
        raise ValueError(name)

    kinds = ("read", "read", "change", "change", "read", "read")
    calls = [call(kind, name=str(n)) for n, kind in enumerate(kinds)]
    text = '[stages.a]\navailable_tools = ["read", "change"]'
    played = await play(text, [calls, "ok"], world={"tools": [read, change]})
    assert log == ["read", "read", "begin", "end", "begin", "end", "read", "read"]
    assert [text[-1] for text in results(played.requests[1])] == list("012345")


async def test_every_built_in_tool_can_be_offered_and_the_plain_ones_work(batch, work):
    (work / "a.txt").write_text("old")
    text = f"[stages.a]\navailable_tools = {sorted(known_tools(Config()))}"
    expected = [
        (call("edit_file", path="a.txt", old_str="old", new_str="new"), "a.txt"),
        (call("read_files", paths=["a.txt"]), "new"),
        (call("grep", pattern="ne."), "a.txt:1:new"),
        (call("glob", pattern="*.txt"), "a.txt"),
        (call("list_dir"), "a.txt"),
        (call("which_command", command="sh"), "/sh"),
        (call("environment_info"), str(work)),
        (call("runtime_info"), "test/model"),
        (call("web_search", query="x"), "search_url"),
    ]
    said, _ = await batch(text, [one for one, _ in expected], allow=["*"])
    assert [word in one for (_, word), one in zip(expected, said, strict=True)] == [True] * 9


async def test_safe_commands_need_the_request_and_the_grant_and_cover_one_command(batch, work):
    asked = WORK + '[safe_commands]\nshell = ["echo", "touch"]\ntools = ["write_file"]'
    config = {"safe_commands": {"shell": ["echo"], "tools": ["write_file"]}}
    lines = ("echo hi", "echo hi; touch a", "echo $(touch a)", "echo hi > a", "touch a")
    calls = [*(call("shell", command=line) for line in lines), WRITE]
    for text, grants, ran in ((asked, None, []), (WORK, config, []), (asked, config, [0, 5])):
        said, result = await batch(text, calls, grants, unattended=True)
        assert [n for n, one in enumerate(said) if "approval" not in one] == ran
        assert warned(result, "[safe_commands]") == (grants is None)
    assert [path.name for path in work.iterdir()] == ["made"]


async def test_read_paths_need_the_request_and_the_grant_and_never_allow_writing(batch, tmp_path):
    (tmp_path / "notes").mkdir()
    for name in ("notes/in", "out"):
        (tmp_path / name).write_text("TEXT")
    asked = f"{WORK}[read_paths]\nallow = ['{tmp_path}']"
    config = {"read_paths": {"allow": [str(tmp_path / "notes")]}}
    calls = [call("read_file", path=path) for path in ("../notes/in", "../out")]
    calls.append(call("write_file", path="../notes/in", content="x"))
    for text, grants, read in ((asked, None, False), (WORK, config, False), (asked, config, True)):
        said, result = await batch(text, calls, grants, allow=["write_file"])
        assert ["outside" not in one for one in said] == [read, False, False]
        assert warned(result, "[read_paths]") == (grants is None)


async def test_a_background_job_holds_up_no_call_and_a_hung_command_no_run(batch):
    calls = [
        call("shell", command=line) for line in ("sleep 600 & echo $! > pid", "kill $(cat pid)")
    ]
    assert (await batch(WORK, calls, allow=["shell"]))[0] == ["(no output)"] * 2
    calls = [call("shell", command="sleep 600 & wait")]
    (said,), result = await batch(WORK + "tool_timeout_secs = 0.1", calls, allow=["shell"])
    assert "tool_timeout_secs" in said and result.output == "ok"


async def test_an_mcp_server_is_asked_for_has_a_deadline_and_is_restarted(batch, tmp_path):
    pytest.importorskip("mcp")
    text = f"""
    [mcp_servers.test]
    command = '{sys.executable}'
    args = ['{SERVER}']
    [stages.first]
    available_tools = ["test__echo", "test__crash", "test__secret"]
    [stages.second]
    available_connectors = ["test"]
    tool_timeout_secs = 0.2
    """
    echo = call("test__echo", text="ECHO")
    script = [[echo, call("test__secret"), call("test__crash"), echo], "1", call("test__hang"), "2"]
    allow = ["test__echo", "test__crash", "test__hang"]
    played = await play(text, script, folder=tmp_path, allow=allow, unattended=True)
    before, unasked, crashed, after, late = results(played.requests[-1])
    assert (before, after) == ("ECHO", "ECHO") and "approval" in unasked
    assert "unknown" in crashed and "tool_timeout_secs" in late
    assert (tmp_path / "calls").read_text().split().count("crash") == 1
    assert len(offered(played.requests[0])) == 3 and len(offered(played.requests[2])) == 10


async def test_the_users_sandbox_holds_commands_seeds_and_acceptance(batch, work, tmp_path):
    if reason := check_sandbox(Sandbox(kind="namespace")):
        missing(reason)
    text = f"""{WORK}
    sandbox.kind = "none"
    acceptance.command = "touch accepted; touch ../accepted; true"
    [context.regions.seeded]
    seed.command = "touch seeded; touch ../seeded; true"
    """
    calls = [call("shell", command="touch called ../called")]
    _, result = await batch(text, calls, {"sandbox": {"kind": "namespace"}}, allow=["shell"])
    assert sorted(path.name for path in work.iterdir()) == ["accepted", "called", "seeded"]
    assert list(tmp_path.iterdir()) == [work] and warned(result, "[sandbox] overrides")


async def test_an_unavailable_sandbox_stops_the_spawn_or_is_a_warning(batch, work, monkeypatch):
    text = WORK + '[sandbox]\nkind = "container"\nimage = "x"\nengine = "nerdctl"\n'
    monkeypatch.delenv("TICKWORK_CONTAINER_COMMAND", raising=False)
    monkeypatch.setenv("PATH", str(work))
    with pytest.raises(ConfigError, match="none of nerdctl"):
        await batch(text, [])
    calls = [call("shell", command="echo ran")]
    said, result = await batch(text + 'on_unavailable = "warn"', calls, allow=["shell"])
    assert said == ["ran\n"] and warned(result, "without a sandbox")
