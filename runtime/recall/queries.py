"""The forms in which a query of `recall` is looked for."""

import re
from dataclasses import dataclass

from tickwork.components.tools import ToolError
from tickwork.runtime.recall.records import fold

MAX_LENGTH = 1000
MAX_WORDS = 16
COMMON = frozenset(
    "a an and are as at be by did do does for from how in is it of on or that the this to was "  # noqa: SIM905
    "were what when where which who why with".split()
)
# English endings, each with the letters that must be left without it.
ENDINGS = re.compile(
    r"(?:(?<=[a-z]{4})(?:ations?|ions?|ments?|ings|ie[sd]|ers?|es|ly|e|y)"
    r"|(?<=[a-z]{3})(?:ing|ed|(?<=[sxz])es|(?<!s)s))$"
)
# These scripts are written without spaces between words.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
PIECES = re.compile(rf"[{UNSPACED}]{{2}}|[^\W_{UNSPACED}]{{3,}}")


@dataclass(frozen=True, slots=True)
class Query:
    """A query in three folded forms. Each matches anywhere in a text, even inside a word."""

    phrase: str
    words: tuple[str, ...]  # These are the query's words without their endings.
    pieces: tuple[str, ...]  # These are the words split at punctuation too.


def parse(text: str) -> Query:
    if len(text) > MAX_LENGTH:
        raise ToolError(f"A query can have {MAX_LENGTH} characters at most. Give a few words.")
    phrase = fold(text)
    if len(phrase) > 2 and phrase[0] == phrase[-1] in "\"'`":
        phrase = phrase[1:-1].strip() or phrase
    if not phrase:
        raise ToolError("Give a query to search for, or a handle to read.")
    words = [word.strip("\"'`,;:?!").rstrip(".") or word for word in phrase.split()]
    words = [word for word in words if word not in COMMON] or words
    pieces = [piece for piece in PIECES.findall(phrase) if piece not in COMMON]
    return Query(phrase, _stems(words), _stems(pieces))


def _stems(words: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_stem, words)))[:MAX_WORDS]


def _stem(word: str) -> str:
    """Return what all forms of a word begin with. Anything but a plain word is left as it is."""
    stem = ENDINGS.sub("", word) if word.isalpha() else word
    doubled = stem != word and len(stem) > 3 and stem[-1] == stem[-2] and stem[-1] not in "lsz"
    return stem[:-1] if doubled else stem
