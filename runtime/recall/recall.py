"""`recall`: an agent searches and reads every entry that it has had."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components.entries import LABEL_LENGTH, PUBLIC, measure
from tickwork.components.text import head
from tickwork.components.tools import ToolError, ToolOutput
from tickwork.runtime.recall.archive import Archive
from tickwork.runtime.recall.queries import Query, parse
from tickwork.runtime.recall.records import Field, Record, fold

PAGE_BYTES = 16_000
AROUND = 200  # A passage has this many characters on each side of a hit.
LONGEST_WORD = 40  # A passage may cut a word that has more characters than this.
WORD_PART = re.compile(r"\S+")
CANDIDATES = 24  # This many of the newest matches of each kind are ranked.
MAX_ENTRIES = 8
MAX_BY_CALL = 3
MAX_PARTIAL = 4
# A search shows this many passages of each entry, and more of an entry that is searched alone.
PASSAGES = 2
PASSAGES_OF_ONE = 20
NOTHING = "Nothing matches. Try fewer or other words."
PARTIAL = "Nothing matches the whole query. These match part of it:"
MORE = "[More entries match. Narrow the query.]"


@dataclass(frozen=True, slots=True)
class Hit:
    """A record that a search has found."""

    record: Record
    # The passages around these terms are shown. With none, the record's beginning is shown.
    terms: Sequence[str]


def recall(
    archive: Archive,
    hidden: Collection[str],
    room: int,
    query: str = "",
    handle: str = "",
    offset: int = 0,
) -> ToolOutput:
    """Search the archive, or show a page of one entry.

    The answer takes at most `room` tokens, so that it is not cut in turn.
    """
    room = max(room - 60, 50)
    handle = handle.strip().lower()
    if not handle:
        return _Search(archive, hidden, parse(query)).answer(room)
    number = re.fullmatch(r"h?([0-9]{1,18})", handle)
    record = archive.read(int(number[1]), hidden) if number else None
    if record is None:
        raise ToolError(f"No entry that you can read has the handle {handle!r}. Try a query.")
    if query.strip():
        return _search_one(record, parse(query), room)
    return _page(record, int(offset), room)


def _page(record: Record, offset: int, room: int) -> ToolOutput:
    text = record.text
    page = head(text[offset : offset + PAGE_BYTES], PAGE_BYTES)
    while measure(page) > room:
        page = page[: len(page) * 4 // 5]
    end = min(offset + len(page), len(text))
    rest = f"go on with offset={end}" if end < len(text) else "this is the end"
    return ToolOutput(
        f"[{record.handle}: characters {offset} to {end} of {len(text)}; {rest}]\n{page}",
        taint=record.taint,
        files=() if offset else record.files,
    )


def _search_one(record: Record, query: Query, room: int) -> ToolOutput:
    text = fold(record.text)
    for terms in ([query.phrase], query.words):
        if all(term in text for term in terms):
            return _show([Hit(record, terms)], room, PASSAGES_OF_ONE)
    terms = [piece for piece in query.pieces if piece in text]
    if terms:
        return _show([Hit(record, terms)], room, PASSAGES_OF_ONE, PARTIAL)
    return ToolOutput(NOTHING, taint=PUBLIC)


@dataclass(slots=True)
class _Search:
    archive: Archive
    hidden: Collection[str]
    query: Query

    def answer(self, room: int) -> ToolOutput:
        hits = list(islice(_distinct(self._whole()), MAX_ENTRIES + 1))
        if not hits:
            return _show(list(islice(_distinct(self._partial()), MAX_PARTIAL)), room, 1, PARTIAL)
        if all(hit.record.own for hit in hits):  # Its own words may only paraphrase a result.
            hits = list(_distinct([*hits[:MAX_PARTIAL], *islice(self._partial(), MAX_PARTIAL)]))
        return _show(hits, room, PASSAGES)

    def _find(self, where: Field, terms: Sequence[str]) -> list[int]:
        return self.archive.find(where, terms, self.hidden, CANDIDATES)

    def _read(self, ids: Iterable[int]) -> list[Record]:
        records = (self.archive.read(id, self.hidden) for id in ids)
        return [record for record in records if record]

    def _whole(self) -> Iterator[Hit]:
        """Yield the entries that match all of the query, best first."""
        phrase = self.query.phrase
        words = self.query.words
        path = phrase.replace("\\", "/").removeprefix("./").lstrip("/")
        names = self._read(self._find("name", [f"/{path} "]) or self._find("name", [path]))
        names.sort(key=lambda record: record.wrote)
        yield from islice(_distinct(Hit(record, ()) for record in names), MAX_BY_CALL)
        yield from islice(_distinct(self._ranked("call", [phrase])), MAX_BY_CALL)
        for where in ("given", "own"):
            yield from self._ranked(where, [phrase])
            if words != (phrase,):
                yield from self._ranked(where, words)

    def _ranked(self, where: Field, terms: Sequence[str]) -> Iterator[Hit]:
        """Return the matches in one field, newest first.

        Whole words come before parts of words, and failures come last.
        """
        ids = self._find(where, terms)
        if len(ids) == CANDIDATES:  # Newer matches inside other words may hide an older whole one.
            ids = sorted({*ids, *self._find(where, [f" {term} " for term in terms])}, reverse=True)
        records = self._read(ids)
        if len(records) > 1:
            ends = [_pattern(term) for term in terms]

            def rank(record: Record) -> tuple[bool, bool]:
                text = record.call if where == "call" else record.text
                return record.wrote, not all(_has_word(pattern, text) for pattern in ends)

            records.sort(key=rank)
        return (Hit(record, terms) for record in records)

    def _partial(self) -> Iterator[Hit]:
        """Return the entries given to the agent that have some pieces of the query.

        Rare pieces count most.
        """
        found = {piece: self._find("given", [piece]) for piece in self.query.pieces}
        pieces = sorted(filter(found.__getitem__, found), key=lambda piece: len(found[piece]))
        ids = dict.fromkeys(id for piece in pieces for id in found[piece])
        hits = []
        for record in self._read(islice(ids, CANDIDATES)):
            text = fold(f"{record.call} {record.text}")
            hits.append(Hit(record, [piece for piece in pieces if piece in text]))
        hits.sort(key=lambda hit: -sum(len(found[piece]) ** -0.25 for piece in hit.terms))
        return iter(hits)


def _distinct(hits: Iterable[Hit]) -> Iterator[Hit]:
    """Leave out each hit whose call and text are the same as an earlier one's."""
    seen = set()
    for hit in hits:
        key = (hit.record.call, hit.record.text, hit.record.files)
        if key not in seen:
            seen.add(key)
            yield hit


