"""How a text file was saved, so that it is read as it was meant and written back the same way."""

import codecs
import re
from contextlib import suppress
from functools import lru_cache
from typing import BinaryIO

WESTERN = "windows-1252"
LATIN = (WESTERN, "windows-1250", "iso-8859-2", "windows-1254", "windows-1257")
OTHERS = (
    *("gb18030", "cp932", "euc-jp", "big5", "cp949"),
    *("windows-1251", "koi8-r", "windows-1253", "windows-1255", "windows-1256", "cp874"),
)
LEAST_CONFIDENCE = 0.1  # chardet gives about this much to one clear sentence
LEAD = 1.25  # how many times as likely as any other reading the chosen one must be

_CHUNK = 1 << 16
_MOST_CHUNKS = 256
_MOST_JUDGED = 1 << 13
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
# In Latin script, a byte above 127 stands alone, or with a few others as part of a word or as
# punctuation.
_LATIN_RUN = re.compile(
    rb"(?<![\x80-\xff])(?:[\x80-\xff]|(?<=[A-Za-z])[\x80-\xff]{2,3}|[\x80-\xff]{2,3}(?=[A-Za-z])"
    rb"|[\x80\x85\x91-\x97\xa0\xab\xbb]{2,3})(?![\x80-\xff])"
)
# Windows-1252 leaves five of these unused. The sixth starts each katakana in Shift-JIS. The
# symbols are letters in Windows-1250, and are not written inside Western words.
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d\x83]|[\xa3\xa5\xb3\xb9\xbc\xbe][a-z\xe0-\xff]|[a-z][\xbf\x9f][a-z]"
)
# What a Western word's last letter and the punctuation after it become, if taken for UTF-8.
_ACCIDENT = re.compile("[\u0250-\u1dff\u2c00-\U0010ffff]")
_CONTROL = re.compile(r"[\x80-\x9f]")
_ASCII = bytes(range(128))


def unmarked_encoding(file: BinaryIO) -> str | None:
    """The encoding of a file with no byte-order mark. The file is left at its start.

    None means that it is in doubt, since a wrong guess would damage the file at the next write.
    """
    sample = b""
    for _ in range(_MOST_CHUNKS):
        chunk = file.read(_CHUNK)
        if not chunk.isascii():
            sample = chunk + file.read(_CHUNK) + file.readline(_CHUNK)
        if sample or not chunk:
            break
    file.seek(0)
    if _is_utf_8(sample):
        return "utf-8"
    lines = (line for line in sample.splitlines(keepends=True) if not line.isascii())
    return _legacy_encoding(b"".join(lines))


def _is_utf_8(sample: bytes) -> bool:
    """A few stray bytes do not make it another encoding."""
    text, _ = codecs.utf_8_decode(sample, "ignore", len(sample) <= _CHUNK)
    high = len(sample.translate(None, _ASCII))
    if len(text.encode().translate(None, _ASCII)) >= 0.9 * high:
        return True
    meant = strays = 0
    for run in _HIGH_RUN.finditer(sample):
        try:
            characters = run[0].decode()
        except UnicodeDecodeError:
            strays += len(run[0])
        else:
            in_word = sample[run.start() - 1 : run.start()].isalpha()
            meant += 0 if in_word and _ACCIDENT.fullmatch(characters) else len(characters)
    return meant >= strays


def _legacy_encoding(lines: bytes) -> str | None:
    """Text in Latin script is taken for Windows-1252, unless something speaks against that."""
    high = len(lines.translate(None, _ASCII))
    latin = sum(map(len, _LATIN_RUN.findall(lines))) >= 0.8 * high
    usual = WESTERN if latin and not _NOT_WESTERN.search(lines) else None
    judged = lines[: lines.find(b"\n", _MOST_JUDGED) + 1 or None]
    return _detect(judged, LATIN if usual else (*LATIN, *OTHERS), usual)


@lru_cache(maxsize=32)
def _detect(data: bytes, candidates: tuple[str, ...], usual: str | None) -> str | None:
    import chardet  # slow to import

    scores: dict[str, float] = {}  # by text, since several encodings may give the same one
    for guess in chardet.detect_all(data, ignore_threshold=True, include_encodings=candidates):
        with suppress(UnicodeError, LookupError):
            if not _CONTROL.search(text := data.decode(guess["encoding"] or "")):
                scores.setdefault(text, guess["confidence"])
    best = max(scores, key=scores.__getitem__, default="")
    score = scores.pop(best, 0.0)
    rival = scores.get(data.decode(usual), 0.0) if usual else max(scores.values(), default=0.0)
    if score < max(LEAST_CONFIDENCE, LEAD * rival):
        return usual
    return next((name for name in candidates if data.decode(name, "replace") == best), usual)
