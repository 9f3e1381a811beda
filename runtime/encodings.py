"""Telling how a text was saved. Every reader of users' files and of web pages asks here."""

import codecs
import json
import re

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_MULTIBYTE = ("gb18030", "big5hkscs", "cp932", "euc_jis_2004", "cp949")
_CODE_PAGES = ("cp874", *(f"cp{page}" for page in range(1250, 1258)), "iso8859-2", "koi8-r")
# Any bytes are valid in a code page, so with less confidence than this the commonest is assumed.
_LEAST_CONFIDENCE = 0.12
_NON_ASCII_LINE = re.compile(rb"^[\0-\t\x0b-\x7f]*+[\x80-\xff].*\n?", re.MULTILINE)
_BINARY_SAMPLE = 8192


def detect_encoding(start: bytes) -> tuple[bytes, str]:
    """Return the byte-order mark and the encoding of a file, or raise `OSError` if it is binary.

    `start` is as much of the file as the caller has. The more it holds, the surer the answer is.
    """
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return mark, encoding
    if b"\0" in start[:_BINARY_SAMPLE]:
        return b"", _unmarked_utf_16(start[:_BINARY_SAMPLE])
    if _is_mostly_utf_8(start):
        return b"", "utf-8"

    import chardet  # It is slow to import.

    # Lines of ASCII say nothing about the encoding, and would outweigh the lines that do.
    evidence = b"".join(_NON_ASCII_LINE.findall(start))
    guess = chardet.detect(evidence, include_encodings=_MULTIBYTE + _CODE_PAGES, compat_names=False)
    found = guess["encoding"]
    if found and (found in _MULTIBYTE or guess["confidence"] >= _LEAST_CONFIDENCE):
        return b"", found
    return b"", "cp1252"


def _unmarked_utf_16(start: bytes) -> str:
    """Return the encoding of data with zero bytes in it, which is binary unless it is UTF-16."""
    encoding = json.detect_encoding(start)
    text = start.decode(encoding, "ignore")
    if encoding.startswith("utf-16") and text[:2].isascii() and not re.search(r"[\0-\x08]", text):
        return encoding
    raise OSError("Is a binary file, not text")


def _is_mostly_utf_8(data: bytes) -> bool:
    """A few stray bytes, or a character that is cut off, do not make it another encoding."""
    if data.isascii():
        return True
    text = data.decode("utf-8", "replace")
    non_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return 2 * text.count("\ufffd") <= non_ascii
