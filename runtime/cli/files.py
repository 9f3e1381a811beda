"""Text that the user hands over in a file or on standard input, however it was saved."""

import codecs
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

from tickwork.runtime.cli.terminal import note
from tickwork.runtime.errors import UsageError
from tickwork.runtime.tools.textfiles import sniff

MAX_TEXT = 64 << 20  # characters


def _fallback(name: str) -> str:
    """An error handler that reads what is not UTF-8 as Excel and Notepad would have meant it."""
    warnings = [f"warning: {label(name)} is not UTF-8, and is read as Windows-1252"]

    def as_windows(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeDecodeError)
        if warnings:
            note(warnings.pop(), fg="yellow")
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
def opened(name: str) -> Iterator[TextIO]:
    """A file, a pipe or `-`, as text with `\\n` line ends."""
    with ExitStack() as stack:
        try:
            # Not `sys.stdin` itself: a thread that waits on that would crash the exit.
            source = sys.stdin.fileno() if name == "-" else os.path.expanduser(name)
            file = stack.enter_context(open(source, "rb", closefd=name != "-"))
            start = file.peek(4)
            mark, encoding = _encoding(start)
            file.read(len(mark))
        except OSError as error:
            raise UsageError(f"{label(name)}: {error.strerror or error}") from None
        if not start:  # a terminal reports its end only once
            yield io.StringIO()
            return
        errors = _fallback(name) if encoding == "utf-8" else "replace"
        yield stack.enter_context(io.TextIOWrapper(file, encoding, errors))


def read(name: str) -> str:
    with opened(name) as file:
        text = file.read(MAX_TEXT + 1)
    if len(text) > MAX_TEXT:
        raise UsageError(
            f"{label(name)} is larger than {MAX_TEXT >> 20} MiB. Let the agent read it as a file."
        )
    return text.lstrip("\ufeff")


def text_of(value: str) -> str:
    """An argument's text: `@FILE` is read, `-` is standard input, and `@@` stands for one `@`."""
    if value.startswith("@@"):
        return value[1:]
    if value != "-" and not value.startswith("@"):
        return value
    try:
        return read(value.removeprefix("@")).rstrip("\n")
    except UsageError as error:
        advice = ". For text that starts with @, write @@." if " " in value else ""
        raise UsageError(f"{error}{advice}") from None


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
