"""Entries as plain lines, and the structural summary that is built from them with no model."""

from collections.abc import Sequence

from tickwork.components.entries import Entry, Note, measure
from tickwork.components.media import labels
from tickwork.components.text import estimate, head
from tickwork.systems.context.regions import excerpt

_SPEAKERS: dict[Note | None, str] = {
    "summary": "earlier summary",
    "stage": "runtime",
    "notice": "runtime",
}


def by_a_person(entry: Entry) -> bool:
    return entry.note == "person" or (entry.kind == "user" and entry.note is None)


def with_labels(entry: Entry) -> str:
    """Return an entry's text after the names of its files. A result's text names them already."""
    named = entry.files and entry.kind != "result"
    return f"{labels(entry.files)} {entry.text}" if named else entry.text


def as_line(entry: Entry) -> str:
    if entry.kind == "result":
        return (
            f"{entry.tool} {'failed' if entry.is_error else 'gave'} ({entry.handle}): {entry.text}"
        )
    speaker = _SPEAKERS.get(entry.note) or entry.key or entry.kind
    calls = [f"called {call.name} {call.arguments}" for call in entry.calls]
    return "\n".join([f"{speaker}: {with_labels(entry)}", *calls] if entry.text else calls)


def digest(entries: Sequence[Entry], tokens: int) -> str:
    """List the files touched, and then the start of as many entries as fit, in their order.

    Room goes first to earlier summaries, then to what was said, and then to calls and results.
    Within each of those groups, it goes to the latest entries first.
    """
    paths = dict.fromkeys(entry.file.path for entry in reversed(entries) if entry.file)
    files = [head("Files: " + ", ".join(paths), tokens // 2)] if paths else []
    left = tokens - sum(map(estimate, files))
    lines: dict[int, str] = {}

    def rank(index: int) -> tuple[bool, bool, int]:
        entry = entries[index]
        return entry.note != "summary", entry.kind == "result" or not entry.text, -index

    for index in sorted(range(len(entries)), key=rank):
        entry = entries[index]
        if entry.note == "summary":
            line = within(entry.text.partition("\n")[2], left // 2)
        elif entry.note not in ("notice", "stage"):
            most = 120 if entry.kind == "result" else 240
            line = head(" ".join(as_line(entry)[: most * 2].split()), min(most, max(left, 0)))
        else:
            continue
        if len(line) >= min(len(as_line(entry)), 30) and estimate(line) <= left:
            left -= estimate(line)
            lines[index] = line
    return "\n".join([*files, *(lines[index] for index in sorted(lines))])


def within(text: str, tokens: int) -> str:
    return text if measure(text) <= tokens else excerpt(text, tokens, "recall")
