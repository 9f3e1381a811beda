"""Recordings of an earlier prompt edition still pass, and still catch their author's edits.

In `shop.jsonl` the model was nudged, had an argument refused and was reminded to submit. Today's
runtime would do each of those differently.
"""

import shutil
from pathlib import Path

import pytest

from tickwork import testing

FOLDER = Path(__file__).parent / "fixtures" / "edition-1"


def replay_edited(tmp_path, file, old, new):
    folder = shutil.copytree(FOLDER / "shop", tmp_path / "shop")
    text = (folder / file).read_text()
    assert old in text
    (folder / file).write_text(text.replace(old, new))
    return testing.replay(FOLDER / "shop.jsonl", folder)


@pytest.mark.parametrize("blueprint", [None, FOLDER / "shop"])
def test_it_replays_to_its_recorded_result(blueprint):
    result = testing.replay(FOLDER / "shop.jsonl", blueprint)
    assert (result.status, result.data, result.usage.calls) == ("complete", {"price": 14}, 7)


@pytest.mark.parametrize(
    ("file", "old", "new", "shown"),
    [
        ("agent.toml", "Be exact.", "Be quick.", "Be quick."),
        ("agent.toml", "the price is known", "it is found", "it is found"),
        ("agent.toml", 'available_tools = ["price"]', "", "tool price"),
        ("agent.toml", "transitions = {}", "", "give_up"),
        (
            "agent.toml",
            "[context.regions]",
            "[context]\nrecall = false\n[context.regions]",
            "recall",
        ),
        ("agent.toml", "[stages.find]", "[stages.find]\nmax_iterations = 2", "max_iterations"),
        ("notes.py", "Be kind", "Be rude", "Be rude"),
        ("tools.py", "The price of an item.", "What it costs.", "What it costs."),
        ("tools.py", "count: int = 1", "count: float = 1", "number"),
    ],
)
def test_an_edit_fails_with_a_diff(tmp_path, file, old, new, shown):
    with pytest.raises(AssertionError, match=rf"(?m)^[+-].*{shown}"):
        replay_edited(tmp_path, file, old, new)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("agent.toml", "Apologise.", "Say sorry."),
        ("agent.toml", 'name = "shop"', 'name = "shop"\nversion = "2"  # new'),
        ("agent.toml", "[context.regions]", "[context]\nrecall = true\n[context.regions]"),
        ("agent.toml", "[stages.find]", "[stages.find]\nmax_iterations = 9\ntool_timeout_secs = 9"),
        ("tools.py", "7 * count", "8 * count"),
    ],
)
def test_an_edit_that_the_run_never_met_passes(tmp_path, file, old, new):
    assert replay_edited(tmp_path, file, old, new).data == {"price": 14}


def test_max_iterations_counts_only_once_the_recorded_calls_reach_it(tmp_path):
    """The stage `find` made four model calls, apart from its choice of an edge."""
    stage = "[stages.find]"
    above = replay_edited(tmp_path / "above", "agent.toml", stage, f"{stage}\nmax_iterations = 5")
    assert above.status == "complete"
    with pytest.raises(AssertionError, match="max_iterations"):
        replay_edited(tmp_path / "at", "agent.toml", stage, f"{stage}\nmax_iterations = 4")
