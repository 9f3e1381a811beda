"""No side effect is repeated or lost unseen: at a shutdown, a Stop, a crash or a changed tool."""

import asyncio
import shutil
import threading

import pytest

from support.desk import CHAT, TEAM, WORK, Desk
from support.waiting import until, wait_for
from support.worlds import StrictModel, blueprint, world_for
from tickwork import ConfigError, InferenceConfig, StoreError, SyncWorld, ToolContext, World, tool
from tickwork import events as ev
from tickwork.runtime.core import run_manager
from tickwork.runtime.recordings.replay import replay
from tickwork.runtime.run import state_of
from tickwork.runtime.store import recording_file
from tickwork.testing import call

PAYS = blueprint('[stages.s]\navailable_tools = ["pay"]')


def crash_copy(path):
    """Return a copy of the store as a power cut would leave it."""
    folder = path.parent / "crashed"
    folder.mkdir()
    for name in (path.name, f"{path.name}-wal"):
        shutil.copy(path.with_name(name), folder)
    return folder / path.name


def pays_once(request):
    last = request.messages[-1]
    return last.text if last.kind == "result" else call("pay")


async def replays_the_same(run):
    replayed = replay(recording_file.read("run", await run.recording()))
    return replayed.difference is None and replayed.result.warnings == (await run.result()).warnings


# Closing a world


async def test_a_closing_world_finishes_every_change_and_starts_nothing(desk, path):
    items = [f"edit slow{number}; edit never" for number in range(5)] + ["look slow-read"]

    async def meanwhile(world, run):
        await until(lambda: asyncio.sleep(0, desk.stopped))
        for attempt in (run.resume, lambda: run.send("Go on."), lambda: world.spawn(WORK, "Hi")):
            with pytest.raises(StoreError):
                await attempt()
        desk.free.set()

    async with desk.world(path, shutdown_secs=60) as world:
        run = await world.spawn(TEAM, inputs={"items": items}, id="r")
        await desk.reaches(*(f"slow{number}" for number in range(5)), "slow-read")
        checking = asyncio.create_task(meanwhile(world, run))
    await checking
    assert (len(desk.done), desk.stopped, "never" in desk.begun) == (5, ["slow-read"], False)
    async with desk.world(path) as world:
        result = await (await world.resume("r")).result()
    assert (result.status, result.warnings) == ("complete", [])


@pytest.mark.parametrize("unloaded", [False, True])
async def test_a_world_that_waits_for_a_call_lets_its_idle_chats_go(path, monkeypatch, unloaded):
    async def take_over():
        await until(lambda: old._core[0].closing)
        reply = await (await new.get("chat")).ask("hello")
        desk.free.set()
        return reply

    monkeypatch.setattr(run_manager, "PARK_AFTER", 0 if unloaded else 60)
    desk = Desk()
    async with Desk().world(path) as new:
        async with desk.world(path, shutdown_secs=20) as old:
            await (await old.spawn(CHAT, id="chat")).result()
            await old.spawn(WORK, "edit slow")
            await desk.reaches("slow")
            await asyncio.sleep(0.05)
            asking = asyncio.create_task(take_over())
        assert (await asking, desk.done) == ("heard hello", ["slow"])


def test_a_finishing_tool_can_read_its_world_and_what_it_cannot_do_is_a_warning(path):
    @tool
    def pay() -> None:
        """Pay."""
        began.set()
        wait_for(lambda: world._target._core[0].closing, "the world to close")
        listed.extend(info.id for info in world.runs())
        world.spawn(PAYS, "Send the receipt.")

    began = threading.Event()
    listed = []
    options = {"tools": [pay], "providers": {"test": StrictModel(pays_once)}, "store": path}
    with SyncWorld({"default_model": "test/model"}, **options) as world:
        world.spawn(PAYS, "Pay.", id="r")
        began.wait()
    with SyncWorld(store=path) as world:
        (warning,) = world.get("r").result().warnings
    assert listed == ["r"] and "pay failed while its world was closing" in warning


