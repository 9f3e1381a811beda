"""Cutting a page of `read_file` or `recall` that must share its room with other large results."""

import re
from bisect import bisect_right

from tickwork.components.agent import Agent
from tickwork.components.entries import Entry, ToolCall, measure
from tickwork.components.stock_text import page_of_entry, page_of_lines

NOTE_TOKENS = 40  # The note that says how to read on takes this many tokens at most.
_LINES_NOTE = re.compile(r"^\[Showing lines (\d+)-\d+ of ((?:more than )?\d+)\.[^\n]*\]\Z", re.M)
_ENTRY_NOTE = re.compile(r"\[(h\d+): characters (\d+) to \d+ of (\d+); [^\n]*\]\n")


def shorter_page(agent: Agent, call: ToolCall, entry: Entry, tokens: int) -> str | None:
    """Return the start of a page with a new note, or None if the result is no such page."""
    if entry.is_error or tokens <= 2 * NOTE_TOKENS:
        return None
    if call.name == "read_file" and not agent.plan.tools[call.name].custom:
        return _fewer_lines(entry.text, tokens - NOTE_TOKENS)
    if call.name == "recall":
        return _fewer_characters(entry.text, tokens - NOTE_TOKENS)
    return None


def _fitting(text: str, tokens: int) -> int:
    """Return how many characters from the start of the text fit."""
    ends = range(1, min(len(text), tokens * 5) + 1)
    return bisect_right(ends, tokens, key=lambda end: measure(text[:end]))


def _fewer_lines(text: str, tokens: int) -> str | None:
    note = _LINES_NOTE.search(text)
    if note:
        first = int(note[1])
        total = note[2]
        text = text[: note.start()]
    else:
        first = 1
        total = str(text.count("\n") + (not text.endswith("\n")))
    lines = text[: text.rfind("\n", 0, _fitting(text, tokens)) + 1]
    if not lines or lines == text:
        return None
    return page_of_lines(lines, first, first + lines.count("\n") - 1, total, more=True)


def _fewer_characters(text: str, tokens: int) -> str | None:
    note = _ENTRY_NOTE.match(text)
    if not note:
        return None
    page = text[note.end() :]
    return page_of_entry(page[: _fitting(page, tokens)], note[1], int(note[2]), int(note[3]))
