"""Replaying recorded runs, as they were and with edited blueprints."""

import asyncio
import os
import random
import shutil

import pytest
from pydantic import BaseModel, field_validator

from support.desk import CHAT, TEAM, WORK, Desk, obey
from support.office import FOLDER, OUTPUT, Office
from support.waiting import until
from support.worlds import StrictModel, blueprint, world_for
from tickwork import Blueprint, Conflict, ProviderError, Reply, UsageError
from tickwork.components.entries import Reasoning
from tickwork.runtime.recordings.replay import replay
from tickwork.runtime.run import state_of
from tickwork.runtime.store import recording_file
from tickwork.testing import call


async def recorded(run):
    return recording_file.read("run.jsonl", await run.recording())


async def replays_alike(run):
    result = await run.result()
    played = replay(await recorded(run))
    assert played.difference is None, played.result.error
    assert played.result.to_dict() == result.to_dict()
    return result


@pytest.fixture(scope="module")
def office_run():
    async def record():
        office = Office(1)
        async with office.world() as world:
            await office.finish(world)
            return await recorded(await world.get("r"))

    return asyncio.run(record())


@pytest.fixture
def edited(office_run, tmp_path):
    def play(name, old, new):
        folder = shutil.copytree(FOLDER, tmp_path / "office")
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))
        return replay(office_run, Blueprint.load((folder / name).parent))

    return play


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("lead/agent.toml", "[stages.split]", "[stages.split]\ndescription = 'Shares it out.'"),
        ("lead/agent.toml", 'name = "lead"', 'name = "chief"'),
        ("lead/agent.toml", 'publish = "ask"', ""),
        ("lead/agent.toml", "max_workers = 2", "max_workers = 3"),
        ("clerk/agent.toml", "[stages.copy]", "[stages.copy]\nmax_iterations = 99"),
    ],
)
def test_an_edit_that_changes_no_request_passes(edited, name, old, new):
    played = edited(name, old, new)
    assert (played.difference, played.result.output) == (None, OUTPUT)


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        (
            "lead/agent.toml",
            "AUDIT book z.",
            "AUDIT book z twice.",
            ["request 2 differs, in stage 'audit'", "\n-AUDIT book z.\n+AUDIT book z twice.\n"],
        ),
        ("clerk/agent.toml", "COPY", "Copy", ["request 1 differs", "of agent 1 (a)", "+Copy your"]),
        ("lead/agent.toml", '["publish", "posted"]', '["publish"]', ["-[tool posted]"]),
        ("clerk/agent.toml", "[stages.copy]", '[stages.copy]\nmodel = "b/c"', ['+model = "b/c"']),
        (
            "lead/agent.toml",
            '"REPORT."',
            '"REPORT."\nmodel = { parameters = { temperature = 0.5 } }',
            ["@@ settings @@", "+temperature = 0.5"],
        ),
        (
            "clerk/agent.toml",
            "[stages.copy]",
            "[compaction]\nsystem_prompt = 'Be brief.'\n[stages.copy]",
            ["a summary's request differs", "+Be brief."],
        ),
        ("lead/hooks.py", "postings held", "kept", ["-0 postings held\n+0 kept"]),
        ("lead/agent.toml", 'publish = "ask"', 'publish = "deny"', ["+publish is denied"]),
        ("lead/agent.toml", "publish =", "post =", ["is never made", "new question: Allow post?"]),
        ("lead/agent.toml", "max_workers = 2", "max_workers = 1", ["1 of agent 2 is never made"]),
        ("lead/agent.toml", "[context]", "[limits]\nmax_tokens = 9000\n[context]", ["is paused"]),
        (
            "lead/agent.toml",
            '["publish", "posted"]',
            '["publish", "posted"]\n[stages.more]',
            ["differs, in stage 'report'", "+You are in stage report."],
        ),
    ],
)
def test_an_edit_is_reported_at_the_first_request_that_it_changes(edited, name, old, new, said):
    result = edited(name, old, new).result
    assert (result.status, result.output) == ("failed", "")
    for text in said:
        assert text in result.error
    assert result.error.count("\n") < 40


