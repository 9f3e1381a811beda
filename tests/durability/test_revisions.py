"""Forks that go on under a new version of their blueprint."""

import pytest
import tomli_w
from click.testing import CliRunner

from support.model_server import ModelServer, script
from tickwork import Blueprint, UsageError, World, run_sync, tool
from tickwork.runtime.cli import cli
from tickwork.runtime.home import store_path
from tickwork.runtime.recordings.replay import replay
from tickwork.runtime.store import recording_file
from tickwork.testing import ScriptedModel, call

OLD = """
[agent]
name = "desk"
[context.regions]
rules = { kind = "pinned", seed = { literal = "RULES-1" } }
notes = { kind = "pinned", seed = { literal = "NOTES-1" } }
[stages.talk]
mode = "chat"
system_prompt = "PROMPT-1"
available_tools = ["context_append"]
"""
NEW = (
    OLD.replace("-1", "-2")
    .replace('["context_append"]', '["stock"]')
    .replace("[stages", 'hours = { kind = "pinned", seed = { literal = "HOURS-2" } }\n[stages')
)


@tool(read_only=True)
def stock() -> str:
    """Count the stock."""
    return "Seven."


@pytest.fixture
async def chat(tmp_path):
    """A chat that has written a note and answered, and its model."""
    answers = [call("context_append", region="notes", content="Likes tea."), "Hello."]
    model = ScriptedModel([*answers, call("stock"), "We have seven.", "Goodbye."])
    config = {"default_model": "own/m"}
    async with World(config, [stock], {"own": model}, tmp_path / "runs.db") as world:
        run = await world.spawn(Blueprint.from_toml(OLD), "Hi.", metadata={"user": "ann"})
        await run.result()
        yield run, model


async def resumed(run, text):
    fork = await run.fork(blueprint=Blueprint.from_toml(text))
    await fork.resume()
    return fork, await fork.result()


@pytest.mark.parametrize("name", ["desk", "desk-2"])
async def test_a_fork_keeps_its_history_and_takes_the_new_prompt_tools_and_seeds(chat, name):
    run, model = chat
    fork, result = await resumed(run, NEW.replace("desk", name))
    assert result.output == "We have seven."
    assert await fork.ask("Bye.") == "Goodbye."
    for request in model.requests[2:]:
        shown = [request.text.count(text) for text in ("PROMPT-2", "RULES-2", "HOURS-2", "NOTES-1")]
        assert shown == [1, 1, 1, 1]
        assert "Hi." in request.text and "Likes tea." in request.text
        assert "PROMPT-1" not in request.text and "RULES-1" not in request.text
    assert "Seven." in model.requests[-1].text
    assert (await run.blueprints())["desk"].stages["talk"].system_prompt == "PROMPT-1"


@pytest.mark.parametrize("pending", [False, True])
async def test_a_chat_moves_as_it_stands_with_its_last_reply_and_unread_messages(chat, pending):
    run, model = chat
    if pending:
        await run.pause()
        await run.send("How many?")
    fork = await run.fork(None if pending else "next", blueprint=Blueprint.from_toml(NEW))
    if not pending:
        await fork.send("How many?")
    await fork.resume()
    assert (await fork.result()).output == "We have seven."
    assert all(text in model.requests[2].text for text in ("PROMPT-2", "Hello.", "How many?"))
    assert replay(recording_file.read("fork", await fork.recording())).difference is None


async def test_a_region_that_the_new_version_hides_is_not_shown(chat):
    run, model = chat
    await resumed(run, f'{NEW}context.hide = ["rules"]')
    assert "RULES" not in model.requests[-1].text


async def test_the_new_version_may_add_an_optional_memory(chat):
    run, model = chat
    region = 'scope = "store"\nper = "user"\noptional = true\nseed.literal = "PROFILE-2"'
    await resumed(run, f'{NEW}[context.regions.profile]\nkind = "pinned"\n{region}')
    assert "PROFILE-2" in model.requests[-1].text


async def test_a_fork_in_the_middle_of_a_fan_out_gives_its_workers_the_new_version():
    text = """
    agent.name = "job"
    stages.split = { mode = "fan_out", items_from.input = "items", worker_stage = "work" }
    stages.work = { allow_as_worker = true, system_prompt = "PROMPT-1" }
    """
    model = ScriptedModel(lambda request: "New." if "PROMPT-2" in request.text else "Old.")
    async with World({"default_model": "own/m"}, providers={"own": model}) as world:
        run = await world.spawn(Blueprint.from_toml(text), "Go.", {"items": ["a", "b"]})
        await run.result()
        _, result = await resumed(await world.get(f"{run.id}/1"), text.replace("-1", "-2"))
    assert result.output.count("New.") == 2 and "Old." not in result.output


async def test_the_new_versions_limits_bind_the_fork(chat):
    run, model = chat
    _, result = await resumed(run, f"{NEW}[limits]\nmax_tokens = 10")
    assert (result.status, len(model.requests)) == ("paused", 2)


async def test_such_a_fork_replays_and_an_edit_is_compared_from_the_fork_on(chat):
    fork, _ = await resumed(chat[0], NEW)
    recording = recording_file.read("fork", await fork.recording())
    for edited in (None, Blueprint.from_toml(NEW)):
        played = replay(recording, edited)
        assert (played.difference, played.result.output) == (None, "We have seven.")
    difference = replay(recording, Blueprint.from_toml(NEW.replace("PROMPT-2", "3"))).difference
    assert difference.step == 2 and "-PROMPT-2" in difference.diff


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("stages.talk", "stages.speak", "stage 'talk' is gone"),
        ("notes =", "memo =", "region 'notes' is gone"),
        ('notes = { kind = "pinned"', 'notes = { kind = "checklist"', "region 'notes' holds text"),
        ('{ literal = "HOURS-2" }', '"hours", required = true', "input 'hours' is required"),
    ],
)
async def test_a_version_that_does_not_fit_the_run_is_refused(chat, old, new, said):
    with pytest.raises(UsageError, match=said):
        await chat[0].fork(blueprint=Blueprint.from_toml(NEW.replace(old, new)))


def test_the_command_tries_a_fix_at_the_step_that_failed(tmp_path):
    text = '[agent]\nname = "job"\n[stages.plan]\n[stages.act]\nsystem_prompt = "PROMPT-1"'
    (tmp_path / "fixed.toml").write_text(text.replace("-1", "-2"))
    with ModelServer(script("A plan.", "Wrong.", "Right.")) as server:
        config = {"default_model": "lab/m", "providers": {"lab": server.provider()}}
        store_path().parent.mkdir(parents=True, exist_ok=True)
        store_path().with_name("config.toml").write_text(tomli_w.dumps(config))
        run_sync(Blueprint.from_toml(text), "Go.", id="r", config=config, store=store_path())
        arguments = ["fork", "r", "--step", "2", "--id", "f", "-b", str(tmp_path / "fixed.toml")]
        assert CliRunner().invoke(cli, arguments).stdout == "f\n"
        assert CliRunner().invoke(cli, ["resume", "f"]).stdout == "Right.\n"
    assert "PROMPT-2" in server.seen[-1].text and "PROMPT-1" not in server.seen[-1].text


async def test_a_fork_is_listed_with_its_new_version(chat):
    run, _ = chat
    new = Blueprint.from_toml(NEW.replace("[agent]", '[agent]\nversion = "2"'))
    fork = await run.fork(blueprint=new)
    assert ((await run.info()).version, (await fork.info()).version) == ("", "2")
