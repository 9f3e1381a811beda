"""The forms in which a query of `recall` is looked for."""

from dataclasses import dataclass

from tickwork.components.tools import ToolError
from tickwork.components.words import MAX_QUERY, content_words, stems, word_pieces
from tickwork.runtime.recall.records import fold


@dataclass(frozen=True, slots=True)
class Query:
    """A query in three folded forms. Each matches anywhere in a text, even inside a word."""

    phrase: str
    words: tuple[str, ...]  # These are the query's words without their endings.
    pieces: tuple[str, ...]  # These are the words split at punctuation too.


def parse(text: str) -> Query:
    if len(text) > MAX_QUERY:
        raise ToolError(f"A query can have {MAX_QUERY} characters at most. Give a few words.")
    phrase = fold(text)
    if len(phrase) > 2 and phrase[0] == phrase[-1] in "\"'`":
        phrase = phrase[1:-1].strip() or phrase
    if not phrase:
        raise ToolError("Give a query to search for, or a handle to read.")
    return Query(phrase, stems(content_words(phrase)), stems(word_pieces(phrase)))
