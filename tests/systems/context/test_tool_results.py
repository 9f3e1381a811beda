"""The gate that results pass: routing, ceilings, spill, the archive and recall."""

import importlib.util
import json
import re
import sys
from pathlib import Path

import pytest

from support.programs import missing
from support.windows import append, fetch, layout, probe, stage, text
from tickwork import tool
from tickwork.testing import call

SNAPSHOT = 'assembly = "snapshot"'


def results(request):
    return [entry for entry in request.messages if entry.kind == "result"]


def read_all(agent, handle):
    """An entry's whole text, page by page."""
    pages, offset = [], 0
    while True:
        heading, _, page = agent.ask(call("recall", handle=handle, offset=offset)).text.partition(
            "\n"
        )
        pages.append(page)
        if not (more := re.search(r"offset=(\d+)", heading)):
            return "".join(pages)
        offset = int(more[1])


def test_a_routed_result_stands_in_its_region_with_a_pointer_in_its_round(start):
    agent = start(layout("r = {}", context=SNAPSHOT, routes='fetch = "r"'))
    request = agent.reply(fetch("A"), probe("B"))
    pointer, plain = results(request)
    heading = f'fetch {{"mark": "A", "tokens": 10}} ({pointer.handle})'
    assert request.system[-1].text == f"## r\n### {heading}\n{text('A')}"
    assert "region r" in pointer.text and pointer.handle in pointer.text
    assert plain.text == text("B")


def test_the_default_region_takes_failures_too_but_not_the_runtimes_own_words(start):
    agent = start(stage(more='tool_routing.default_region = "tool_results"'))
    agent.reply(probe("A"), probe("B", fails=True), call("fetch"), call("context_list"))
    assert [entry.is_error for entry in agent.window["tool_results"].entries] == [False, True]


def test_a_full_region_that_rejects_leaves_the_result_in_its_round(start):
    agent = start(layout('r = { max_tokens = 300, admission = "reject" }', routes='fetch = "r"'))
    agent.reply(fetch("A", 250))
    result = agent.ask(fetch("B", 250))
    assert result.text.startswith("[Region r has no place") and text("B", 250) in result.text
    assert agent.marks("r") == ["A"]


@pytest.mark.parametrize("routes", ["", 'overrides.fetch = "tool_results"'])
def test_a_result_that_does_not_persist_leaves_once_it_was_seen(start, routes):
    passing = stage("b", more=f"[stages.b.tool_routing]\npersist = false\n{routes}")
    agent = start(f"[context]\n{SNAPSHOT}\n{stage('a')}{passing}")
    agent.reply(fetch("KEPT", 100))
    agent.reply("On.")
    assert text("A", 100) in agent.reply(fetch("A", 100)).text
    request = agent.reply(fetch("B", 100))
    assert "<A>" not in request.text and "<B>" in request.text and "<KEPT>" in request.text


def test_megabytes_are_archived_whole_behind_a_preview(start):
    agent = start(layout(), 1_000_000)
    result = agent.ask(fetch("A", 600_000))
    assert 24_000 < len(result.text.encode()) <= 24_576
    assert result.text.startswith("<A>") and result.text.endswith("</A>")
    assert f'of {len(text("A", 600_000))} bytes left out; see recall(handle="' in result.text
    assert f"[{result.handle}, fetch {{" in agent.ask(call("recall", query="(A)")).text


def test_an_mcp_tools_megabytes_pass_the_same_gate(start, tmp_path):
    if not importlib.util.find_spec("mcp"):
        missing("the mcp extra is not installed")
    server = str(Path(__file__).parents[2] / "support/mcp_server.py")
    code = (
        "import os, runpy; os.environ['SECRET'] = 'x' * 10**6 + 'NEEDLE' + 'x' * 10**6; "
        f"runpy.run_path({server!r}, run_name='__main__')"
    )
    table = f"[mcp_servers.big]\ncommand = {json.dumps(sys.executable)}\n"
    source = layout(tools=["big__secret"], top=f"{table}args = {json.dumps(['-c', code])}")
    agent = start(source, folder=tmp_path, allow=["*"])
    assert "of 2000006 bytes left out" in agent.ask(call("big__secret")).text
    assert "xNEEDLEx" in agent.ask(call("recall", query="needle")).text


