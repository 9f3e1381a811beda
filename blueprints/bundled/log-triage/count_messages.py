"""Group and count the errors and warnings of a log file, in bounded memory."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from tickwork import (
    ToolContext,
    Workspace,
    detect_encoding,
    file_errors,
    load_module,
    open_regular,
    tool,
)

events = load_module(Path(__file__).with_name("events.py"))
templates = load_module(Path(__file__).with_name("templates.py"))

BLOCK = 1 << 20
MESSAGE_WIDTH = 160
MAX_GROUPS = 20_000
UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


@dataclass
class Counts:
    totals: Counter[str] = field(default_factory=Counter)  # of lines, and of each level
    groups: Counter[tuple[str, str]] = field(default_factory=Counter)  # by level and message
    gaps: list[str] = field(default_factory=list)  # why some counts may be low

    def add(self, found: Iterable[tuple[str, str]]) -> None:
        for (level, message), count in Counter(found).items():
            self.groups[level, templates.template(message)] += count
            self.totals[level] += count


@tool(read_only=True, local=True, needs="workdir")
def count_messages(context: ToolContext, path: str, top: int = 5) -> str:
    """Count the errors and warnings in a log file, most frequent first.

    Args:
        path: The log file.
        top: How many errors to list.
    """
    counts = count_file(Workspace(context), path)
    if counts is None:
        return f"{path}: skipped, as it is not text."
    totals = counts.totals
    groups = counts.groups.most_common()
    sums = f"{totals['lines']} lines, {totals['error']} errors, {totals['warning']} warnings"
    lines = [f"{path}: {sums}.", *(f"Incomplete: {gap}." for gap in counts.gaps)]
    for level, limit in (("error", max(top, 1)), ("warning", max(top // 2, 1))):
        ranked = [(n, message) for (kind, message), n in groups if kind == level]
        lines += [f"{n} x {level}: `{shorten(message)}`" for n, message in ranked[:limit]]
        if len(ranked) > limit:
            lines.append(f"Not listed: {len(ranked) - limit} rarer kinds of {level}.")
    return "\n".join(lines)


def shorten(message: str) -> str:
    """A long message loses its middle, since its end often holds the cause."""
    half = MESSAGE_WIDTH // 2
    return message if len(message) <= MESSAGE_WIDTH else f"{message[:half]}…{message[-half:]}"


def count_file(workspace: Workspace, name: str) -> Counts | None:
    """The counts of a plain or compressed file, or None if it is not text."""
    with file_errors(name):
        path = workspace.resolve(name)
        status = path.stat()
        return _count(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=32)  # so that the report need not read again what a worker has counted
def _count(path: Path, version: object) -> Counts | None:
    counts = Counts()
    gaps = set()
    scanner = events.Scanner()
    with open_regular(path) as file:
        try:
            text = _open_text(file)
            if text is None:
                return None
            for block in _blocks(text):
                if not counts.totals and re.match(rb'\s*\[\s*\{\s*"', block):
                    gaps.add("it is a JSON array; convert it to one object per line")
                counts.totals["lines"] += block.count(b"\n") - 1
                counts.add(scanner.scan(block))
                if len(counts.groups) > MAX_GROUPS:
                    counts.groups = Counter(dict(counts.groups.most_common(MAX_GROUPS // 2)))
                    gaps.add("too many distinct messages to count the rare ones")
        except (EOFError, OSError, lzma.LZMAError, zlib.error):
            gaps.add("the file is damaged")
    counts.add(scanner.finish())
    counts.gaps = sorted(gaps)
    return counts


def _open_text(file: io.BufferedReader) -> io.TextIOWrapper | None:
    start = file.peek(8)
    unpack = next((how for magic, how in UNPACKERS.items() if start.startswith(magic)), None)
    stream: BinaryIO = unpack(file) if unpack else file
    # A log that was truncated while it was being written begins with a run of zero bytes.
    sample = stream.read(4096)
    skipped = 0
    while sample and not sample.strip(b"\0"):
        skipped = skipped + len(sample)
        sample = stream.read(4096)
    try:
        mark, encoding = detect_encoding(sample.lstrip(b"\0") if skipped else sample)
    except OSError:
        # A crash leaves stray zero bytes in a log, but fewer runs of them than there are lines.
        if re.search(rb"[\1-\6]", sample) or len(re.findall(rb"\0+", sample)) > sample.count(b"\n"):
            return None
        mark = b""
        encoding = "utf-8"
    stream.seek(skipped + (len(sample) - len(sample.lstrip(b"\0")) if skipped else len(mark)))
    return io.TextIOWrapper(stream, encoding, "replace")


def _blocks(text: io.TextIOWrapper) -> Iterator[bytes]:
    """Whole lines, with a line break at each end. A very long line loses its tail."""
    while block := text.read(BLOCK):
        if not block.endswith("\n"):
            block += (rest := text.readline(events.LINE_WIDTH))
            while rest and not rest.endswith("\n"):
                rest = text.readline(BLOCK)
        yield b"\n" + block.removesuffix("\n").replace("\0", "").encode() + b"\n"
