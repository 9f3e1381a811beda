import asyncio
import json
import os

import pytest

from tickwork.runtime.tools.files import reading, searching
from tickwork.runtime.tools.files.paths import granted_paths


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"text of {name}\n")


@pytest.fixture
def outside(work):
    make(work.parent, "work-other/secret.txt")
    folder = work.parent / "work-other"
    (work / "link.txt").symlink_to(folder / "secret.txt")
    (work / "linked").symlink_to(folder)
    (work / "loop").symlink_to("loop")
    return folder


@pytest.mark.parametrize(
    "path",
    ["../work-other/secret.txt", "link.txt", "linked/secret.txt", "loop/../link.txt", "a\0b"],
)
async def test_no_path_leads_out_of_the_workdir(call, outside, path):
    outputs = [
        await call("read_file", path=path),
        await call("read_files", paths=[path]),
        await call("grep", pattern="text", path=path),
        await call("write_file", path=path, content="x"),
        await call("edit_file", path=path, old_str="text", new_str="x"),
        await call(":read_seed", paths=[path]),
    ]
    assert all(output.is_error and "text of" not in output.text for output in outputs)
    assert (outside / "secret.txt").read_text().startswith("text of")


async def test_searches_follow_no_link_out_of_the_workdir(call, outside):
    assert (await call("grep", pattern="text")).text == "No line matches."
    for pattern in ("**/*", "*/*"):
        assert (await call(":find_files", pattern=pattern)).text == "[]"
    assert (await call("glob", pattern="../*/*")).is_error
    assert (await call("list_dir", path="linked")).is_error


async def test_a_granted_path_can_be_read_but_not_written(call, outside):
    given = {"read_paths": granted_paths([str(outside)], [str(outside.parent)])}
    assert "text of" in (await call("read_file", given, path="link.txt")).text
    assert (await call("glob", given, pattern=f"{outside}/*")).text == f"{outside}/secret.txt"
    assert (await call("write_file", given, path="link.txt", content="x")).is_error


def test_a_read_path_needs_both_the_request_and_the_grant(work, outside):
    assert granted_paths([str(work.parent)], [f"{work}/**"]) == (str(work),)
    assert granted_paths([str(outside), f"{work}/linked", f"{work}/.."], []) == ()
    assert granted_paths([str(outside), f"{work}/linked"], [str(work)]) == ()
    assert granted_paths(["../work-other"], [str(outside)], work) == (str(outside),)


async def test_a_file_is_read_by_lines_and_says_where_to_go_on(call, work):
    (work / "a.txt").write_text("".join(f"{n}\n" for n in range(1, 10)))
    output = await call("read_file", path="./a.txt", offset=3, limit=2)
    assert output.text == "3\n4\n[Showing lines 3-4 of 9. Continue with offset=5.]"
    assert output.file.path == "a.txt"
    assert "only 9 lines" in (await call("read_file", path="a.txt", offset=10)).text


async def test_a_huge_file_is_cut_between_characters(call, work, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    (work / "big.txt").write_text("日" * 100_000)
    text = (await call("read_file", path="big.txt")).text
    assert text.startswith("日" * 333 + "\n[Cut at the size limit")


async def test_pipes_folders_and_binary_files_are_refused_at_once(call, work):
    os.mkfifo(work / "pipe")
    (work / "blob").write_bytes(b"text\0\1\2")
    for path in ("pipe", "blob", ".", "absent"):
        assert (await call("read_file", path=path)).is_error
        assert (await call("edit_file", path=path, old_str="text", new_str="b")).is_error
    assert (await call("write_file", path="pipe", content="x")).is_error
    assert (await call("grep", pattern="text")).text == "No line matches."


async def test_one_missing_file_does_not_cost_the_others(call, work):
    make(work, "a")
    output = await call("read_files", paths=["absent", "a"])
    assert not output.is_error
    assert "absent: No such file" in output.text and "==> a <==\ntext of a" in output.text


async def test_listing_globbing_and_grepping_give_sorted_relative_paths(call, work):
    make(work, "b.py", "src/a.py", "src/deep/c.md", ".git/d.py", "src/[e].txt")
    assert (await call("list_dir")).text == ".git/\nb.py\nsrc/"
    assert (await call("glob", pattern="**/*.{py,md}")).text == "b.py\nsrc/a.py\nsrc/deep/c.md"
    assert (await call("glob", pattern=".git/*")).text == ".git/d.py"
    assert (await call("glob", pattern="src/[e].txt")).text == "src/[e].txt"
    found = await call("grep", pattern=r"(?i)\.PY")
    assert found.text == "b.py:1:text of b.py\nsrc/a.py:1:text of src/a.py"
    assert "not a valid regular expression" in (await call("grep", pattern="(")).text


async def test_a_runaway_pattern_is_stopped_while_the_loop_goes_on(call, work, monkeypatch):
    monkeypatch.setattr(searching, "LINE_SECONDS", 0.3)
    (work / "a.txt").write_text("a" * 60 + "!")
    search, turns = asyncio.create_task(call("grep", pattern="^(a|aa)+$")), 0
    while not search.done():
        await asyncio.sleep(0.005)
        turns += 1
    assert "too long" in search.result().text
    assert turns > 10


async def test_a_write_makes_folders_keeps_the_mode_and_reports_the_new_text(call, work):
    await call("write_file", path="a/run.sh", content="old")
    (work / "a/run.sh").chmod(0o750)
    output = await call("write_file", path="a/run.sh", content="new é\n")
    assert output.content == "new é\n"
    assert output.file == (await call("read_file", path="a/run.sh")).file
    assert (work / "a/run.sh").stat().st_mode & 0o777 == 0o750
    assert os.listdir(work / "a") == ["run.sh"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "latin-1"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_an_edit_keeps_the_encoding_and_the_line_endings(call, work, encoding, ending):
    (work / "a").write_text("café\n\none\ntwo\nend\n", encoding, newline=ending)
    await call("edit_file", path="a", old_str="\none\ntwo\n", new_str="\nà\nb\nc\n")
    expected = "café\n\nà\nb\nc\nend\n".replace("\n", ending)
    assert (work / "a").read_bytes() == expected.encode(encoding)


@pytest.mark.parametrize(("old", "said"), [("x", "2 times"), ("z", "not in"), ("", "empty")])
async def test_an_edit_that_does_not_match_once_changes_nothing(call, work, old, said):
    (work / "a").write_text("x x")
    output = await call("edit_file", path="a", old_str=old, new_str="y")
    assert output.is_error and said in output.text
    assert (work / "a").read_text() == "x x"


async def test_edits_at_the_same_time_all_land(call, work):
    (work / "a").write_text("".join(f"<{n}>" for n in range(20)))
    edits = (call("edit_file", path="a", old_str=f"<{n}>", new_str=".") for n in range(20))
    await asyncio.gather(*edits)
    assert (work / "a").read_text() == "." * 20


async def test_seeds_skip_missing_files_and_item_lists_are_never_cut(call, work, monkeypatch):
    monkeypatch.setattr(searching, "MAX_NAMES", 1)
    make(work, "a.md", "b.md")
    assert (
        await call(":read_seed", paths=["absent", "a.md"])
    ).text == "==> a.md <==\ntext of a.md\n"
    assert (await call(":read_seed", pattern="*.txt")).text == ""
    assert json.loads((await call(":find_files", pattern="*")).text) == ["a.md", "b.md"]
    assert "1 more" in (await call("glob", pattern="*")).text
    assert json.loads((await call(":missing_files", paths=["a.md", "c"])).text) == ["c"]
