"""Old results leave a window that is far from full, once rereading them has cost enough."""

import pytest

from support.windows import extends, fetch, layout, probe, text
from support.worlds import blueprint
from tickwork import BlueprintError, events
from tickwork.testing import call


def read(agent, count, tokens=1000):
    for _ in range(count):
        agent.reply(fetch(len(agent.requests), tokens))
    return agent


def whole(request):
    return [entry for entry in request.messages if entry.kind == "result" and not entry.note]


@pytest.mark.parametrize("size", ["10000", '"1%"'])
def test_the_oldest_become_stubs_in_one_batch_until_half_is_left(start, size):
    agent = read(start(layout(context=f"working_set = {size}"), 1_000_000), 12)
    assert len(whole(agent.request)) == 12  # over the limit, but not yet worth a rewrite
    while agent.snapshots()[-1] != "old results":
        before = agent.request
        assert len(read(agent, 1).requests) < 25
    assert extends(before, agent.requests[0]) and len(whole(agent.request)) == 4
    stub = agent.request.messages[2]
    assert all(part in stub.text for part in ('fetch {"mark": "1"', "tokens)", stub.handle))
    assert text(1, 1000) in agent.ask(call("recall", handle=stub.handle)).text


@pytest.mark.parametrize(("context", "stubs"), [("", True), ("recall = false", False)])
def test_the_default_needs_recall(start, context, stubs):
    agent = read(start(layout(context=context), 1_000_000), 45, 4000)
    assert ("old results" in agent.snapshots()) == stubs
    assert min(len(whole(request)) for request in agent.requests[25:]) >= 10


def until_old_results_leave(agent, tokens=3000):
    """Read new pages until the next snapshot, and return the request before it."""
    before = len(agent.snapshots())
    while len(agent.snapshots()) == before:
        read(agent, 1, tokens)
    return agent.requests[-2]


@pytest.mark.parametrize(("tokens", "staying"), [(5000, 10), (500, 40)])
def test_ten_results_stay_or_20_000_tokens_of_them(start, tokens, staying):
    agent = start(layout(), 1_000_000)
    until_old_results_leave(agent, tokens)
    assert len(whole(agent.request)) == pytest.approx(staying, rel=0.05)


def test_the_model_is_told_one_request_before_and_the_notice_leaves_with_the_results(start):
    agent = start(layout(), 1_000_000)
    last = until_old_results_leave(agent)
    assert "about to leave your context: all but the newest 10." in last.messages[-1].text
    assert "<1>" in last.text and "<1>" not in agent.request.text
    assert [one for one in agent.requests if "about to leave" in one.text] == [last]


def test_a_stage_with_no_tool_for_notes_is_asked_for_them_as_text(start):
    last = until_old_results_leave(start(layout(tools=["fetch"]), 1_000_000))
    assert "need from them, as text in the same reply" in last.messages[-1].text


def test_a_restart_after_the_notice_shows_it_again_and_drops_nothing(start, tmp_path):
    agent = start(layout(), 1_000_000, world={"store": tmp_path / "runs.db"})
    while "about to leave" not in agent.request.text:
        read(agent, 1, 3000)
    before = agent.request
    assert agent.restart().messages == before.messages
    assert "<1>" not in agent.reply(probe("A")).text


def test_the_model_is_told_before_a_regions_evicted_results_leave_the_prompt(start):
    agent = start(layout("r = { max_tokens = 7000 }", routes='fetch = "r"'), 1_000_000)
    last = until_old_results_leave(agent)
    assert "in region r, all but the newest 2." in last.messages[-1].text


def test_a_snapshot_for_another_reason_drops_no_result_unannounced(start):
    source = layout(context='on_stage_change = "snapshot"') + "[stages.answer]"
    agent = read(start(source, 1_000_000), 14, 3000)
    assert len(whole(agent.reply("Done."))) == 14 and agent.snapshots()[-1] == "stage entry"


@pytest.mark.parametrize("window", [1_000_000, 40_000])
@pytest.mark.parametrize("by_recall", [False, True])
def test_a_result_that_is_fetched_again_stays_from_then_on(start, tmp_path, window, by_recall):
    agent = start(layout(), window, world={"store": tmp_path / "runs.db"})
    first = agent.ask(fetch("HOT", 3000))
    until_old_results_leave(agent)
    assert "(HOT)" not in agent.request.text
    agent.reply(call("recall", handle=first.handle) if by_recall else fetch("HOT", 3000))
    agent.restart()
    for _ in range(3):
        until_old_results_leave(agent)
        assert text("HOT", 3000) in agent.request.text


