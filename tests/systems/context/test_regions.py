"""Each kind of region, under writes that fit and writes that do not."""

import pytest

from support.windows import TASK, append, fetch, layout, probe, stage, text
from tickwork import ProviderError
from tickwork.testing import call


def fill(agent, region, marks, tokens=100):
    for mark in marks:
        agent.reply(append(region, mark, tokens))


@pytest.mark.parametrize("kind", ["temporary", "clearable", "sliding_window"])
def test_the_oldest_entry_leaves_a_full_region(start, kind):
    agent = start(layout(f'r = {{ kind = "{kind}", max_tokens = 350 }}'))
    fill(agent, "r", "ABCDE")
    assert agent.marks("r") == ["C", "D", "E"]
    assert list(agent.freed()) == ["region full"]


@pytest.mark.parametrize(
    "keys",
    [
        'kind = "pinned"',
        'kind = "checklist"',
        'kind = "temporary", admission = "reject"',
        'kind = "sliding_window", admission = "reject"',
        'kind = "compacting", admission = "reject"',
    ],
)
def test_a_region_that_keeps_what_it_has_refuses_with_both_sizes(start, keys):
    agent = start(layout(f"r = {{ {keys}, max_tokens = 350 }}"))
    fill(agent, "r", "ABC")
    room = 350 - agent.window["r"].tokens
    result = agent.ask(append("r", "D", 100))
    assert result.is_error
    assert f"region 'r' has room for {room}. Shorten it, or delete" in result.text
    assert agent.marks("r") == ["A", "B", "C"]
    agent.reply(call("context_delete", region="r", oldest=1), append("r", "D", 100))
    assert agent.marks("r") == ["B", "C", "D"]


@pytest.mark.parametrize(
    ("keys", "budget"),
    [
        ("", 5000),
        ("max_tokens = 700", 700),
        ('budget = "10%"', 2000),
        ('budget = "10%", max_tokens = 900', 900),
        ('budget = "1%", min_tokens = 900', 900),
    ],
)
def test_a_budget_is_a_share_of_the_window_within_its_cap_and_floor(start, keys, budget):
    agent = start(layout(f"r = {{ {keys} }}"))
    assert f"r (temporary): 0 entries, 0 of {budget} tokens" in agent.ask(call("context_list")).text


@pytest.mark.parametrize(("density", "held"), [(0.5, 17), (1, 8), (2, 4)])
def test_budgets_count_the_providers_tokens(start, density, held):
    agent = start(layout("r = { max_tokens = 870 }"), 100_000)
    agent.count = lambda request: int(agent.window.prompt.tokens * density)
    agent.reply(probe("first"))
    agent.reply(*(append("r", number, 100) for number in range(20)))
    assert len(agent.marks("r")) == held


@pytest.mark.parametrize("kind", ["pinned", "temporary", "hashmap"])
def test_a_replacement_that_does_not_fit_leaves_the_old_text(start, kind):
    agent = start(layout(f'r = {{ kind = "{kind}", max_tokens = 350 }}'))
    key = {"key": "k"} if kind == "hashmap" else {}
    for mark, tokens in (("A", 300), ("B", 300), ("C", 400)):
        result = agent.ask(call("context_write", region="r", content=text(mark, tokens), **key))
    assert result.is_error
    assert agent.marks("r") == ["B"]


def test_a_hashmap_replaces_by_key_and_loses_the_least_recently_written(start):
    agent = start(
        layout('r = { kind = "hash_map", max_entries = 2 }', context='assembly = "snapshot"')
    )
    for key, mark in ("aA", "bB", "aC", "cD"):
        request = agent.reply(call("context_write", region="r", key=key, content=text(mark)))
    assert request.system[-1].text == f"## r\n### a\n{text('C')}\n\n### c\n{text('D')}"
    assert "Give a key" in agent.ask(append("r", "E")).text


