"""Measuring and cutting text."""

import string

ENTRY_OVERHEAD = 4  # An entry's role markers and separators take this many tokens.
_PROSE = (string.ascii_letters + " ").encode()


def estimate(text: str) -> int:
    """Guess a text's tokens. Digits, punctuation and other scripts are denser than prose."""
    if not text:
        return 1
    data = text.encode("utf-8", "replace")
    dense = data.translate(None, _PROSE)
    foreign = 0 if dense.isascii() else len(dense) - len(dense.decode("ascii", "ignore"))
    return int((len(data) - len(dense)) / 4.4 + (len(dense) - foreign) * 0.7 + foreign / 2.8) + 1


def clean(text: str) -> str:
    """Replace lone surrogates, which neither a provider nor the store accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def size(text: str) -> int:
    """Return the length in UTF-8 bytes."""
    return len(text) if text.isascii() else len(text.encode())


def head(text: str, limit: int) -> str:
    """Return at most `limit` bytes from the start, cut between characters."""
    return text[:limit].encode()[:limit].decode(errors="ignore")


def tail(text: str, limit: int) -> str:
    """Return at most `limit` bytes from the end, cut between characters."""
    return text[-limit:].encode()[-limit:].decode(errors="ignore") if limit > 0 else ""
