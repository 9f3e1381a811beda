"""A program's output as a terminal would have left it."""

import re

_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
)
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")
_REDRAWN = re.compile(r"\r(?!\n)|\x08")


def as_displayed(text: str) -> str:
    """Remove escape codes, and keep only the last state of text that was drawn over."""
    if "\x1b" in text:
        first, *rest = _UP.split(_TO_LINE_START.sub("\r", text))
        lines = first.split("\n")
        for count, after in zip(rest[::2], rest[1::2], strict=True):
            lines[-1 - int(count or 1) :] = after.split("\n")
        text = _ESCAPE.sub("", "\n".join(lines))
    return "\n".join(map(_last_state, text.split("\n"))) if _REDRAWN.search(text) else text


def _last_state(line: str) -> str:
    """Apply a line's carriage returns and backspaces."""
    drawn = [part for part in line.split("\r") if part.strip()]
    first, *rest = (drawn[-1] if drawn else "").split("\b")
    kept = list(first)
    for after in rest:
        kept[-1:] = after
    return "".join(kept)