async def test_no_code_of_a_recording_is_run_and_none_is_needed(tmp_path):
    mark, folder = tmp_path / "ran", tmp_path / "agent"
    folder.mkdir()
    (folder / "code.py").write_text(
        f"from tickwork import tool\ndef note(): open({str(mark)!r}, 'a').close()\nnote()\n"
        "@tool\ndef wave() -> str:\n    'Wave.'\n    note()\n    return 'waved'\n"
        "def render(ctx): note(); return f'seen {ctx.iteration}'\n"
        "def after_inference(ctx): note(); return {'action': 'modify', 'value': ctx.text + '!'}\n"
        "def check(ctx): note(); return 'done' in ctx.text or 'say done'\n"
    )
    text = f"""
        [agent]
        name = "coded"
        tools = ["code.py"]
        [context.regions]
        notes = {{ kind = "custom", script = "code.py" }}
        files = {{ kind = "pinned", seed = {{ command = "touch {mark}; echo listed" }} }}
        [stages.s]
        available_tools = ["wave"]
        hooks = {{ after_inference = "code.py" }}
        acceptance = {{ script = "code.py", command = "touch {mark}" }}
    """
    async with world_for(StrictModel([call("wave"), "hm", "done"])) as world:
        run = await world.spawn(blueprint(text, folder), "Go.", workdir=tmp_path, allow="shell")
        assert (await run.result()).output == "done!"
        mark.unlink()
        await replays_alike(run)
        recording = await recorded(run)
    assert not mark.exists()
    reseeded = replay(recording, blueprint(text.replace("echo listed", "ls"), folder))
    assert "the job 'seed:files' differs" in reseeded.result.error
    code = (folder / "code.py").read_text()
    (folder / "code.py").write_text(code.replace("'Wave.'", "'Bow.'"))
    assert "-Wave.\n+Bow." in replay(recording, blueprint(text, folder)).result.error
    shutil.rmtree(folder)
    assert replay(recording).result.output == "done!"


async def test_sub_agents_replay_with_their_messages_and_their_deaths(tmp_path):
    (tmp_path / "aide.toml").write_text(
        '[agent]\nname = "aide"\n[stages.s]\navailable_tools = ["edit", "look"]'
    )
    text = """[stages.s]
        available_agents = ["aide"]
        available_tools = ["spawn_agent", "send_to_agent", "kill_agent", "wait_for_agent"]"""

    async def boss(request):
        if "spawn_agent" not in [one.name for one in request.tools]:
            return obey(request)
        turn = sum(entry.kind == "assistant" for entry in request.messages)
        if turn == 0:
            return [call("spawn_agent", blueprint="aide", task=f"edit slow{n}") for n in (1, 2)]
        if turn == 1:
            await desk.reaches("slow1", "slow2")
            return [
                call("send_to_agent", agent_id="1", message="look b"),
                call("kill_agent", agent_id="2"),
            ]
        desk.free.set()
        return call("wait_for_agent", agent_id="1") if turn == 2 else request.messages[-1].text

    desk = Desk(boss)
    async with desk.world() as world:
        result = await replays_alike(await world.spawn(blueprint(text, tmp_path), "Lead."))
    assert result.output.endswith("did b")


async def test_provider_faults_failover_and_reasoning_replay():
    thought = Reasoning("test/b", {"signature": "s"}, 9, bound=True)
    script = [
        ProviderError("busy", "outage"),
        Reply(calls=(call("look", what="word " * 900),), reasoning=thought, warnings=("odd",)),
        ProviderError("too long", "overflow", limit=90_000, sent=100_003),
        ProviderError("stale", "reasoning"),
        ProviderError("down", "outage"),
        Reply("first half, ", stop="length"),
        "second half",
    ]
    text = """[compaction]\nsummarizer = "structural"
        [stages.s]\nmodel = ["test/a", "test/b"]\navailable_tools = ["look"]"""
    async with Desk(script[:3] + script[4:]).world() as world:
        run = await world.spawn(blueprint(text), "Go.")
        assert (await replays_alike(run)).status == "paused"
        await run.resume()
        assert (await replays_alike(run)).output == "first half, second half"
    async with Desk([script[1], script[3], ProviderError("no")]).world() as world:
        assert (await replays_alike(await world.spawn(WORK, "Go."))).status == "failed"


async def test_a_limit_and_the_higher_one_replay(desk):
    async with desk.world() as world:
        items = {"items": ["look a; look b; look c"] * 3}
        run = await world.spawn(TEAM, inputs=items, limits={"max_tokens": 2500})
        assert (await replays_alike(run)).status == "paused"
        await run.resume({"max_tokens": 1_000_000})
        assert (await replays_alike(run)).status == "complete"


