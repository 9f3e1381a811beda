"""A script's calls are ordinary calls, and what becomes of them when the script ends."""

import asyncio
import re

import pytest

from support.scripts import offering, output_of, play_script, results, running
from support.waiting import soon
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork import ToolContext, tool
from tickwork import events as ev
from tickwork.components.fold import restore
from tickwork.testing import call


class Shop:
    """Tools that note what they did, and how many of them ran at once."""

    def __init__(self):
        self.shipped = []
        self.running = 0
        self.most = 0
        self.started = asyncio.Event()

    async def _work(self, seconds):
        self.running += 1
        self.most = max(self.most, self.running)
        self.started.set()
        await asyncio.sleep(seconds)
        self.running -= 1

    @tool(read_only=True)
    async def look(self, seconds: float = 0.0) -> float:
        """Look something up."""
        await self._work(seconds)
        return seconds

    @tool
    async def ship(self, order: int, seconds: float = 0.0) -> int:
        """Ship an order."""
        await self._work(seconds)
        self.shipped.append(order)
        return order

    @tool(permission="ask")
    def pay(self, order: int) -> str:
        """Pay for an order."""
        return f"paid {order}"

    @tool(read_only=True)
    async def fail(self) -> None:
        """Fail once another call has started."""
        await self.started.wait()
        raise ValueError("no stock")


async def test_reads_run_together_and_changes_one_at_a_time_in_order():
    gather = "import asyncio\nlen(await asyncio.gather(*[{} for n in range(8)]))"
    reads = Shop()
    assert await output_of(gather.format("look(0.2)"), reads.look) == "8"
    changes = Shop()
    assert await output_of(gather.format("ship(n, 0.01)"), changes.ship) == "8"
    assert (reads.most, changes.most, changes.shipped) == (8, 1, list(range(8)))


async def test_calls_are_in_the_journal_and_leave_nothing_in_the_state_or_the_window():
    ids = []

    @tool
    def secret(context: ToolContext) -> str:
        """Return a secret."""
        ids.append(context.call_id)
        return "SECRET"

    script = [
        call("run_code", code="for _ in range(200):\n    await secret()"),
        call("recall", query="SECRET "),
        "Done.",
    ]
    played = await play(offering("secret"), script, world={"tools": [secret]})
    events = played.events
    finished = [one for one in events if isinstance(one, ev.ToolFinished) and one.in_script]
    assert [one.entry.text for one in finished] == ["SECRET"] * 200
    assert len(set(ids)) == 200 and "SECRET" not in "".join(results(played.requests[-1]))
    calls = restore("r", events[: finished[-1].seq]).root.cursor.round
    assert (calls.script.calls, len(calls.script.results), calls.started) == ({}, 1, ())


async def test_hooks_permissions_and_deadlines_apply_to_each_call(tmp_path):
    (tmp_path / "hooks.py").write_text(
        "def on_tool_call(ctx):\n"
        "    if ctx.arguments.get('order') == 1:\n"
        "        return {'action': 'modify', 'value': {'order': 100}}\n"
        "    if ctx.arguments.get('order') == 2:\n"
        "        return {'action': 'cancel', 'reason': 'not that one'}\n"
    )
    code = """
for make in (lambda: ship(1), lambda: ship(2), lambda: pay(3), lambda: look(60), lambda: look(0.6)):
    try:
        print(await make())
    except RuntimeError as error:
        print(error)
"""
    more = 'hooks.on_tool_call = "hooks.py"\ntool_permissions.pay = "deny"\ntool_timeout_secs = 2'
    shop = Shop()
    output = await output_of(code, shop.ship, shop.pay, shop.look, more=more, folder=tmp_path)
    assert output.splitlines() == [
        "100",
        "on_tool_call in hooks.py cancelled it: not that one",
        "pay is denied in this run.",
        "No result after 2 seconds (tool_timeout_secs).",
        "0.6",
    ]


async def test_what_a_script_has_read_taints_its_next_call():
    salary = tool(lambda: "90000", name="salary", read_only=True, local=True, output="private")
    post = tool(lambda text="": "posted", name="post")
    code = "print(await post())\nawait post(await salary())"
    more = "[security]\ntaint_tracking = true"
    played = await play_script(code, salary, post, more=more, unattended=True)
    assert played.result.output.startswith("posted\nThe script failed.")
    assert "the agent has seen private data" in played.result.warnings[0]