def test_the_default_ceiling_is_24_kib(start):
    @tool
    def sized(size: int) -> str:
        """So many bytes."""
        return "é" * (size // 2)

    agent = start(layout(tools=["sized"]), 200_000, world={"tools": [sized]})
    at, over = results(agent.reply(call("sized", size=24_576), call("sized", size=24_578)))
    assert len(at.text) == 12_288 and 24_000 < len(over.text.encode()) <= 24_576


@pytest.mark.parametrize(
    "keys",
    [
        "max_result_tokens = 200",
        "max_result_tokens_per_tool.fetch = 200",
        "overrides.fetch.max_result_tokens = 200",
    ],
)
def test_a_ceiling_cuts_a_result_and_recall_still_reads_it_all(start, keys):
    agent = start(stage(more=f"tool_routing.{keys}"))
    result = agent.ask(fetch("A", 5000))
    assert 170 < result.tokens <= 200
    assert read_all(agent, result.handle) == text("A", 5000)


def test_a_raised_ceiling_lets_a_large_result_through(start):
    agent = start(stage(more="tool_routing.max_result_tokens = 20000"), 100_000)
    assert agent.ask(fetch("A", 15_000)).text == text("A", 15_000)


def test_a_result_over_a_raised_ceiling_shows_as_much_as_that_allows(start):
    agent = start(stage(more="tool_routing.max_result_tokens = 20000"), 100_000)
    assert 19_500 < agent.ask(fetch("A", 21_000)).tokens <= 20_000


def test_a_result_is_never_larger_than_its_region(start):
    agent = start(layout("r = { max_tokens = 400 }", routes='fetch = "r"'))
    assert "left out" in agent.ask(fetch("A", 1000)).text
    assert agent.marks("r") == ["A"] and agent.window["r"].tokens <= 400


def test_a_batch_shares_the_room_evenly_and_small_results_stay_whole(start):
    agent = start(layout(), 12_000)
    small, *large = results(agent.reply(fetch("S", 60), *(fetch(n, 3000) for n in range(15))))
    assert small.text == text("S", 60)
    assert all(e.text.startswith(f"<{n}>") and e.handle in e.text for n, e in enumerate(large))
    assert 200 < min(e.tokens for e in large) > max(e.tokens for e in large) * 0.9


def test_the_reports_of_fifteen_workers_share_their_parents_window(start):
    source = """
    [stages.split]
    mode = "fan_out"
    items_from = { input = "items" }
    worker_stage = "scan"
    merge_stage = "merge"
    max_workers = 1
    [stages.scan]
    allow_as_worker = true
    """
    agent = start(source + stage("merge"), 10_000, inputs={"items": str(list(range(15)))})
    for number in range(15):
        request = agent.reply(text(number, 2000))
    assert all(f"<{n}>" in request.text and f"({n})" not in request.text for n in range(15))
    handle, offset = re.findall(r'handle="(\w+)", offset=(\d+)', request.text)[7]
    assert text(7, 2000) in agent.ask(call("recall", handle=handle, offset=int(offset))).text


@pytest.mark.parametrize("script", ["cjk", "emoji"])
def test_cuts_and_pages_fall_between_characters(start, script):
    agent = start(layout(), 8000)
    result = agent.ask(fetch("A", 9000, script=script))
    assert "left out" in result.text and "\ufffd" not in result.text
    assert read_all(agent, result.handle) == text("A", 9000, script)


def test_broken_text_is_mended_and_what_is_not_text_is_labelled(start, tmp_path):
    @tool
    def odd(binary: bool):
        """Something odd."""
        return b"\x89PNG\x00\xff" if binary else "half \ud83d of a pair"

    world = {"tools": [odd], "store": tmp_path / "runs.db"}
    agent = start(layout("r = {}", tools=["odd"]), task="task \udc80", world=world)
    agent.write("r", "host \ud83d")
    half, binary = results(agent.reply(call("odd", binary=False), call("odd", binary=True)))
    assert half.text == "half \ufffd of a pair"
    assert "6 bytes" in binary.text and "PNG" not in binary.text
    assert all(f"{who} \ufffd" in agent.restart().text for who in ("task", "host"))


def test_recall_finds_evicted_replaced_and_deleted_entries(start):
    agent = start(layout("r = { max_tokens = 300 }", context=SNAPSHOT))
    for mark, replace in (("EVICTED", False), ("REPLACED", False), ("DELETED", True)):
        agent.write("r", text(mark, 200), replace=replace)
        agent.reply(probe("step"))
    request = agent.reply(call("context_delete", region="r", index=0))
    for mark in ("EVICTED", "REPLACED", "DELETED"):
        assert mark not in request.text
        found = agent.ask(call("recall", query=f"({mark.lower()})")).text
        assert f"word ({mark}) word" in found
        assert read_all(agent, re.match(r"\[(h\d+)", found)[1]) == text(mark, 200)


def test_a_query_matches_as_a_phrase_and_then_by_all_its_words(start):
    agent = start(layout("r = {}"))
    for words in ("red fox", "fox, not red", "a.c"):
        agent.write("r", words)
    agent.reply(probe("step"))

    def hits(query):
        return agent.ask(call("recall", query=query)).text.splitlines()[1::3]

    assert hits("RED   fox") == ["red fox", "fox, not red"]
    assert hits("fox red") == ["fox, not red", "red fox"]
    assert hits(".c") == ["a.c"]
    assert hits("[unclosed") == []


@pytest.mark.parametrize("arguments", [{}, {"query": " "}, {"handle": "h999"}, {"offset": -1}])
def test_a_recall_that_names_nothing_is_an_error(start, arguments):
    assert start(layout()).ask(call("recall", **arguments)).is_error


def test_an_agent_recalls_only_its_own_archive(start):
    source = """
    [stages.split]
    mode = "fan_out"
    available_tools = ["fetch"]
    worker_stage = "scan"
    """
    agent = start(source + stage("scan", more="allow_as_worker = true"))
    agent.reply(fetch("PARENT"))
    agent.reply(call("fan_out", items=[{"id": "one", "context": "Look."}]))
    assert "Nothing matches" in agent.ask(call("recall", query="PARENT")).text


@pytest.mark.parametrize(
    ("source", "offered"),
    [(layout(), True), (layout(tools=[]), False), (layout(context="recall = false"), False)],
    ids=["tools", "no tools", "turned off"],
)
def test_recall_comes_with_any_other_tool(start, source, offered):
    assert any(spec.name == "recall" for spec in start(source).request.tools) == offered


def test_a_write_of_the_models_own_is_refused_rather_than_spilled(start):
    assert start(layout("r = { max_tokens = 100 }")).ask(append("r", "A", 500)).is_error
