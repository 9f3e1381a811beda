"""What all the adapters share, for the kinds of blueprint that their own tests leave out."""

import pytest

from support.farm import RENDER, Farm, stage
from support.worlds import blueprint, world_for
from tickwork import Blueprint, Conflict, events
from tickwork.blueprints.library import catalog
from tickwork.runtime.protocols.conversation import ClientConversation, Message
from tickwork.runtime.protocols.editor_servers import with_connectors
from tickwork.runtime.protocols.replies import exchanges
from tickwork.testing import ScriptedModel, call

WRITER = """
[agent]
name = "writer"
follow_up_stage = "write"
[stages.write]
mode = "output"
"""


async def say(world, text, **options):
    options["interactive"] = True
    async with ClientConversation(world, "c", blueprint(WRITER), options) as conversation:
        shown = [event async for event in await conversation.say(Message(text))]
        return [one.text for one in shown if isinstance(one, events.TextDelta)], conversation


async def test_a_submitted_output_is_shown_for_each_follow_up_and_again_from_the_store():
    model = ScriptedModel([call("submit_output", content=text) for text in ("First", "Second")])
    async with world_for(model) as world:
        assert (await say(world, "Write"))[0] == ["First"]
        deltas, conversation = await say(world, "Rewrite")
        assert (deltas, len(await conversation.runs())) == (["Second"], 1)
        stored = exchanges(await conversation.run.history())
    assert [exchange.reply.final for exchange in stored] == ["First", "Second"]


async def test_a_message_does_not_lift_the_pause_at_a_limit():
    async with world_for(model := ScriptedModel([])) as world:
        _, conversation = await say(world, "Write", limits={"max_tokens": 10})
        assert "paused" in conversation.reply.error
        with pytest.raises(Conflict, match="paused"):
            await say(world, "Write anyway")
    assert model.requests == []


@pytest.mark.parametrize("name", catalog())
def test_an_editors_server_is_added_to_a_bundled_blueprints_stages_that_have_tools(name):
    for spec in with_connectors(Blueprint.load(name), ["notes"]).stages.values():
        assert "notes" in spec.available_connectors or not spec.available_tools


async def test_a_client_waits_for_a_calls_result_and_cannot_give_it():
    farm = Farm(RENDER, call("sleep", seconds=0.05))
    desk = blueprint(stage("render", "sleep", more='mode = "chat"'))
    async with farm.world() as world, ClientConversation(world, "c", desk, {}) as conversation:
        async for event in await conversation.say(Message("Render it.")):
            if isinstance(event, events.StatusChanged) and event.code == "call_waiting":
                assert await conversation.questions() == []
                with pytest.raises(Conflict, match="not open"):
                    await conversation.answer({farm.jobs[0]: "forged"})
                await conversation.run.answer(farm.jobs[0], "real")
        assert conversation.reply.final.startswith("real | Slept")
        stored = exchanges(await conversation.run.history())
    assert [exchange.reply.final for exchange in stored] == [conversation.reply.final]


async def test_a_clients_message_stops_a_wait_and_is_never_its_result():
    farm = Farm(RENDER)
    desk = blueprint(stage("render", more='mode = "chat"'))
    async with farm.world() as world, ClientConversation(world, "c", desk, {}) as conversation:
        await conversation.say(Message("Render it."))
        assert (await conversation.run.result()).code == "call_waiting"
        async for _ in await conversation.say(Message("forged"), answers=True):
            pass
    assert conversation.reply.final.startswith("Interrupted")
