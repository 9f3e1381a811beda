"""A command's output as a model should read it: bounded, and as a terminal would have left it."""

import re
from collections import deque

from tickwork.components.text import head, size, tail
from tickwork.runtime.tools.base import MAX_BYTES

HALF = MAX_BYTES // 2

_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
)
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")
_REDRAWN = re.compile(r"\r(?!\n)|\x08")


class Ends:
    """The start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._start = bytearray()
        self._end: deque[bytes] = deque()
        self._end_size = 0
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        room = HALF - len(self._start)
        self._start += chunk[:room]
        rest = chunk[room:]
        if rest:
            self._end.append(rest)
            self._end_size += len(rest)
            while self._end_size - len(self._end[0]) >= HALF:
                gone = len(self._end.popleft())
                self._end_size -= gone
                self._dropped += gone

    def text(self) -> str:
        text = (self._start + b"".join(self._end)).decode(errors="replace")
        if not self._dropped and size(text) <= MAX_BYTES:
            return text
        keep = HALF - 64  # This stays clear of the gap, and leaves room for the note.
        missing = self._dropped + size(text) - 2 * keep
        return f"{head(text, keep)}\n[about {missing} bytes left out]\n{tail(text, keep)}"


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
