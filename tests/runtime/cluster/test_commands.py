"""Commands reach a run wherever it is."""

import asyncio

import pytest
from temporalio.client import Client

from support.services import free_port
from support.waiting import outcome, soon, until
from support.worlds import StrictModel, blueprint
from tickwork import tool
from tickwork.components import events as ev
from tickwork.runtime.errors import ClusterError, Conflict
from tickwork.runtime.protocols.conversation import ClientConversation, Message, Point
from tickwork.runtime.world import engine_of
from tickwork.testing import call

pytestmark = pytest.mark.cluster

CHAT = blueprint('[stages.talk]\nmode = "chat"')
PLAIN = blueprint("[stages.work]")


def echo(request):
    return f"heard {request.messages[-1].text}"


async def test_a_queued_run_is_listed_and_can_be_paused_or_cancelled_with_no_worker(worlds):
    model = StrictModel(lambda _: "done")
    world = await worlds.client(model)
    queued, paused, cancelled = [await world.spawn(PLAIN, "Go.") for _ in range(3)]
    await paused.pause()
    await cancelled.cancel()
    [info] = await world.runs("running")
    assert (info.id, info.host, info.reason) == (queued.id, "cluster", "waiting for a worker")
    with pytest.raises(Conflict, match="exists already"):
        await world.spawn(PLAIN, "Go.", id=queued.id)
    await worlds.worker(model, slots=1)
    assert (await outcome(queued)).output == "done"
    assert [await paused.status(), await cancelled.status()] == ["paused", "cancelled"]
    assert len(model.requests) == 1
    await paused.resume()
    assert (await outcome(paused)).output == "done"


async def test_chats_hold_no_slot_between_messages_and_outlive_their_workflow(worlds):
    world = await worlds.start(StrictModel(echo), workers=1, slots=1)
    runs = [await world.spawn(CHAT, name) for name in ("one", "two")]
    assert [(await outcome(run)).output for run in runs] == ["heard one", "heard two"]
    assert [await soon(run.ask("more")) for run in runs] == ["heard more"] * 2
    temporal = await Client.connect(worlds.cluster["address"])
    await temporal.get_workflow_handle(f"{worlds.cluster['task_queue']}/{runs[0].id}").terminate()
    assert await soon(runs[0].ask("again")) == "heard again"


async def test_a_worker_calls_a_blueprints_function_and_follows_its_result(worlds, tmp_path):
    (tmp_path / "steps.py").write_text("def size(ctx):\n    return {'long': len(ctx.task) > 5}")
    text = """
    [stages.measure]
    function = "steps.py:size"
    transitions.shorten.when.long = true
    [stages.shorten]
    """
    world = await worlds.start(StrictModel(lambda _: "Short."), workers=1)
    runs = [await world.spawn(blueprint(text, tmp_path), task) for task in ("Hi", "Good day")]
    assert [(await outcome(run)).output for run in runs] == ['{"long":false}', "Short."]


async def test_a_busy_run_gets_messages_and_is_cancelled_through_its_inbox(worlds):
    calls, stopped = asyncio.Queue(), []

    @tool
    async def slow():
        """Take a while."""
        calls.put_nowait(go := asyncio.Event())
        try:
            await go.wait()
        except asyncio.CancelledError:
            stopped.append(True)
            raise

    model = StrictModel(lambda _: call("slow"))
    world = await worlds.start(model, [slow], workers=1)
    run = await world.spawn(blueprint('[stages.work]\navailable_tools = ["slow"]'), "Go.")
    first = await soon(calls.get())
    await run.send("Hurry.")
    await soon(anext(event async for event in run.events() if isinstance(event, ev.MessageSent)))
    first.set()
    await soon(calls.get())
    assert model.requests[1].messages[-1].text.endswith("Hurry.")
    await run.cancel()
    assert (await outcome(run)).status == "cancelled" and stopped == [True]