async def test_a_result_passes_the_hook_of_its_region_and_does_not_enter_it():
    class Redacting:
        def render(self, ctx):
            return f"{len(ctx.entries)} kept"

        def on_write(self, ctx):
            return False if "drop" in ctx.entry.text else ctx.entry.text.replace("4111", "****")

    card = tool(lambda value: value, name="card", read_only=True)
    more = 'tool_routing.overrides.card = "cards"\n[context.regions]\ncards.kind = "custom"'
    code = "print(await card({'number': '4111'}), await card([4111]))\nawait card('drop')"
    world = {"tools": [card], "regions": {"cards": Redacting()}}
    played = await play(offering("card", more=more), running(code), world=world)
    assert played.result.output.startswith("{'number': '****'} [****]\n")
    assert "Region cards did not keep the result" in played.result.output
    assert "0 kept" in played.requests[-1].text and "1 kept" not in played.requests[-1].text


async def test_a_failed_script_drops_what_has_not_started_and_reports_what_has():
    shop = Shop()
    code = """
import asyncio
async def slowly():
    while True:
        await look(0.01)
await asyncio.gather(ship(1, 0.5), ship(2), fail(), slowly(), look(60))
"""
    played = await play_script(code, shop.ship, shop.look, shop.fail)
    assert shop.shipped == [1] and played.result.warnings == []
    assert "RuntimeError: ValueError: no stock" in played.result.output
    assert played.result.output.endswith('done.\n- ship {"order":1,"seconds":0.5}: done')


async def test_a_script_that_catches_a_failed_gather_or_leaves_a_task_alone_goes_on():
    shop = Shop()
    code = """
import asyncio
try:
    await asyncio.gather(look(0.05), fail())
except RuntimeError:
    pass
task = asyncio.create_task(look(0.1))
await look(0)
await look(0.4)
"""
    assert await output_of(code, shop.look, shop.fail) == "0.4"


async def test_an_ended_script_closes_its_questions():
    shop = Shop()
    code = "import asyncio\ntask = asyncio.create_task(pay(1))\nawait look(0.05)\n'over'"
    played = await play_script(code, shop.pay, shop.look)
    assert played.result.status == "complete"
    assert played.result.output.startswith("over\n\n[The script ended with 1 call(s) open")
    asked = next(one for one in played.events if isinstance(one, ev.QuestionAsked))
    dropped = next(one for one in played.events if getattr(one, "code", "") == "abandoned")
    assert restore("r", played.events[: asked.seq]).questions
    assert not restore("r", played.events[: dropped.seq]).questions


async def test_a_long_list_of_effects_is_summed_up_and_can_be_recalled():
    def count(request):
        handle = re.search(r'recall\(handle="(h\d+)"\) lists', results(request)[-1])[1]
        return call("run_code", code=f"(await recall(handle={handle!r})).count('done')")

    script = [call("run_code", code="for n in range(50):\n    await ship(n)\n1 / 0"), count, "."]
    played = await play(offering("ship"), script, world={"tools": [Shop().ship]})
    failure, counted = results(played.requests[-1])
    assert "50 of ship, and 0 did not succeed" in failure and failure.count("- ship") == 20
    assert counted == "50"


@pytest.mark.parametrize("busy", ["await ship(2, 60)", "await look()\nwhile True: pass"])
async def test_stop_ends_a_script_and_the_model_learns_what_it_had_done(busy):
    shop = Shop()
    model = StrictModel([call("run_code", code=f"await ship(1)\n{busy}"), running("")])
    chat = blueprint(offering("ship", "look", more='mode = "chat"'))
    async with world_for(model, tools=[shop.ship, shop.look]) as world:
        run = await world.spawn(chat, "Go.")
        async for event in run.events():
            if isinstance(event, ev.ToolStarted) and event.index == 2:
                break
        await asyncio.sleep(0.2)
        await run.interrupt()
        assert (await run.result()).status == "waiting"
        await run.ask("What happened?")
    report = results(model.requests[-1])[-1]
    assert report.startswith("Interrupted: the script") and '- ship {"order":1}: done' in report
    assert ("outcome is unknown" in report) == ("ship" in busy) and model.faults == []


async def test_a_reply_can_have_several_scripts_among_other_calls():
    shop = Shop()
    scripts = [call("run_code", code=f"await ship({n})\nassert {n} == 1") for n in (1, 3)]
    script = [[scripts[0], call("ship", order=2), scripts[1]], "Done."]
    played = await play(offering("ship"), script, world={"tools": [shop.ship]})
    last = results(played.requests[-1])[-1]
    assert shop.shipped == [1, 2, 3] and re.findall(r"- ship (\S+):", last) == ['{"order":3}']


