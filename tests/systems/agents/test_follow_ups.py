"""A child that has completed takes a follow-up, and blueprints can be given as objects."""

import pytest

from support.staging import last, results
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork import Blueprint, UsageError, World, tool
from tickwork.components.fold import stages
from tickwork.testing import call, replay

LEAD = """
[stages.lead]
system_prompt = "LEAD"
available_tools = ["spawn_agent", "send_to_agent", "wait_for_agent", "fan_out", "ask_user_text"]
available_agents = ["help*"]
"""
SPAWN = call("spawn_agent", blueprint="helper", task="Keep SECRET in mind.", wait=True)
SEND = call("send_to_agent", agent_id="1", message="Again.")
WAIT = call("wait_for_agent", agent_id="1")


@tool(read_only=True)
def look() -> str:
    """Look."""
    return "".join(f"line {number}\n" for number in range(30_000)) + "NEEDLE is here\n" * 2


def helper(**last_stage):
    first = {"available_tools": [look], "transitions": {"answer": {}}}
    answer = {"system_prompt": "ANSWER", "available_tools": [look], **last_stage}
    return Blueprint(agent={"name": "helper"}, stages={"first": first, "answer": answer})


def family(lead, child):
    def model(request):
        if "LEAD" not in request.text:
            return child(request)
        done = len(results(request))
        return lead[done] if done < len(lead) else last(request)

    return model


def looks_and_answers(request):
    if request.messages[-1].kind == "result":
        return "First answer."
    return call("look")


async def test_a_child_goes_on_in_its_last_stage_with_its_context_after_a_restart(tmp_path):
    def child(request):
        if "Again." not in request.text:
            return looks_and_answers(request)
        if request.messages[-1].tool != "recall":
            return call("recall", query="line 15000")
        return f"{'SECRET' in request.text} {'ANSWER' in request.text} {last(request)}"

    model = StrictModel(family([SPAWN, call("ask_user_text", prompt="?"), SEND, WAIT], child))
    options = {"store": tmp_path / "runs.db"}
    async with world_for(model, blueprints=[helper()], **options) as world:
        run = await world.spawn(blueprint(LEAD), "Go.")
        [question] = (await run.result()).questions
    async with world_for(model, blueprints=[helper()], **options) as world:
        run = await world.get(run.id)
        await run.answer(question.id, "Yes.")
        result = await run.result()
        (tmp_path / "run.jsonl").write_bytes(await run.recording())
    assert result.output.startswith("Agent 1 is complete:\nTrue True") and not result.warnings
    assert "line 15000\n" in result.output
    assert replay(tmp_path / "run.jsonl").output == result.output


async def test_each_follow_up_owes_a_new_output_and_needs_no_other_tool():
    def child(request):
        if "ANSWER" not in request.text:
            return looks_and_answers(request)
        return call("submit_output", content=f"Answer {request.text.count('Again.')}")

    world = {"blueprints": [helper(require_output=True, max_iterations=2, max_revisits=0)]}
    played = await play(LEAD, family([SPAWN, SEND, WAIT, SEND, WAIT], child), world=world)
    answers = [text[-8:] for text in results(played.requests[-1])[::2]]
    assert answers == ["Answer 0", "Answer 1", "Answer 2"]


async def test_a_hook_can_answer_the_follow_up():
    def on_message(context):
        return {"action": "reply", "value": "Ask someone else."}

    world = {"blueprints": [helper(hooks={"on_message": on_message})]}
    played = await play(LEAD, family([SPAWN, SEND, WAIT], looks_and_answers), world=world)
    assert played.result.output == "Agent 1 is complete:\nAsk someone else."


async def test_a_worker_of_a_fan_out_takes_no_follow_up():
    fan = call("fan_out", agent="helper", items=[{"id": 1, "context": "Look."}])
    world = {"blueprints": [helper()]}
    played = await play(LEAD, family([fan, SEND], looks_and_answers), world=world)
    assert "cannot go on" in played.result.output


async def test_a_given_blueprint_is_found_by_name_before_a_bundled_one():
    mine = blueprint('[agent]\nname = "chat"\n[stages.s]\nsystem_prompt = "MINE"')
    split = {"mode": "fan_out", "items_from": {"input": "items"}, "worker_agent": "chat"}
    lead = Blueprint(agent={"name": "lead"}, stages={"split": split})
    model = StrictModel(lambda request: str("MINE" in request.text))
    async with world_for(model, blueprints=[mine]) as world:
        assert (await (await world.spawn("chat", "Hi.")).result()).output == "True"
        run = await world.spawn(lead, "Go.", {"items": ["a"]})
        assert "True" in (await run.result()).output


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (helper(), "takes a list"),
        ([3], "folders and Blueprints"),
        ([helper(), helper(max_iterations=1)], "two different blueprints are named helper"),
    ],
)
def test_what_is_no_list_of_blueprints_is_refused(given, problem):
    with pytest.raises(UsageError, match=problem):
        World(blueprints=given)


async def test_a_script_sends_a_follow_up_and_waits_for_its_answer():
    code = """
first = await spawn_agent("helper", "Look.", wait=True)
await send_to_agent("1", "Again.")
[first, await wait_for_agent("1")]
"""

    def child(request):
        return "Second answer." if "Again." in request.text else looks_and_answers(request)

    lead = LEAD.replace('"fan_out"', '"run_code"')
    model = family([call("run_code", code=code)], child)
    played = await play(lead, model, world={"blueprints": [helper()]})
    assert played.result.output == "['First answer.', 'Second answer.']"


async def test_a_run_keeps_only_the_newest_windows_of_its_completed_children(monkeypatch):
    monkeypatch.setattr(stages, "MOST_KEPT_TOKENS", 2500)
    spawn = call("spawn_agent", blueprint="helper", task="word " * 1000, wait=True)
    sends = [call("send_to_agent", agent_id=id, message="Again.") for id in "15"]
    plain = Blueprint(agent={"name": "helper"}, stages={"s": {}})
    model = family([spawn] * 5 + sends, lambda request: "Done.")
    lead = f"{LEAD}[repetition_detection]\nenabled = false"
    played = await play(lead, model, world={"blueprints": [plain]})
    oldest, newest = results(max(played.requests, key=lambda one: len(results(one))))[-2:]
    assert "cannot go on" in oldest and "working again" in newest