def _pattern(term: str) -> re.Pattern[str]:
    return re.compile(r"\s+".join(map(re.escape, term.split())), re.IGNORECASE)


def _has_word(pattern: re.Pattern[str], text: str) -> bool:
    spans = (match.span() for match in islice(pattern.finditer(text), 50))
    return any(not (text[a - 1 : a].isalnum() or text[b : b + 1].isalnum()) for a, b in spans)


def _passages(hit: Hit) -> Iterator[tuple[int, int]]:
    """Yield the spans around the term that the text has least often, since that says the most."""
    text = hit.record.text
    end = -1
    lower = text.lower() if len(hit.terms) > 1 else ""
    term = min(hit.terms, key=lambda term: lower.count(term) or len(text), default="")
    for match in _pattern(term).finditer(text) if term else ():
        if match.start() > end:
            start, end = _whole_words(text, max(match.start() - AROUND, 0), match.end() + AROUND)
            yield start, end
    if end < 0:
        yield _whole_words(text, 0, 3 * AROUND)


def _whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a passage a little, since a part of a name or a number reads as another one."""
    before = WORD_PART.match(text[max(start - LONGEST_WORD, 0) : start][::-1])
    after = WORD_PART.match(text[end : end + LONGEST_WORD])
    return start - len(before[0] if before else ""), end + len(after[0] if after else "")


def _source(record: Record) -> str:
    if record.call:
        label = " ".join(record.call.split())
        return label if len(label) <= LABEL_LENGTH else f"{label[:LABEL_LENGTH]}..."
    if record.region != CONVERSATION:
        return f"{record.name} in region {record.region}".strip()
    if record.kind == "assistant":
        return "your reply"
    return "a note from the runtime" if record.own else "a message"


def _show(hits: Sequence[Hit], room: int, passages: int, title: str = "") -> ToolOutput:
    shown = list[str]()
    taint = PUBLIC
    more = len(hits) > MAX_ENTRIES
    for hit in hits[:MAX_ENTRIES]:
        record = hit.record
        for start, end in islice(_passages(hit), passages):
            where = f"{record.handle}, {_source(record)}, offset {start} of {len(record.text)}"
            if record.files:
                where += f'; recall(handle="{record.handle}") shows its files'
            passage = f"[{where}]\n{record.text[start:end]}"
            room = room - measure(passage)
            if room > 0 or not shown:
                shown.append(passage)
                taint = max(taint, record.taint)
            else:
                more = True
    if not shown:
        return ToolOutput(NOTHING, taint=PUBLIC)
    return ToolOutput("\n\n".join(filter(None, [title, *shown, MORE * more])), taint=taint)
