"""A command's output, kept within a bound."""

from collections import deque

from tickwork.components.text import head, size, tail
from tickwork.runtime.tools.base import MAX_BYTES

HALF = MAX_BYTES // 2
LATEST_BYTES = 4096


class Ends:
    """The start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._start = bytearray()
        self._end: deque[bytes] = deque()
        self._end_size = 0
        self._dropped = 0
        self._latest = b""

    def add(self, chunk: bytes) -> None:
        self._latest = (self._latest + chunk[-LATEST_BYTES:])[-LATEST_BYTES:]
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

    def latest(self) -> str:
        """Return the last few lines' worth of the stream."""
        return self._latest.decode(errors="replace")

    def text(self) -> str:
        text = (self._start + b"".join(self._end)).decode(errors="replace")
        if not self._dropped and size(text) <= MAX_BYTES:
            return text
        keep = HALF - 64  # This stays clear of the gap, and leaves room for the note.
        missing = self._dropped + size(text) - 2 * keep
        return f"{head(text, keep)}\n[about {missing} bytes left out]\n{tail(text, keep)}"
