"""Approvals, questions and chats, however long the person takes."""

import asyncio
import gc

import pytest

from support.desk import CHAT, TEAM, WORK, Desk
from support.waiting import until
from tickwork import Conflict, ContextWindow, UsageError
from tickwork.runtime.core import run_manager
from tickwork.testing import call


async def test_an_approval_holds_for_one_call(desk):
    async with desk.world() as world:
        run = await world.spawn(WORK, "pay a; pay b")
        (first,) = (await run.result()).questions
        assert (first.kind, first.tool, first.arguments) == ("approval", "pay", {"what": "a"})
        await run.answer(first.id, True)
        (second,) = (await run.result()).questions
        await run.answer(second.id, "No: too dear")
        assert (await run.result()).output == "did a | The user declined this call: too dear"
    assert desk.begun == ["a"]


async def test_always_holds_for_the_rest_of_that_run_in_any_world(desk, path):
    async with desk.world(path) as world:
        run = await world.spawn(CHAT, "pay a", id="r")
        await run.answer((await run.result()).questions[0].id, "always")
        await run.result()
    async with desk.world(path) as world:
        assert await (await world.get("r")).ask("pay b") == "did b"
        assert (await (await world.spawn(WORK, "pay c")).result()).status == "waiting"


async def test_always_settles_the_same_question_of_other_agents(desk):
    async with desk.world() as world:
        run = await world.spawn(TEAM, inputs={"items": ["pay a", "pay b", "pay c"]})
        await run.answer((await run.result()).questions[1].id, "always")
        assert (await run.result()).status == "complete"
    assert sorted(desk.done) == ["a", "b", "c"]


async def test_a_stale_or_senseless_answer_changes_nothing(desk):
    async with desk.world() as world:
        run = await world.spawn(WORK, "pay a; pay b")
        (first,) = (await run.result()).questions
        with pytest.raises(UsageError, match="yes, no, always"):
            await run.answer(first.id, "perhaps")
        await run.answer(first.id, "no")
        (second,) = (await run.result()).questions
        with pytest.raises(Conflict, match=f"{first.id} is not open"):
            await run.answer(first.id, "yes")
        assert (await run.pending(), desk.begun) == ([second], [])


async def test_of_two_answers_at_once_the_one_that_lost_is_told(desk, path):
    async with desk.world(path) as owner, desk.world(path) as one, desk.world(path) as two:
        run = await owner.spawn(CHAT, "pay a", id="r")
        (question,) = (await run.result()).questions
        yes, no = await asyncio.gather(
            (await one.get("r")).answer(question.id, "yes"),
            (await two.get("r")).answer(question.id, "no"),
            return_exceptions=True,
        )
        await run.result()
    assert {type(yes), type(no)} == {Conflict, type(None)}
    assert desk.done == ([] if yes else ["a"])


async def test_a_childs_handle_sees_and_answers_only_its_own_questions(desk):
    async with desk.world() as world:
        run = await world.spawn(TEAM, inputs={"items": ["pay a", "pay b"]}, id="r")
        first, second = (await run.result()).questions
        child = await world.get(f"r/{second.agent}")
        assert await child.pending() == [second]
        with pytest.raises(Conflict):
            await child.answer(first.id, "yes")
        await child.cancel()
        with pytest.raises(Conflict):
            await run.answer(second.id, "yes")
        assert await run.pending() == [first]


async def test_a_question_is_answered_in_a_later_world(path):
    desk = Desk([call("ask_user_choice", prompt="Which?", options=["Red", "Blue"])])
    async with desk.world(path) as world:
        await (await world.spawn(WORK, "Paint.", id="r")).result()
    async with Desk([lambda request: request.messages[-1].text]).world(path) as world:
        run = await world.get("r")
        await run.answer((await run.pending())[0].id, "blue")
        assert (await run.result()).output == "Blue"


async def test_a_parked_run_leaves_memory_and_comes_back_with_its_deps(desk, path, monkeypatch):
    def windows():
        gc.collect()
        return sum(type(one) is ContextWindow for one in gc.get_objects())

    async def all_gone():
        return windows() <= before

    before = windows()
    async with desk.world(path) as world, Desk([]).world(path) as other:
        runs = [await world.spawn(WORK, f"pay {n}", deps=n, id=f"r{n}") for n in range(3)]
        assert {(await run.result()).status for run in runs} == {"waiting"}
        assert not await all_gone()
        monkeypatch.setattr(run_manager, "PARK_AFTER", 0)
        await until(all_gone)
        await runs[0].answer("q1", "yes")
        await (await world.get("r1")).answer("q1", "yes")
        await (await other.get("r2")).answer("q1", "yes")
        assert [(await run.result()).output for run in runs] == ["did 0", "did 1", "did 2"]
        await until(all_gone)
    assert sorted(desk.deps) == [0, 1, 2]


async def test_a_chat_extends_one_prompt_through_parking_and_restarts(desk, path, monkeypatch):
    async def parked():
        return "r" in world._open()[0].claims.parked

    monkeypatch.setattr(run_manager, "PARK_AFTER", 0)
    async with desk.world(path) as world:
        run = await world.spawn(CHAT, id="r")
        assert await run.ask("hello") == "heard hello"
        await until(parked)
        assert await run.ask("look a") == "did a"
    async with desk.world(path) as world:
        assert await (await world.get("r")).ask("again") == "heard again"
    texts = [request.text for request in desk.model.requests]
    assert len(texts) == 4
    assert all(texts[n].startswith(texts[n - 1]) for n in range(1, 4))


async def test_ask_waits_through_an_approval_and_reports_a_cancel(desk, path):
    async with desk.world(path) as world, Desk().world(path) as other:
        run = await world.spawn(CHAT, id="r")
        for handle in (run, await other.get("r")):
            asking = asyncio.create_task(handle.ask("pay a"))
            await until(run.pending)
            await run.answer((await run.pending())[0].id, "yes")
            assert await asking == "did a"
        asking = asyncio.create_task(run.ask("pay b"))
        await until(run.pending)
        await run.cancel()
        with pytest.raises(Conflict, match="cancelled"):
            await asking


async def test_ask_goes_on_with_a_chat_that_a_restart_interrupted(desk, path):
    async with desk.world(path) as world:
        await world.spawn(CHAT, "look slow", id="r")
        await desk.reaches("slow")
    desk.free.set()
    async with desk.world(path) as world:
        assert await (await world.get("r")).ask("hello") == "heard hello"
