"""Whether a trial has passed: by its case's `expected`, or by the user's own function."""

import inspect
import json
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tickwork.runtime.errors import UsageError
from tickwork.runtime.threads import in_thread
from tickwork.runtime.tools.base import explain
from tickwork.runtime.tools.modules import load_module
from tickwork.systems.tools.output import unfenced


@dataclass(frozen=True)
class Trial:
    """A completed run of one case, as a check is given it."""

    run_id: str
    output: str
    data: Any  # This is the output as JSON or as its type, and otherwise None.
    expected: Any
    columns: dict[str, Any]
    workdir: Path  # This is the trial's own copy, as the run has left it.


Check = Callable[[Trial], object]


def load_check(file: str) -> Check:
    check: Check | None = getattr(load_module(Path(file).expanduser()), "check", None)
    if not callable(check):
        raise UsageError(f"{file} must define check(trial), which returns True or False")
    return check


async def why_failed(trial: Trial, check: Check | None) -> str | None:
    """Return why the trial has failed, or None if it has passed."""
    if check is None:
        return _mismatch(trial)
    try:
        verdict = await in_thread(check, trial)
        if inspect.isawaitable(verdict):
            verdict = await verdict
    except Exception as error:  # A check often stumbles over a wrong output or a missing file.
        return f"the check raised {explain(error)}"
    if not isinstance(verdict, bool):
        raise UsageError(f"check(trial) must return True or False, and returned {verdict!r:.80}")
    return None if verdict else "the check returned False"


def _mismatch(trial: Trial) -> str | None:
    expected = trial.expected
    if not isinstance(expected, dict):
        text = expected if isinstance(expected, str) else json.dumps(expected)
        outputs = [trial.output]
        if isinstance(trial.data, dict | list):  # The output's own text may have escapes.
            outputs.append(json.dumps(trial.data, ensure_ascii=False, default=str))
        found = any(_folded(text) in _folded(output) for output in outputs)
        return None if found else f"the output lacks {text!r}"
    try:
        data = json.loads(unfenced(trial.output))
    except (ValueError, RecursionError):
        return "the output is not JSON"
    if not isinstance(data, dict):
        return "the output is not a JSON object"
    for name, value in expected.items():
        if name not in data:
            return f"the output has no field {name!r}"
        if not _matches(value, data[name]):
            return f"{name} is {data[name]!r:.80}, and not {value!r:.80}"
    return None


def _folded(text: str) -> str:
    """Remove differences of letter case, spacing, apostrophes and how accents are encoded."""
    text = text.replace("\u2019", "'")
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _matches(expected: Any, found: Any) -> bool:
    """Whether a value is as expected. An object at any depth may have further fields."""
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(
            name in found and _matches(value, found[name]) for name, value in expected.items()
        )
    if isinstance(expected, list):
        same_length = isinstance(found, list) and len(found) == len(expected)
        return same_length and all(map(_matches, expected, found))
    if isinstance(expected, str):  # A file that was made from a table has its numbers as text.
        text = found if isinstance(found, str) else json.dumps(found)
        return unicodedata.normalize("NFC", expected) == unicodedata.normalize("NFC", text)
    return bool(expected == found) and isinstance(expected, bool) == isinstance(found, bool)
