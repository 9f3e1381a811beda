"""Find the errors and warnings among a log's lines. One with a stack trace counts once."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tickwork import load_module

records = load_module(Path(__file__).with_name("records.py"))

LINE_WIDTH = 8192
# Only lines at or next to one of these are looked at closely, which is what makes a scan fast.
CLUES = (
    b"err|warn|wrn|ftl|fail|fatal|crit|severe|alert|emerg|panic|exception|traceback|denied|refused"
    b'|segfault|timed out|out of memory|unable to|cannot|could not|" 4|" 5|"level":|"s":'
    b"|\ne|\nw|\nf| e | w | f | e/| w/| f/"
).split(b"|")

COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
CONTAINER = re.compile(r"^\S+ std(?:out|err) [FP] |^[\w.-]+[-_]\d+ +\| ")
TRACEBACK = "Traceback (most recent call last):"
CHAINED = re.compile(r"During handling of the above|The above exception was")
FRAME = re.compile(
    r"(?:\s|#011)*(?:at \S+ ?\(.*\)|File \".*\", line \d|Caused by: |Suppressed: |\.\.\. \d+ \w"
    r"|---> |--- End of |goroutine \d+ \[|created by \S|\[signal |Process: \S+, PID)"
    r"|(?:\s|#011)+at \S|(?=[\w/-]+\.|panic\()(?=.*\)$)[\w./-]+\("
)
EXCEPTION = re.compile(r"([a-z][\w$]*\.)?[\w.$]*(?:Error|Exception)(?: \[\w+\]| \(\w+\))?(?::|$)")
CRASH = re.compile(r"panic: |fatal error: |Exception in thread |Unhandled [Ee]xception[.:]")


@dataclass
class Event:
    """One message in a log, together with the lines that continue it."""

    level: str | None
    message: str
    timed: bool = False
    header: str = ""
    traced: bool = False  # It has its exception already, so another one is a new event.
    traceback: bool = False  # It is in a Python traceback, which names its exception last.
    unnamed: bool = False  # It is a traceback that no message introduced.
    explains: bool = False  # It is an exception of the event before it, if frames follow.
    counts: bool = True


class Scanner:
    """Takes a file block by block. An event is given once the next one begins."""

    def __init__(self) -> None:
        self._event: Event | None = None
        self._ended: list[Event] = []
        self._following = False

    def scan(self, block: bytes) -> Iterator[tuple[str, str]]:
        """Return the level and message of each event that ends in this block of whole lines."""
        starts = _suspects(block)
        at = 1
        while at < len(block):
            start = at if self._following else starts[bisect_left(starts, at)]
            if start > at:
                self._begin(None)
                at = start
            end = block.index(b"\n", at)
            self._take(_unwrap(block[at : min(end, at + LINE_WIDTH)].decode(errors="replace")))
            at = end + 1
        return self._drain()

    def finish(self) -> Iterator[tuple[str, str]]:
        self._begin(None)
        return self._drain()

    def _drain(self) -> Iterator[tuple[str, str]]:
        ended = self._ended
        self._ended = []
        return ((event.level, event.message) for event in ended if event.level and event.counts)

    def _begin(self, event: Event | None) -> None:
        if self._event:
            self._ended.append(self._event)
        self._event = event
        self._following = bool(event and event.level)

    def _take(self, line: str) -> None:
        event = self._event
        record = records.read(line)
        header = line[: record.body]
        text = line[record.body :]
        if line.endswith(TRACEBACK):
            header = line.removesuffix(TRACEBACK)
            text = TRACEBACK
        elif event and event.header and _same_header(line, event.header):
            header = line[: len(event.header)]
            text = line[len(event.header) :]
        opens = bool(header) or record.timed or record.stated
        awaiting = event.header if event and event.level and not event.traced else None
        if event and self._continues(event, header, text, opens):
            self._following = True
        elif text == TRACEBACK:
            level = record.level if record.stated else "error"
            self._begin(Event(level, text, record.timed, header, traceback=True, unnamed=True))
            self._following = True
        elif not FRAME.match(text):
            thrown = bool(EXCEPTION.match(text))
            level = record.level or ("error" if thrown and not record.stated else None)
            message = text if (thrown or CRASH.match(text)) and not header else record.message
            explains = thrown and header != "" and header == awaiting
            header = line[: record.body]
            self._begin(Event(level, message, record.timed, header, thrown, explains=explains))

    def _continues(self, event: Event, header: str, text: str, opens: bool) -> bool:
        """Whether a line belongs to the event before it, which is then brought up to date."""
        if not text.strip():
            return not opens or header.rstrip().endswith(":")
        if CHAINED.match(text):
            event.traced = False
            return True
        if text == TRACEBACK:
            same = not header or event.timed
            if event.traced or not event.level or not same:
                return False
            event.traceback = True
            event.header = header
            return True
        indented = text[0].isspace()
        if event.traceback and (header or not opens or indented or EXCEPTION.match(text)):
            if not indented:
                event.traceback = False
                event.traced = True
                event.message = text if event.unnamed else event.message
            return True
        if FRAME.match(text):
            event.traced = True
            event.counts = not event.explains
            return True
        thrown = EXCEPTION.match(text)
        if thrown:
            # An exception after a mild line is a crash, but Java's crashes say so themselves.
            attached = not event.traced and not header and (event.level or thrown[1])
            event.traced = True
            return bool(attached)
        if indented and not header and not records.TIME.match(text.lstrip(" [")):
            if event.message.endswith(": "):  # .NET puts the message on a line of its own.
                event.message += text.strip()
                return True
            return not opens or event.timed or event.traced
        return not opens and event.timed and bool(event.level) and not CRASH.match(text)


def _same_header(line: str, header: str) -> bool:
    return re.sub(r"\d", "0", line[: len(header)].ljust(len(header))) == re.sub(r"\d", "0", header)


def _unwrap(line: str) -> str:
    """Return a line as its program wrote it, without what a container or a terminal added."""
    if line.startswith('{"log":'):
        with suppress(ValueError, RecursionError):
            text = json.loads(line)["log"]
            if isinstance(text, str):
                line = text
    return CONTAINER.sub("", COLOUR.sub("", line)).rstrip()


def _suspects(block: bytes) -> list[int]:
    """Return where each line with a clue starts, and the last line, which may be continued."""
    lower = block.lower()
    starts = {block.rfind(b"\n", 0, -1) + 1}
    for clue in CLUES:
        found = lower.find(clue)
        while found >= 0:
            start = lower.rfind(b"\n", 0, found + 1) + 1
            starts.add(start)
            if not lower[start : start + 1].isdigit():  # It may continue the line before.
                starts.add(lower.rfind(b"\n", 0, start - 1) + 1 or 1)
            found = lower.find(clue, lower.find(b"\n", found + 1))
    return sorted(starts)
