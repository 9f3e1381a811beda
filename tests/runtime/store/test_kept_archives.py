"""A long run's archive follows its journal, and is kept beside a SQLite store as a mere cache."""

import asyncio
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from support.windows import Session, fetch, layout
from support.worlds import blueprint, world_for
from tickwork import tool
from tickwork.components import events as ev
from tickwork.components.entries import Entry
from tickwork.runtime.core import archives, run_archive
from tickwork.runtime.recall import archive
from tickwork.runtime.store import archive_files
from tickwork.testing import ScriptedModel, call

QUERIES = ("(M0)", "(m17)", "</M29>", "word", "fetch", "step 7", "M1 zebra", "zebra", "m2")


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(archives, "LONG", 10)
    monkeypatch.setattr(run_archive, "BATCH", 10)
    monkeypatch.setattr(run_archive, "MOST_LAG", 20)
    monkeypatch.setattr(archive, "SCAN_LIMIT", 3000)


@pytest.fixture
def added(monkeypatch):
    """The number of each event that an archive was given."""
    seqs, add = [], archive.Archive.add

    def spy(self, events, *rest):
        add(self, events, *rest)
        seqs.extend(event.seq for event in events)

    monkeypatch.setattr(archive.Archive, "add", spy)
    return seqs


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def agent(store):
    with Session(layout(tools=["fetch", "read_file"]), 200_000, **options(store)) as agent:
        read(agent, "M")
        yield agent


def options(store):
    return {"world": {"store": store}, "id": "r", "workdir": store.parent}


def read(agent, prefix, pages=30):
    for number in range(pages):
        agent.reply(f"Step {number}.", fetch(f"{prefix}{number}", 100))


def answers(agent):
    return [agent.ask(call("recall", query=query)).text for query in QUERIES]


def finds(agent, mark):
    found = agent.ask(call("recall", query=f"({mark})"))
    assert not found.is_error
    return not found.text.startswith("Nothing")


def files(store):
    return sorted(Path(f"{store}-recall").glob("*"))


def restart(agent, meanwhile):
    agent.wait(agent._world.__aexit__())
    meanwhile()
    agent.restart()


def test_a_long_run_is_archived_before_it_recalls(location, added):
    with Session(layout(), 200_000, world={"store": location}) as agent:
        read(agent, "M")
        assert len(agent.events()) - max(added) <= 20
        assert finds(agent, "M0") and added == list(range(1, len(added) + 1))


def test_a_model_that_answers_at_once_does_not_outrun_the_archive(store, added):
    async def main():
        async with world_for(ScriptedModel(script), store=store) as world:
            run = await world.spawn(blueprint(layout(tools=["list_dir"])), "Go.", workdir=folder)
            await run.result()
            return await run.history()

    def script(request):
        return call("list_dir", path=str(number)) if (number := next(steps)) < 100 else "Done."

    steps, folder = iter(range(1000)), store.parent
    assert len(asyncio.run(main())) - max(added) < 50


def test_a_new_world_goes_on_with_the_kept_archive(agent, added):
    before = len(agent.events())
    added.clear()
    agent.restart()
    assert finds(agent, "M0") and min(added) > before - 25


def test_kept_rebuilt_and_unindexed_archives_give_the_same_answers(agent, store, monkeypatch):
    first = answers(agent)
    assert "(M17)" in first[1]
    agent.restart()
    assert answers(agent) == first
    restart(agent, lambda: shutil.rmtree(f"{store}-recall"))
    assert answers(agent) == first and files(store)
    monkeypatch.setattr(archive, "_can_index", lambda: False)
    restart(agent, lambda: shutil.rmtree(f"{store}-recall"))
    assert answers(agent) == first


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_an_entry_keeps_its_first_form_unless_reworded_wherever_a_batch_ends(batch, monkeypatch):
    monkeypatch.setattr(archive, "SCAN_LIMIT", 0)
    story = [
        ev.Archived("r", Entry(1, "text", "whole")),
        ev.EntryAdded("r", Entry(1, "text", "preview"), own=True),
        ev.EntryAdded("r", Entry(2, "assistant", "draft")),
        ev.ReplyEdited("final"),
    ]
    for seq, event in enumerate(story, 1):
        event.agent, event.seq = "main", seq
    kept = archive.Archive()
    for start in range(0, len(story), batch):
        kept.add(story[start : start + batch])
    assert [kept.read("main", id).text for id in (1, 2)] == ["whole", "final"]
    found = [kept.find("main", "own", [word], (), 9) for word in ("preview", "draft", "final")]
    assert found == [[], [], [2]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: random.Random(0).randbytes(len(data)),
        lambda data: data[:8192] + bytes(len(data) - 8192),
        lambda data: data.replace(b"(M17)", b"(X17)"),
        lambda data: data.replace(b"CREATE TABLE", b"CREATE \xffABLE"),
    ],
    ids=["empty", "cut", "noise", "zeros", "one letter", "schema"],
)
def test_a_damaged_archive_is_made_again(agent, store, damage):
    first = answers(agent)
    restart(agent, lambda: files(store)[0].write_bytes(damage(files(store)[0].read_bytes())))
    assert answers(agent) == first and files(store)


