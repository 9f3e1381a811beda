"""Differences in text that a reader does not see: line ends, and characters that look alike."""

import unicodedata

_LOOKALIKES = str.maketrans(
    dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")
    | dict.fromkeys([0x2018, 0x2019, 0x02BC], "'")
    | dict.fromkeys([0x201C, 0x201D], '"')
    | dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
    | dict.fromkeys([0xAD, *range(0x200B, 0x2010), 0x2060, 0xFEFF], "")
)


def as_typed(text: str) -> str:
    """Return text as a model would type it: composed, with ordinary spaces, quotes and hyphens."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_LOOKALIKES)


def line_end(text: str) -> str:
    """Return the line end that most of the text's lines have."""
    if "\n" not in text and "\r" in text:
        return "\r"
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def with_line_end(text: str, end: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", end)
