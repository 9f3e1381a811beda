"""A run that spins is stopped, and one that did not do its job says so."""

import asyncio
from itertools import count

import pytest

from support.staging import last, results, stages, system, warned
from support.worlds import play
from tickwork import tool
from tickwork.components.entries import ToolCall
from tickwork.components.inference import Reply
from tickwork.testing import call

WORK = '[stages.work]\navailable_tools = ["read_file", "write_file", "list_dir"]\n'
RESCUE = '\n[context.regions.stuck_report]\nkind = "pinned"\n[stages.rescue]\nsystem_prompt = "SOS"'
LOOK = call("list_dir")


def busy(make=lambda n: call("read_file", path=f"{n}.txt")):
    """A model that never repeats itself and never finishes, until it is rescued."""
    numbers = count()
    return lambda request: "rescued" if "SOS" in system(request) else make(next(numbers))


async def test_one_failing_call_repeated_gets_a_warning_and_then_a_stop(tmp_path):
    played = await play(WORK, lambda request: call("read_file", path="no"), workdir=tmp_path)
    assert (played.result.status, len(played.requests)) == ("stuck", 6)
    assert "read_file 6 times" in played.result.error
    assert played.result.error.endswith(played.requests[-1].messages[-2].text)
    assert ["same result" in last(r) for r in played.requests] == [False] * 3 + [True] * 3


async def test_going_back_and_forth_is_a_loop_too(tmp_path):
    model = busy(lambda n: call("read_file", path=str(n % 2)))
    played = await play(WORK, model, workdir=tmp_path)
    assert (played.result.status, len(played.requests)) == ("stuck", 11)


async def test_polling_whose_result_changes_is_no_loop():
    progress = count()

    @tool
    def poll() -> str:
        return f"{next(progress)}%"

    text = '[stages.wait]\navailable_tools = ["poll"]'
    played = await play(text, [call("poll")] * 12 + ["ready"], world={"tools": [poll]})
    assert (played.result.output, played.result.warnings) == ("ready", [])
    assert "same result" not in played.requests[-1].text


@pytest.mark.parametrize(
    ("rules", "status", "calls"),
    [("max_repeat_calls = 1\nstop_after = 2", "stuck", 2), ("enabled = false", "failed", 9)],
)
async def test_repetition_detection_follows_its_table(rules, status, calls, tmp_path):
    text = f"{WORK}max_iterations = 9\n[repetition_detection]\n{rules}"
    played = await play(text, lambda request: LOOK, workdir=tmp_path)
    assert (played.result.status, len(played.requests)) == (status, calls)


async def test_only_reading_gets_a_nudge_where_the_stage_can_write(tmp_path):
    rules = "max_iterations = 4\n[repetition_detection]\nmax_readonly_streak = 3"
    for text, nudged in ((WORK, True), (WORK.replace('"write_file", ', ""), False)):
        played = await play(text + rules, busy(), workdir=tmp_path)
        assert ("last 3 steps only read" in last(played.requests[3])) == nudged


@pytest.mark.parametrize(
    ("limit", "make", "calls", "reason"),
    [
        ("", lambda n: LOOK, 6, "list_dir 6 times"),
        (", stuck_after_iterations = 2", lambda n: LOOK, 2, "2 model calls"),
        (", stuck_after_tool_calls = 5", lambda n: [LOOK] * 2, 3, "5 tool calls"),
        (
            ", stuck_after_same_file_edits = 3",
            lambda n: call("write_file", path=("a", "b", "./a")[n % 3], content=str(n)),
            4,
            "3 edits of a",
        ),
    ],
)
async def test_the_stuck_edge_is_taken_with_its_reason(limit, make, calls, reason, tmp_path):
    text = f'{WORK}transitions.rescue = {{ condition = "stuck"{limit} }}{RESCUE}'
    played = await play(text, busy(make), workdir=tmp_path, allow=["write_file"])
    assert (played.result.output, len(played.requests)) == ("rescued", calls + 1)
    assert reason in system(played.requests[-1]) and warned(played.result, reason)


async def test_the_stuck_edge_is_taken_after_its_minutes(tmp_path):
    async def slow(n):
        await asyncio.sleep(0.05)
        return call("read_file", path=str(n))

    text = f'{WORK}transitions.rescue = {{ condition = "stuck", stuck_after_minutes = 0.001 }}'
    played = await play(text + RESCUE, busy(slow), workdir=tmp_path)
    assert played.result.output == "rescued" and warned(played.result, "0.001 minutes")


@pytest.mark.parametrize("edge", ['transitions.rescue.condition = "max_iterations"', ""])
async def test_at_the_cap_a_stage_moves_on_and_both_user_and_model_are_told(edge, tmp_path):
    played = await play(f"{WORK}max_iterations = 2\n{edge}{RESCUE}", busy(), workdir=tmp_path)
    assert (played.result.output, len(played.requests)) == ("rescued", 3)
    assert "max_iterations = 2" in system(played.requests[-1])
    assert warned(played.result, "max_iterations = 2")


async def test_at_the_cap_the_last_stage_fails_and_zero_is_no_cap(tmp_path):
    result = (await play(WORK + "max_iterations = 2", busy(), workdir=tmp_path)).result
    assert result.status == "failed" and "max_iterations = 2" in result.error
    model = busy(lambda n: call("read_file", path=str(n)) if n < 55 else "done")
    assert (
        await play(WORK + "max_iterations = 0", model, workdir=tmp_path)
    ).result.output == "done"


async def test_the_cap_is_no_way_around_acceptance_or_a_checkpoint(tmp_path):
    capped = WORK + "max_iterations = 2\n"
    text = capped + 'acceptance.files_exist = ["out.txt"]' + RESCUE
    result = (await play(text, busy(), workdir=tmp_path)).result
    assert result.status == "failed" and "out.txt" in result.error
    text = capped + 'interaction_points = [{ name = "approve" }]' + RESCUE
    played = await play(text, busy(), workdir=tmp_path)
    assert (played.result.status, stages(played)) == ("waiting", ["work"])


