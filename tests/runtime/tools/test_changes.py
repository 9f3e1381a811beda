"""The diff of a call that waits for approval."""

import random

import pytest

from tickwork.components.events import Question
from tickwork.runtime.tools.files.changes import pending_change
from tickwork.runtime.tools.files.line_diff import MOST_COMPARED, diff


def approval(tool, **arguments):
    return Question("q1", "main", "approval", "?", tool, arguments)


@pytest.mark.parametrize("kinds", [4, 5000])
@pytest.mark.parametrize("size", [0, 1, 8, 40, MOST_COMPARED + 50])
def test_a_diff_turns_the_old_text_into_the_new(size, kinds):
    dice = random.Random(size)
    for _ in range(3 if size > 100 else 200):
        old = [f"{dice.randrange(kinds)}\n" for _ in range(size)]
        new = list(old)
        for at in (0, dice.randint(0, size), size)[dice.randrange(3) :]:
            new[at : at + dice.randrange(3)] = [f"{dice.randrange(6)}\n"] * dice.randrange(3)
        lines = list(diff("".join(old), "".join(new)))
        removed = {one.number for one in lines if one.sign == "-"}
        patched = [text for number, text in enumerate(old, 1) if number not in removed]
        for sign, number, text in lines:
            if sign == "+":
                patched.insert(number - 1, text)
        assert patched == new


def test_edits_at_both_ends_of_a_long_file_are_a_short_diff():
    old = "".join(f"def f{n}():\n    pass\n\n" for n in range(MOST_COMPARED))
    new = "import os\n" + old.replace("f1500(", "g(") + "main()\n"
    changed = [(one.sign, one.text) for one in diff(old, new) if one.sign in "+-"]
    assert changed == [
        ("+", "import os\n"),
        ("-", "def f1500():\n"),
        ("+", "def g():\n"),
        ("+", "main()\n"),
    ]


def test_a_change_names_the_file_behind_a_link_and_leaves_it_alone(tmp_path):
    (tmp_path / "real").write_text("a a\n")
    (tmp_path / "link").symlink_to("real")
    asked = approval("edit_file", path="link", old_str="a", new_str="b", replace_all=True)
    change = pending_change(asked, str(tmp_path))
    assert (change.path, change.old, change.new) == ("real", "a a\n", "b b\n")
    assert (tmp_path / "real").read_text() == "a a\n"


@pytest.mark.parametrize(
    "asked",
    [
        approval("edit_file", path="f", old_str="absent", new_str="b"),
        approval("write_file", path="../outside", content="x"),
        approval("write_file", path="binary", content="x"),
        approval("write_file", path="f", content="x", mode="append"),
        approval("write_file", path=7, content="x"),
        approval("shell", command="ls"),
    ],
)
def test_there_is_no_change_to_show_for_other_calls(tmp_path, asked):
    (tmp_path / "f").write_text("a\n")
    (tmp_path / "binary").write_bytes(b"\0\1")
    assert pending_change(asked, str(tmp_path)) is None
