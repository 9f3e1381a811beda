"""Only the text of an `after_inference` hook is streamed and stored."""

import asyncio

import pytest

from support.worlds import StrictModel, blueprint, world_for
from tickwork import Reply, testing
from tickwork import events as ev
from tickwork.components.entries import Reasoning
from tickwork.components.models import Usage

STAGE = '[stages.s]\nhooks.after_inference = "hooks.py"\n'
REDACT = 'return {"action": "modify", "value": ctx.text.replace("SECRET", "***")}'
SPENT = Usage(input_tokens=30, output_tokens=7)
LEAK = Reply("It is SECRET.", reasoning=Reasoning("test/model", "It is SECRET."), usage=SPENT)


@pytest.fixture
def screened(tmp_path):
    """Run a stage with this hook, and check that the secret went nowhere."""

    async def run(body, script, text=STAGE):
        (tmp_path / "hooks.py").write_text(f"def after_inference(ctx):\n    {body}\n")
        recording = tmp_path / "run.jsonl"
        async with world_for(StrictModel(script), store=tmp_path / "runs.db") as world:
            run = await world.spawn(blueprint(text, tmp_path), "Go.", record=recording)
            events = [event async for event in run.events()]
            result = await run.result()
        assert "SECRET" not in repr((events, result))
        for stored in (recording, *tmp_path.glob("runs.db*")):
            assert stored.is_dir() or b"SECRET" not in stored.read_bytes()
        again = testing.replay(recording) if result.status == "complete" else result
        assert again.output == result.output
        return result, [event.text for event in events if isinstance(event, ev.TextDelta)]

    return run


async def test_listeners_get_the_hooks_text_in_one_piece(screened):
    result, streamed = await screened(REDACT, [LEAK])
    assert (result.output, streamed) == ("It is ***.", ["It is ***."])


async def test_the_hook_sees_a_reply_that_was_cut_off_once_and_whole(screened, tmp_path):
    def rest(request):
        begun, notice = request.messages[-2:]
        assert begun.text == "It is SEC" and "Continue" in notice.text
        return "RET."

    script = [Reply("It is ", stop="length"), Reply("SEC", stop="length"), rest]
    result, streamed = await screened(REDACT.replace("}", ' + "!"}'), script)
    assert (result.output, streamed) == ("It is ***.!", ["It is ***.!"])
    assert "is SEC" not in (tmp_path / "run.jsonl").read_text()


@pytest.mark.parametrize(("cap", "rest"), [("", ["E", "T"]), ("max_iterations = 2", [])])
async def test_a_reply_that_is_never_finished_goes_to_the_hook_as_it_is(screened, cap, rest):
    pieces = ["It is SEC", "R" if rest else "RET", *rest]
    script = [Reply(piece, stop="length") for piece in pieces]
    assert (await screened(REDACT, script, STAGE + cap))[1] == ["It is ***"]


async def test_a_withheld_reply_is_begun_again_after_a_restart(tmp_path):
    async def cut(request):
        await (await world.get("r")).pause()
        return Reply("It is SEC", stop="length")

    (tmp_path / "hooks.py").write_text(f"def after_inference(ctx):\n    {REDACT}\n")
    async with world_for(before := StrictModel([cut]), store=tmp_path / "runs.db") as world:
        await (await world.spawn(blueprint(STAGE, tmp_path), "Go.", id="r")).result()
    async with world_for(after := StrictModel([LEAK]), store=tmp_path / "runs.db") as world:
        assert (await (await world.resume("r")).result()).output == "It is ***."
    assert after.requests[0].text == before.requests[0].text


async def test_text_that_the_hook_allows_is_streamed_too(screened):
    assert (await screened("pass", ["Fine."]))[1] == ["Fine."]


@pytest.mark.parametrize(
    ("body", "status"),
    [("return False", "cancelled"), ("raise SystemExit", "failed"), ("return 7", "failed")],
)
async def test_a_reply_that_the_hook_does_not_pass_is_paid_for_and_dropped(screened, body, status):
    result, streamed = await screened(body, [LEAK])
    assert (result.status, result.output, streamed) == (status, "", [])
    assert result.usage.output_tokens == 7


async def test_only_the_name_is_kept_of_the_choice_of_an_edge(screened):
    text = STAGE + "transitions = { left = {}, right = {} }\n"
    text += "[stages.left]\ntransitions = {}\n[stages.right]\ntransitions = {}\n"
    script = ["Done.", "It is SECRET.", "For a SECRET reason, right.", "Went."]
    assert (await screened(REDACT, script, text))[1] == ["Done.", "Went."]


async def test_a_replay_notices_that_the_hook_is_gone(screened, tmp_path):
    await screened(REDACT, [LEAK])
    with pytest.raises(AssertionError, match="no longer has an after_inference hook"):
        testing.replay(tmp_path / "run.jsonl", blueprint("[stages.s]"))


async def test_a_reply_that_lands_in_a_pause_has_passed_its_hook(tmp_path):
    called, free = asyncio.Event(), asyncio.Event()

    async def slow(request):
        called.set()
        await free.wait()
        return LEAK

    (tmp_path / "hooks.py").write_text(f"def after_inference(ctx):\n    {REDACT}\n")
    async with world_for(StrictModel([slow]), store=tmp_path / "runs.db") as world:
        run = await world.spawn(blueprint(STAGE, tmp_path), "Go.", id="r")
        await called.wait()
        await run.pause()
        free.set()
        assert (await run.result()).status == "paused"
        assert "SECRET" not in repr(await run.history())
    async with world_for(StrictModel([]), store=tmp_path / "runs.db") as world:
        assert (await (await world.resume("r")).result()).output == "It is ***."
