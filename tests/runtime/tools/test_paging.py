"""A long file comes in pages of whole lines, each as large as its room allows."""

import re

import pytest

from support.windows import Session, layout
from support.worlds import play
from tickwork.testing import call

TOOLS = ["read_file", "read_files", "edit_file"]


def lines(count, word="value"):
    return "".join(f"{word}_{n} = compute({n})\n" for n in range(1, count + 1))


@pytest.mark.parametrize(
    ("window", "regions", "routes", "word", "least"),
    [
        (200_000, "", "", "value", 24_000),
        (200_000, "", "", "\u754c\u9762", 24_000),
        (8_000, "", "", "value", 4_000),
        (200_000, "", "read_file = { max_result_tokens = 2000 }", "value", 4_000),
        (200_000, "r = { max_tokens = 3000 }", 'read_file = "r"', "value", 6_000),
    ],
)
def test_following_the_notes_gives_every_line_once(work, window, regions, routes, word, least):
    (work / "a").write_text(text := lines(2000, word))
    with Session(layout(regions, routes=routes, tools=TOOLS), window, workdir=work) as agent:
        pages, offset = [], 1
        while offset <= 2000:
            shown = agent.reply(call("read_file", path="a", offset=offset)).text
            pattern = rf"({word}_{offset} = [^[]*)\[Showing lines {offset}-(\d+) of 2000\."
            page, last = re.search(pattern, shown).groups()
            pages.append(page)
            offset = int(last) + 1
    assert "".join(pages) == text
    assert least < len(pages[0].encode()) <= 24 * 1024


async def test_lines_are_numbered_on_request(call, work):
    (work / "a").write_text("a\nb\nc")
    output = await call("read_file", path="a", offset=2, line_numbers=True)
    assert output.text == "2\tb\n3\tc\n[Showing lines 2-3 of 3.]"


def test_a_line_longer_than_a_page_can_be_recalled(work):
    (work / "a").write_text("x" * 50_000 + " needle " + "x" * 50_000 + "\nend\n")
    with Session(layout(tools=TOOLS), workdir=work) as agent:
        result = agent.ask(call("read_file", path="a"))
        assert "recall(" in result.text and "Continue with offset=2" in result.text
        assert "x needle x" in agent.ask(call("recall", query="needle")).text


@pytest.mark.parametrize("window", [8_000, 200_000])
def test_files_read_together_share_the_room_and_none_is_lost(work, window):
    files = {"big": lines(9000), "small": lines(5), "wide": "x" * 200_000, "large": lines(9000)}
    for name, text in files.items():
        (work / name).write_text(text)
    with Session(layout(tools=TOOLS), window, workdir=work) as agent:
        text = agent.ask(call("read_files", paths=[*files, "absent"])).text
    big, large = map(int, re.findall(r"lines 1-(\d+) of 9000\. Continue with read_file", text))
    assert abs(big - large) <= 1 and big > window // 300
    assert f"==> small <==\n{lines(5)}\n" in text
    assert "wide" in text and "absent: No such file" in text and "left out" not in text


def test_a_tracked_file_is_cut_only_when_it_must_be(work):
    (work / "a").write_text(text := lines(1500))
    (work / "b").write_text("tiny")
    source = layout(
        'files = { kind = "hashmap", budget = "50%" }', context="file_tracking = {}", tools=TOOLS
    )
    with Session(source, 60_000, workdir=work) as agent:
        assert text in agent.reply(call("read_file", path="a"), call("read_file", path="b")).text
    with Session(source, 24_000, workdir=work) as agent:
        assert lines(800) in agent.reply(call("read_file", path="a")).text
        agent.reply(call("edit_file", path="a", old_str="(1500)", new_str="()"))
        assert lines(300) in agent.window["files"].entries[-1].text


def results(request):
    return [entry for entry in request.messages if entry.kind == "result"]


@pytest.mark.parametrize("place", [0, 5])
def test_small_results_leave_their_room_to_a_large_one(work, place):
    (work / "tiny").write_text("x\n")
    (work / "large").write_text(lines(400))
    calls = [call("read_file", path="tiny")] * 5
    calls.insert(place, call("read_file", path="large"))
    with Session(layout(tools=TOOLS), 16_000, workdir=work) as agent:
        assert results(agent.reply(*calls))[place].text == lines(400)


def test_pages_that_share_the_room_end_at_a_line_and_say_how_to_read_on(work):
    (work / "short").write_text(lines(400))
    (work / "long").write_text(lines(9000))
    with Session(layout(tools=TOOLS), 12_000, workdir=work) as agent:
        calls = (call("read_file", path="short"), call("read_file", path="long", offset=101))
        pages = results(agent.reply(*calls))
        for page, first, total in zip(pages, (1, 101), (400, 9000), strict=True):
            note = rf"\[Showing lines {first}-(\d+) of {total}\. Continue with offset=(\d+)\.\]"
            text, last, offset, _ = re.split(note, page.text)
            assert text == lines(int(last)).removeprefix(lines(first - 1))
            assert int(offset) == int(last) + 1 > first + 200
        calls = [call("recall", handle=page.handle) for page in pages]
        for page in results(agent.reply(*calls))[-2:]:
            note, _, text = page.text.partition("\n")
            assert note.endswith(f"go on with offset={len(text)}]") and len(text) > 4000


def test_a_read_that_was_cut_does_not_count_as_seeing_a_change(work):
    for name in ("a", "b"):
        (work / name).write_text(lines(400))
    source = layout(tools=["read_file", "write_file"])
    with Session(source, 12_000, workdir=work, allow=["*"]) as agent:
        agent.reply(call("read_file", path="a"))
        (work / "a").write_text(lines(401))
        agent.reply(call("read_file", path="a"), call("read_file", path="b"))
        assert "has changed" in agent.ask(call("write_file", path="a", content="new")).text


def test_two_calls_of_read_files_share_the_room_without_a_gap(work):
    for name in "abcd":
        (work / name).write_text(lines(2000))
    with Session(layout(tools=TOOLS), 12_000, workdir=work) as agent:
        request = agent.reply(*(call("read_files", paths=list(two)) for two in ("ab", "cd")))
    assert request.text.count("Continue with read_file") == 4 and "left out" not in request.text


@pytest.mark.parametrize(("files", "length", "least"), [(25, 200, 3), (3, 600, 1)])
async def test_too_many_files_for_one_result_come_whole_or_are_named(
    tmp_path, files, length, least
):
    names = [f"file{number:02}.py" for number in range(files)]
    for name in names:
        (tmp_path / name).write_text("a line of some code\n" * length + f"end of {name}\n")
    stage = '[stages.work]\navailable_tools = ["read_files"]'
    script = [call("read_files", paths=names), "Done."]
    played = await play(stage, script, window=16_000, workdir=tmp_path)
    [text] = [entry.text for entry in played.requests[-1].messages if entry.kind == "result"]
    whole = [name for name in names if f"end of {name}" in text]
    assert len(whole) >= least and "Showing lines" not in text
    assert text.endswith(f"Read these next: {', '.join(names[len(whole) :])}]")
