"""Checkpoints, the tools that ask a person, chats and messages."""

import asyncio

import pytest

from support.staging import last, offered, results, stages, system
from support.worlds import StrictModel, blueprint, play, world_for
from tickwork.testing import call


async def attend(text, script, answers, **options):
    """Give these answers in turn. Returns the result, the questions and the model's requests."""
    model, asked = StrictModel(script), []
    async with world_for(model) as world:
        run = await world.spawn(blueprint(text), "The task.", **options)
        for answer in answers:
            (question,) = (await run.result()).questions
            asked.append(question)
            await run.answer(question.id, answer)
        result = await run.result()
    assert model.faults == []
    return result, asked, model.requests


PLAN = """
[context.regions]
plan = { kind = "pinned" }
notes = { kind = "pinned" }
[stages.plan]
available_tools = ["context_write"]
nudge.enabled = false
max_iterations = 2
%s
[[stages.plan.interaction_points]]
name = "approve"
prompt = "Go ahead?"
choices = ["Go", "Shorter", "Edit", "Stop"]
followups = { Shorter = "CUT IT DOWN" }
edit_options = ["Edit"]
abort_options = ["Stop"]
document_region = "plan"
%s
[stages.build]
"""
APPROVAL = PLAN % ("", "")


async def test_an_approved_plan_is_pinned_for_the_next_stage():
    result, (asked,), requests = await attend(APPROVAL, ["PLAN-1", "built"], ["go"])
    assert (asked.prompt, asked.document, asked.kind) == ("Go ahead?", "PLAN-1", "choice")
    assert "PLAN-1" in system(requests[1])
    assert (result.output, result.warnings) == ("built", [])


async def test_a_directive_runs_the_stage_again_and_the_new_plan_is_what_is_shown():
    note = call("context_write", region="notes", content="x")
    script = [note, "PLAN-1", note, "PLAN-2", "built"]
    result, asked, requests = await attend(APPROVAL, script, ["Shorter", "Go"])
    assert [question.document for question in asked] == ["PLAN-1", "PLAN-2"]
    assert "CUT IT DOWN" in requests[2].text
    assert "PLAN-2" in system(requests[4]) and "PLAN-1" not in system(requests[4])
    assert (result.output, result.warnings) == ("built", [])


async def test_a_plan_that_the_model_wrote_to_the_region_is_not_replaced_by_its_remark():
    script = [call("context_write", region="plan", content="PLAN-1"), "I wrote it.", "built"]
    assert (await attend(APPROVAL, script, ["Go"]))[1][0].document == "PLAN-1"


async def test_a_stage_that_is_sent_back_owes_its_output_again():
    first, second = (call("submit_output", content=plan) for plan in ("PLAN-1", "PLAN-2"))
    text = PLAN % ("require_output = true", "")
    _, asked, _ = await attend(text, [first, "Will do.", second, "built"], ["Shorter", "Go"])
    assert [question.document for question in asked] == ["PLAN-1", "PLAN-2"]


async def test_no_number_of_revisions_counts_as_approval():
    result, _, requests = await attend(APPROVAL, lambda request: "a plan", ["Shorter"] * 12)
    assert [question.prompt for question in result.questions] == ["Go ahead?"]
    assert (len(requests), result.warnings) == (13, [])


async def test_a_requested_edge_is_no_way_around_a_persons_refusal():
    edges = 'transitions = { build = {}, quick.condition = "requested" }'
    text = PLAN % (edges, '[stages.quick]\nsystem_prompt = "QUICK"')
    script = ["PLAN-1", "Next: quick", "Next: quick"]
    result, _, requests = await attend(text, script, ["Shorter"])
    assert "until they approve" in last(requests[2])
    assert (len(requests), len(result.questions)) == (3, 1)


@pytest.mark.parametrize("condition", ['"max_iterations"', '"stuck", stuck_after_tool_calls = 1'])
async def test_running_out_of_steps_is_no_way_around_a_persons_refusal(condition):
    edges = f"transitions = {{ build = {{}}, quick = {{ condition = {condition} }} }}"
    text = PLAN % (edges, '[stages.quick]\nsystem_prompt = "QUICK"')
    writes = [call("context_write", region="notes", content=note) for note in "abc"]
    result, _, requests = await attend(text, ["PLAN-1", *writes], ["Shorter"])
    assert [question.prompt for question in result.questions] == ["Go ahead?"]
    assert "did not finish the revision" in result.warnings[0]
    assert not any("QUICK" in system(request) for request in requests)


async def test_no_is_a_refusal_at_a_confirmation_with_options_of_its_own():
    point = '{ name = "ok", style = "confirm", options = ["Yes", "No"] }'
    text = f"[stages.a]\ninteraction_points = [{point}]\n[stages.b]"
    assert (await attend(text, ["a"], ["No"]))[0].status == "cancelled"