async def test_tracked_files_replay(tmp_path):
    text = """
        [context]
        file_tracking = { region = "open", track_reads = true, track_writes = true }
        regions = { open = { kind = "hashmap", max_tokens = 300 } }
        assembly = "snapshot"
        [stages.s]
        available_tools = ["write_file", "edit_file", "read_file"]
    """
    script = [
        call("write_file", path="a", content="one two"),
        call("edit_file", path="a", old_str="two", new_str="three"),
        call("read_file", path="a"),
        call("write_file", path="b", content="long " * 3000),
        call("recall", query="three"),
        "done",
    ]
    async with world_for(StrictModel(script)) as world:
        await replays_alike(await world.spawn(blueprint(text), "Go.", workdir=tmp_path, allow="*"))


async def test_a_hosts_own_check_of_the_output_replays():
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def even(cls, n):
            assert n % 2 == 0
            return n

    script = [call("submit_output", content=f'{{"n": {n}}}') for n in (1, 2)]
    async with world_for(StrictModel(script)) as world:
        run = await world.spawn(blueprint("[stages.s]"), "Go.", output_type=Even)
        assert (await replays_alike(run)).data == Even(n=2)


async def test_a_row_of_a_batch_replays(desk):
    async with desk.world() as world:
        (row,) = [one async for one in world.map(WORK, ["look a"])]
        await replays_alike(await world.get(row.run_id))


@pytest.mark.parametrize("seed", range(12 * int(os.environ.get("TICKWORK_TEST_SEEDS", 1))))
async def test_any_mix_of_commands_races_and_restarts_replays(seed, path):
    dice = random.Random(seed)

    async def act(what: str) -> str:
        await asyncio.sleep(dice.choice([0, 0, 0.001, 0.004]))
        return f"did {what}"

    async def model(request):
        await asyncio.sleep(dice.choice([0, 0, 0.001, 0.004]))
        return obey(request)

    async def meddle(world):
        run = await world.get(
            dice.choice(["r", *(f"r/{n}" for n in (await state_of(root)).agents)])
        )
        roll, questions = dice.randrange(10), await run.pending()
        if roll < 4 and questions:
            await run.answer(dice.choice(questions).id, dice.choice(["yes", "no", "always"]))
        elif roll < 6:
            await run.send(dice.choice(["look m, edit n", "pay o", "hello"]))
        elif roll < 9:
            await (run.pause, run.resume, run.recover)[roll - 6]()
        elif run.agent != "main":
            await run.cancel()

    items = {"items": ["look a, look b, edit c; pay d; edit e, look f"] * 4}
    for life in range(3):
        async with Desk(model).world(path, act, {"max_concurrent_tools": 2}) as world:
            if not life:
                await world.spawn(
                    CHAT if seed % 4 == 0 else TEAM, "pay a", items if seed % 4 else {}, id="r"
                )
            root = await world.get("r")
            for _ in range(10):
                try:
                    await meddle(world)
                except Conflict:  # that agent has ended, or that question has closed
                    continue
                await asyncio.sleep(dice.choice([0, 0.002]))
            if life == 2:
                await replays_alike(root)


async def test_a_fork_goes_its_own_way_from_a_step_and_repeats_no_effect(desk, tmp_path):
    async with desk.world() as world:
        run = await world.spawn(WORK, "edit a; edit b; edit c", record=tmp_path / "r.jsonl")
        original = await run.result()
        same, steered = await run.fork(3), await run.fork(2, id="f", model="test/other")
        assert "forked from" in (await same.result()).reason
        await same.resume()
        assert (await replays_alike(same)).output == original.output
        assert desk.model.requests[-2].text == desk.model.requests[2].text
        await steered.send("edit x")
        await steered.resume()
        assert (await replays_alike(steered)).output == "did x"
        assert await run.result() == original
        with pytest.raises(Conflict, match="exists already"):
            await run.fork(1, id="f")
        with pytest.raises(UsageError, match="no step 5; agent main has made 4"):
            await run.fork(5)
        await world.delete([run.id])
        await replays_alike(steered)
    assert desk.done == ["a", "b", "c", "c", "x"]
    assert desk.model.requests[-1].model == "test/other"
    assert recording_file.holder(tmp_path / "r.jsonl") == run.id


async def test_a_fork_at_a_childs_step_finishes_the_whole_tree():
    office = Office(2)
    async with office.world() as world:
        await office.finish(world)
        fork = await (await world.get("r/2")).fork(3)
        await fork.resume()
        await until(fork.pending)
        await fork.answer("q1", "yes")
        assert (await replays_alike(fork)).output == OUTPUT
