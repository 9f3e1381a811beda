"""Read a log file as text, whether or not it is compressed, a block of lines at a time."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from tickwork import detect_encoding

BLOCK = 1 << 20
SAMPLE = 4096
# Each kind of compressed file is known by its first bytes.
UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
# Reading a damaged file raises one of these.
DAMAGED = (EOFError, OSError, lzma.LZMAError, zlib.error)


def open_text(file: io.BufferedReader) -> io.TextIOWrapper | None:
    """Return a log's text, or None if the file is binary."""
    stream = _unpacked(file)
    start = _end_of_hole(stream)
    stream.seek(start)
    sample = stream.read(SAMPLE)
    try:
        mark, encoding = detect_encoding(sample)
    except OSError:
        if not _has_only_stray_zeros(sample):
            return None
        mark, encoding = detect_encoding(sample.replace(b"\0", b""))
    stream.seek(start + len(mark))
    return io.TextIOWrapper(stream, encoding, "replace")


def blocks(text: io.TextIOWrapper, line_width: int) -> Iterator[bytes]:
    """Yield whole lines, with a line break at each end. A very long line loses its tail."""
    while block := text.read(BLOCK):
        if not block.endswith("\n"):
            rest = text.readline(line_width)
            block += rest
            while rest and not rest.endswith("\n"):
                rest = text.readline(BLOCK)
        lines = block.removesuffix("\n").replace("\0", "")
        yield f"\n{lines}\n".encode()


def _unpacked(file: io.BufferedReader) -> BinaryIO:
    start = file.peek(8)
    for magic, unpack in UNPACKERS.items():
        if start.startswith(magic):
            stream: BinaryIO = unpack(file)
            return stream
    return file


def _end_of_hole(stream: BinaryIO) -> int:
    """Return where the text begins. A log that was truncated while in use starts with zeros."""
    zeros = 0
    while chunk := stream.read(SAMPLE):
        rest = chunk.lstrip(b"\0")
        zeros += len(chunk) - len(rest)
        if rest:
            break
    # A few zeros are no hole, but a part of the first character in UTF-16 or UTF-32.
    return zeros if zeros >= SAMPLE else 0


def _has_only_stray_zeros(sample: bytes) -> bool:
    """A crash leaves zeros in a log, but no other control codes, and fewer runs than lines."""
    runs = len(re.findall(rb"\0+", sample))
    return runs <= sample.count(b"\n") and not re.search(rb"[\1-\6]", sample)
