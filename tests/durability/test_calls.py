"""Tool calls that fail, are cancelled, finish late or lose their process."""

import asyncio
import shutil
import threading

from support.desk import TEAM, WORK, Desk
from support.waiting import until
from support.worlds import blueprint, illegal
from tickwork import Request
from tickwork import events as ev
from tickwork.runtime.run import state_of
from tickwork.testing import call


async def results_of(run):
    return [e.entry for e in await run.history() if isinstance(e, ev.ToolFinished)]


def copy_of(path, folder):
    """The files as a power cut would leave them."""
    folder.mkdir()
    for name in (path.name, f"{path.name}-wal"):
        shutil.copy(path.with_name(name), folder)
    return folder / path.name


async def test_a_call_that_raises_leaves_its_siblings_results(desk):
    async with desk.world() as world:
        run = await world.spawn(WORK, "look a, look bad, look slow")
        await desk.reaches("bad", "slow")
        desk.free.set()
        first, second, third = (await run.result()).output.split(" | ")
    assert (first, third) == ("did a", "did slow")
    assert "it broke" in second


async def test_a_tool_that_lets_a_cancellation_out_has_failed_and_is_not_run_again(desk):
    async def act(what: str) -> str:
        desk.begun.append(what)
        inner = asyncio.ensure_future(asyncio.sleep(60))
        inner.cancel()
        return await inner

    async with desk.world(act=act) as world:
        result = await (await world.spawn(WORK, "look a; edit b")).result()
    assert desk.begun == ["a", "b"]
    assert result.output.count("CancelledError") == 2


async def test_cancelling_stops_every_tool_and_descendant_and_answers_every_call(desk):
    items = ["look a, look slow1, look slow2, edit never", "edit slow3", "pay c"]
    async with desk.world() as world:
        run = await world.spawn(TEAM, inputs={"items": items})
        await desk.reaches("slow1", "slow2", "slow3")
        await until(lambda: results_of(run))
        await run.cancel()
        result = await run.result()
        assert sorted(desk.stopped) == ["slow1", "slow2", "slow3"]  # awaited, not orphaned
        state, events = await state_of(run), await run.history()
    assert (result.status, desk.done, state.questions) == ("cancelled", ["a"], {})
    assert {agent.ended for agent in state.agents.values()} == {"cancelled"}
    answered = {(e.agent, e.index): e.entry.text for e in events if isinstance(e, ev.ToolFinished)}
    assert sorted(answered) == [("1", 0), ("1", 1), ("1", 2), ("1", 3), ("2", 0), ("3", 0)]
    assert answered["1", 0] == "did a"
    assert "outcome is unknown" in answered["2", 0]


async def test_a_run_cancelled_with_no_process_has_a_legal_history_too(desk, path, tmp_path):
    async with desk.world(path) as world:
        await world.spawn(WORK, "edit a, edit slow, edit c", id="r")
        await desk.reaches("slow")
        crashed = copy_of(path, tmp_path / "crashed")
    async with desk.world(crashed) as world:
        run = await world.get("r")
        await run.cancel()
        assert (await run.result()).status == "cancelled"
        window = (await state_of(run)).root.window
    assert [entry.kind for entry in window.prompt.messages[-3:]] == ["result"] * 3
    assert illegal(Request("m", (), tuple(window.prompt.messages), 1, tools=("any",))) is None


async def test_a_cancelled_tool_that_finishes_anyway_gives_no_second_result(desk):
    begun = asyncio.Event()

    async def stubborn(what: str) -> str:
        begun.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "late"

    async with desk.world(act=stubborn) as world:
        run = await world.spawn(WORK, "edit a")
        await begun.wait()
        await run.cancel()
        assert (await run.result()).status == "cancelled"
        (only,) = await results_of(run)
    assert only.text.startswith("Interrupted")


async def test_a_thread_that_outlives_its_deadline_gives_no_second_result():
    free, finished = threading.Event(), threading.Event()

    def blocked(what: str) -> str:
        free.wait(60)
        finished.set()
        return "late"

    async def after(request):
        free.set()
        await asyncio.to_thread(finished.wait, 60)
        return request.messages[-1].text

    text = '[stages.s]\navailable_tools = ["edit"]\ntool_timeout_secs = 0.2'
    async with Desk([call("edit", what="a"), after]).world(act=blocked) as world:
        run = await world.spawn(blueprint(text), "Go.")
        assert (await run.result()).output.startswith("Outcome unknown")
        assert len(await results_of(run)) == 1


async def test_a_crash_in_a_batch_of_edits_repeats_none_and_reads_again(desk, path, tmp_path):
    async with desk.world(path) as world:
        edits = await world.spawn(WORK, "edit a, edit slow1, edit c", id="edits")
        await world.spawn(WORK, "look slow2", id="reads")
        await desk.reaches("slow1", "slow2")
        await edits.history()
        crashed = copy_of(path, tmp_path / "crashed")
    later = Desk()
    later.free.set()
    async with later.world(crashed) as world:
        assert [info.status for info in await world.runs()] == ["paused", "paused"]
        first, second, third = (await (await world.resume("edits")).result()).output.split(" | ")
        assert (await (await world.resume("reads")).result()).output == "did slow2"
    assert (first, third, later.begun) == ("did a", "did c", ["c", "slow2"])
    assert second.startswith("Outcome unknown")
    assert later.model.requests[0].text.startswith(desk.model.requests[0].text)


async def test_a_commit_torn_at_any_place_is_dropped_whole(desk, path, tmp_path):
    async with desk.world(path) as world:
        run = await world.spawn(WORK, "edit a; edit slow", id="r")
        await desk.reaches("slow")
        whole = len(await run.history())
        await run.send("edit b")
        copies = [copy_of(path, tmp_path / str(cut)) for cut in (1, 100, 4000, 4121)]
    for store in copies:
        log = store.with_name("runs.db-wal")
        log.write_bytes(log.read_bytes()[: -int(store.parent.name)])
        async with Desk().world(store) as world:
            assert len(await (await world.get("r")).history()) == whole
            result = await (await world.resume("r")).result()
        async with Desk().world(store) as world:
            assert await (await world.get("r")).result() == result
        assert result.output.startswith("did a | Outcome unknown")


async def test_closing_a_world_lets_an_edit_finish_and_pauses_the_run(desk, path):
    async def release(run):
        async def paused():
            return (await state_of(run)).root.paused

        await until(paused)
        desk.free.set()

    async with desk.world(path, shutdown_secs=None) as world:
        run = await world.spawn(WORK, "edit slow; edit b", id="r")
        await desk.reaches("slow")
        releasing = asyncio.create_task(release(run))
    await releasing
    assert desk.done == ["slow"]
    async with desk.world(path) as world:
        assert await (await world.get("r")).status() == "paused"
        assert (await (await world.resume("r")).result()).output == "did slow | did b"
