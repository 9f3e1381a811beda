"""A file's bytes are stored once, outside the events, and go wherever their run goes."""

import base64
import sqlite3
from contextlib import closing

import pytest

from support.pictures import files_of, image, noise, pdf
from support.serving import hosted
from support.worlds import StrictModel, blueprint, world_for
from tickwork import File, UsageError
from tickwork.testing import replay

CHAT = '[stages.talk]\nmode = "chat"'
PHOTO, INVOICE = noise(0, 200), pdf("Total 42")


def counting():
    return StrictModel(lambda request: str([len(data) for data in files_of(request)]))


def stored(path):
    """How many copies of the photo the store has, and the size of all events."""
    with closing(sqlite3.connect(path)) as db:
        copies = db.execute("SELECT count(*) FROM documents WHERE data = ?", [PHOTO]).fetchone()
        return copies[0], db.execute("SELECT total(length(events)) FROM journal").fetchone()[0]


async def test_a_file_outlives_its_process_and_is_freed_with_its_last_run(tmp_path):
    store, record = tmp_path / "runs.db", tmp_path / "a.jsonl"
    async with world_for(counting(), store=store) as world:
        chat = await world.spawn(blueprint(CHAT), "Hi", id="a", files=[File(PHOTO)], record=record)
        await chat.result()
    async with world_for(counting(), store=store) as world:
        chat = await world.get("a")
        reply = await chat.ask("", files=[File(PHOTO, "again.png"), File(INVOICE)])
        assert reply == str([len(PHOTO), len(PHOTO), len(INVOICE)])
        await chat.fork(id="b")
        await chat.cancel()
        assert stored(store)[0] == 1 and stored(store)[1] < len(PHOTO) / 4
        assert await world.delete(["a"]) == ["a"]
        assert (await (await world.resume("b")).result()).output == reply
        await (await world.get("b")).cancel()
        assert await world.delete(["b"]) == ["b"]
    assert stored(store)[0] == 0
    assert replay(record).status == "cancelled"
    text, start = record.read_text(), base64.b64encode(PHOTO[:300]).decode()
    assert text.count(start) == 1
    record.write_text(text.replace(start, start[::-1]))
    with pytest.raises(UsageError, match=r"a\.jsonl:\d+: the file on this line is damaged"):
        replay(record)


async def test_a_message_from_another_world_carries_its_file(tmp_path):
    model, store = counting(), tmp_path / "runs.db"
    async with world_for(model, store=store) as owner, world_for(None, store=store) as other:
        run = await owner.spawn(blueprint(CHAT), id="a")
        await run.result()
        await (await other.get("a")).send("This?", [File(PHOTO)])
        assert (await run.result()).output == f"[{len(PHOTO)}]"
    assert files_of(model.requests[0]) == [PHOTO]


async def test_messages_keep_a_users_files_for_another_runs_history():
    model = counting()
    async with world_for(model) as world:
        first = await world.spawn(blueprint(CHAT), "Hi", files=[File(PHOTO)])
        await first.result()
        await first.ask("And this?", files=[File(INVOICE, "bill.pdf")])
        second = await world.spawn(blueprint(CHAT), history=await first.messages())
        await second.ask("Again?")
        assert files_of(model.requests[-1]) == [PHOTO, INVOICE] and model.requests[-1].tokens > 2500
        remote = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
        with pytest.raises(UsageError, match=r"history\[0\].*not fetched"):
            await world.spawn(blueprint(CHAT), history=[{"role": "user", "content": [remote]}])


async def test_the_http_api_takes_files_and_serves_only_those_that_were_checked(tmp_path):
    def upload(data, name):
        return {"name": name, "data": base64.b64encode(data).decode()}

    model, picture = counting(), image() + b"<script>alert(1)</script>"
    async with hosted(tmp_path, model, {"talk": CHAT}) as server:
        http, files = server.http, [upload(picture, 'a";\r\n.html')]
        await server.settled(await server.start("talk", id="a", files=files))
        start = {"blueprint": "talk", "task": "The task.", "id": "a"}
        for given, status in ((files, 200), ([upload(PHOTO, "b")], 409)):
            assert (
                await http.post("/api/runs", json=start | {"files": given})
            ).status_code == status
        bad = await http.post("/api/runs/a/messages", json={"files": [upload(b"<svg/>", "x.png")]})
        assert bad.status_code == 400 and "x.png is not a PNG" in bad.json()["error"]
        await http.post("/api/runs/a/messages", json={"files": [upload(INVOICE, "bill.pdf")]})
        await server.settled("a")
        assert files_of(model.requests[-1]) == [picture, INVOICE]
        for file, how in ((File(picture), "inline"), (File(INVOICE), "attachment")):
            served = await http.get(f"/api/runs/a/files/{file.attachment.digest}")
            assert (served.content, served.headers["content-type"]) == (file.data, file.media_type)
            assert served.headers["x-content-type-options"] == "nosniff"
            assert served.headers["content-disposition"].startswith(f"{how}; ")
        sources = (await (await server.world.get("a")).history())[0].sources
        other = await server.start("talk")
        for path in (f"a/files/{sources}", f"{other}/files/{file.attachment.digest}"):
            assert (await http.get(f"/api/runs/{path}")).status_code == 404
