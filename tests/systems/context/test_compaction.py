"""The steps of compaction, and the summaries that two of them write."""

import re
from itertools import pairwise

import pytest

from support.windows import TASK, fetch, layout, stage, text
from tickwork import ProviderError, events
from tickwork.components.entries import Reasoning
from tickwork.testing import call


def until_pressure(agent, step):
    while not agent.events(events.PressureEased):
        assert agent.reply(*step(len(agent.requests))), agent.result
    return agent


def small_round(number):
    return [fetch(number, 150)]


def wordy_round(number):
    return [text(number, 3000), fetch(number)]


def results(agent):
    return [entry for entry in agent.request.messages if entry.kind == "result"]


def freed_all_that_went(agent):
    (rose,), (eased,) = agent.events(events.PressureRose), agent.events(events.PressureEased)
    # A notice leaves the prompt too, though it was in no region.
    return 0 <= rose.tokens - eased.tokens - sum(agent.freed().values()) < 70


@pytest.fixture
def reader(start, tmp_path):
    """An agent, and a way to make calls that read new files."""

    def read(name, tokens):
        (tmp_path / f"{name}.txt").write_text(text(name, tokens))
        return call("read_file", path=f"{name}.txt")

    def begin(top="", **options):
        source = layout(tools=["read_file", "fetch"], top=top)
        return start(source, workdir=tmp_path, **options), read

    return begin


def test_trim_shortens_the_oldest_results_until_half_of_the_room_is_free(start):
    agent = until_pressure(start(layout()), lambda number: [fetch(number, 800)])
    trimmed = [len(entry.text) <= 200 and entry.handle in entry.text for entry in results(agent)]
    assert trimmed == sorted(trimmed, reverse=True) and trimmed.count(False) > 4
    assert 5500 < agent.request.tokens < 7000
    assert list(agent.freed()) == ["trim"] and freed_all_that_went(agent)
    assert not agent.summaries


def test_recent_results_leave_after_a_notice_and_the_newest_is_shown_whole(start):
    agent = until_pressure(start(layout()), lambda number: [fetch(number, 5200)])
    assert re.search(r"holds 11,\d+ of 15,904 tokens", agent.requests[-2].messages[-1].text)
    *old, newest = results(agent)
    assert [entry.note for entry in old] == ["stub", "stub"] and newest.text == text(3, 5200)
    assert list(agent.freed()) == ["release"] and not agent.summaries


def test_recent_results_are_summarised_if_the_window_filled_with_no_notice(start):
    agent = start(layout(), 30_000)
    for number in range(4):
        agent.reply(fetch(number, 2500))
    assert "will soon leave" not in agent.request.text
    agent.reply(*(fetch(f"wide{number}", 5000) for number in range(3)))
    assert list(agent.freed())[-1] == "autocompact" and text(1, 2500) in agent.summaries[0].text


@pytest.mark.parametrize(("said", "read"), [(50, 2500), (300, 4000), (600, 1500)])
def test_in_a_small_window_a_summary_buys_several_steps_and_the_tools_stay(start, said, read):
    agent = start(stage("a", ["fetch"]) + stage("b", ["probe"]), 16_000, task=text("T", 2000))
    steps = []
    for number in range(40):
        before = len(agent.summaries)
        agent.reply(text(number, said), fetch(number, read))
        steps += [number] * (len(agent.summaries) - before)
    assert steps and all(later - earlier >= 4 for earlier, later in pairwise(steps))
    assert len({len(one.tools) for one in (*agent.requests[2:], *agent.summaries)}) == 1


def test_a_prompt_that_a_summary_has_made_small_keeps_the_tools_of_later_stages(start):
    agent = until_pressure(start(stage("a", ["fetch"]) + stage("b", ["probe"])), small_round)
    assert agent.request.tokens < 4000 and agent.request.tools == agent.requests[-2].tools


