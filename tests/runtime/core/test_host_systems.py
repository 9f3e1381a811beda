"""What a host's systems attach, write and schedule."""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass, field, replace

import pytest

from support.waiting import until
from support.worlds import StrictModel, blueprint, world_for
from tickwork import InferenceConfig, ToolResultRouting, UsageError, World, events, tool
from tickwork.runtime.recordings.replay import replay
from tickwork.runtime.store import recording_file
from tickwork.testing import call

CHAT = blueprint("""
[context.regions]
notes = { kind = "pinned", max_tokens = 500 }
pages = { kind = "temporary", max_tokens = 500 }
[stages.talk]
mode = "chat"
available_tools = ["page"]
""")


@tool(read_only=True)
def page() -> str:
    """Read a page."""
    return "A page."


@dataclass
class Seen:
    replies: list[int] = field(default_factory=list)


def count_replies(tick):
    for agent, seen in tick.query(Seen):
        if agent.replies not in seen.replies:
            seen.replies.append(agent.replies)
            tick.write(agent, "notes", f"Seen {seen.replies}.", replace=True)


def host(model, system, **options):
    world = world_for(model, tools=[page], **options)
    world.add_system(system, phase="guard")
    return world


async def replays(run):
    played = replay(recording_file.read("run", await run.recording()))
    return played.difference is None and played.result == await run.result()


async def test_an_attached_model_serves_from_the_next_request_and_after_a_restart(tmp_path):
    def economise(tick):
        for agent, config in tick.query(InferenceConfig):
            if agent.replies == 1 and config.models != (cheap,):
                tick.attach(agent, InferenceConfig((cheap,)))

    model = StrictModel(lambda request: "Yes.")
    async with host(model, economise, store=tmp_path / "runs.db") as world:
        cheap = await world.describe("test/cheap")
        run = await world.spawn(CHAT, id="r")
        await run.ask("One?")
        await run.ask("Two?")
    async with world_for(model, tools=[page], store=tmp_path / "runs.db") as world:
        run = await world.get("r")
        await run.ask("Three?")
        assert await replays(run)
    assert [one.model for one in model.requests] == ["test/model", "test/cheap", "test/cheap"]


async def test_attached_routing_holds_until_it_is_detached():
    def route(tick):
        for agent, routing in tick.query(ToolResultRouting):
            if agent.replies == 0:
                tick.attach(agent, replace(routing, default_region="pages"))
            elif agent.replies == 2:
                tick.detach(agent, ToolResultRouting)

    async with host(StrictModel([call("page"), "Read."] * 2), route) as world:
        run = await world.spawn(CHAT)
        await run.ask("Read.")
        await run.ask("Again.")
        results = [one for one in await run.history() if isinstance(one, events.ToolFinished)]
        assert [one.region for one in results] == ["pages", None]
        assert await replays(run)


async def test_a_config_without_models_fails_only_its_agent():
    def spoil(tick):
        for agent, _ in tick.query(InferenceConfig):
            tick.attach(agent, InferenceConfig(("test/cheap",)))

    async with host(StrictModel(["Yes."]), spoil) as world:
        result = await (await world.spawn(CHAT, "Hi.")).result()
    assert result.status == "failed"
    assert "world.describe" in result.error


async def test_a_registered_component_survives_a_restart_with_its_changes(tmp_path):
    model, options = StrictModel(lambda _: "Yes."), {"store": tmp_path / "s", "components": [Seen]}
    async with host(model, count_replies, **options) as world:
        run = await world.spawn(CHAT, id="r", components=[Seen()])
        await run.ask("One?")
    async with host(model, count_replies, **options) as world:
        run = await world.get("r")
        await run.ask("Two?")
        await run.ask("Three?")
        assert await replays(run)
    assert "Seen [0, 1, 2]." in model.requests[-1].text


@pytest.mark.parametrize("found_by", ["query", "get"])
async def test_a_change_in_place_is_stored_although_nothing_else_happens(tmp_path, found_by):
    def change(tick):
        for agent, _ in tick.query(InferenceConfig):
            if found_by == "get" and agent.replies:
                tick.get(agent, Seen).replies[:] = [7]
        if found_by == "query":
            for agent, seen in tick.query(Seen):
                if agent.replies:
                    seen.replies[:] = [7]

    restored = []

    def read(tick):
        restored.extend(list(seen.replies) for _, seen in tick.query(Seen))

    model = StrictModel(lambda request: "Yes.")
    options = {"store": tmp_path / "s", "components": [Seen]}
    async with host(model, change, **options) as world:
        await (await world.spawn(CHAT, id="r", components=[Seen()])).ask("One?")
    async with host(model, read, **options) as world:
        await (await world.get("r")).ask("Two?")
    assert restored[0] == [7]


