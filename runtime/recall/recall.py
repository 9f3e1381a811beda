"""`recall`: an agent searches and reads every entry that it has had."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components.entries import LABEL_LENGTH, PUBLIC, id_in, measure
from tickwork.components.stock_text import page_of_entry
from tickwork.components.text import head, size
from tickwork.components.tools import ToolError, ToolOutput
from tickwork.runtime.recall.archive import Archive
from tickwork.runtime.recall.queries import Query, parse
from tickwork.runtime.recall.records import Field, Record, fold
from tickwork.systems.context.tool_results import CEILING_BYTES

PAGE_BYTES = CEILING_BYTES
AROUND = 200  # A passage has this many characters on each side of a hit.
LONGEST_WORD = 40  # A passage may cut a word that has more characters than this.
WORD_PART = re.compile(r"\S+")
CANDIDATES = 24  # This many of the newest matches of each kind are ranked.
MAX_ENTRIES = 8
MAX_BY_CALL = 3
MAX_PARTIAL = 4
PASSAGES = 16  # The entries that a search shows share this many passages.
NOTE_TOKENS = 50  # This much room is kept for a note on the matches that are not shown.
NOTHING = "Nothing matches. Try fewer or other words."
PARTIAL = "Nothing matches the whole query. These match part of it:"
MORE_ENTRIES = "[{more} more of the {count} matching entries follow. Go on with offset={offset}.]"
MORE_MATCHES = (
    "[{more} more of the {count} matches in {handle} follow. "
    'Search again with handle="{handle}" and offset={offset}.]'
)


@dataclass(frozen=True, slots=True)
class Hit:
    """A record that a search has found."""

    record: Record
    # The passages around these terms are shown. With none, the record's beginning is shown.
    terms: Sequence[str]
    offset: int = 0  # The matches before this character are passed over.


def recall(
    archive: Archive,
    hidden: Collection[str],
    room: int,
    query: str = "",
    handle: str = "",
    offset: int = 0,
    whole: bool = False,
) -> ToolOutput:
    """Search the archive, or show a page of one entry.

    The answer takes at most `room` tokens, so that it is not cut in turn. With `whole`, which is
    for scripts, an entry comes as its bare text.
    """
    room = max(room - 60, 50)
    handle = handle.strip().lower()
    if not handle:
        return _Search(archive, hidden, parse(query)).answer(room, int(offset))
    id = id_in(handle)
    record = None if id is None else archive.read(id, hidden)
    if record is None:
        raise ToolError(f"No entry that you can read has the handle {handle!r}. Try a query.")
    if query.strip():
        return _search_one(record, parse(query), room, int(offset))
    if whole:
        return ToolOutput(record.text[int(offset) :], taint=record.taint)
    return _page(record, int(offset), room)


def _page(record: Record, offset: int, room: int) -> ToolOutput:
    text = record.text
    page = head(text[offset : offset + PAGE_BYTES], PAGE_BYTES)
    while measure(page) > room:
        page = page[: len(page) * room // measure(page) * 99 // 100]
    return ToolOutput(
        page_of_entry(page, record.handle, offset, len(text)),
        taint=record.taint,
        files=() if offset else record.files,
    )


def _search_one(record: Record, query: Query, room: int, offset: int) -> ToolOutput:
    text = fold(record.text)
    for terms in ([query.phrase], query.words):
        if all(term in text for term in terms):
            return _show([Hit(record, terms, offset)], room, None)
    terms = [piece for piece in query.pieces if piece in text]
    if terms:
        return _show([Hit(record, terms, offset)], room, None, title=PARTIAL)
    return ToolOutput(NOTHING, taint=PUBLIC)


@dataclass(slots=True)
class _Search:
    archive: Archive
    hidden: Collection[str]
    query: Query

    def answer(self, room: int, offset: int) -> ToolOutput:
        hits = list(_distinct(self._whole()))
        if not hits:
            hits = list(islice(_distinct(self._partial()), MAX_PARTIAL))
            return _show(hits, room, 1, offset, PARTIAL)
        if all(hit.record.own for hit in hits):  # Its own words may only paraphrase a result.
            partial = islice(self._partial(), MAX_PARTIAL)
            hits = list(_distinct([*hits[:MAX_PARTIAL], *partial, *hits[MAX_PARTIAL:]]))
        return _show(hits, room, PASSAGES // min(len(hits), MAX_ENTRIES), offset)

    def _find(self, where: Field, terms: Sequence[str], most: int | None = CANDIDATES) -> list[int]:
        return self.archive.find(where, terms, self.hidden, most)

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

        Among the newest, whole words come before parts of words, and failures come last.
        """
        every = self._find(where, terms, None)
        ids = every[:CANDIDATES]
        if len(every) > CANDIDATES:  # Newer matches inside other words may hide an older whole one.
            ids = sorted({*ids, *self._find(where, [f" {term} " for term in terms])}, reverse=True)
        records = self._read(ids)
        if len(records) > 1:
            ends = [_pattern(term) for term in terms]

            def rank(record: Record) -> tuple[bool, bool]:
                text = record.call if where == "call" else record.text
                return record.wrote, not all(_has_word(pattern, text) for pattern in ends)

            records.sort(key=rank)
        older = self._read(id for id in every if id not in ids)
        return (Hit(record, terms) for record in (*records, *older))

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