def test_a_preview_that_is_trimmed_still_gives_the_whole_size(start):
    agent = start(layout())
    agent.reply(fetch("big", 50_000))
    until_pressure(agent, lambda number: [fetch(number, 800)])
    first = results(agent)[0].text
    assert len(first) <= 200 and f"of {len(text('big', 50_000))} bytes" in first


def test_snip_leaves_the_call_the_size_and_the_handle(reader):
    agent, read = reader()
    until_pressure(agent, lambda number: [read(number, 2900)])
    first, second, *recent = results(agent)
    assert re.search(rf'read_file .*1\.txt.*29\d\d tokens.*recall.*"{first.handle}"', first.text)
    assert "2.txt" in second.text and [e.text for e in recent] == [text(3, 2900), text(4, 2900)]
    assert list(agent.freed()) == ["snip"] and freed_all_that_went(agent)


def test_microcompact_sums_up_a_history_of_nothing_but_calls_and_results(start):
    agent = until_pressure(start(layout()), small_round)
    _, summary, *rest = agent.request.messages
    assert (summary.kind, len(rest)) == ("user", 6)
    assert list(agent.freed()) == ["microcompact"] and freed_all_that_went(agent)
    assert len(agent.summaries) == 1


def test_collapse_folds_file_references_into_a_sorted_inventory(reader):
    agent, read = reader()
    for batch in "cba":
        agent.reply(*(read(f"{batch}{number}", 40) for number in range(30)))
    until_pressure(agent, lambda number: [fetch(number, 3500)])
    _, *lines = agent.request.messages[1].text.splitlines()
    assert len(lines) == 90 and lines == sorted(lines) and lines[0].startswith("a0.txt ")
    assert list(agent.freed()) == ["snip", "collapse"] and freed_all_that_went(agent)
    assert text("a0", 40) in agent.ask(call("recall", handle=lines[0].split()[-1])).text


def test_autocompact_keeps_the_last_two_turns(start):
    agent = until_pressure(start(layout()), wordy_round)
    _, summary, turn, result, *_ = agent.request.messages
    assert summary.text.endswith("SUMMARY-TEXT") and turn.text == text(4, 3000)
    assert result.text == text(4)
    assert list(agent.freed()) == ["autocompact"] and freed_all_that_went(agent)


def test_a_cut_that_would_land_on_a_result_moves_back(start):
    agent = start(layout())
    for number in range(3):
        agent.reply(*wordy_round(number))
    agent.send("Also check the logs.")
    kept = [entry for entry in agent.reply(*wordy_round("last")).messages[1:] if entry.id]
    assert [entry.kind for entry in kept] == ["user", "assistant", "result", "user"]


def test_a_summary_is_marked_as_derived_and_leads_to_its_originals(start):
    agent = start(layout(), summarize=lambda request: "Never touch the database.")
    request = until_pressure(agent, small_round).request
    label, claim = request.messages[1].text.splitlines()
    assert "derived" in label and "sets no rules" in label
    assert claim not in "".join(block.text for block in request.system)
    first = int(re.search(r"h(\d+) to h\d+", label)[1])
    assert text(1, 150) in agent.ask(call("recall", handle=f"h{first + 1}")).text


def test_the_active_request_stays_verbatim_while_finished_ones_are_summed_up(start):
    agent = start(stage(more='mode = "chat"'), 8000, task="")
    agent.send("Do A.")
    agent.reply("A is finished.")
    agent.send("Now do B, and keep it short.")
    for number in range(80):
        request = agent.reply(fetch(number, 150))
        assert "Now do B, and keep it short." in request.text and "RULES-work" in request.text
    assert "A is finished." in agent.summaries[0].text and "A is finished." not in request.text
    assert "which work is finished" in agent.summaries[0].messages[-1].text
    assert [entry.note for entry in request.messages[:3]] == ["person", None, "summary"]
    assert request.messages[0].text.endswith("] Do A.")


