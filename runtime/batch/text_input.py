"""A file that the user hands over, or standard input, however it was saved."""

import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

from tickwork.runtime.encodings import detect_encoding
from tickwork.runtime.errors import UsageError, os_errors

Warn = Callable[[str], object]

_SAMPLE = 1 << 22
_OFFICE_FILES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def label(name: str) -> str:
    return "standard input" if name == "-" else name


@contextmanager
def opened(name: str, warn: Warn) -> Iterator[TextIO]:
    """Open a file, a pipe or `-` as text with `\\n` line ends. Pass what is read to `redecoded`."""
    with ExitStack() as stack:
        with os_errors(label(name)):
            # A thread that waited on `sys.stdin` itself would crash the interpreter's exit.
            source = sys.stdin.fileno() if name == "-" else os.path.expanduser(name)
            file = stack.enter_context(open(source, "rb", _SAMPLE, closefd=name != "-"))
            assert isinstance(file, io.BufferedReader)
            start = file.peek()
            if start.startswith(_OFFICE_FILES):
                raise OSError("Is a workbook, document or archive; save it as CSV or plain text")
            mark, encoding = detect_encoding(start)
            file.read(len(mark))
        if not start:  # A terminal reports its end only once.
            yield io.StringIO()
            return
        if not encoding.startswith("utf"):
            warn(f"{label(name)} is not UTF-8, and is read as {encoding}")
        errors = "surrogateescape" if encoding == "utf-8" else "replace"
        yield stack.enter_context(io.TextIOWrapper(file, encoding, errors))


def redecoded(text: str, name: str, warn: Warn) -> str:
    """Decode text again if it is not UTF-8, which the start of a pipe may not have shown."""
    if not _ESCAPED_BYTE.search(text):
        return text
    data = text.encode("utf-8", "surrogateescape")
    _, encoding = detect_encoding(data.replace(b"\0", b""))
    warn(f"a part of {label(name)} is not valid UTF-8, and is read as {encoding}")
    return data.decode(encoding, "replace")


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 40]
        found = repr(rest.partition("\n")[0]) if rest else "its end"
        place = f"{label(name)}:{error.lineno}"
        raise UsageError(f"{place}: not JSON: {error.msg}, at {found}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{label(name)}: its JSON is too deep, or a number too long") from None