async def test_each_call_that_a_shutdown_cuts_off_is_one_warning_at_once(desk, path):
    async with desk.world(path, shutdown_secs=0) as world:
        await world.spawn(TEAM, inputs={"items": ["edit slow1", "edit slow2"]}, id="r")
        await desk.reaches("slow1", "slow2")
    async with desk.world(path) as world:
        paused = await (await world.get("r")).result()
        resumed = await (await world.resume("r")).result()
    assert ["a call of edit was stopped" in text for text in paused.warnings] == [True, True]
    assert (resumed.status, resumed.warnings) == ("complete", paused.warnings)


async def test_a_second_cancellation_does_not_wait_and_still_saves_the_run(desk, path):
    async def host():
        async with desk.world(path, shutdown_secs=600) as world:
            runs.append(await world.spawn(WORK, "edit slow", id="r"))
            await asyncio.Event().wait()

    async def is_closing():
        return (await state_of(runs[0])).root.paused

    runs = []
    hosting = asyncio.create_task(host())
    await desk.reaches("slow")
    hosting.cancel()
    await until(is_closing)
    hosting.cancel()
    await asyncio.wait([hosting])
    async with desk.world(path) as world:
        result = await (await world.get("r")).result()
    assert (result.status, desk.stopped, len(result.warnings)) == ("paused", ["slow"], 1)


def test_the_time_to_shut_down_comes_from_the_argument_or_the_config():
    assert World().config.shutdown_secs == 25
    assert World({"shutdown_secs": 5}).config.shutdown_secs == 5
    assert World({"shutdown_secs": 5}, shutdown_secs=0.5).config.shutdown_secs == 0.5
    with pytest.raises(ConfigError, match="shutdown_secs"):
        World(shutdown_secs=-1)


# Call ids


def payment(ids, began, **options):
    @tool(**options)
    async def pay(context: ToolContext) -> str:
        """Pay."""
        ids.append(context.call_id)
        if len(ids) == 1 and began:
            began.set()
            await asyncio.Event().wait()
        return "Paid."

    return pay


@pytest.mark.parametrize("idempotent", [True, False])
async def test_only_an_idempotent_tool_runs_again_and_with_the_same_id(path, idempotent):
    ids = []
    began = asyncio.Event()
    options = {"tools": [payment(ids, began, idempotent=idempotent)], "shutdown_secs": 0}
    async with world_for(StrictModel(pays_once), store=path, **options) as world:
        await world.spawn(PAYS, "Pay.", id="r")
        await began.wait()
        crashed = crash_copy(path)
    async with world_for(StrictModel(pays_once), store=crashed, **options) as world:
        run = await world.resume("r")
        result = await run.result()
        assert await replays_the_same(run)
    if idempotent:
        assert (result.output, result.warnings, ids) == ("Paid.", [], [ids[0]] * 2)
    else:
        assert result.output.startswith("Outcome unknown")
        assert (len(ids), len(result.warnings)) == (1, 1)


async def test_no_two_calls_of_any_run_fork_or_store_share_an_id():
    def pays_twice(request):
        return "Done." if request.messages[-1].kind == "result" else [call("pay"), call("pay")]

    ids = []
    for _ in range(2):
        async with world_for(StrictModel(pays_twice), tools=[payment(ids, None)]) as world:
            run = await world.spawn(PAYS, "Pay.", id="r")
            await run.result()
            for _ in range(2):
                fork = await run.fork(1, id="copy")
                await fork.resume()
                await fork.result()
                await world.delete(["copy"])
    assert len(set(ids)) == len(ids) == 12


# Late results


class Refunds:
    """A synchronous tool whose first call blocks until `free` is set."""

    def __init__(self):
        self.began = threading.Event()
        self.free = threading.Event()
        self.done = []

    def act(self, what: str) -> str:
        """Do something."""
        if what.startswith("slow"):
            self.began.set()
            self.free.wait(60)
        if what == "slow-bad":
            raise RuntimeError("the bank said no")
        self.done.append(what)
        return f"did {what}"

    async def stop(self, run):
        await asyncio.to_thread(self.began.wait)
        await run.interrupt()