def test_a_hashmap_that_rejects_refuses_a_new_key_but_replaces_an_old_one(start):
    agent = start(layout('r = { kind = "hashmap", max_entries = 1, admission = "reject" }'))
    agent.reply(append("r", "A", key="a"))
    assert "has its 1 entries" in agent.ask(append("r", "B", key="b")).text
    agent.reply(call("context_write", region="r", key="a", content=text("C")))
    assert agent.marks("r") == ["C"]


@pytest.mark.parametrize(
    ("keys", "counts"),
    [
        ("max_items = 3", [1, 2, 3, 3, 3, 3, 3]),
        ('max_items = 3, strategy = "bulk", overflow = 2', [1, 2, 3, 4, 5, 3, 4]),
        ('max_items = 4, strategy = "compact", compact_count = 3', [1, 2, 3, 4, 3, 4, 3]),
    ],
)
def test_a_sliding_window_keeps_its_count_by_its_strategy(start, keys, counts):
    agent, seen = start(layout(f'r = {{ kind = "sliding_window", {keys} }}')), []
    for mark in "ABCDEFG":
        agent.reply(append("r", mark, 100))
        seen.append(len(agent.window["r"].entries))
    assert seen == counts
    assert agent.marks("r")[-2:] == ["F", "G"]
    assert ("SUMMARY-TEXT" in agent.window["r"].text) == ("compact" in keys)


def test_a_sliding_window_holds_ten_items_unless_told_otherwise(start):
    agent = start(layout('r = { kind = "sliding_window" }'))
    agent.reply(*(append("r", number) for number in range(12)))
    assert agent.marks("r") == [str(number) for number in range(2, 12)]


@pytest.mark.parametrize("limit", range(1, 8))
def test_a_conversations_item_limit_never_parts_a_call_from_its_results(start, limit):
    regions = f'conversation = {{ kind = "sliding_window", max_items = {limit} }}'
    agent = start(layout(regions, context='assembly = "snapshot"'))
    for step, width in enumerate((3, 1, 2, 4, 1, 1, 2)):
        request = agent.reply(*(fetch(f"{step}.{n}") for n in range(width)))
        assert all(f"<{step}.{n}>" in request.text for n in range(width))
        assert len(agent.window.conversation.entries) <= max(limit, width + 1)


@pytest.mark.parametrize(
    "keys", ["max_tokens = 700", 'max_tokens = 1100, compact_at = "50%"', "threshold_tokens = 560"]
)
def test_a_compacting_region_summarises_into_its_history_past_its_threshold(start, keys):
    regions = f'r = {{ kind = "compacting", {keys} }}\n'
    agent = start(layout(regions + 'past = { kind = "compact_history", source_region = "r" }'))
    fill(agent, "r", "ABCDE")
    assert not agent.summaries
    fill(agent, "r", "F")
    assert agent.marks("r") == ["E", "F"]
    asked = agent.summaries[0].messages[-1].text
    assert "region r" in asked and "<A>" in asked and "<E>" not in asked
    assert agent.window["past"].text.endswith("SUMMARY-TEXT")


def test_a_compacting_region_summarises_in_place_while_its_history_is_hidden(start):
    own = '[stages.work.context.regions]\nr = { kind = "compacting", max_tokens = 700 }'
    regions = (
        'r = { kind = "compacting" }\npast = { kind = "compact_history", source_region = "r" }'
    )
    agent = start(layout(regions) + own)
    fill(agent, "r", "ABCDEF")
    assert agent.window["r"].entries[0].text.endswith("SUMMARY-TEXT")
    assert not agent.window["past"].entries


def test_a_full_history_merges_its_oldest_summaries(start):
    regions = """
    r = { kind = "compacting", max_tokens = 700 }
    past = { kind = "compact_history", source_region = "r", max_tokens = 400 }
    """
    agent = start(layout(regions), 100_000, summarize=lambda request: text("S", 80))
    fill(agent, "r", range(24))
    assert any(request.text.count("earlier summary") > 1 for request in agent.summaries)
    assert 0 < agent.window["past"].tokens <= 400
    assert list(agent.freed()) == ["region summary"]


