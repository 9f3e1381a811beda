"""A turn's events, the Stop button, and conversations that come from elsewhere."""

import asyncio

import pytest

from support.desk import CHAT, TEAM, WORK, Desk
from support.worlds import StrictModel, blueprint, world_for
from tickwork import Conflict, ProviderError, Reply, UsageError, testing
from tickwork import events as ev
from tickwork.testing import call

CHAT_ONLY = blueprint('[stages.talk]\nmode = "chat"')
LOOK = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"what": "a"}'}}
ASKS = {"role": "assistant", "content": None, "tool_calls": [LOOK]}
RESULT = {"role": "tool", "content": "did a", "tool_call_id": "c1"}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is a?"},
    ASKS,
    RESULT,
    {"role": "assistant", "content": "It is done."},
]


class Storyteller(StrictModel):
    """It never finishes a reply to "long"."""

    async def complete(self, request, on_text=None):
        if request.messages[-1].text == "long":
            on_text("Once ")
            on_text("upon")
            await asyncio.Event().wait()
        return await super().complete(request, on_text)


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, ev.TextDelta))


async def replayed(run, folder):
    (folder / "run.jsonl").write_bytes(await run.recording())
    return testing.replay(folder / "run.jsonl")


async def test_each_turn_streams_its_own_text_and_calls_from_any_world(tmp_path):
    desk, path = Desk(), tmp_path / "runs.db"
    async with desk.world(path) as world, Desk([]).world(path) as other:
        near = await world.spawn(CHAT, id="r")
        first, second = near.turn("look slow"), near.turn("two")
        await desk.reaches("slow")
        third = (await other.get("r")).turn("look b")
        await (await other.get("r")).status()  # This returns once the busy owner has the message.
        desk.free.set()
        streams = [[event async for event in turn] for turn in (first, second, third)]
        assert [text_of(one) for one in streams] == ["did slow", "heard two", "did b"]
        assert [await one.reply() for one in (first, second, third)] == [*map(text_of, streams)]
    [called] = [event for event in streams[2] if isinstance(event, ev.ToolCalled)]
    [result] = [event.entry for event in streams[2] if isinstance(event, ev.ToolFinished)]
    assert (called.tool, called.arguments) == ("look", {"what": "b"})
    assert (result.call_id, result.text) == (called.id, "did b")


async def test_a_loop_ends_at_a_question_unless_it_answers_it():
    async with Desk().world() as world:
        run = await world.spawn(CHAT)
        turn = run.turn("pay a")
        [asked] = [event async for event in turn if isinstance(event, ev.QuestionAsked)]
        assert not turn.done
        await run.answer(asked.question.id, True)
        assert text_of([event async for event in turn]) == "did a" and turn.done

        seen = []
        async for event in run.turn("pay b; pay c"):
            seen.append(event)
            if isinstance(event, ev.QuestionAsked):
                await run.answer(event.question.id, True)
        assert text_of(seen) == "did b | did c"


async def test_a_refused_message_raises_in_the_loop_and_a_failed_turn_only_in_its_reply():
    async with world_for(StrictModel([ProviderError("no", "outage"), "Back."])) as world:
        run = await world.spawn(CHAT_ONLY)
        with pytest.raises(UsageError, match="empty"):
            [event async for event in run.turn(" ")]
        turn = run.turn("Hello.")
        assert "cannot reach" in [event async for event in turn][-1].error
        with pytest.raises(Conflict, match="gave no reply"):
            await turn.reply()
        assert text_of([event async for event in run.turn("Again.")]) == "Back."


@pytest.mark.parametrize("stopper", ["this world", "another"])
async def test_an_interrupt_keeps_the_text_and_counts_the_call(tmp_path, stopper):
    model, path = Storyteller(["short"], price=1.0), tmp_path / "runs.db"
    async with world_for(model, store=path) as world, world_for(model, store=path) as other:
        run = await world.spawn(CHAT_ONLY, id="r")
        turn, queued = run.turn("long"), run.turn("again")
        async for event in turn:
            if isinstance(event, ev.TextDelta) and event.text == "upon":
                await (await (other if stopper == "another" else world).get("r")).interrupt()
        assert (await turn.reply(), await queued.reply()) == ("Once upon", "short")
        await run.interrupt()  # there is nothing to stop
        said = [message["content"] for message in await run.messages()]
        assert said == ["long", "Once upon", "again", "short"]
        result = await run.result()
        assert result.usage.calls == 2 and result.usage.cost_usd > 0
        assert await replayed(run, tmp_path) == result
        fork = await run.fork(2)
    assert [entry.text for entry in model.requests[0].messages[:2]] == ["long", "Once upon"]
    async with world_for(StrictModel(["other"]), store=path) as world:
        assert (await (await world.resume(fork.id)).result()).output == "other"


@pytest.mark.parametrize("agent", [CHAT, WORK], ids=["chat", "autonomous"])
async def test_an_interrupt_stops_tools_and_leaves_a_legal_history(tmp_path, agent):
    desk = Desk()
    async with desk.world() as world:
        run = await world.spawn(agent, "look a, edit slow, edit never")
        await desk.reaches("slow")
        await run.interrupt()
        assert (await run.result()).reason == "the next message"
        assert (desk.done, desk.stopped) == (["a"], ["slow"])
        assert await run.ask("hello") == "heard hello"
        results = [one["content"] for one in await run.messages() if one["role"] == "tool"]
        assert results[0] == "did a" and "unknown" in results[1] and "stopped first" in results[2]
        assert await replayed(run, tmp_path) == await run.result()
    assert desk.model.faults == []


