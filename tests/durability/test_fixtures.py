"""What every earlier format wrote still opens and goes on. See make_fixtures.py."""

import shutil
from pathlib import Path

import pytest

from support.office import OUTPUT
from tickwork import testing
from tickwork.components.events import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request):
    return Path(__file__).parent / "fixtures" / f"format-{request.param}"


async def test_the_runs_of_an_old_store_are_listed_read_and_resumed(desk, folder, path):
    shutil.copy(folder / "runs.db", path)
    async with desk.world(path) as world:
        assert [(info.id, info.status) for info in await world.runs()] == [
            ("crashed", "paused"),
            ("chat", "waiting"),
            ("waiting", "waiting"),
            ("recorded", "complete"),
            ("r", "complete"),
        ]
        assert (await (await world.get("r")).result()).output == OUTPUT
        assert "Some pages were posted." in str(await (await world.get("r/1")).context())
        assert await (await world.get("chat")).ask("again") == "heard again"
        await (waiting := await world.get("waiting")).answer("q1", "yes")
        assert (await waiting.result()).output == "did a | did b"
        assert "Outcome unknown" in (await (await world.resume("crashed")).result()).output
    assert desk.begun == ["b", "c"]


def test_an_old_recording_replays(folder):
    assert testing.replay(folder / "run.jsonl").output == "did a | did b | did c"
