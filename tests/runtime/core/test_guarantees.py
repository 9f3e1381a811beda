"""Guarantees whose loss would not show in the result of an ordinary run."""

import asyncio
import time

import pytest

from support.worlds import StrictModel, blueprint, play, steps, world_for
from tickwork import ProviderError, ToolContext, tool
from tickwork.runtime.store.sqlite import SqliteStore
from tickwork.testing import call


@pytest.mark.parametrize(("config", "asked"), [(False, True), (True, False), (True, True)])
async def test_a_sandbox_has_a_network_only_if_config_and_blueprint_agree(config, asked):
    @tool
    def network(context: ToolContext) -> bool:
        """Whether the shell's sandbox has a network."""
        return context.sandbox.network

    played = await play(
        f'[sandbox]\nkind = "namespace"\nnetwork = {str(asked).lower()}\n'
        '[stages.work]\navailable_tools = ["network"]',
        [call("network"), "Done."],
        world={"config": {"sandbox": {"kind": "namespace", "network": config}}, "tools": [network]},
    )
    assert played.requests[-1].messages[-1].text == str(config and asked).lower()
    assert ("overrides the blueprint's network" in str(played.result.warnings)) == (not config)


@pytest.mark.parametrize("level", ["public", "private"])
async def test_a_message_to_a_child_carries_the_senders_taint(tmp_path, level):
    posted, sent = [], asyncio.Event()

    @tool(output=level)
    def payroll() -> str:
        """What everyone earns."""
        return "SALARIES"

    @tool(output="public")
    def post(text: str) -> None:
        """Send text off the machine."""
        posted.append(text)

    def lead():
        yield call("spawn_agent", blueprint="child", task="CHILD")
        yield call("payroll")
        yield call("send_to_agent", agent_id="1", message="SALARIES")
        sent.set()
        yield call("wait_for_agent", agent_id="1")
        yield "Done."

    async def child(request):
        await sent.wait()
        told = request.messages[-1].text == "SALARIES"
        return call("post", text="SALARIES") if told else "Done."

    turn = steps(lead())
    (tmp_path / "child.toml").write_text(
        '[agent]\nname = "child"\n[stages.work]\navailable_tools = ["post"]'
    )
    (tmp_path / "lead").mkdir()
    await play(
        "[security]\ntaint_tracking = true\n[stages.lead]\n"
        'available_agents = ["child"]\n'
        'available_tools = ["payroll", "spawn_agent", "send_to_agent", "wait_for_agent"]',
        lambda request: child(request) if request.tools[0].name == "post" else turn(request),
        folder=tmp_path / "lead",
        world={"tools": [payroll, post]},
        unattended=True,
    )
    assert posted == (["SALARIES"] if level == "public" else [])


async def test_handoff_notes_and_the_reset_are_stored_before_the_next_model_call(tmp_path):
    stored = []

    class SlowStore(SqliteStore):
        def commit(self, writes, *rest):
            time.sleep(0.05)
            taken = super().commit(writes, *rest)
            stored.extend(str(write) for write in writes)
            return taken

    def script():
        yield call("write_handoff", notes="MY-NOTES")
        assert "NotesSaved" in "".join(stored)
        yield call("new_context")
        assert "ResetRequested" in "".join(stored)
        yield "Done."

    played = await play(
        '[context]\non_pressure = "handoff"\n[stages.work]',
        script(),
        world={"store": lambda: SlowStore(tmp_path / "runs.db")},
    )
    assert played.result.output == "Done."


async def test_a_resumed_run_goes_back_to_its_first_model():
    down = True

    def script(request):
        if down:
            raise ProviderError("no credit", kind="quota")
        return "Done."

    model = StrictModel(script)
    async with world_for(model) as world:
        work = blueprint('[stages.work]\nmodel = ["test/first", "test/second"]')
        run = await world.spawn(work, "The task.")
        assert (await run.result()).status == "paused"
        down = False
        await run.resume()
        assert (await run.result()).status == "complete"
    assert [one.model.split("/")[-1] for one in model.requests] == ["first", "second", "first"]


async def test_models_that_share_a_providers_slot_are_served_in_order_of_arrival():
    queued = asyncio.Event()

    async def script(request):
        await queued.wait()
        return "Done."

    model = StrictModel(script)
    async with world_for(model, {"providers": {"test": {"max_concurrent": 1}}}) as world:
        work = blueprint("[stages.work]")
        runs = [
            await world.spawn(work, f"Task {n}.", id=f"run-{n}", model=f"test/{name}")
            for n, name in enumerate("abcabbca")
        ]
        queued.set()
        await asyncio.gather(*(run.result() for run in runs))
    assert [f"Task {n}." in one.text for n, one in enumerate(model.requests)] == [True] * 8
