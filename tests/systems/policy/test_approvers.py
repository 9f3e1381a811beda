"""A hook can ask for approval, and an approver can change the call."""

import pytest

from support.farm import reporting
from support.waiting import outcome
from support.worlds import world_for
from tickwork import Blueprint, UsageError, events, tool
from tickwork.runtime.recordings.replay import replay
from tickwork.runtime.store import recording_file
from tickwork.testing import call


@tool(permission="ask")
def pay(amount: int) -> str:
    """Pay."""
    return f"paid {amount}"


def on_tool_call(context):
    amount = context.arguments.get("amount", 0)
    if amount > 1000:
        return {"action": "cancel", "reason": "never that much"}
    return {"action": "ask", "reason": "It is over 100."} if amount > 100 else None


DESK = Blueprint(
    agent={"name": "desk"},
    stages={"s": {"available_tools": [pay, "run_code"], "hooks": {"on_tool_call": on_tool_call}}},
)


def paying(*amounts):
    return reporting(*(call("pay", amount=amount) for amount in amounts))


@pytest.mark.parametrize("allow", [[], ["*"]])
async def test_neither_always_nor_allow_satisfies_a_hook(allow):
    async with world_for(paying(1, 2, 500, 600)) as world:
        run = await world.spawn(DESK, "Go.", allow=allow)
        if not allow:
            await run.answer((await outcome(run)).questions[0].id, "always")
        for answer in ("yes", "no"):
            [question] = (await outcome(run)).questions
            assert (question.prompt, question.options) == (
                "Allow pay? It is over 100.",
                ("yes", "no"),
            )
            with pytest.raises(UsageError, match="answer with one of"):
                await run.answer(question.id, "always")
            await run.answer(question.id, answer)
        result = await outcome(run)
    assert result.output == "paid 1 | paid 2 | paid 500 | The user declined this call."


async def test_an_unattended_run_refuses_the_call():
    async with world_for(paying(500)) as world:
        result = await outcome(await world.spawn(DESK, "Go.", allow=["*"], unattended=True))
    assert "needs a person's approval" in result.output and "hook asked" in result.warnings[0]


@pytest.mark.parametrize("in_script", [False, True])
@pytest.mark.parametrize(("amount", "text"), [(300, "paid 300"), (5000, "never that much")])
async def test_a_changed_call_is_checked_again_and_the_model_is_told(
    tmp_path, amount, text, in_script
):
    model = reporting(call("run_code", code="await pay(500)")) if in_script else paying(500)
    options = {"store": tmp_path / "runs.db", "blueprints": [DESK]}
    async with world_for(model, **options) as world:
        [question] = (await outcome(await world.spawn("desk", "Go.", id="r"))).questions
    async with world_for(model, **options) as world:
        run = await world.get("r")
        await run.answer(question.id, True, arguments={"amount": amount}, by="ada")
        result = await outcome(run)
        recording = recording_file.read("desk", await run.recording())
    assert text in result.output and "paid 500" not in result.output
    assert f'pay to: {{"amount":{amount}}}' in model.requests[-1].messages[-1].text
    [answered] = [one for one in recording.events if isinstance(one, events.QuestionAnswered)]
    assert answered.by == "ada" and replay(recording).result == result


@pytest.mark.parametrize(
    ("value", "arguments", "problem"),
    [
        ("yes", {"amount": "lots"}, "do not fit pay"),
        ("yes", [1], "must be a dict"),
        ("no", {"amount": 1}, 'only with the answer "yes"'),
        ({"ok": True}, None, "takes text"),
    ],
)
async def test_an_answer_that_does_not_fit_leaves_the_question_open(value, arguments, problem):
    async with world_for(paying(500)) as world:
        run = await world.spawn(DESK, "Go.")
        [question] = (await outcome(run)).questions
        with pytest.raises(UsageError, match=problem):
            await run.answer(question.id, value, arguments=arguments)
        assert await run.pending() == [question]
