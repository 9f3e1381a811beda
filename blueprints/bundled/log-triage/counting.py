"""Group and count the errors and warnings of one log file, in bounded memory."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from tickwork import Workspace, file_errors, load_module, open_regular

log_files = load_module(Path(__file__).with_name("log_files.py"))
events = load_module(Path(__file__).with_name("events.py"))
templates = load_module(Path(__file__).with_name("templates.py"))

MESSAGE_WIDTH = 160
MAX_GROUPS = 20_000
JSON_ARRAY = re.compile(rb'\s*\[\s*\{\s*"')


@dataclass
class Counts:
    """What one log file holds."""

    # The number of "lines", and of events at the levels "error" and "warning".
    totals: Counter[str] = field(default_factory=Counter)
    # The number of events with each level and message.
    groups: Counter[tuple[str, str]] = field(default_factory=Counter)
    # The reasons why some counts may be too low.
    gaps: list[str] = field(default_factory=list)

    def add(self, found: Iterable[tuple[str, str]]) -> None:
        """Count events, each a level and a message. Messages that differ only in values merge."""
        for (level, message), count in Counter(found).items():
            self.groups[level, templates.template(message)] += count
            self.totals[level] += count
        if len(self.groups) > MAX_GROUPS:
            self.groups = Counter(dict(self.groups.most_common(MAX_GROUPS // 2)))
            self.add_gap("too many distinct messages to count the rare ones")

    def add_gap(self, reason: str) -> None:
        self.gaps = sorted({*self.gaps, reason})

    def ranked(self, level: str) -> list[tuple[str, int]]:
        """Return the messages of one level with their counts, most frequent first."""
        ranked = []
        for (group_level, message), count in self.groups.most_common():
            if group_level == level:
                ranked.append((message, count))
        return ranked


def count_file(workspace: Workspace, name: str) -> Counts | None:
    """Count a log file, which may be compressed. Return None if it is not text."""
    with file_errors(name):
        path = workspace.resolve(name)
        status = path.stat()
        return _count(path, version=(status.st_ino, status.st_size, status.st_ctime_ns))


# The cache lets the report reuse what a worker has counted, unless the file's version has changed.
@lru_cache(maxsize=32)
def _count(path: Path, version: object) -> Counts | None:
    counts = Counts()
    scanner = events.Scanner()
    with open_regular(path) as file:
        try:
            text = log_files.open_text(file)
            if text is None:
                return None
            for block in log_files.blocks(text, events.LINE_WIDTH):
                is_first = not counts.totals
                if is_first and JSON_ARRAY.match(block):
                    counts.add_gap("it is a JSON array; convert it to one object per line")
                counts.totals["lines"] += block.count(b"\n") - 1
                counts.add(scanner.scan(block))
        except log_files.DAMAGED:
            counts.add_gap("the file is damaged")
    counts.add(scanner.finish())
    return counts


def shorten(message: str) -> str:
    """Cut the middle out of a long message, since its end often holds the cause."""
    if len(message) <= MESSAGE_WIDTH:
        return message
    half = MESSAGE_WIDTH // 2
    return f"{message[:half]}…{message[-half:]}"
