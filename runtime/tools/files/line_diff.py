"""The lines in which two texts differ."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from typing import Literal, NamedTuple

CONTEXT = 3  # This many unchanged lines are shown on each side of a change.
# Comparing takes quadratic time, so a stretch of more lines than this is split first.
SHORT = 200
# A stretch is shown as removed and added whole if it cannot be split and has more lines than this,
# or if this many searches have been made already.
MOST_COMPARED = 3000
MOST_SEARCHES = 2000


class DiffLine(NamedTuple):
    """One line of a diff."""

    sign: Literal[" ", "-", "+", "@"]  # "@" stands for lines that are left out.
    number: int = 0  # The line's number in the new text, or in the old one if it was removed.
    text: str = ""  # The line's text, with its line end if it has one.


def diff(old: str, new: str) -> Iterator[DiffLine]:
    """Yield each stretch of lines that differ, with the lines around it."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    for count, group in enumerate(_Matcher(before, after).get_grouped_opcodes(CONTEXT)):
        if count:
            yield DiffLine("@")
        for kind, old_from, old_to, new_from, new_to in group:
            if kind != "equal":
                for index in range(old_from, old_to):
                    yield DiffLine("-", index + 1, before[index])
            for index in range(new_from, new_to):
                yield DiffLine(" " if kind == "equal" else "+", index + 1, after[index])


class _Matcher(SequenceMatcher[str]):
    """Matches the common ends of a stretch first, and splits a long one at a unique line."""

    def __init__(self, before: list[str], after: list[str]) -> None:
        super().__init__(None, before, after)
        self._before = before
        self._after = after
        self._searches = 0

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        old = self._before[alo:ahi]
        new = self._after[blo:bhi]
        size = _common_start(old, new)
        if size:
            return Match(alo, blo, size)
        size = _common_start(old[::-1], new[::-1])
        if size:
            return Match(alo + len(old) - size, blo + len(new) - size, size)
        self._searches += 1
        if self._searches > MOST_SEARCHES:
            return Match(alo, blo, 0)
        longest = max(len(old), len(new))
        line = _middle_unique(old, new) if longest > SHORT else ""
        if line:
            return Match(alo + old.index(line), blo + new.index(line), 1)
        if longest > MOST_COMPARED:
            return Match(alo, blo, 0)
        found = SequenceMatcher(None, old, new).find_longest_match()
        return Match(alo + found.a, blo + found.b, found.size)


def _common_start(old: list[str], new: list[str]) -> int:
    """Count the lines that two texts have in common at their start."""
    for index, (old_line, new_line) in enumerate(zip(old, new, strict=False)):
        if old_line != new_line:
            return index
    return min(len(old), len(new))


def _middle_unique(old: list[str], new: list[str]) -> str:
    """Return the middle one of the lines that each text has exactly once."""
    others = Counter(new)
    unique = [line for line, count in Counter(old).items() if count == others[line] == 1]
    return unique[len(unique) // 2] if unique else ""