def test_the_compaction_table_says_who_summarises_and_how(start):
    default = until_pressure(start(layout(), count=lambda r: len(r.text) // 3 + 1500), small_round)
    assert default.summaries[0].model == "test/model"
    assert re.search("at most 3(59|60) words", default.summaries[0].messages[-1].text)
    top = (
        '[compaction]\nmodel = "test/other"\nsystem_prompt = "Be brief."\n'
        "max_summary_tokens = 50\ntemperature = 0.5"
    )
    (asked,) = until_pressure(start(layout(top=top)), small_round).summaries
    assert (asked.model, asked.system[0].text) == ("test/other", "Be brief.")
    assert asked.parameters == {"temperature": 0.5}
    assert re.search("at most (29|30) words", asked.text)
    assert TASK in asked.text and not asked.tools


def test_a_summary_goes_only_where_the_stages_parameters_allow(start):
    top = """
    [agent]
    name = "private"
    model.parameters = { inference_geo = "us", thinking = { type = "adaptive" } }
    [compaction]
    model = "test/other"
    """
    (asked,) = until_pressure(start(layout(top=top)), small_round).summaries
    assert asked.parameters == {"inference_geo": "us"}


def test_a_summarizer_with_a_small_window_gets_chunks(start):
    agent = until_pressure(start(layout(top='[compaction]\nmodel = "test/tiny"')), small_round)
    assert len(agent.summaries) > 5
    assert all(one.tokens + one.max_output_tokens <= 2000 for one in agent.summaries)
    read = "".join(one.text for one in agent.summaries)
    assert all(f"<{number}>" in read for number in range(1, len(agent.requests) - 3))
    assert agent.request.text.count("SUMMARY-TEXT") == len(agent.summaries)


def overflow(request):
    raise ProviderError("too long", "overflow")


@pytest.mark.parametrize(
    ("top", "summarize"),
    [("", overflow), ("", lambda request: " "), ('[compaction]\nsummarizer = "structural"', None)],
)
def test_a_digest_stands_in_where_no_model_summarises(reader, top, summarize):
    agent, read = reader(top, summarize=summarize)
    agent.reply("Decided: use the replica.", read("config", 20))
    for number in range(150):
        agent.reply(fetch(number, 150))
    assert len(agent.events(events.PressureEased)) > 1
    digest = agent.request.messages[1]
    assert "config.txt" in digest.text and "Decided: use the replica." in digest.text
    assert digest.tokens < 700 and TASK in agent.request.text
    assert len(agent.warnings()) == bool(agent.summaries) == (not top)


def test_a_summary_that_runs_on_twice_is_cut_with_a_warning(start):
    agent = until_pressure(
        start(layout(), summarize=lambda request: text("S", 20_000)), small_round
    )
    assert agent.request.messages[1].tokens < 1000 and "too long twice" in agent.warnings()[0]


def test_a_stage_that_would_free_nothing_changes_nothing(start):
    agent = start(layout(), task=text("T", 10_000))
    agent.reply(fetch("A"))
    before = agent.request
    request = agent.reply(fetch("B", 900))
    assert agent.events(events.PressureEased) and not agent.freed() and not agent.summaries
    assert request.messages[: len(before.messages)] == before.messages


@pytest.mark.parametrize("bound", [True, False])
def test_reasoning_bound_to_the_old_prefix_is_dropped_once_and_for_good(start, tmp_path, bound):
    agent = start(layout(), world={"store": tmp_path / "runs.db"})

    def think():
        state = Reasoning("test/model", len(agent.requests), 5, bound)
        return agent.reply(*wordy_round(len(agent.requests)), reasoning=state)

    def states(request):
        return [entry.reasoning.data for entry in request.messages if entry.reasoning]

    while not agent.events(events.PressureEased):
        think()
    assert states(agent.request) == ([] if bound else [4])
    assert states(think()) == states(agent.restart()) == ([5] if bound else [4, 5])