def test_an_archive_that_other_code_made_is_made_again(agent, added, monkeypatch):
    restart(agent, lambda: (monkeypatch.setattr(archive, "VERSION", "next"), added.clear()))
    assert finds(agent, "M0") and added[0] == 1


@pytest.mark.parametrize("pages", [0, 40], ids=["ahead of it", "overtaken by it"])
def test_an_archive_of_a_journal_that_a_backup_replaced_is_not_used(agent, store, tmp_path, pages):
    backup, folder, aside = tmp_path / "backup", Path(f"{store}-recall"), tmp_path / "aside"
    restart(agent, lambda: shutil.copy(store, backup))
    read(agent, "LOST")
    restart(agent, lambda: (shutil.copy(backup, store), shutil.copytree(folder, aside)))
    read(agent, "NEW", pages)
    restart(agent, lambda: (shutil.rmtree(folder), aside.rename(folder)))
    assert finds(agent, "M0") and not finds(agent, "LOST3")
    assert finds(agent, "NEW3") == bool(pages)


def test_an_archive_of_an_earlier_store_at_the_same_path_is_not_used(agent, store):
    agent.wait(agent._world.__aexit__())
    store.unlink()
    with Session(layout(), 200_000, **options(store)) as other:
        read(other, "NEW", 40)
        assert finds(other, "NEW0") and not finds(other, "M0")


def test_deleting_a_run_removes_its_archive_and_no_other(agent, store):
    assert (first := files(store))
    with Session(layout(), 200_000, world={"store": store}) as other:
        read(other, "OTHER")
        agent.reply("Done.")
        assert other.wait(other._world.delete(["r"])) == ["r"]
        assert files(store) and not set(files(store)) & set(first)
        other.reply("Done.")
        assert other.wait(other._world.delete([other.run.id])) and not files(store)


@pytest.mark.parametrize(("mode", "of_folder"), [(0o600, 0o700), (0o640, 0o750)])
def test_an_archive_has_the_permissions_of_its_store(agent, store, mode, of_folder):
    restart(agent, lambda: store.chmod(mode))
    assert finds(agent, "M0")
    assert {stat.S_IMODE(path.stat().st_mode) for path in files(store)} == {mode}
    assert stat.S_IMODE(files(store)[0].parent.stat().st_mode) == of_folder


def test_the_file_tools_refuse_an_archive(agent, store):
    assert files(store)
    for path in files(store):
        assert "run database" in agent.ask(call("read_file", path=str(path))).text


def test_recall_works_where_no_archive_can_be_kept(store):
    Path(f"{store}-recall").touch()
    with Session(layout(), 200_000, **options(store)) as agent:
        read(agent, "M")
        assert finds(agent, "M0")


def test_recall_works_when_every_file_fills_up(store, monkeypatch):
    def connect(place, connect=sqlite3.connect, **more):
        db = connect(place, **more)
        if place == "" or "-recall" in str(place):
            db.execute("PRAGMA max_page_count = 12")
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    with Session(layout(), 200_000, **options(store)) as agent:
        read(agent, "M", 60)
        assert finds(agent, "M0") and finds(agent, "M59") and not files(store)


def test_the_background_leaves_the_last_of_a_disk_to_the_store(store, monkeypatch):
    monkeypatch.setattr(archive_files, "SPARE_BYTES", 2**70)
    with Session(layout(), 200_000, **options(store)) as agent:
        read(agent, "M")
        assert not files(store) and finds(agent, "M0")


@pytest.mark.parametrize(("context", "pages"), [("", 2), ("recall = false", 30)])
def test_a_run_that_is_short_or_cannot_recall_has_no_archive(store, added, context, pages):
    with Session(layout(context=context), 200_000, **options(store)) as agent:
        read(agent, "M", pages)
    assert not added and not files(store)


