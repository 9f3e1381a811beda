"""The tools that change files."""

import re
import threading

from tickwork.components.text import clean
from tickwork.components.tools import ToolError, ToolOutput
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.paths import Workspace
from tickwork.runtime.tools.textfiles import naming, open_regular, reference, replace_file, sniff

# Agents that edit one file at the same time must not undo each other's changes.
_LOCKS = [threading.Lock() for _ in range(64)]


def write_file(context: ToolContext, path: str, content: str) -> ToolOutput:
    space = Workspace(context)
    real, content = space.resolve(path, write=True), clean(content)
    data, name = content.encode(), space.name(real)
    with naming(path), _LOCKS[hash(real) % len(_LOCKS)]:
        replace_file(real, data)
    message = f"Wrote {len(data)} bytes to {name}."
    return ToolOutput(message, file=reference(name, content), content=content)


def edit_file(context: ToolContext, path: str, old_str: str, new_str: str) -> ToolOutput:
    space = Workspace(context)
    real = space.resolve(path, write=True)
    with naming(path), _LOCKS[hash(real) % len(_LOCKS)]:
        with open_regular(real) as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise OSError(f"Is larger than {MAX_BYTES >> 20} MiB, too large to edit")
        mark, declared = sniff(data)
        body = data[len(mark) :]
        encoding = declared if mark else _guess_encoding(body)
        text, line = _substitute(body.decode(encoding, "surrogateescape"), old_str, clean(new_str))
        try:
            body = text.encode(encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise OSError(f"Is not UTF-8, and its encoding has no {character!r}") from None
        replace_file(real, mark + body)
    name, content = space.name(real), body.decode(declared, "replace")
    message = f"Edited {name} at line {line}."
    return ToolOutput(message, file=reference(name, content), content=content)


def _guess_encoding(data: bytes) -> str:
    """Latin-1 where there are high bytes and none of them form a UTF-8 character."""
    return "latin-1" if not data.isascii() and data.decode(errors="ignore").isascii() else "utf-8"


def _substitute(text: str, old: str, new: str) -> tuple[str, int]:
    """The new text, and the line of the change. Either line ending matches the other."""
    if not old:
        raise ToolError("old_str is empty. To create or replace a whole file, use write_file.")
    if old == new:
        raise ToolError("old_str and new_str are the same, so there is nothing to change.")
    plain, old = text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    start = plain.find(old)
    if start < 0:
        hint = " Leave out the \ufffd, which stands for invalid bytes." if "\ufffd" in old else ""
        raise ToolError(f"old_str is not in the file. Copy it exactly, white space included.{hint}")
    if plain.find(old, start + 1) >= 0:
        raise ToolError(
            f"old_str is in the file {max(plain.count(old), 2)} times. "
            "Add the lines around it until it matches once."
        )
    line, end = plain.count("\n", 0, start) + 1, start + len(old)
    for pair in re.finditer("\r\n", text):  # from places in `plain` to places in `text`
        if pair.start() >= end:
            break
        start, end = start + (pair.start() < start), end + 1
    ending = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
    return text[:start] + new.replace("\r\n", "\n").replace("\n", ending) + text[end:], line