async def test_an_interrupt_closes_the_question_of_a_run_that_is_only_in_the_store(tmp_path):
    desk = Desk()
    async with desk.world(tmp_path / "runs.db") as world:
        assert (await (await world.spawn(CHAT, "pay a", id="r")).result()).questions
    async with desk.world(tmp_path / "runs.db") as world:
        await (run := await world.get("r")).interrupt()
        assert await run.pending() == []
        assert await run.ask("hello") == "heard hello"
    assert desk.begun == []


async def test_an_interrupt_right_after_a_turn_stops_that_turn():
    async with world_for(Storyteller(["short"])) as world:
        run = await world.spawn(CHAT_ONLY)
        turn = run.turn("long")
        await run.interrupt()
        assert await turn.reply() in ("", "Once upon")
        assert await run.ask("again") == "short"


async def test_an_interrupt_cancels_workers_and_the_next_message_starts_them_again(tmp_path):
    desk = Desk()
    async with desk.world() as world:
        run = await world.spawn(TEAM, inputs={"items": ["look slow"]})
        await desk.reaches("slow")
        with pytest.raises(UsageError, match="main agent"):
            await (await world.get(f"{run.id}/1")).interrupt()
        await run.interrupt()
        assert (await run.result()).status == "waiting" and desk.stopped == ["slow"]
        desk.free.set()
        assert "did slow" in await run.ask("Go on.")
        assert await replayed(run, tmp_path) == await run.result()


async def test_a_history_comes_before_the_task_and_goes_out_as_it_came(tmp_path):
    desk = Desk()
    async with desk.world() as world:
        run = await world.spawn(CHAT, "look b", history=HISTORY)
        assert (await run.result()).output == "did b"
        messages = await run.messages()
        assert messages[:5] == HISTORY
        assert [one["role"] for one in messages[5:]] == ["user", "assistant", "tool", "assistant"]
        assert await replayed(run, tmp_path) == await run.result()
        copy = await world.spawn(CHAT_ONLY, history=messages)
        assert await copy.ask("hello") == "heard hello"
        assert (await copy.messages())[:-2] == messages
    assert [entry.text for entry in desk.model.requests[0].messages][-2:] == [
        "It is done.",
        "look b",
    ]


async def test_a_history_larger_than_the_window_leaves_under_pressure():
    history = [
        {"role": role, "content": f"{role} {number} " + "word " * 100}
        for number in range(200)
        for role in ("user", "assistant")
    ]
    model = StrictModel(lambda request: "Fine.", window=4000)
    async with world_for(model) as world:
        run = await world.spawn(CHAT_ONLY, history=history)
        assert await run.ask("And now?") == "Fine."
        assert len(await run.messages()) == 402
    assert model.faults == [] and "assistant 199" in model.requests[-1].text


async def test_results_out_of_order_and_reused_ids_are_put_right():
    both = {**ASKS, "tool_calls": [LOOK, {**LOOK, "id": "c2"}]}
    late = {"role": "tool", "tool_call_id": "c2", "content": [{"type": "text", "text": "2nd"}]}
    model = StrictModel([Reply("Fine.")])
    async with world_for(model) as world:
        run = await world.spawn(CHAT_ONLY, "Go.", history=[both, late, RESULT, ASKS, RESULT])
        assert (await run.result()).output == "Fine."
    results = [entry for entry in model.requests[0].messages if entry.kind == "result"]
    assert [entry.text for entry in results] == ["did a", "2nd", "did a"]
    assert len({entry.call_id for entry in results}) == 3


@pytest.mark.parametrize(
    ("history", "error"),
    [
        ([RESULT], r"history\[0\]: the result for tool_call_id 'c1' has no call"),
        ([ASKS], "the call 'c1' has no result"),
        ([ASKS, HISTORY[1]], r"history\[1\]: the call 'c1' has no result"),
        ([ASKS, RESULT, RESULT], r"history\[2\].*has no call"),
        ([{**ASKS, "tool_calls": [LOOK, LOOK]}], "two calls have the id"),
        ([{**ASKS, "tool_calls": [{"id": "c"}]}], "a call needs"),
        (
            [{**ASKS, "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "["}}]}],
            "JSON",
        ),
        ([{"role": "human", "content": "Hi"}], "the role is 'human'"),
        ([{"role": "user", "text": "Hi"}], "no content"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], "only text"),
        (["Hi"], "must be a dict"),
        ("Hi", "must be a list"),
        (HISTORY, "nothing to answer"),
    ],
)
async def test_a_bad_history_is_refused_before_anything_runs(history, error):
    async with Desk().world() as world:
        with pytest.raises(UsageError, match=error):
            await world.spawn(WORK, history=history)
        assert await world.runs() == []


async def test_runs_are_found_by_their_metadata_a_page_at_a_time():
    async with world_for(StrictModel([call("unused")])) as world:
        for number in range(9):
            metadata = {"user": number % 3, "tags": ["a"]}
            await world.spawn(CHAT_ONLY, id=f"r{number}", metadata=metadata)
        page = await world.runs(metadata={"user": 1, "tags": ("a",)}, limit=2)
        rest = await world.runs(metadata={"user": 1}, limit=2, before=page[-1].number)
        assert [info.id for info in page + rest] == ["r7", "r4", "r1"]
        assert await world.runs(metadata={"other": None}) == []
