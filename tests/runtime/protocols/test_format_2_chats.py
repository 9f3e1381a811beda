"""Conversations that began in a store of format 2 go on. Their runs are made here as it did."""

import hashlib
import json

import pytest

from support.chats import Cashier, FrontEnd, OpenAiClient, Refused, spoken
from tickwork.runtime.world import engine_of


def sha256(value, length):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:length]


@pytest.fixture
async def server(tmp_path):
    async with Cashier(tmp_path).server() as server:
        server.name = f"serve {(tmp_path / 'work').resolve()}"
        yield server


async def test_a_chat_goes_on_in_its_own_run_and_not_in_one_that_began_alike(server):
    topic = sha256(["chat", None, {}, None, [["user", "Hi!"]]], 24)
    metadata = {"chat": topic, "messages": 1, "digest": topic, "server": server.name}
    for id in ("unanswered", "answered"):
        run = await server.world.spawn("chat", "Hi!", id=id, metadata=metadata)
        await run.result()
        insert = f"INSERT INTO turns (run, request, delivered) VALUES ('{id}', 'topic {topic}', 1)"
        await engine_of(server.world).db(lambda store, insert=insert: store._rows(insert))
    await run.answer("q1", "#ann")
    await run.result()

    ann, bob = OpenAiClient(server), OpenAiClient(server)
    for person in (ann, bob):
        person.type("Hi!")
        person.messages.append({"role": "assistant", "content": "Who are you?"})
    assert await bob.say("#bob") == "Heard #bob"
    ann.type("#ann")
    ann.messages.append({"role": "assistant", "content": "Heard #ann"})
    assert await ann.say("#a") == "Heard #ann #a"
    assert await ann.say("#b") == "Heard #ann #a #b"
    assert len(await server.world.runs()) == 2


async def test_a_thread_takes_the_answer_to_an_interrupt_that_it_gave_then(server):
    ann = FrontEnd(server, "job")
    id = "thread-" + sha256(["job", {"user": server.name, "thread": ann.thread}], 32)
    first = await server.world.spawn("job", "#a", id=id)
    await first.result()
    later_id = f"{id}~{(await first.info()).number}"
    later = await server.world.spawn(
        "job", "refund #b", id=later_id, history=await first.messages()
    )
    await later.result()
    answer = {"status": "resolved", "payload": True}
    with pytest.raises(Refused, match="not open"):
        await ann.request(resume=[{"interruptId": "1-q1", **answer}])
    events = await ann.request(resume=[{"interruptId": "2-q1", **answer}])
    assert spoken(events) == "Heard #a #b #b-refunded"
