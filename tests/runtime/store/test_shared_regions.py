"""The shared copies of regions, on both databases."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.sharing import WRITER, results, task_of, write_everywhere
from support.worlds import StrictModel, blueprint, world_for
from tickwork import StoreError, UnknownRun, UsageError
from tickwork.components import shared as limits
from tickwork.runtime.recordings.replay import replay
from tickwork.runtime.store import recording_file
from tickwork.runtime.store.connection import open_store
from tickwork.testing import call

TEAM = """
[context.regions]
board = { kind = "temporary", scope = "run", seed.literal = "SEEDED" }
log = { kind = "hashmap", scope = "store", per = "all" }
todo = { kind = "checklist", scope = "store", per = "all" }
[stages.split]
mode = "fan_out"
items_from = { input = "items" }
worker_stage = "work"
merge_stage = "merge"
[stages.work]
allow_as_worker = true
available_tools = ["context_append", "todo_add"]
[stages.merge]
system_prompt = "MERGE"
"""


def team(request):
    if "MERGE" in request.text:
        return " ".join(
            sorted(word for word in request.text.split() if word.startswith(("SEED", "by-")))
        )
    task = task_of(request)
    if results(request):
        return f"{task}={results(request)[2].split()[-1]}"
    return [
        call("context_append", region="board", content=f"by-{task}"),
        call("context_append", region="log", key="all", content=task),
        call("todo_add", region="todo", item=task),
    ]


async def texts(world, region, per="all"):
    return {one.key: one.text for one in await world.memory("test", region, per=per).entries()}


async def test_processes_lose_no_write_and_no_user_sees_anothers_memory(location):
    command = [sys.executable, "-m", "support.sharing", location]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    processes = [
        subprocess.Popen([*command, f"p{n}", "18"], env=environment, **options) for n in range(3)
    ]
    try:
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
        for process in processes:
            print(file=process.stdin, flush=True)
        lines = [
            line.split() for process in processes for line in process.communicate()[0].splitlines()
        ]
    finally:
        for process in processes:
            process.kill()
    tasks = sorted(line[0] for line in lines)
    assert len(tasks) == 54
    assert all(seen == [task[:2]] for task, _, _, _, *seen in lines)
    async with world_for(StrictModel([]), store=location) as world:
        assert sorted((await texts(world, "log"))["all"].split()) == tasks
        assert await texts(world, "todo") == {line[3].rstrip("."): line[0] for line in lines}
        for user in ("u0", "u1", "u2"):
            assert sorted(await texts(world, "profile", user)) == [
                one for one in tasks if user in one
            ]


async def finish_team(world):
    try:
        run = await world.resume("r")
    except UnknownRun:
        run = await world.spawn(blueprint(TEAM), "Go.", {"items": ["a", "b"]}, id="r")
    return run, await run.result()


def dying(location, commits):
    """A store that takes this many commits, after which its process can do nothing more."""

    def opened():
        store = open_store(location)
        commit = store.commit
        left = iter(range(commits))

        def limited(writes, *rest):
            if next(left, None) is None:
                raise StoreError("the process has died")
            return commit(writes, *rest)

        store.commit = limited
        return store

    return opened


async def test_a_crash_after_any_commit_neither_drops_nor_doubles_a_write(location, monkeypatch):
    monkeypatch.setattr("tickwork.runtime.core.journal.DELAY", 0)
    for commits in range(1, 200):
        try:
            async with world_for(StrictModel(team), store=dying(location, commits)) as world:
                await finish_team(world)
            break
        except StoreError:
            pass
        async with world_for(StrictModel(team), store=location) as world:
            run, result = await finish_team(world)
            assert (result.output, result.warnings) == ("SEEDED by-a by-b", []), commits
            assert sorted((await texts(world, "log"))["all"].split()) == ["a", "b"], commits
            told = [(await (await world.get(f"r/{n}")).messages())[-1]["content"] for n in (1, 2)]
            todo = await texts(world, "todo")
            assert sorted(told) == sorted(f"{text}={key}." for key, text in todo.items()), commits
            assert replay(recording_file.read("r", await run.recording())).difference is None
            await world.delete(["r"])
            for region in ("log", "todo"):
                await world.memory("test", region, per="all").clear()
    assert 10 < commits < 199


async def test_deleting_a_run_deletes_its_regions_and_leaves_the_stores(location, connect):
    async with world_for(StrictModel(team), store=location) as world:
        await finish_team(world)
        assert connect()._rows("SELECT count(*) FROM shared_entries") == [(6,)]
        await world.delete(["r"])
        assert sorted((await texts(world, "todo")).values()) == ["a", "b"]
        for region in ("log", "todo"):
            await world.memory("test", region, per="all").clear()
    for table in ("shared_regions", "shared_entries", "shared_results"):
        assert connect()._rows(f"SELECT * FROM {table}") == []


async def test_values_that_look_alike_are_different_users(location):
    users = ["a b", "a\0b", "A b", "a b ", "a%", "'); --", "é", "e\u0301", "x" * 5000]
    async with world_for(StrictModel(write_everywhere), store=location) as world:
        for user in users:
            await world.memory("test", "profile", per=user).write(f"<{user}>", key="who ? %s")
        for user in users:
            assert await texts(world, "profile", user) == {"who ? %s": f"<{user}>"}
        run = await world.spawn(blueprint(WRITER), "u-1", metadata={"user": "a\0b"})
        await run.result()
        assert [len(await texts(world, "profile", user)) for user in users[:3]] == [1, 2, 1]


async def test_a_host_writes_deletes_and_is_held_to_the_limits(location, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 3)
    monkeypatch.setattr(limits, "MAX_BYTES", 20)
    async with world_for(StrictModel([]), store=location) as world:
        notes = world.memory("test", "notes", per="all")
        assert await notes.delete("absent") is False
        assert await notes.write("seven", key="7") == "7"
        assert await asyncio.gather(notes.write("a"), notes.write("b")) == ["8", "9"]
        with pytest.raises(UsageError, match="4 entries, and it has room for 3"):
            await notes.write("c")
        with pytest.raises(UsageError, match="21 bytes, and it has room for 20"):
            await notes.write("x" * 19, key="7")
        with pytest.raises(UsageError, match="at most 256,000 bytes"):
            await notes.write("x" * 256_001)
        with pytest.raises(UsageError, match="at most 1,000 bytes"):
            await notes.write("x", key="k" * 1001)
        assert await notes.delete("9") is True
        await notes.write("again", key="7")
        assert await notes.write("c") == "10"
        assert list((await texts(world, "notes")).items()) == [
            ("8", "a"),
            ("7", "again"),
            ("10", "c"),
        ]
        for per in ("", " ", None, 7):
            with pytest.raises(UsageError, match="per must be text"):
                world.memory("test", "notes", per=per)