async def has_late_result(run):
    return any(isinstance(event, ev.LateResult) for event in await run.history())


@pytest.mark.parametrize(
    ("what", "told"), [("slow", "succeeded. "), ("slow-bad", "RuntimeError: the bank said no")]
)
async def test_a_result_that_comes_after_stop_reaches_the_model_once(desk, path, what, told):
    refunds = Refunds()
    async with desk.world(path, refunds.act) as world:
        run = await world.spawn(CHAT, f"edit {what}", id="r")
        await refunds.stop(run)
        refunds.free.set()
        await until(lambda: has_late_result(run))
    async with desk.world(path, refunds.act) as world:
        run = await world.get("r")
        assert await run.ask("edit next") == "did next"
        assert await replays_the_same(run)
    assert desk.model.requests[-1].text.count(told) == 1


async def test_a_change_that_the_model_asked_for_without_the_late_result_is_not_run():
    def again(request):
        threading.Timer(0.05, refunds.free.set).start()
        return call("edit", what="again")

    refunds = Refunds()
    desk = Desk([call("edit", what="slow"), again, call("edit", what="knowing"), "Done."])
    async with desk.world(act=refunds.act) as world:
        run = await world.spawn(CHAT, "Refund.")
        await refunds.stop(run)
        assert await run.ask("Go on.") == "Done."
        assert await replays_the_same(run)
    refusal, late = desk.model.requests[2].messages[-2:]
    assert refusal.text.startswith("Not run") and late.text.endswith("did slow")
    assert refunds.done == ["slow", "knowing"]


async def test_a_closing_world_waits_for_a_thread_that_stop_left_running(desk, path):
    refunds = Refunds()
    async with desk.world(path, refunds.act, shutdown_secs=60) as world:
        await refunds.stop(await world.spawn(CHAT, "edit slow", id="r"))
        threading.Timer(0.1, refunds.free.set).start()
    async with desk.world(path) as world:
        assert await has_late_result(await world.get("r"))


async def test_the_late_result_of_a_stopped_worker_goes_to_its_parent(desk):
    refunds = Refunds()
    async with desk.world(act=refunds.act) as world:
        run = await world.spawn(TEAM, inputs={"items": ["edit slow"]})
        await refunds.stop(run)
        refunds.free.set()
        await until(lambda: has_late_result(run))
        (late,) = (await state_of(run)).root.late_results
    assert late.text == "did slow"


async def test_a_new_child_does_not_repeat_what_a_stopped_one_is_still_doing():
    def model(request):
        if "Pay them." not in request.messages[0].text:
            delegate = call("spawn_agent", blueprint="test", task="Pay them.", wait=True)
            return "Done." if "Paid." in request.text else delegate
        if len(request.messages) > 1:
            return "Paid."
        if refunds.began.is_set():
            threading.Timer(0.05, refunds.free.set).start()
        return call("edit", what="slow")

    refunds = Refunds()
    desk = Desk(model)
    boss = blueprint('[stages.s]\nmode = "chat"\navailable_tools = ["spawn_agent", "edit"]')
    async with desk.world(act=refunds.act) as world:
        run = await world.spawn(boss, "Refund.")
        await refunds.stop(run)
        assert await run.ask("Go on.") == "Done."
        assert await replays_the_same(run)
    *_, of_child, of_parent = (request.text for request in desk.model.requests)
    assert refunds.done == ["slow"]
    assert "did slow" in of_child and "did slow" in of_parent
    assert "may have taken effect" in of_parent


async def test_a_chat_is_not_handed_over_while_a_stopped_call_runs(desk, path):
    refunds = Refunds()
    other = Desk()
    async with desk.world(path, refunds.act) as one, other.world(path, refunds.act) as two:
        await refunds.stop(await one.spawn(CHAT, "edit slow", id="r"))
        assert await (await two.get("r")).ask("hello") == "heard hello"
        refunds.free.set()
    assert other.model.requests == []