async def test_rejecting_a_follow_ups_plan_drops_it_and_the_conversation_goes_on():
    text = '[agent]\nname = "a"\nfollow_up_stage = "plan"\n' + APPROVAL
    model = StrictModel(["PLAN-1", "built", "PLAN-2", "PLAN-3"])
    async with world_for(model) as world:
        run = await world.spawn(blueprint(text), "The task.", interactive=True)
        await run.answer((await run.result()).questions[0].id, "Go")
        await run.result()
        turn = run.turn("Now the rest.")
        await run.answer((await run.result()).questions[0].id, "Stop")
        assert await turn.reply() == "That is dropped. Say what to do instead."
        await run.send("Only the tests.")
        assert (await run.result()).questions[0].document == "PLAN-3"
    assert "Do not go on" in model.requests[3].text
    assert "PLAN-2" not in system(model.requests[3])
    assert model.faults == []


async def test_the_persons_edit_replaces_the_plan():
    _, asked, requests = await attend(APPROVAL, ["PLAN-1", "built"], ["Edit", "MY PLAN"])
    assert (asked[1].kind, asked[1].document) == ("edit", "PLAN-1")
    assert "MY PLAN" in system(requests[1]) and "PLAN-1" not in system(requests[1])


async def test_an_abort_or_a_no_cancels_the_run():
    assert (await attend(APPROVAL, ["PLAN-1"], ["Stop"]))[0].status == "cancelled"
    text = '[stages.a]\ninteraction_points = [{ name = "ok", style = "confirm" }]\n[stages.b]'
    assert (await attend(text, ["a"], [False]))[0].status == "cancelled"
    assert (await attend(text, ["a", "b"], [True]))[0].output == "b"


async def test_points_come_in_order_and_free_text_reaches_the_next_stage():
    text = """
    [context.regions]
    draft = { kind = "pinned" }
    [stages.a]
    context.hide = ["draft"]
    interaction_points = [
        { name = "x", required = false },
        { name = "y", document_region = "draft" },
    ]
    [stages.b]
    """
    _, asked, requests = await attend(text, ["DRAFT", "b"], ["", "USE RUST"])
    assert [(one.prompt, one.optional) for one in asked] == [("x", True), ("y", False)]
    assert "USE RUST" in requests[1].messages[-2].text and "DRAFT" in system(requests[1])


async def test_an_unattended_run_passes_a_checkpoint_unless_it_says_to_ask():
    played = await play(APPROVAL, ["PLAN-1", "built"], unattended=True)
    assert played.result.output == "built" and "PLAN-1" in system(played.requests[1])
    played = await play(PLAN % ("", 'unattended = "ask"'), ["PLAN-1"], unattended=True)
    assert (played.result.status, stages(played)) == ("waiting", ["plan"])


@pytest.mark.parametrize(
    ("asking", "kind", "answer", "heard"),
    [
        (call("ask_user_text", prompt="Name?"), "text", "Ada", "Ada"),
        (call("ask_user_choice", prompt="Which?", options=["red", "blue"]), "choice", "2", "blue"),
        (call("ask_user_confirm", prompt="Sure?"), "confirm", "N", "no"),
        (call("present_for_review", title="T", markdown="doc"), "review", "Too long", "Too long"),
        (call("edit_document", content="old"), "edit", "new", "new"),
        (call("edit_document", content="old"), "edit", "", "old"),
    ],
)
async def test_a_tool_that_asks_gets_the_persons_answer(asking, kind, answer, heard):
    text = f'[stages.a]\navailable_tools = ["{asking.name}"]'
    _, (asked,), requests = await attend(text, [asking, "ok"], [answer])
    assert (asked.kind, results(requests[1])) == (kind, [heard])


async def test_an_unattended_run_keeps_only_the_required_tools_that_need_a_person():
    text = """
    [stages.a]
    available_tools = ["ask_user_text", "ask_user_confirm", "current_time"]
    required_tools = ["ask_user_confirm"]
    """
    played = await play(text, [call("ask_user_confirm", prompt="Sure?")], unattended=True)
    assert offered(played.requests[0]) == {"ask_user_confirm", "current_time"}
    assert played.result.status == "waiting"


async def test_a_chat_waits_after_each_reply_and_counts_its_guards_per_message():
    text = '[stages.talk]\nmode = "chat"\navailable_tools = ["system_info"]\nmax_iterations = 2'
    model = StrictModel(["hello", *[call("system_info"), "Linux"] * 8])
    async with world_for(model) as world:
        run = await world.spawn(blueprint(text))
        assert ((await run.result()).status, model.requests) == ("waiting", [])
        assert await run.ask("hi") == "hello"
        assert [await run.ask("which system?") for _ in range(8)] == ["Linux"] * 8
        assert (await run.result()).warnings == []


@pytest.mark.parametrize("accepts", [True, False])
async def test_a_message_is_read_at_once_or_held_for_a_later_stage(accepts):
    called, sent = asyncio.Event(), asyncio.Event()

    async def slow(request):
        called.set()
        await sent.wait()
        return "first"

    model = StrictModel([slow, "second", "third"])
    text = (
        f'[stages.a]\naccepts_messages = {str(accepts).lower()}\n[stages.b]\nsystem_prompt = "B!"'
    )
    async with world_for(model) as world:
        run = await world.spawn(blueprint(text), "The task.")
        await called.wait()
        await run.send("ALSO THIS")
        sent.set()
        assert (await run.result()).output == ("third" if accepts else "second")
    assert last(model.requests[1]) == "ALSO THIS"
    assert ("B!" in system(model.requests[1])) != accepts