async def test_a_worker_that_cannot_see_the_workdir_says_so(worlds, tmp_path, monkeypatch):
    monkeypatch.setattr("tickwork.runtime.cluster.workflow.TRIES", 1)
    (workdir := tmp_path / "work").mkdir()
    (workdir / "notes.txt").touch()
    model = StrictModel(lambda _: "done")
    world = await worlds.client(model)
    run = await world.spawn(PLAIN, "Go.", workdir=workdir)
    workdir.rename(tmp_path / "elsewhere")
    await worlds.worker(model)
    result = await outcome(run)
    assert result.status == "paused" and f"{workdir}, which this process cannot" in result.reason
    workdir.mkdir()  # as an unused mount point looks
    await run.resume()
    assert f"{workdir}, which is empty here" in (await outcome(run)).reason
    assert model.requests == []
    await run.resume()
    assert (await outcome(run)).output == "done"


async def test_a_run_goes_to_the_worker_that_has_its_tools(worlds, caplog, monkeypatch):
    monkeypatch.setattr("tickwork.runtime.cluster.workflow.TRIES", 1000)

    @tool
    def rare():
        """Only one worker has this."""

    model = StrictModel([call("rare"), "done"])
    await worlds.worker(model)
    world = await worlds.client(model, [rare])
    run = await world.spawn(blueprint('[stages.work]\navailable_tools = ["rare"]'), "Go.")
    await until(lambda: "cannot go on here" in caplog.text, "the first worker to decline")
    await worlds.worker(model, [rare])
    assert (await outcome(run)).output == "done"


async def test_without_temporal_a_request_fails_and_changes_nothing(worlds):
    model = StrictModel(echo)
    run = await (await worlds.start(model, workers=1)).spawn(CHAT, "one")
    await outcome(run)
    before = await run.history()
    cut_off = await worlds.client(model, address=f"127.0.0.1:{free_port()}")
    for _ in range(2):
        with pytest.raises(ClusterError, match="Check that it is running"):
            await cut_off.spawn(CHAT, "two", id="second")
    with pytest.raises(ClusterError):
        await (await cut_off.get(run.id)).send("lost")
    assert await run.history() == before and len(await cut_off.runs()) == 1
    assert await soon(run.ask("kept")) == "heard kept"


async def test_a_run_that_has_ended_leaves_no_workflow(worlds):
    world = await worlds.start(StrictModel(echo), workers=1)
    done, dropped = await world.spawn(PLAIN, "Go."), await world.spawn(CHAT, "Hello.")
    await outcome(dropped)
    await dropped.cancel()
    temporal = await Client.connect(worlds.cluster["address"])
    for run in (done, dropped):
        handle = temporal.get_workflow_handle(f"{worlds.cluster['task_queue']}/{run.id}")
        await until(lambda h=handle: _closed(h), "the workflow to end")
        assert isinstance((await run.history())[-1], ev.StatusChanged)


async def _closed(handle):
    return (await handle.describe()).status.name == "COMPLETED"


async def test_a_stopped_turn_on_a_worker_is_taken_up_again(worlds):
    called = asyncio.Event()

    async def hang(request):
        called.set()
        await asyncio.Event().wait()

    world = await worlds.start(StrictModel([hang, echo]), workers=1)
    chat = blueprint('[stages.talk]\nmode = "chat"')
    async with ClientConversation(world, "talk", chat, {}) as conversation:
        await conversation.say(Message("hello"))
        await soon(called.wait())
        await conversation.stop()
        await until(lambda: has_no_owner(world, "talk"))
        async for _ in await conversation.take_up(Point("talk", 0)):
            pass
    assert conversation.reply.final == "heard hello"


def has_no_owner(world, id):
    return engine_of(world).db(lambda store: not store.owned_by_another(id))


async def test_a_chat_on_a_worker_takes_a_history_a_transfer_and_an_interrupt(worlds):
    called = asyncio.Event()

    async def hang(request):
        called.set()
        await asyncio.Event().wait()

    desk = blueprint("""
    [stages.talk]
    mode = "chat"
    transitions.billing.hint = "Money matters"
    [stages.billing]
    mode = "chat"
    """)
    model = StrictModel([call("transfer", to="billing"), hang, echo])
    world = await worlds.start(model, workers=1, slots=1)
    run = await world.spawn(desk, history=[{"role": "user", "content": "I was here before."}])
    stopped = run.turn("Refund me.")
    await soon(called.wait())
    await run.interrupt()
    assert await soon(stopped.reply()) == ""
    texts = [event.text async for event in run.turn("again") if isinstance(event, ev.TextDelta)]
    assert (texts, (await run.info()).stage) == (["heard again"], "billing")
    assert "I was here before." in model.requests[-1].text
