"""`edit_file` makes several changes at once, and says why one could not be made."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickwork.runtime.tools.files.edits import apply_edits, edits_in

SOURCE = "def total(items):\n\tcount = 0\n\treturn count\n\n\ndef other():\n\tcount = 0\n"


@pytest.fixture
def edit(call, work):
    async def edit(text, **arguments):
        (work / "a").write_bytes(text.encode())
        output = await call("edit_file", path="a", **arguments)
        after = (work / "a").read_bytes().decode()
        assert after == (text if output.is_error else apply_edits(text, edits_in(arguments))[0])
        return output.text, after

    return edit


async def test_an_ambiguous_match_gives_its_lines_and_replace_all_takes_each(edit):
    said, _ = await edit(SOURCE, old_str="count = 0", new_str="n = 0")
    assert "2 times, at lines 2, 7" in said and "replace_all" in said
    said, after = await edit(SOURCE, old_str="count", new_str="n", replace_all=True)
    assert (said, after) == (
        "Edited a in 3 places, at lines 2, 3, 7.",
        SOURCE.replace("count", "n"),
    )


async def test_several_edits_are_made_in_order_or_not_at_all(edit):
    edits = [{"old_str": "c", "new_str": "d"}, {"old_str": "a", "new_str": "x\ny"}]
    assert await edit("a\r\nb\r\nc\r\n", edits=edits) == (
        "Edited a in 2 places, at lines 1, 4.",
        "x\r\ny\r\nb\r\nd\r\n",
    )
    said, after = await edit("a\nb\nc\n", edits=[*edits, {"old_str": "c", "new_str": "e"}])
    assert said.startswith("No edit was made, because edit 3 of 3") and after == "a\nb\nc\n"


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"old_str": "a"},
        {"edits": []},
        {"old_str": "a", "edits": [{"old_str": "a", "new_str": ""}]},
    ],
)
async def test_half_an_edit_or_both_forms_are_refused(edit, arguments):
    said, after = await edit("a", **arguments)
    assert said.startswith("Give ") and after == "a"


@pytest.mark.parametrize(
    ("text", "old", "said"),
    [
        ("x\nShips in 3\u00a0days.\n", "in 3 days", "Line 2 has U+00A0 NO-BREAK SPACE"),
        ("it\u2019s here\n", "it's here", "U+2019 RIGHT SINGLE QUOTATION MARK"),
        ("a\u200bb = 1\n", "ab = 1", "U+200B ZERO WIDTH SPACE"),
        ("cafe\u0301 noir\n", "caf\u00e9 noir", "U+0301"),
        (SOURCE, "def other():\n    count = 0", "Line 7 differs only in white space"),
        (SOURCE, "def total(things):", "starts at line 1:\ndef total(items):"),
        (SOURCE, "\tcount = 1\n\treturn count", "starts at line 2:\n\tcount = 0\n\treturn count"),
        (SOURCE, "zzzzzz", "Nothing in the file is like it"),
    ],
)
async def test_a_miss_shows_the_nearest_text_and_what_cannot_be_seen(edit, text, old, said):
    assert said in (await edit(text, old_str=old, new_str="new"))[0]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab\n", max_size=20), st.text("ab\n", min_size=1, max_size=3), st.text("c\n"))
def test_replacing_in_a_crlf_file_is_replacing_in_its_text(text, old, new):
    text = f"\n{text}{old}"
    if old != new:
        arguments = {"old_str": old, "new_str": new, "replace_all": True}
        expected = text.replace(old, new).replace("\n", "\r\n")
        assert apply_edits(text.replace("\n", "\r\n"), edits_in(arguments))[0] == expected


@pytest.mark.parametrize(
    ("real", "typed"),
    [
        ("at 9.15\u202fAM.txt", "at 9.15 AM.txt"),
        (unicodedata.normalize("NFD", "d\u00e9j\u00e0/\u00e9.txt"), "d\u00e9j\u00e0/\u00e9.txt"),
    ],
)
async def test_a_name_that_looks_the_same_is_the_same_file(call, work, real, typed):
    (work / real).parent.mkdir(exist_ok=True)
    (work / real).write_text("one")
    assert (await call("read_file", path=typed)).text == "one"
    assert (await call("glob", pattern=typed)).text == real
    await call("write_file", path=typed, content="two")
    await call("edit_file", path=typed, old_str="two", new_str="three")
    assert [path.read_text() for path in work.rglob("*.txt")] == ["three"]


async def test_a_lookalike_name_is_confined_like_any_other(call, work):
    (work.parent / "secret").write_text("secret text")
    (work / "a\u00a0b").symlink_to(work.parent / "secret")
    assert "outside the working directory" in (await call("read_file", path="a b")).text
