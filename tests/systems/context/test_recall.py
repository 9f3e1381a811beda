"""What a query of `recall` finds and in which order."""

import gc
import re

import pytest

from support.windows import append, fetch, layout, probe, stage
from support.worlds import play
from tickwork import Reply, tool
from tickwork.components.entries import ToolCall
from tickwork.runtime.core.recalling import JournalScan
from tickwork.runtime.recall import archive
from tickwork.testing import call

FILES = {
    "tox.ini": "[testenv]\ndeps = pytest\n",
    "old/detox.ini": "[other]\n",
    "README.md": "Run the tests as tox.ini says.\n",
    "net.py": "def retry_policy():\n    return 'The client retries a dropped   connection.'\n",
    "marks.txt": "MARK-000123455\nMARK-000123456\n",
    "more.txt": "MARK-000123457\n",
    "notes.txt": "数据库连接池已满。Straße ÉCOLE\n",
    "odd.txt": 'say "hi" AND NOT a* 100%_done\n',
}


@pytest.fixture
def reader(start, tmp_path):
    """An agent that has read every file, and has talked of some since."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    agent = start(layout(tools=["read_file", "fetch"]), workdir=tmp_path)
    agent.reply(*(call("read_file", path=name) for name in FILES))
    for number in range(10):
        agent.reply(f"Step {number}: tox.ini, and a connection that is dropped.", fetch(number))
    return agent


def sources(agent, query):
    """The file, or else the call or the kind, of each entry that the query finds."""
    found = agent.ask(call("recall", query=query)).text
    heads = dict(re.findall(r"^\[(h\d+), (.*), offset \d+ of \d+\]$", found, re.MULTILINE))
    return [re.sub(r'read_file \{"path": ?"(.*)"\}', r"\1", one) for one in heads.values()]


def test_a_file_is_found_by_its_name_and_then_come_mentions_and_echoes(reader):
    assert sources(reader, "tox.ini")[:4] == ["tox.ini", "old/detox.ini", "README.md", "your reply"]
    assert "deps = pytest" in reader.ask(call("recall", query="./TOX.INI")).text.split("\n\n")[0]


def test_phrases_identifiers_word_forms_and_any_script_are_found(reader):
    for query, found in {
        "old/": ["old/detox.ini"],
        "tox.ini pytest": ["tox.ini"],
        "MARK-000123456": ["marks.txt"],
        "retry_policy": ["net.py"],
        '"client retries a dropped connection"': ["net.py"],
        "what the clients retried": ["net.py"],
        "clients dropping connections": ["net.py"],
        "连接池": ["notes.txt"],
        "连接": ["notes.txt"],
        "straße école": ["notes.txt"],
        '"hi" AND NOT a*': ["odd.txt"],
        "0%_d": ["odd.txt"],
        "0%d": [],
        "zebra": [],
    }.items():
        assert [one for one in sources(reader, query) if one != "your reply"] == found, query


def test_a_result_with_the_words_comes_before_an_echo_of_the_phrase(reader):
    assert sources(reader, "connection that is dropped")[:2] == ["net.py", "your reply"]


def test_a_partial_match_says_that_it_is_one(reader):
    assert sources(reader, "deps version pinned") == ["tox.ini"]
    assert sources(reader, "连接超时") == ["notes.txt"]
    assert reader.ask(call("recall", query="MARK-999")).text.startswith("Nothing matches the whole")


def test_a_result_is_found_by_its_arguments_and_whole_words_come_first(start):
    @tool(read_only=True)
    def weather(city: str) -> str:
        """Look at the sky."""
        return f"{len(city)} degrees"

    agent = start(layout(tools=["weather"]), world={"tools": [weather]})
    agent.reply(call("weather", city="York"), call("weather", city="Yorkton"))
    agent.reply(ToolCall("", "weather", '{"city": "\\u6771\\u4eac"}'))
    assert agent.ask(call("recall", query="york")).text.splitlines()[1] == "4 degrees"
    assert agent.ask(call("recall", query="東京")).text.splitlines()[1] == "2 degrees"


def test_reading_a_file_again_crowds_nothing_out(reader):
    for _ in range(9):
        reader.reply(call("read_file", path="tox.ini"))
    assert sources(reader, "tox.ini")[:3] == ["tox.ini", "old/detox.ini", "README.md"]


def test_an_old_whole_word_is_found_behind_many_newer_parts_of_words(start):
    agent = start(layout("r = {}"))
    for words in ("the cat sat", *(f"concatenate {number}" for number in range(40))):
        agent.write("r", words)
    agent.reply(fetch("A"))
    assert agent.ask(call("recall", query="cat")).text.splitlines()[1] == "the cat sat"


def test_a_query_within_one_entry(start):
    agent = start(layout())
    first, _ = agent.ask(fetch("A", 900)), agent.ask(fetch("A", 901))
    found = agent.ask(call("recall", handle=first.handle, query="(a)")).text
    assert re.findall(r"^\[(h\d+)", found, re.MULTILINE) == [first.handle] and "(A)" in found
    assert "Nothing" in agent.ask(call("recall", handle=first.handle, query="zebra")).text


def test_a_region_that_is_hidden_after_a_search_is_no_longer_found(start):
    first = stage("a", more='tool_routing.overrides.fetch = "r"')
    hiding = stage("b", more='context.hide = ["r"]')
    agent = start(f"[context.regions]\nr = {{}}\n{first}{hiding}{stage('c')}")
    agent.reply(fetch("A"))
    assert "</A>" in agent.ask(call("recall", query="</A>")).text
    agent.reply("On to b.")
    for query in ("</A>", "fetch", "zebra fetch"):
        assert "</A>" not in agent.ask(call("recall", query=query)).text
    agent.reply("On to c.")
    assert "</A>" in agent.ask(call("recall", query="</A>")).text


def test_a_hit_is_as_sensitive_as_the_call_that_it_names(start):
    levels = 'tools.fetch.output = "private"\ntools.probe.output = "public"'
    agent = start(layout(top=f"[security]\ntaint_tracking = true\n{levels}"), allow=["*"])
    agent.reply(fetch("SECRET"))
    agent.reply(probe("A"))
    assert agent.answer("q1", "yes").messages[-1].taint == 0
    found = agent.ask(call("recall", query="</A>"))
    assert found.text.count("\n") == 1 and ", probe {" in found.text and found.taint == 2


def test_later_entries_are_found_and_so_are_all_after_a_restart(start, tmp_path):
    agent = start(layout("r = {}"), world={"store": tmp_path / "runs.db"})
    for mark in ("ONE", "TWO"):
        assert not sources(agent, f"<{mark}>")
        agent.reply(append("r", mark))
        assert sources(agent, f"<{mark}>")
    agent.restart()
    assert sources(agent, "<ONE>") and sources(agent, "<TWO>")


def archives():
    gc.collect()
    return sum(isinstance(one, archive.Archive) for one in gc.get_objects())


def test_only_a_run_that_recalls_has_an_archive_and_its_end_frees_that(start):
    before = archives()
    agent = start(layout())
    agent.reply(fetch("A"))
    assert archives() == before
    assert sources(agent, "(A)") and archives() == before + 1
    agent.reply("Done.")
    assert any(archives() == before for _ in range(100))  # The search's thread lets go last.


async def test_workers_that_recall_share_one_reading_and_ended_ones_hold_no_text(monkeypatch):
    team = """
        [stages.split]
        mode = "fan_out"
        items_from = { input = "items" }
        worker_stage = "work"
        max_workers = 4
        [stages.work]
        allow_as_worker = true
        available_tools = ["current_time"]
    """
    filed = []
    held = []
    file = JournalScan._file

    def counted(scan, event):
        filed.append(event.seq)
        file(scan, event)

    def model(request):
        mine = re.search(r"ITEM-(\d+)", request.text)[1]
        found = [entry.text for entry in request.messages if entry.tool == "recall"]
        if not any(entry.calls for entry in request.messages):
            return Reply(f"NOTE-{mine}.", (call("current_time"),))
        if not found:
            return call("recall", query="NOTE-")
        assert set(re.findall(r"NOTE-(\d+)", found[0])) == {mine}
        if mine == "39":
            held.append(archives() - before)
        return "Done."

    monkeypatch.setattr(JournalScan, "_file", counted)
    before = archives()
    items = [{"id": number, "context": f"ITEM-{number}"} for number in range(40)]
    played = await play(team, model, inputs={"items": items})
    assert played.result.status == "complete"
    assert len(filed) == len(set(filed)) and held[0] <= 12


def test_a_conversation_that_was_taken_over_can_be_recalled(start):
    history = [
        {"role": "user", "content": "My locker is 7731."},
        {"role": "assistant", "content": "Noted."},
    ]
    agent = start(layout(), history=history)
    assert "locker is 7731" in agent.ask(call("recall", query="locker")).text


@pytest.mark.parametrize(
    "arguments", [{"query": "x" * 1001}, {"query": "\0"}, {"handle": "h" + "9" * 30}]
)
def test_bad_arguments_are_explained(start, arguments):
    result = start(layout()).ask(call("recall", **arguments))
    assert result.is_error and re.search("Give a|Try a query", result.text)


def test_what_is_in_every_prompt_is_no_hit(reader):
    assert "Working directory" in reader.request.text
    assert sources(reader, "Working directory") == sources(reader, "ticket 4711") == []


def test_a_hit_says_where_it_was_and_cuts_no_word(start):
    agent = start(layout("r = {}"))
    agent.write("r", f"{'1234567 ' * 60}a gasket, {'1234567 ' * 60}")
    agent.reply(fetch("A"))
    head, passage = agent.ask(call("recall", query="gasket")).text.splitlines()
    assert ", in region r, " in head and set(passage.split()) == {"1234567", "a", "gasket,"}


def test_every_match_in_one_entry_is_reached_by_following_the_notes(start):
    @tool(read_only=True)
    def report() -> str:
        """Fetch the report."""
        return "".join(f"NEEDLE-{number}\n" + "some filler\n" * 60 for number in range(150))

    agent = start(layout(tools=["report"]), 200_000, world={"tools": [report]})
    agent.reply(call("report"))
    pages = [agent.ask(call("recall", query="NEEDLE")).text]
    assert "134 more of the 150 matches" in pages[0]
    while more := re.search(r'handle="(h\d+)" and offset=(\d+)', pages[-1]):
        again = call("recall", query="NEEDLE", handle=more[1], offset=int(more[2]))
        pages.append(agent.ask(again).text)
    assert re.findall(r"NEEDLE-(\d+)", "".join(pages)) == [str(number) for number in range(150)]
    assert 23_000 < len(pages[1]) < 25_000


def test_every_matching_entry_is_reached_by_following_the_notes(start):
    agent = start(layout('r = { budget = "50%" }'), 200_000)
    for number in range(60):
        agent.write("r", f"gasket {number}")
    agent.reply(fetch("A"))
    pages = [agent.ask(call("recall", query="gasket")).text]
    assert "52 more of the 60 matching entries" in pages[0]
    while more := re.search(r"Go on with offset=(\d+)", pages[-1]):
        pages.append(agent.ask(call("recall", query="gasket", offset=int(more[1]))).text)
    assert sorted(map(int, re.findall(r"gasket (\d+)", "".join(pages)))) == list(range(60))
    assert "Only 60 entries" in agent.ask(call("recall", query="gasket", offset=60)).text


def test_a_page_of_a_file_comes_back_in_one_page(start, tmp_path):
    (tmp_path / "long").write_text("a line of the file\n" * 5000)
    agent = start(layout(tools=["read_file"]), 200_000, workdir=tmp_path)
    page = agent.ask(call("read_file", path="long"))
    assert agent.ask(call("recall", handle=page.handle)).text.endswith(f"end]\n{page.text}")