SQUARES = """
import asyncio
schema = {"type": "object", "properties": {"square": {"type": "integer"}}, "required": ["square"]}
jobs = [spawn_agent("test", f"Square {n}", wait=True, output_schema=schema) for n in range(12)]
sum(one["square"] for one in await asyncio.gather(*jobs))
"""


async def test_children_run_up_to_max_workers_at_once_and_return_data():
    shop = Shop()

    async def answer(request):
        asked = re.search(r"Square (\d+)", request.messages[0].text)
        if not asked:
            return running(SQUARES)(request)
        await shop._work(0.1)
        return call("submit_output", square=int(asked[1]) ** 2 if results(request) else "wrong")

    played = await play(offering("spawn_agent", "wait_for_agent", more="max_workers = 5"), answer)
    assert (played.result.output, shop.most) == ("506", 5)


async def test_more_scripts_than_workers_can_wait_for_children_that_run_scripts():
    parent = """
import asyncio
jobs = [spawn_agent("test", f"Level {{level}}", wait=True) for _ in range(6)]
sum(int(text) for text in await asyncio.gather(*jobs))
"""

    def answer(request):
        level = int(request.messages[0].text[-1])
        code = parent.replace("{{level}}", str(level - 1)) if level else "int(await look()) + 1"
        return running(code)(request)

    world = {"tools": [Shop().look]}
    played = await play(offering("spawn_agent", "look"), answer, "Level 2", world=world)
    assert played.result.output == "36"


async def test_a_failed_child_raises_and_only_the_awaited_children_are_cancelled():
    code = """
import asyncio
print(await spawn_agent("test", "Hang, unawaited"))
later = await spawn_agent("test", "Hang, awaited later")
await asyncio.gather(
    wait_for_agent(later), spawn_agent("test", "Hang", wait=True), spawn_agent("test", "No", True)
)
"""

    async def answer(request):
        task = request.messages[0].text
        if task.startswith("Hang"):
            await asyncio.Event().wait()
        return None if task == "No" else running(code)(request)

    output = (await play(offering("spawn_agent", "wait_for_agent"), answer)).result.output
    assert output.startswith("1\nThe script failed.") and "RuntimeError: Agent 4 failed" in output
    states = dict(re.findall(r"agent (\d) (?:is|has) (.*)", output))
    assert states == {"1": "still running", "2": "cancelled", "3": "cancelled", "4": "failed"}


async def test_an_output_schema_that_cannot_be_used_starts_no_child():
    code = 'await spawn_agent("test", "Go.", output_schema={"$ref": "other.json"})'
    played = await play_script(code, builtin=["spawn_agent"])
    assert "output_schema is not a usable JSON Schema" in played.result.output
    assert sum(isinstance(event, ev.AgentSpawned) for event in played.events) == 1


FAN = """[stages.split]
mode = "fan_out"
items_from = { input = "task" }
worker_stage = "scan"
MERGE
[stages.scan]
allow_as_worker = true
"""


@pytest.mark.parametrize(
    ("stages", "ending", "requests"),
    [
        ("[stages.think]\ntransitions.say = {}\n[stages.say]", "{'n': 1}", 2),
        (FAN.replace("MERGE", 'merge_stage = "merge"\n[stages.merge]'), "{'n': 1}", 3),
        (FAN.replace("MERGE", ""), "Give it a merge_stage", 0),
    ],
)
async def test_only_a_childs_last_stage_owes_the_schema(stages, ending, requests):
    code = "await spawn_agent('child', '[1, 2]', True, {'properties': {'n': {'type': 'integer'}}})"

    def answer(request):
        names = [spec.name for spec in request.tools]
        if "run_code" in names:
            return running(code)(request)
        return call("submit_output", content={"n": 1}) if "submit_output" in names else "Words."

    world = {"blueprints": [blueprint(f'[agent]\nname = "child"\n{stages}')]}
    parent = offering("spawn_agent", more='available_agents = ["child"]')
    played = await play(parent, answer, world=world)
    assert ending in played.result.output and len(played.requests) == 2 + requests


async def test_a_thousand_children_share_the_runs_limit():
    code = 'for n in range(1000):\n    await spawn_agent("test", "Child", wait=True)'

    def answer(request):
        return "Done." if request.messages[0].text == "Child" else running(code)(request)

    played = await play(offering("spawn_agent"), answer, limits={"max_agents": 4})
    agents = sum(isinstance(event, ev.AgentSpawned) for event in played.events)
    assert (played.result.status, agents) == ("paused", 4)


