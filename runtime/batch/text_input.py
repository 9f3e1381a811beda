"""A file that the user hands over, or standard input, however it was saved."""

import codecs
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

from tickwork.runtime.errors import UsageError, os_errors
from tickwork.runtime.tools.files.textfiles import sniff

Warn = Callable[[str], object]


def _fallback(name: str, warn: Warn) -> str:
    """An error handler that reads what is not UTF-8 as Excel and Notepad would have meant it."""
    warnings = [f"{label(name)} is not UTF-8, and is read as Windows-1252"]

    def as_windows(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeDecodeError)
        if warnings:
            warn(warnings.pop())
        return error.object[error.start : error.end].decode("cp1252", "replace"), error.end

    codecs.register_error(handler := f"tickwork {name!a}", as_windows)
    return handler


def _encoding(start: bytes) -> tuple[bytes, str]:
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise OSError("Is a workbook, document or archive; save it as CSV or plain text")
    for zeros, others, encoding in (
        (start[1:200:2], start[0:200:2], "utf-16-le"),
        (start[0:200:2], start[1:200:2], "utf-16-be"),
    ):
        unmarked = start[:2] not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        if unmarked and zeros.count(0) > len(zeros) / 2 and 0 not in others:
            return b"", encoding
    return sniff(start)


def label(name: str) -> str:
    return "standard input" if name == "-" else name


@contextmanager
def opened(name: str, warn: Warn) -> Iterator[TextIO]:
    """A file, a pipe or `-`, as text with `\\n` line ends."""
    with ExitStack() as stack:
        with os_errors(label(name)):
            # Not `sys.stdin` itself: a thread that waits on that would crash the exit.
            source = sys.stdin.fileno() if name == "-" else os.path.expanduser(name)
            file = stack.enter_context(open(source, "rb", closefd=name != "-"))
            start = file.peek(4)
            mark, encoding = _encoding(start)
            file.read(len(mark))
        if not start:  # a terminal reports its end only once
            yield io.StringIO()
            return
        errors = _fallback(name, warn) if encoding == "utf-8" else "replace"
        yield stack.enter_context(io.TextIOWrapper(file, encoding, errors))


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        found = (
            repr(text[error.pos : error.pos + 40].partition("\n")[0])
            if text[error.pos :]
            else "its end"
        )
        place = f"{label(name)}:{error.lineno}"
        raise UsageError(f"{place}: not JSON: {error.msg}, at {found}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{label(name)}: its JSON is too deep, or a number too long") from None