def test_a_history_merges_before_it_fills_the_window(start):
    regions = 'past = { kind = "compact_history", source_region = "conversation", budget = "100%" }'
    agent = start(layout(regions), 6000, summarize=lambda request: text("S", 400))
    for number in range(60):
        assert agent.reply(text(number, 700), fetch(number)), agent.result
    assert "region summary" in agent.freed()


def test_nothing_is_evicted_before_the_model_has_seen_it(start):
    regions = 'r = { kind = "sliding_window", max_items = 2 }'
    agent = start(layout(regions, context='assembly = "snapshot"', routes='fetch = "r"'))
    request = agent.reply(*map(fetch, "ABCD"))
    assert all(text(mark) in request.text for mark in "ABCD")
    agent.reply(probe("next"))
    assert agent.marks("r") == ["C", "D"]


def test_what_a_host_writes_during_a_model_call_is_not_taken_as_seen(start):
    agent = start(layout("r = { max_tokens = 300 }", routes='fetch = "r"'))
    agent.write("r", text("HOST", 150), "deliver")
    assert text("HOST", 150) in agent.reply(fetch("A", 200)).text


@pytest.mark.parametrize("kind", ["pinned", "hashmap"])
def test_a_region_that_pressure_cannot_shrink_leaves_room_to_work(start, kind):
    agent = start(layout(f'r = {{ kind = "{kind}", budget = "100%" }}'), 8000)
    for number in range(20):
        assert agent.reply(append("r", number, 400, key=str(number))), agent.result
    assert ("19" in agent.marks("r")) == (kind == "hashmap")
    assert text("A", 200) in agent.reply(fetch("A", 200)).text


LAYOUTS = f"""
[context.regions]
brief = {{ kind = "pinned", seed = {{ literal = "BRIEF" }} }}
notes = {{ max_tokens = 1000 }}
{stage("a", more='tool_routing.overrides.fetch = "notes"')}
{stage("b", more="context.regions.other = {}")}
{stage("c")}
[stages.c.context.regions]
brief = {{ kind = "pinned", max_tokens = 1, seed = {{ literal = "AGAIN" }} }}
notes = {{ max_tokens = 300 }}
"""


def test_a_hidden_region_counts_for_nothing_and_cannot_be_read_or_recalled(start):
    agent = start(LAYOUTS)
    handle = agent.ask(fetch("A", 800)).handle
    before = agent.request.tokens
    request = agent.reply("On to b.")
    assert "<A>" not in request.text and "BRIEF" not in request.text
    assert TASK in request.text and "RULES-b" in request.text and "RULES-a" not in request.text
    assert request.tokens < before - 700
    assert {region.name for region in agent.view().regions if region.hidden} == {"brief", "notes"}
    for attempt in (call("context_read", region="notes"), append("notes", "B")):
        assert agent.ask(attempt).text.endswith("The regions are: task, other.")
    assert agent.ask(call("recall", handle=handle)).is_error
    assert "Nothing matches" in agent.ask(call("recall", query="(A) word")).text


def test_a_region_comes_back_unseeded_and_under_its_new_budget(start):
    agent = start(LAYOUTS)
    agent.reply(*(fetch(mark, 200) for mark in "ABC"))
    agent.reply("On to b.")
    request = agent.reply("On to c.")
    assert "BRIEF" in request.text and "AGAIN" not in request.text
    assert agent.marks("notes") == ["C"] and "<C>" in request.text
    assert "word (A) word" in agent.ask(call("recall", query="(A)")).text


def test_a_stage_that_follows_a_plain_answer_keeps_the_turns_alternating(start):
    agent = start(stage("a") + stage("b") + stage("c"))
    agent.reply("First.")
    agent.reply("Second.")
    request = agent.reply(ProviderError("stale state", "reasoning"))
    kinds = [entry.kind for entry in request.messages]
    assert kinds == ["user", "assistant", "user", "assistant", "user"]
