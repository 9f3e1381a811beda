"""Tools that a run, or one agent, is denied."""

import pytest

from support.staging import last, stage_with, tool_names
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork import InferenceConfig, ToolAccess, UsageError, tool
from tickwork.testing import call, replay

TOOLS = [tool(lambda: "RAN", name=name, description="Act.") for name in ("pay", "peek", "tidy")]
WORLD = {"tools": TOOLS}


@pytest.mark.parametrize("deny", [["pay", "peek"], ["p*"], "p*"])
async def test_a_denied_tool_is_not_defined_found_or_run_even_if_it_is_allowed(deny):
    source = stage_with("*", more='deferred_tools = ["peek", "tidy"]')
    script = [call("search_tools", query="act"), call("pay"), call("peek"), "Done."]
    played = await play(source, script, world=WORLD, deny=deny, allow=["*"])
    first, found, *refused = played.requests
    assert tool_names(found) == ["recall", "search_tools", "tidy"]
    assert "peek" not in first.text and "peek" not in found.text
    assert all("is not available" in last(request) for request in refused)


async def test_it_holds_for_children_and_seeds(tmp_path):
    seed = '[context.regions]\nfiles = { kind = "pinned", seed.command = "ls" }\n'
    script = [
        call("spawn_agent", blueprint="test", task="Pay.", wait=True),
        call("pay"),
        last,
        last,
    ]
    source = seed + stage_with("spawn_agent", "pay", "shell")
    played = await play(source, script, world=WORLD, deny=["pay", "bash"], workdir=tmp_path)
    assert {tuple(tool_names(request)) for request in played.requests} == {
        ("spawn_agent", "recall")
    }
    assert "pay is not available" in played.result.output
    assert any("shell is not available" in warning for warning in played.result.warnings)


async def test_denying_everything_leaves_what_ends_a_stage():
    source = stage_with("pay", "context_read", more="require_output = true")
    played = await play(source, [call("submit_output", content="Out")], world=WORLD, deny=["*"])
    assert (tool_names(played.requests[0]), played.result.output) == (
        ["submit_output", "recall"],
        "Out",
    )


@pytest.mark.parametrize(
    ("name", "problem"), [("pey", "deny: .*'pay'"), ("submit_output", "cannot be denied")]
)
async def test_a_name_that_would_deny_nothing_is_refused(name, problem):
    with pytest.raises(UsageError, match=problem):
        await play(stage_with("pay"), [], world=WORLD, deny=[name])


async def test_a_host_changes_an_agents_tools_and_the_change_is_stored(tmp_path):
    def swap(tick):
        for agent, _ in tick.query(InferenceConfig):
            if agent.replies == 1 and tick.get(agent, ToolAccess) == ToolAccess():
                tick.attach(agent, ToolAccess(add=("tidy", "typo"), deny=("pay",)))

    model = StrictModel(
        [call("peek"), call("ask_user_text", prompt="?"), call("pay"), call("tidy"), last]
    )
    options = {"store": tmp_path / "runs.db", **WORLD}
    async with world_for(model, **options) as world:
        world.add_system(swap, "guard")
        run = await world.spawn(blueprint(stage_with("pay", "peek", "ask_user_text")), "Go.")
        [question] = (await run.result()).questions
    async with world_for(model, **options) as world:
        run = await world.get(run.id)
        await run.answer(question.id, "Yes.")
        result = await run.result()
        (tmp_path / "run.jsonl").write_bytes(await run.recording())
    assert {tuple(tool_names(one)) for one in model.requests[1:]} == {
        ("peek", "ask_user_text", "recall", "tidy")
    }
    assert "pay is not available" in last(model.requests[3])
    assert result.output == replay(tmp_path / "run.jsonl").output == "RAN"
    assert result.warnings == ["ToolAccess cannot add 'typo': the run has no such tool"]


def test_one_name_is_not_taken_for_a_tuple_of_letters():
    with pytest.raises(TypeError, match="tuples of names"):
        ToolAccess(deny="pay")
