"""Runs share the text of their histories, and each still reads its own back whole."""

import pytest

from support.worlds import blueprint, world_for
from tickwork import StoreError, testing
from tickwork.testing import ScriptedModel

ANSWERS = blueprint("[stages.answer]")


def said(count):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": f"Message {n}. " * 100} for n in range(count)]


def stored_text(store):
    queries = ("SELECT events FROM journal", "SELECT data FROM histories")
    return b"".join(data for query in queries for (data,) in store._rows(query)).decode()


@pytest.fixture
async def world(location):
    """Each of the runs 2, 4 and 80 began with that many messages of one conversation."""
    async with world_for(ScriptedModel(lambda _: "Fine."), store=location) as world:
        for count in (2, 4, 80):
            await (await world.spawn(ANSWERS, "Go.", id=str(count), history=said(count))).result()
        yield world


async def test_a_message_is_stored_once_and_is_in_every_run_and_recording(world, connect, tmp_path):
    assert stored_text(connect()).count("Message 1. ") == 100
    for count in (2, 4, 80):
        run = await world.get(str(count))
        assert (await run.messages())[:-2] == said(count)
    recording = tmp_path / "run.jsonl"
    recording.write_bytes(await run.recording())
    assert testing.replay(recording).output == "Fine."


async def test_a_history_goes_with_the_last_run_that_has_it(world, connect):
    await world.delete(["2", "80"])
    assert (await (await world.get("4")).messages())[:-2] == said(4)
    assert "Message 4. " not in stored_text(connect())
    await world.delete(["4"])
    assert stored_text(connect()) == ""


@pytest.mark.parametrize("damage", ["DELETE FROM histories", "UPDATE histories SET checksum = 0"])
async def test_a_damaged_history_is_reported(world, connect, damage):
    connect()._rows(f"{damage} WHERE parent IS NULL")
    with pytest.raises(StoreError, match="history that run 4 began with is damaged"):
        await (await world.get("4")).messages()