async def test_waits_for_children_hold_up_no_other_call():
    code = """
import asyncio
child = await spawn_agent("test", "Hang")
async def outcome():
    try:
        await wait_for_agent(child)
    except RuntimeError:
        return 1
async def give_up():
    await asyncio.sleep(0)
    await kill_agent(child)
    return 0
sum(await asyncio.gather(*[outcome() for _ in range(40)], give_up()))
"""

    async def answer(request):
        if request.messages[0].text == "Hang":
            await asyncio.Event().wait()
        return running(code)(request)

    played = await soon(play(offering("spawn_agent", "wait_for_agent", "kill_agent"), answer))
    assert played.result.output == "40"


async def test_a_script_pauses_at_the_runs_time_limit_and_goes_on_under_a_higher_one():
    shop = Shop()
    model = StrictModel(running("[await ship(n, 0.7 if n == 0 else 0) for n in range(3)]"))
    async with world_for(model, tools=[shop.ship]) as world:
        limits = {"max_minutes": 0.01}
        run = await world.spawn(blueprint(offering("ship")), "Go.", limits=limits)
        assert "max_minutes" in (await run.result()).reason and len(shop.shipped) <= 1
        await run.resume(limits={"max_minutes": 100})
        assert (await run.result()).output == "[0, 1, 2]" and shop.shipped == [0, 1, 2]


async def test_calls_wait_while_a_busy_script_has_not_taken_their_results():
    code = """
import asyncio
async def compute():
    await look()
    for _ in range(5 * 10**6):
        pass
len(await asyncio.gather(compute(), *[look(0.001) for _ in range(500)]))
"""
    played = await play_script(code, Shop().look)
    taken = [event.taken for event in played.events if isinstance(event, ev.ScriptStepped)]
    assert played.result.output == "501" and max(taken) <= 64


async def test_one_yes_approves_one_call_and_always_the_rest():
    peek = tool(lambda n: n, name="peek", read_only=True, permission="ask")
    model = StrictModel(running("import asyncio\nawait asyncio.gather(*map(peek, [7] * 50))"))
    async with world_for(model, tools=[peek]) as world:
        run = await world.spawn(blueprint(offering("peek")), "Go.")
        await run.answer((await run.result()).questions[0].id, "yes")
        still_open = (await run.result()).questions
        assert sum(isinstance(event, ev.ToolFinished) for event in await run.history()) == 1
        await run.answer(still_open[-1].id, "always")
        assert (await run.result()).output == str([7] * 50)


async def test_a_write_is_refused_if_its_file_changed_while_several_approvals_were_open(tmp_path):
    peek = tool(lambda: "", name="peek", read_only=True, permission="ask")
    code = """
import asyncio
async def later():
    await look()
    await peek()
await asyncio.gather(write_file("plan.txt", "The script's."), later())
"""
    (tmp_path / "plan.txt").write_text("Old.")
    async with world_for(StrictModel(running(code)), tools=[peek, Shop().look]) as world:
        stage = blueprint(offering("write_file", "peek", "look"))
        run = await world.spawn(stage, "Go.", workdir=tmp_path)
        write, _ = (await run.result()).questions
        await asyncio.sleep(0.05)  # A file's times are coarser than the clock.
        (tmp_path / "plan.txt").write_text("The user's.")
        await run.answer(write.id, "yes")
        assert "changed while the user was being asked" in (await run.result()).output
    assert (tmp_path / "plan.txt").read_text() == "The user's."


MEMORY = ("context_append", "context_delete", "todo_add", "todo_done", "todo_note")
REGIONS = '[context.regions]\nnotes.kind = "hashmap"\ntodo.kind = "checklist"'


async def test_what_a_script_does_to_a_region_reaches_the_model_as_an_update():
    scripts = [
        "for n in range(3):\n    await context_append('notes', f'Fact {n * 11}', f'k{n}')",
        "await context_delete('notes', 'k1')",
        "await todo_add('todo', 'Pack')",
        "await todo_done('todo', 1)",
        "await todo_note('todo', 1, 'Twice'.upper())",
        "await context_delete('notes', oldest=2)",
    ]
    answers = [*(call("run_code", code=code) for code in scripts), "Done."]
    played = await play(offering(*MEMORY, more=REGIONS), answers)
    added, deleted, _, done, noted, _ = (one.messages[-1].text for one in played.requests[1:])
    assert re.findall(r"Fact (\d+)", added) == ["0", "11", "22"]
    assert "replaces what" in deleted and re.findall(r"Fact (\d+)", deleted) == ["0", "22"]
    assert "[x] 1. Pack" in done and "note: TWICE" in noted
    assert "Fact 22" not in played.requests[-1].text
    # Only the last of these changes had the prompt rebuilt.
    assert sum(isinstance(event, ev.SnapshotTaken) for event in played.events) == 2