def _matches(hit: Hit) -> list[tuple[int, int]]:
    """Return the spans of the term that the text has least often, since that says the most."""
    text = hit.record.text
    lower = text.lower() if len(hit.terms) > 1 else ""
    term = min(hit.terms, key=lambda term: lower.count(term) or len(text), default="")
    return [match.span() for match in _pattern(term).finditer(text)] if term else []


def _passages(hit: Hit, room: int, most: int | None) -> list[str]:
    """Return as many passages as fit, but at least one, and a note on the matches that are left."""
    record = hit.record
    matches = _matches(hit)
    if not matches:
        return [_passage(record, 0, _whole_words(record.text, 0, 3 * AROUND)[1])]
    shown = list[str]()
    left = PAGE_BYTES
    end = 0
    for index, (first, last) in enumerate(matches):
        if first < hit.offset or last <= end:
            continue
        start, stop = _whole_words(record.text, max(first - AROUND, 0), last + AROUND)
        start = max(start, min(end, first))  # What the previous passage showed is not repeated.
        end = stop
        passage = _passage(record, start, end)
        room -= measure(passage)
        left -= size(passage)
        if shown and (room < NOTE_TOKENS or left < 0 or len(shown) == most):
            more = len(matches) - index
            handle = record.handle
            note = MORE_MATCHES.format(more=more, count=len(matches), handle=handle, offset=first)
            return [*shown, note]
        shown.append(passage)
    return shown or [f"[All {len(matches)} matches in {record.handle} are before that offset.]"]


def _passage(record: Record, start: int, end: int) -> str:
    where = f"{record.handle}, {_source(record)}, offset {start} of {len(record.text)}"
    if record.files:
        where += f'; recall(handle="{record.handle}") shows its files'
    return f"[{where}]\n{record.text[start:end]}"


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


def _show(
    hits: Sequence[Hit], room: int, passages: int | None, offset: int = 0, title: str = ""
) -> ToolOutput:
    """Show the hits from `offset` on, with up to this many passages of each."""
    if not hits:
        return ToolOutput(NOTHING, taint=PUBLIC)
    if offset >= len(hits):
        raise ToolError(f"Only {len(hits)} entries match. Give a lower offset, or none.")
    shown = [title] if title else []
    taint = PUBLIC
    end = offset
    for hit in hits[offset : offset + MAX_ENTRIES]:
        text = "\n\n".join(_passages(hit, room, passages))
        room -= measure(text)
        if room < 0 and end > offset:
            break
        shown.append(text)
        taint = max(taint, hit.record.taint)
        end += 1
    if end < len(hits):
        shown.append(MORE_ENTRIES.format(more=len(hits) - end, count=len(hits), offset=end))
    return ToolOutput("\n\n".join(shown), taint=taint)