def test_runs_take_turns_at_having_their_files_open(store, added, monkeypatch):
    async def main():
        async with world_for(ScriptedModel(script), store=store) as world:
            plan = blueprint(layout(tools=["list_dir"]))
            runs = [await world.spawn(plan, f"T{n}", workdir=store.parent) for n in range(4)]
            return [(await run.result()).output for run in runs]

    def script(request):
        if (step := len(request.messages) // 2) < 30:
            return call("list_dir", path=f"page-{step}-")
        return call("recall", query="page-3-") if step == 30 else request.messages[-1].text

    monkeypatch.setattr(archives, "KEPT", 1)
    assert all("page-3-" in output for output in asyncio.run(main()))
    assert added.count(1) == 4
    assert [path.suffix for path in files(store)] == [".db"] * 4


def test_a_run_whose_file_was_closed_for_another_is_still_archived_in_batches(store, monkeypatch):
    async def main():
        async with world_for(ScriptedModel(script), store=store, tools=[step]) as world:
            plan = blueprint(layout(tools=["step"]))
            runs = [await world.spawn(plan, f"T{n}") for n in range(3)]
            return [(await run.result()).status for run in runs]

    @tool
    async def step(number: int) -> str:
        """Make a change, so that each step is committed."""
        return str(number)

    def script(request):
        return call("step", number=n) if (n := len(request.messages) // 2) < 60 else "Done."

    def spy(self, events, *rest, add=archive.Archive.add):
        sizes.append(len(events))
        add(self, events, *rest)

    sizes = []
    monkeypatch.setattr(archive.Archive, "add", spy)
    monkeypatch.setattr(archives, "KEPT", 1)
    monkeypatch.setattr(run_archive, "BATCH", 40)
    assert asyncio.run(main()) == ["complete"] * 3
    assert len(sizes) > 6 and min(sizes) >= 40


def test_runs_that_return_for_a_moment_are_not_archived_anew(added, tmp_path, monkeypatch):
    async def main():
        async with world_for(ScriptedModel(lambda _: "Yes.")) as world:
            plan = blueprint(layout(tools=["list_dir"]) + 'mode = "chat"')
            runs = [await world.spawn(plan, f"T{n}", workdir=tmp_path) for n in range(3)]
            for run in runs * 30:
                await run.resume()
                await run.send("Are you there?")
                assert (await run.result()).status == "waiting"
                await run.pause()
                assert (await run.result()).status == "paused"

    monkeypatch.setattr(archives, "KEPT", 1)
    monkeypatch.setattr(run_archive, "BATCH", 50)
    asyncio.run(main())
    assert added.count(1) <= 3


def test_a_run_goes_on_while_its_archive_is_made_again_after_a_fault(agent, monkeypatch):
    def add(self, *arguments, add=archive.Archive.add):
        if not failed.is_set():
            failed.set()
            raise archive.Untrusted("a checksum is wrong")
        held_up.append(not went_on.wait(5))
        add(self, *arguments)

    failed, went_on, held_up = threading.Event(), threading.Event(), []
    monkeypatch.setattr(run_archive, "MOST_LAG", 100)
    monkeypatch.setattr(archive.Archive, "add", add)
    read(agent, "N", 4)
    agent.events()
    agent.wait(asyncio.to_thread(failed.wait))
    agent.wait(asyncio.sleep(0.1))
    read(agent, "O", 4)
    went_on.set()
    assert finds(agent, "M0") and not any(held_up)


def test_a_world_closes_without_finishing_a_rebuild(agent, store, added, monkeypatch):
    monkeypatch.setattr(run_archive, "PAGES", 1)
    for number in range(30):
        agent.reply(fetch(f"BIG{number}", 5000), fetch(f"LARGE{number}", 50_000))
    last = len(agent.events())
    restart(agent, lambda: (shutil.rmtree(f"{store}-recall"), added.clear()))
    agent.events()
    agent.wait(agent._world.__aexit__())
    assert max(added, default=0) < last - 20 and not asyncio.all_tasks(agent._loop)
    assert [path.suffix for path in files(store)] == [".db"]
    agent.restart()
    assert finds(agent, "LARGE29") and added.count(1) == 1


KILLED = """
import os, signal, sys
from support.windows import Session, fetch, layout
from tickwork.runtime.core import archives, run_archive
from tickwork.runtime.recall import archive

archives.LONG, run_archive.BATCH, run_archive.MOST_LAG, archive.SCAN_LIMIT = 10, 10, 20, 3000
writes, write = iter(range(int(sys.argv[2]), -1, -1)), archive.Archive._write

def dying(self, *arguments):
    self._db.execute("PRAGMA cache_size = 1")  # so that what is unfinished reaches the disk
    write(self, *arguments)
    next(writes) or os.kill(os.getpid(), signal.SIGKILL)

archive.Archive._write = dying
agent = Session(layout(), 200_000, world={"store": sys.argv[1]}, id="r")
for number in range(100):
    agent.reply(fetch(f"M{number}", 500))
"""


@pytest.mark.parametrize("writes", [0, 13, 14, 15])
def test_a_process_that_is_killed_while_it_writes_leaves_a_sound_archive(store, writes):
    tests = Path(__file__).parents[2]
    killed = subprocess.run([sys.executable, "-c", KILLED, store, str(writes)], cwd=tests)
    assert killed.returncode == -9 and files(store)
    with closing(sqlite3.connect(files(store)[0])) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    with Session(layout(), 200_000, world={"store": store}) as agent:
        agent.reply("Done.")
        agent.run = agent.wait(agent._world.resume("r"))
        agent._advance()
        first = answers(agent)
        restart(agent, lambda: shutil.rmtree(f"{store}-recall"))
        assert "(M0)" in first[0] and answers(agent) == first
