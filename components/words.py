"""The words of a query, as `recall` and `search_tools` look for them."""

import re

MAX_QUERY = 1000  # A query has at most this many characters.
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


def content_words(phrase: str) -> list[str]:
    """Return the words of a lower-case phrase, without the common ones unless all are common."""
    words = [word.strip("\"'`,;:?!").rstrip(".") or word for word in phrase.split()]
    return [word for word in words if word not in COMMON] or words


def word_pieces(phrase: str) -> list[str]:
    """Return the words of a lower-case phrase, split at punctuation too."""
    return [piece for piece in PIECES.findall(phrase) if piece not in COMMON]


def stems(words: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_stem, words)))[:MAX_WORDS]


def _stem(word: str) -> str:
    """Return what all forms of a word begin with. Anything but a plain word is left as it is."""
    stem = ENDINGS.sub("", word) if word.isalpha() else word
    doubled = stem != word and len(stem) > 3 and stem[-1] == stem[-2] and stem[-1] not in "lsz"
    return stem[:-1] if doubled else stem
