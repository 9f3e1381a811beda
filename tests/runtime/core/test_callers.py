"""A host's code runs in the context of its own run's caller."""

import asyncio
from contextvars import ContextVar

import pytest
from pydantic import BaseModel, field_validator

from support.desk import CHAT, WORK, Desk, obey
from support.waiting import until
from support.worlds import StrictModel, blueprint, world_for
from tickwork import ToolContext
from tickwork import events as ev
from tickwork.testing import call

tenant = ContextVar("tenant", default="nobody")


def acting(name, work):
    """Do the work in a task of its own, as this tenant."""

    async def request():
        tenant.set(name)
        return await work

    return asyncio.create_task(request())


def whose(what: str) -> str:
    """Say who the tenant is, and then spoil the variable."""
    seen = tenant.get()
    tenant.set("spoiled")
    return seen


async def whose_async(what: str) -> str:
    """The same, on the loop."""
    return whose(what)


@pytest.mark.parametrize("act", [whose, whose_async])
async def test_runs_that_share_ticks_and_slots_keep_their_callers_apart(act):
    async def request(world):
        return (await (await world.spawn(WORK, "look a; edit b")).result()).output

    async with Desk().world(act=act, config={"max_concurrent_tools": 1}) as world:
        outputs = await asyncio.gather(*(acting(name, request(world)) for name in "abcdef"))
    assert outputs == [f"{name} | {name}" for name in "abcdef"]


async def test_so_do_providers_hooks_regions_and_validators_and_a_system_sees_nobody(tmp_path):
    seen, systems = set(), set()

    def note(where, name):
        seen.add((where, name, tenant.get()))

    class Region:
        def render(self, ctx):
            note("region", ctx.entries[0].text)
            return ctx.entries[0].text

    class Name(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def noted(cls, name):
            note("validator", name)
            return name

    def model(request):
        note("provider", name := "ann" if "ann!" in request.text else "bob")
        return call("submit_output", content=f'{{"name": "{name}"}}')

    (tmp_path / "hooks.py").write_text("def after_inference(ctx): ctx.deps('hook', ctx.task[:3])")
    plan = blueprint(
        '[context.regions]\nwho = { kind = "custom", seed = "who" }\n'
        '[stages.s]\nhooks.after_inference = "hooks.py"',
        tmp_path,
    )

    async def request(world, name):
        run = await world.spawn(plan, f"{name}!", {"who": name}, deps=note, output_type=Name)
        assert (await run.result()).data.name == name

    async with world_for(StrictModel(model), regions={"who": Region()}) as world:
        world.add_system(lambda tick: systems.add(tenant.get()))
        await asyncio.gather(*(acting(name, request(world, name)) for name in ("ann", "bob")))
    places = ("provider", "hook", "region", "validator")
    assert seen == {(where, name, name) for where in places for name in ("ann", "bob")}
    assert systems == {"nobody"}


async def test_whoever_wakes_a_run_is_its_caller_and_another_process_is_nobody(tmp_path):
    path = tmp_path / "runs.db"
    tenant.set("host")
    async with Desk().world(path, whose) as world, Desk().world(path, whose) as other:
        run = await acting("starter", world.spawn(CHAT, "look a; pay b", id="r"))
        (question,) = (await run.result()).questions
        await acting("approver", run.answer(question.id, True))
        assert (await run.result()).output == "starter | approver"
        far = await other.get("r")
        assert await acting("far", far.ask("look a")) == "far"
        assert await acting("near", run.ask("look a")) == "near"
        await acting("sender", run.send("look a"))
        assert (await run.result()).output == "sender"
        await far.send("look a")
        assert (await run.result()).output == "nobody"
        await run.pause()
        await acting("early", run.send("look a"))
        await acting("resumer", run.resume())
        assert (await run.result()).output == "resumer"


async def test_a_turn_keeps_its_callers_context_and_deps_while_another_waits():
    free = asyncio.Event()

    async def model(request):
        await free.wait()
        return obey(request)

    def act(what: str, context: ToolContext) -> str:
        """Say whom this call serves."""
        return f"{tenant.get()} {context.deps}"

    async def both_sent():
        return sum(isinstance(event, ev.MessageSent) for event in await first.history()) == 2

    async with Desk(model).world(act=act) as world:
        first = await world.spawn(CHAT, id="r", deps="A")
        second = await world.get("r", deps="B")
        turns = [acting("ann", first.ask("look a")), acting("bob", second.ask("look a"))]
        await until(both_sent)
        free.set()
        assert await asyncio.gather(*turns) == ["ann A", "bob B"]
        assert await acting("ann", first.ask("look a")) == "ann A"