@pytest.mark.parametrize("registered", [[], [Seen]])
async def test_a_component_keeps_its_state_over_a_pause(registered):
    model = StrictModel(lambda request: "Yes.")
    async with host(model, count_replies, components=registered) as world:
        run = await world.spawn(CHAT, components=[Seen()])
        await run.ask("One?")
        await run.pause()
        assert (await run.result()).status == "paused"
        await run.resume()
        await run.ask("Two?")
    assert "Seen [0, 1]." in model.requests[-1].text


def test_a_type_that_cannot_be_stored_is_refused():
    class Plain:
        pass

    with pytest.raises(UsageError, match="not a dataclass"):
        World(components=[Plain])


@dataclass
class Reminder:
    at: float


def remind(tick):
    for agent, reminder in tick.query(Reminder):
        if tick.now < reminder.at:
            tick.wake(agent, at=reminder.at)
        else:
            tick.detach(agent, Reminder)
            tick.command(agent, "send", "Time is up.")


async def test_a_system_is_woken_at_the_time_that_it_asked_for():
    model, at = StrictModel(["Yes.", "Noted."]), time.time() + 0.3
    async with host(model, remind, components=[Reminder]) as world:
        await world.spawn(CHAT, "Hi.", components=[Reminder(at)])
        await until(lambda: len(model.requests) == 2)
    assert time.time() >= at
    assert model.requests[-1].messages[-1].text == "Time is up."


async def test_a_wake_up_is_kept_through_a_restart(tmp_path):
    model = StrictModel(["Yes.", "Noted."])
    options = {"store": tmp_path / "runs.db", "components": [Reminder]}

    def only_ask(tick):
        for agent, reminder in tick.query(Reminder):
            if not agent.replies:
                tick.wake(agent, at=reminder.at)

    async with host(model, only_ask, **options) as world:
        run = await world.spawn(CHAT, "Hi.", components=[Reminder(time.time() + 1)])
        assert (await run.result()).status == "waiting"
    assert len(model.requests) == 1
    async with host(model, remind, **options):
        await until(lambda: len(model.requests) == 2)
    assert model.requests[-1].messages[-1].text == "Time is up."


async def test_a_system_is_woken_for_a_run_that_it_has_paused():
    def nap(tick):
        for agent, reminder in tick.query(Reminder):
            if not reminder.at:
                reminder.at = tick.now + 0.3
                tick.command(agent, "pause")
                tick.wake(agent, at=reminder.at)
            elif tick.now >= reminder.at:
                tick.detach(agent, Reminder)
                tick.command(agent, "resume")

    model = StrictModel(["Hello."])
    async with world_for(model, components=[Reminder]) as world:
        world.add_system(nap, "deliver")
        run = await world.spawn(blueprint("[stages.s]"), "Hi.", components=[Reminder(0)])
        assert (await run.result()).status == "paused" and not model.requests
        await until(lambda: model.requests)
        assert (await run.result()).output == "Hello."


async def test_a_wake_up_from_before_the_store_had_a_table_of_them_is_kept(tmp_path):
    model = StrictModel(["Yes.", "Noted."])
    options = {"store": tmp_path / "runs.db", "components": [Reminder]}

    def only_ask(tick):
        for agent, _ in tick.query(Reminder):
            if not agent.replies:
                tick.wake(agent, at=tick.now + 1)

    async with host(model, only_ask, **options) as world:
        await (await world.spawn(CHAT, "Hi.", components=[Reminder(1)])).result()
    with closing(sqlite3.connect(options["store"])) as db:
        db.execute("DROP TABLE wakeups")
    async with host(model, remind, **options):
        await until(lambda: len(model.requests) == 2)


async def test_a_forks_model_takes_the_place_of_an_attached_config():
    model = StrictModel(["One.", "Two."])
    async with world_for(model, tools=[page]) as world:
        cheap = InferenceConfig(models=(await world.describe("test/cheap"),))
        run = await world.spawn(CHAT, components=[cheap])
        await run.ask("Hi.")
        fork = await run.fork(1, model="test/other")
        await fork.resume()
        assert (await fork.result()).output == "Two."
        await replays(fork)
    assert [str(request.model) for request in model.requests] == ["test/cheap", "test/other"]


async def test_each_row_of_a_batch_has_its_own_stored_component():
    counted = []

    def count(tick):
        for agent, seen in tick.query(Seen):
            if not seen.replies:
                seen.replies.append(agent.replies)
                counted.append(agent.run.id)

    async with host(StrictModel(lambda _: "Done."), count, components=[Seen]) as world:
        rows = world.map(blueprint("[stages.work]"), ["a", "b", "c"], components=[Seen()])
        assert sorted([row.run_id async for row in rows]) == sorted(counted)


async def test_a_wrong_component_starts_no_run():
    async with world_for(StrictModel([]), tools=[page]) as world:
        with pytest.raises(UsageError, match="needs models"):
            await world.spawn(CHAT, "Hi.", components=[InferenceConfig(models=())])
        assert await world.runs() == []