async def test_the_late_result_of_a_function_reaches_the_result_of_a_run_that_has_ended(path):
    def pay(ctx):
        return refunds.act("slow")

    refunds = Refunds()
    plan = blueprint('[stages.s]\nfunction = "pay"\ntool_timeout_secs = 0.05')
    async with World(store=path, functions=[pay]) as world:
        assert (await (await world.spawn(plan, "Pay.", id="r")).result()).status == "failed"
        refunds.free.set()
    async with World(store=path) as world:
        run = await world.get("r")
        assert (await run.result()).warnings[-1].endswith("of stage s has since succeeded")
        assert (await run.info()).status == "failed"


# Hooks and checks


@pytest.mark.parametrize(
    "key",
    ["hooks.on_completion", "hooks.on_stage_enter", "hooks.on_stage_exit", "acceptance.script"],
)
async def test_a_hook_that_a_crash_repeats_is_told_so_and_the_result_warns(path, key):
    calls = []
    began = asyncio.Event()

    async def mail(ctx):
        calls.append((ctx.call_id, ctx.repeated))
        if len(calls) == 1:
            began.set()
            await asyncio.Event().wait()

    plan = blueprint(f'[stages.s]\n{key} = "mail"')
    options = {"functions": [mail], "shutdown_secs": 0}
    async with world_for(StrictModel(lambda _: "Done."), store=path, **options) as world:
        await world.spawn(plan, "Go.", id="r")
        await began.wait()
        crashed = crash_copy(path)
    async with world_for(StrictModel(lambda _: "Done."), store=crashed, **options) as world:
        result = await (await world.resume("r")).result()
    assert calls == [(calls[0][0], False), (calls[0][0], True)]
    assert result.status == "complete"
    assert ["may have happened twice" in text for text in result.warnings] == [True]


async def test_a_closing_world_lets_a_hook_finish(path):
    sent = []
    began = asyncio.Event()

    async def mail(ctx):
        began.set()
        await asyncio.sleep(0.1)
        sent.append(ctx.text)

    options = {"functions": [mail], "store": path, "shutdown_secs": 60}
    async with world_for(StrictModel(["Done."]), **options) as world:
        await world.spawn(blueprint('[stages.s]\nhooks.on_completion = "mail"'), "Go.", id="r")
        await began.wait()
    async with world_for(StrictModel([]), **options) as world:
        result = await (await world.resume("r")).result()
    assert (result.status, result.warnings, sent) == ("complete", [], ["Done."])


async def test_an_approved_call_that_no_longer_fits_its_tool_is_a_warning(path):
    @tool(name="pay", permission="ask")
    def before() -> None:
        """Pay."""

    @tool(name="pay", permission="ask")
    def after(order: int) -> None:
        """Pay."""

    async with world_for(StrictModel(pays_once), store=path, tools=[before]) as world:
        await (await world.spawn(PAYS, "Pay.", id="r")).result()
    async with world_for(StrictModel(pays_once), store=path, tools=[after]) as world:
        run = await world.get("r")
        await run.answer("q1", "yes")
        (warning,) = (await run.result()).warnings
    assert "a call of pay was put up for approval, but not run" in warning and "order" in warning


@pytest.mark.parametrize("phase", ["deliver", "guard", "dispatch"])
async def test_a_run_does_not_go_on_while_a_hosts_system_is_broken(desk, phase):
    broken = True

    def budget_guard(tick):
        if list(tick.query(InferenceConfig)) and broken:
            raise RuntimeError("no ledger")

    async with desk.world() as world:
        world.add_system(budget_guard, phase)
        run = await world.spawn(WORK, "edit a")
        paused = await run.result()
        assert (paused.status, desk.model.requests) == ("paused", [])
        assert paused.reason == "system budget_guard raised RuntimeError: no ledger"
        broken = False
        await run.recover()
        result = await run.result()
    assert (result.output, result.warnings) == ("did a", [paused.reason])
