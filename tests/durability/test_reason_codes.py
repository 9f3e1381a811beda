"""Codes decide what happens to a run, and the sentences beside them can be reworded.

Version 0.1.0 stored only sentences. It wrote the store in fixtures/reasons-0.1.0.
"""

import json
import shutil
from pathlib import Path

import pytest

from support.desk import WORK
from tickwork import events
from tickwork.runtime.store.legacy import add_code
from tickwork.runtime.store.rows import decode, decode_command

STOPPED = "its process stopped"
EMPTY = (
    "worker w cannot run it: run r works in /w, which is empty here. "
    "Mount it, or resume the run to go on in it as it is"
)


@pytest.fixture
def old(path):
    return shutil.copy(Path(__file__).parent / "fixtures" / "reasons-0.1.0" / "runs.db", path)


@pytest.fixture
def reworded(monkeypatch):
    for module in ("engine", "run_manager"):
        monkeypatch.setattr(f"tickwork.runtime.core.{module}.INTERRUPTED", "in other words")


async def test_an_old_store_is_listed_and_read_with_codes(desk, old):
    async with desk.world(old) as world:
        assert {info.id: info.code for info in await world.runs()} == {
            "closed": "interrupted",
            "paused": "",
            "answered": "resumable",
            "cancelled": "",
            "batch:1": "batch_limit",
        }
        history = await (await world.get("cancelled")).history()
    assert [one.code for one in history if isinstance(one, events.ToolFinished)] == ["abandoned"]


@pytest.mark.parametrize(
    ("id", "status", "output"),
    [
        ("closed", "complete", "did slow | did a"),
        ("answered", "complete", "did c"),
        ("paused", "paused", ""),
        ("batch:1", "paused", ""),
    ],
)
async def test_an_old_run_recovers_unless_a_person_or_a_limit_paused_it(
    desk, old, reworded, id, status, output
):
    desk.free.set()
    async with desk.world(old) as world:
        await (run := await world.get(id)).recover()
        result = await run.result()
    assert (result.status, result.output) == (status, output)


async def test_a_run_recovers_although_its_reason_was_reworded(desk, path, monkeypatch):
    monkeypatch.setattr("tickwork.runtime.core.engine.INTERRUPTED", "in other words")
    async with desk.world(path) as world:
        await world.spawn(WORK, "look slow", id="r")
        await desk.reaches("slow")
    desk.free.set()
    async with desk.world(path) as world:
        info = await (run := await world.get("r")).info()
        assert (info.reason, info.code) == ("in other words", "interrupted")
        await run.recover()
        assert (await run.result()).output == "did slow"


@pytest.mark.parametrize(
    ("kind", "fields", "code"),
    [
        ("Resumed", {"only": STOPPED}, "interrupted"),
        ("Commanded", {"action": "pause", "reason": STOPPED}, "interrupted"),
        ("Moved", {"step": "splitting", "reason": "it waits for its turn in its part"}, "queued"),
        ("AgentEnded", {"status": "cancelled", "error": "another worker failed"}, "sibling_failed"),
        ("Reported", {"part": 1, "read": 0, "status": "paused", "reason": EMPTY}, "empty_workdir"),
        ("Paused", {"reason": "the run has reached its limit of max_tokens = 1"}, ""),
    ],
)
def test_an_old_event_gets_its_code(kind, fields, code):
    (event,) = decode(json.dumps([{"type": kind, **fields}]).encode())
    assert event.code == ""
    add_code(event)
    assert event.code == code


def test_an_old_command_in_an_inbox_gets_its_code():
    data = json.dumps({"action": "resume", "agent": "main", "text": STOPPED})
    assert decode_command(data.encode()).code == "interrupted"