CUT = Reply(calls=(ToolCall("", "write_file", "{}", broken=True),), stop="length")


async def test_cut_off_arguments_are_never_run_and_the_retries_are_bounded(tmp_path):
    played = await play(WORK, lambda request: CUT, workdir=tmp_path, allow=["write_file"])
    assert (played.result.status, len(played.requests)) == ("failed", 4)
    assert "max_output_tokens" in played.result.error
    assert "output limit cut" in results(played.requests[1])[0]
    assert not list(tmp_path.iterdir())


async def test_a_model_can_recover_from_cut_off_arguments(tmp_path):
    script = [CUT, CUT, CUT, call("write_file", path="a", content="short"), CUT, "done"]
    played = await play(WORK, script, workdir=tmp_path, allow=["write_file"])
    assert played.result.output == "done" and (tmp_path / "a").read_text() == "short"


async def test_a_cut_off_answer_is_continued_and_one_that_never_ends_is_a_warning():
    result = (await play("[stages.a]", [Reply("one, ", stop="length"), "two"])).result
    assert (result.output, result.warnings) == ("one, two", [])
    result = (await play("[stages.a]", lambda request: Reply("la", stop="length"))).result
    assert result.output == "la" * 4 and warned(result, "cut off")


async def test_a_refusal_is_no_success():
    result = (await play("[stages.a]", [Reply("I cannot.", stop="refusal")])).result
    assert result.status == "failed" and "refused" in result.error


async def test_an_empty_answer_is_a_warning_even_after_earlier_text(tmp_path):
    assert warned((await play("[stages.a]", [""])).result, "no output")
    script = [Reply("Let me look.", (LOOK,)), ""]
    assert warned((await play(WORK, script, workdir=tmp_path)).result, "gave no answer")


async def test_prose_before_any_tool_is_nudged_and_at_last_stands_with_a_warning(tmp_path):
    text = f"""
    [agent]
    name = "a"
    nudge = {{ max = 5, text = "ACT in {{stage}} on {{regions}}" }}
    [context.regions]
    task = {{ required = true }}
    {WORK}nudge.max = 1
    """
    played = await play(text, ["I will.", "I did."], workdir=tmp_path)
    assert last(played.requests[1]) == "ACT in work on task"
    assert played.result.output == "I did." and warned(played.result, "without using any")
    assert (await play(text, ["I will.", LOOK, "Did."], workdir=tmp_path)).result.warnings == []


@pytest.mark.parametrize(
    "text", [WORK + "nudge.enabled = false", '[context]\non_pressure = "handoff"\n[stages.a]']
)
async def test_no_nudge_comes_where_it_is_off_or_there_is_no_tool_for_the_work(text, tmp_path):
    result = (await play(text, ["Forty-two."], workdir=tmp_path)).result
    assert (result.output, result.warnings) == ("Forty-two.", [])


async def test_a_required_region_is_asked_for_three_times():
    text = """
    [context.regions]
    plan = { kind = "pinned", required = true, required_message = "FILL {region}" }
    [stages.a]
    available_tools = ["context_write"]
    nudge.enabled = false
    """
    played = await play(text, ["no", call("context_write", region="plan", content="x"), "yes"])
    assert last(played.requests[1]) == "FILL plan" and played.result.warnings == []
    played = await play(text, lambda request: "no")
    assert len(played.requests) == 4 and warned(played.result, "required regions empty: plan")


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        ('files_exist = ["check.py", "out.txt"]', "missing out.txt"),
        ('command = "echo NOT-YET; test -f out.txt"', "NOT-YET"),
        ("non_empty_answer = true", "non_empty_answer"),
        ('script = "check.py"', "SAY SO"),
    ],
)
async def test_acceptance_sends_work_back_by_name_and_then_fails_it(rule, named, tmp_path):
    (tmp_path / "check.py").write_text('def check(ctx): return ctx.text == "ok" or ["SAY SO"]')
    text = f"{WORK}acceptance = {{ {rule}, max_attempts = 2 }}"
    options = {"workdir": tmp_path, "folder": tmp_path, "allow": ["write_file"]}
    result = (await play(text, [LOOK, "", ""], **options)).result
    assert result.status == "failed" and named in result.error
    script = [LOOK, "", call("write_file", path="out.txt", content="x"), "ok"]
    played = await play(text, script, **options)
    assert named in last(played.requests[2])
    assert (played.result.output, played.result.warnings) == ("ok", [])


async def test_a_late_call_is_cancelled_and_its_siblings_are_kept():
    cancelled = []

    @tool(read_only=True)
    async def wait(forever: bool) -> str:
        try:
            return await asyncio.Event().wait() if forever else "quick"
        except asyncio.CancelledError:
            cancelled.append(True)
            raise

    text = '[stages.a]\navailable_tools = ["wait"]\ntool_timeout_secs = 0.05'
    script = [[call("wait", forever=True), call("wait", forever=False)], "went on"]
    played = await play(text, script, world={"tools": [wait]})
    late, quick = results(played.requests[1])
    assert "tool_timeout_secs" in late and quick == "quick" and cancelled == [True]


async def test_a_late_model_call_passes_to_the_next_model():
    async def model(request):
        return await asyncio.Event().wait() if request.model == "test/slow" else "from the spare"

    text = '[stages.a.model]\nmodels = ["test/slow", "test/spare"]\nrequest_timeout_secs = 0.05'
    result = (await play(text, model)).result
    assert result.output == "from the spare" and warned(result, "request_timeout_secs")
