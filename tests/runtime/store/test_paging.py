"""A reader that is behind holds one page of the journal at a time."""

import asyncio

import pytest

from support.desk import CHAT, Desk
from support.journals import write
from support.waiting import until
from tickwork import StoreError
from tickwork.runtime.core import streams
from tickwork.runtime.server import streaming
from tickwork.runtime.store import sql


def test_a_page_is_a_few_whole_commits_and_a_gap_is_an_error(connect):
    store, text = connect(), "x" * (sql.PAGE_BYTES // 3)
    for after in range(0, 10, 2):
        store.commit([write("a", after, text, text)], {})
    pages = [store.page("a", after) for after in (0, 5, 8, 10)]
    assert [([event.seq for event in events], more) for events, more in pages] == [
        ([1, 2, 3, 4], True),
        ([6, 7, 8], True),
        ([9, 10], False),
        ([], False),
    ]
    store._rows("DELETE FROM journal WHERE seq IN (4, 10)")
    for after in (0, 8):
        with pytest.raises(StoreError, match="damaged"):
            store.page("a", after)


@pytest.mark.parametrize("whole_world", [False, True])
async def test_a_reader_that_pages_through_a_growing_run_misses_nothing(monkeypatch, whole_world):
    monkeypatch.setattr(sql, "PAGE_BYTES", 1)
    monkeypatch.setattr(streams, "BACKLOG", 5)
    async with Desk().world() as world, asyncio.timeout(60):
        events = world.events()
        first = asyncio.ensure_future(anext(events))
        await asyncio.sleep(0)
        run = await world.spawn(CHAT, "hello")
        seen = [await first]
        if not whole_world:
            await events.aclose()
            events, seen = run.events(), []
        for turn in range(12):
            await run.ask(f"edit {turn}")
            seen += [await anext(events) for _ in range(6)]
        history = await run.history()
        while seen[-1].seq < len(history):
            seen.append(await anext(events))
        await events.aclose()
    assert [event for event in seen if event.seq] == history


async def test_a_stalled_stream_takes_no_events_ahead(connect):
    (store := connect()).commit([write("a", 0, *["x" * 64_000] * 20)], {})
    taken, sent, read_on = [], [], asyncio.Event()

    async def events():
        for event in store.read("a"):
            taken.append(event)
            yield event

    async def send(message):
        sent.append(message.get("body", b""))
        if b"data: " in sent[-1]:
            await read_on.wait()

    response = streaming.RunEvents(streaming.Watchers(), events())
    answering = asyncio.create_task(
        response({"type": "http", "method": "GET"}, asyncio.Event().wait, send)
    )
    await until(lambda: taken or answering.done())
    for _ in range(50):
        await asyncio.sleep(0)
    assert len(taken) == 1
    read_on.set()
    await answering
    assert b"".join(sent).count(b"data: ") == 20
