"""A model starts only the blueprints that its stage lists, and is told which those are."""

import msgspec
import pytest

from support.staging import results, system
from support.waiting import outcome
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork import Blueprint, BlueprintError, testing, tool
from tickwork import events as ev
from tickwork.blueprints.lint import lint
from tickwork.runtime.loading import sources
from tickwork.testing import call

LEAD = '[stages.lead]\nnudge.enabled = false\navailable_tools = ["spawn_agent", "fan_out"]\n'


@pytest.fixture
def installed(tmp_path):
    """The options of a world in which three blueprints are installed."""
    for name in ("admin", "read-logs", "read-mail"):
        text = f'[agent]\nname = "{name}"\ndescription = "About {name}"\n'
        (tmp_path / f"{name}.toml").write_text(text + '[stages.s]\nsystem_prompt = "CHILD"')
    return {"blueprints": [tmp_path]}


def starting(name, tool_name="spawn_agent"):
    """A model that tries once to start this blueprint, and then replies with what it was told."""
    start = call("spawn_agent", blueprint=name, task="CHILD", wait=True)
    if tool_name == "fan_out":
        start = call("fan_out", agent=name, items=[{"id": 1, "context": "CHILD"}])

    def model(request):
        if "CHILD" in system(request) or request.messages[0].text.endswith("CHILD"):
            return "Done."
        return results(request)[-1] if results(request) else start

    return model


def children(events):
    return [event.blueprint for event in events if isinstance(event, ev.AgentSpawned)][1:]


def menu(request):
    spawn_agent = next(spec for spec in request.tools if spec.name == "spawn_agent")
    return spawn_agent.description.partition("Blueprints: ")[2]


@pytest.mark.parametrize("tool_name", ["spawn_agent", "fan_out"])
@pytest.mark.parametrize(
    ("listed", "name", "starts"),
    [
        (None, "admin", False),
        (None, "test", True),
        ('["read-*"]', "read-mail", True),
        ('["read-*"]', "admin", False),
        ('["admin"]', "admin", True),
        ('["admin"]', "test", False),
        ("[]", "test", False),
    ],
)
async def test_only_a_listed_blueprint_starts(installed, tool_name, listed, name, starts):
    text = LEAD + (f"available_agents = {listed}" if listed else "")
    played = await play(text, starting(name, tool_name), world=installed)
    assert children(played.events) == [name] * starts
    assert ("You cannot start" in played.result.output) == (not starts)


async def test_each_stage_has_a_list_of_its_own_and_its_model_is_shown_it(installed):
    first = LEAD.replace("lead", "first") + 'available_agents = ["admin"]\n'
    script = ["Next.", call("spawn_agent", blueprint="admin", task="Wipe."), "Refused."]
    played = await play(first + LEAD + 'available_agents = ["read-*"]', script, world=installed)
    assert menu(played.requests[0]) == "admin (About admin)"
    assert menu(played.requests[1]) == "read-logs (About read-logs); read-mail (About read-mail)"
    assert results(played.requests[2]) == [
        "You cannot start the blueprint 'admin'. Choose one of: read-logs, read-mail."
    ]


async def test_a_blueprint_object_brings_its_tools():
    @tool(read_only=True)
    def stock() -> int:
        """Count the kettles."""
        return 7

    clerk = Blueprint(agent={"name": "clerk"}, stages={"s": {"available_tools": [stock]}})
    stage = {"available_tools": ["spawn_agent"], "available_agents": [clerk]}
    lead = Blueprint(agent={"name": "lead"}, stages={"s": stage})
    spawn = call("spawn_agent", blueprint="clerk", task="Count.", wait=True)
    model = StrictModel([spawn, call("stock"), "Seven.", "Done."])
    async with world_for(model) as world:
        await outcome(await world.spawn(lead, "How many?"))
    assert results(model.requests[2]) == ["7"]
    assert results(model.requests[3]) == ["Agent 1 is complete:\nSeven."]


async def test_two_blueprints_cannot_share_a_name():
    twin = Blueprint(agent={"name": "lead"}, stages={"s": {}})
    stage = {"available_tools": ["spawn_agent"], "available_agents": [twin]}
    async with world_for(StrictModel([])) as world:
        with pytest.raises(BlueprintError, match="two different blueprints are named lead"):
            await world.spawn(Blueprint(agent={"name": "lead"}, stages={"s": stage}), "Go.")


async def test_a_misspelt_name_stops_the_run_from_starting(installed):
    with pytest.raises(BlueprintError, match=r"available_agents.*did you mean 'admin'"):
        await play(LEAD + 'available_agents = ["admni"]', [], world=installed)


def test_the_linter_points_out_a_missing_list_and_an_idle_one():
    (missing,) = lint(blueprint(LEAD))
    assert "only this blueprint" in missing.message
    assert lint(blueprint(LEAD + 'available_agents = ["test"]')) == []
    (idle,) = lint(blueprint('[stages.s]\navailable_agents = ["test"]'))
    assert "has no effect" in idle.message


async def test_a_run_from_before_the_key_goes_on_as_it_began(installed, tmp_path, monkeypatch):
    chat = LEAD + 'mode = "chat"\n'

    def as_it_was_stored(found):
        """Such a run stored every installed blueprint, and its own had no list."""
        text = found.to_toml().replace('available_agents = [\n    "*",\n]\n', "")
        assert "available_agents" not in text
        return {"toml": text, "folder": None, "description": ""}

    def gather(*given, gather=sources.Sources.gather):
        found = gather(*given).loaded
        stored = {name: as_it_was_stored(found[name]) for name in found}
        return sources.Sources.read(msgspec.json.encode(stored))

    store = tmp_path / "runs.db"
    with monkeypatch.context() as patch:
        patch.setattr(sources.Sources, "gather", gather)
        async with world_for(StrictModel([]), store=store, **installed) as world:
            await outcome(await world.spawn(blueprint(chat + 'available_agents = ["*"]'), id="r"))
    async with world_for(StrictModel(starting("admin")), store=store) as world:
        run = await world.get("r")
        await run.ask("Go.")
        assert children(await run.history()) == ["admin"]


async def test_an_older_recording_fails_only_if_the_list_would_refuse_a_child(
    installed, tmp_path, monkeypatch
):
    def lead(listed):
        return blueprint(LEAD + listed, tmp_path)

    file = tmp_path / "run.jsonl"
    with monkeypatch.context() as patch:
        patch.setattr(ev, "PROMPT_EDITION", 2)
        await play(
            LEAD + 'available_agents = ["*"]', starting("admin"), world=installed, record=file
        )
    assert testing.replay(file, lead("")).status == "complete"
    assert testing.replay(file, lead('available_agents = ["admin"]')).status == "complete"
    with pytest.raises(AssertionError, match="started 'admin', which its available_agents leaves"):
        testing.replay(file, lead('available_agents = ["read-*"]'))