@pytest.mark.parametrize(
    ("again", "changed"),
    [
        (lambda handle: call("read_file", path="./a.txt"), True),
        (lambda handle: call("read_file", line_numbers=False, offset=0, path="a.txt"), True),
        (lambda handle: call("read_file", path="a.txt", offset=1, limit=2000), False),
        (lambda handle: call("recall", query="", handle=f" {handle.upper()}"), False),
    ],
)
def test_a_fetch_counts_however_it_is_spelled(start, tmp_path, again, changed):
    (tmp_path / "a.txt").write_text(text("HOT", 3000))
    agent = start(layout(tools=["fetch", "read_file"]), 1_000_000, workdir=tmp_path)
    first = agent.ask(call("read_file", path="a.txt"))
    until_old_results_leave(agent)
    assert "(HOT)" not in agent.request.text
    if changed:
        (tmp_path / "a.txt").write_text(text("HOT", 3100))
    agent.reply(again(first.handle))
    until_old_results_leave(agent)
    until_old_results_leave(agent)
    assert "(HOT)" in agent.request.text


def test_a_call_that_is_repeated_while_its_result_is_in_view_keeps_nothing(start):
    agent = start(layout(), 1_000_000)
    first = agent.ask(fetch("POLL", 3000))
    agent.reply(fetch("POLL", 3000), call("recall", handle=first.handle))
    until_old_results_leave(agent)
    assert "(POLL)" not in agent.request.text


def test_only_the_latest_result_of_a_needed_call_is_kept(start):
    agent = start(layout(), 1_000_000)
    agent.reply(fetch("HOT", 3000))
    for _ in range(3):
        until_old_results_leave(agent)
        agent.reply(fetch("HOT", 3000))
    until_old_results_leave(agent)
    assert agent.request.text.count("(HOT)") == 1


def test_the_more_is_fetched_again_the_more_of_the_rest_stays(start):
    agent = start(layout(), 1_000_000)
    until_old_results_leave(agent)
    for number in range(1, 16):
        agent.reply(fetch(number, 3000))
    until_old_results_leave(agent)
    assert len(whole(agent.request)) >= 30


def test_needed_results_that_outgrow_the_window_leave_oldest_first(start):
    agent = start(layout(), 30_000)
    for _ in range(3):
        for number in range(12):
            assert text(number, 3000) in agent.reply(fetch(number, 3000)).text
    assert "(0)" not in agent.request.text and "(10)" in agent.request.text
    assert not agent.events(events.Warned) and "squeeze" not in agent.freed()


def test_short_needed_results_leave_in_batches_too(start):
    agent = start(layout(tools=["fetch"]), 8000)
    for number in range(150):
        agent.reply(fetch(number % 50, 150))
    assert "squeeze" not in agent.freed() and len(agent.snapshots()) < 25


def test_a_region_keeps_the_budget_that_its_author_gave_it(start):
    source = layout('r = { budget = "50%" }', context="working_set = 2000", routes='fetch = "r"')
    agent = read(start(source, 1_000_000), 30)
    assert len(agent.marks("r")) == 30 and len(agent.snapshots()) == 1


def test_results_that_the_model_has_not_seen_stay(start):
    agent = read(start(layout(context="working_set = 500"), 1_000_000), 30)
    assert "old results" in agent.snapshots()
    assert all(f"</{n}>" in request.text for n, request in enumerate(agent.requests[1:], 1))


@pytest.mark.parametrize("size", ["0", "0.5", '"lots"', '"200%"', "true"])
def test_a_wrong_size_says_how_to_write_it(size):
    with pytest.raises(BlueprintError, match=r'(?s)working_set.*"30%"'):
        blueprint(layout(context=f"working_set = {size}"))


@pytest.mark.parametrize("size", ["1", '"100%"', '"12.5%"'])
def test_the_size_survives_being_stored(size):
    stored = blueprint(layout(context=f"working_set = {size}")).to_toml()
    assert f"working_set = {size}\n" in stored
