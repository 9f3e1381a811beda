"""The tools that change files."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tickwork.components.tools import ToolOutput
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.files.changes import report_change
from tickwork.runtime.tools.files.characters import line_end
from tickwork.runtime.tools.files.edits import apply_edits, edits_in, listed, new_text
from tickwork.runtime.tools.files.encodings import unmarked_encoding
from tickwork.runtime.tools.files.paths import Workspace
from tickwork.runtime.tools.files.textfiles import (
    detect_encoding,
    file_errors,
    open_regular,
    reference,
    replace_file,
)

# Agents that edit one file at the same time must not undo each other's changes.
_LOCKS = [threading.Lock() for _ in range(64)]


@dataclass(frozen=True, slots=True)
class _Saved:
    """A file as it is on disk. The defaults describe a new one."""

    body: bytes = b""
    mark: bytes = b""
    encoding: str | None = "utf-8"  # None for one that is not recognised

    @classmethod
    def read(cls, path: Path) -> "_Saved":
        """At most one byte more than `MAX_BYTES` is read."""
        with open_regular(path) as file:
            mark, declared = detect_encoding(file.peek())
            encoding = declared if mark else unmarked_encoding(file)
            return cls(file.read(MAX_BYTES + 1 + len(mark))[len(mark) :], mark, encoding)

    @property
    def codec(self) -> str:
        return self.encoding or "utf-8"

    def check(self, new: str) -> None:
        """Refuse text that cannot go into this file without damage."""
        if self.encoding is None and not new.isascii():
            raise OSError(
                "Was not changed. Its encoding could not be recognised, so only ASCII "
                "text is safe to write. Change ASCII parts with edit_file, or have the file "
                "converted to UTF-8 first"
            )
        try:
            new.encode(self.codec)
            if "\ufffd" in new:
                self.body.decode(self.codec)
        except UnicodeEncodeError as error:
            raise OSError(
                f"Was not changed. Its encoding, {self.codec}, has no {new[error.start]!r}. "
                "Do without that character, or have the file converted to UTF-8 first"
            ) from None
        except UnicodeDecodeError:
            raise OSError(
                "Was not changed. Each \ufffd stands for bytes that could not be read, and writing "
                "it would destroy them. Use edit_file on the text around it"
            ) from None


def write_file(context: ToolContext, path: str, content: str) -> ToolOutput:
    space = Workspace(context)
    real = space.resolve(path, write=True)
    old = _Saved()
    with file_errors(path), _LOCKS[hash(real) % len(_LOCKS)]:
        with suppress(OSError):  # it is new, or not text
            old = _Saved.read(real)
        text = old.body.decode(old.codec, "replace")
        content = new_text(text, {"content": content})
        end = line_end(text)
        old.check(content)
        if old.mark:
            content = content.removeprefix("\ufeff")
        data = old.mark + content.encode(old.codec)
        replace_file(real, data)
    name = space.name(real)
    if len(old.body) <= MAX_BYTES:
        report_change(context, name, text or None, content)
    kept = [old.codec] * (old.codec != "utf-8") + ["a byte-order mark"] * bool(old.mark)
    kept += {"\r\n": ["CRLF line ends"], "\r": ["CR line ends"]}.get(end, [])
    note = f" Its format was kept: {', '.join(kept)}." if kept else ""
    message = f"Wrote {len(data)} bytes to {name}.{note}"
    return ToolOutput(message, file=reference(name, content), content=content)


def edit_file(context: ToolContext, path: str, **arguments: Any) -> ToolOutput:
    space = Workspace(context)
    edits = edits_in(arguments)
    real = space.resolve(path, write=True)
    with file_errors(path), _LOCKS[hash(real) % len(_LOCKS)]:
        old = _Saved.read(real)
        if len(old.body) > MAX_BYTES:
            raise OSError(f"Is larger than {MAX_BYTES >> 20} MiB, too large to edit")
        old.check("".join(edit.new_str for edit in edits))
        try:
            text = old.body.decode(old.codec, "surrogateescape")
            if text.encode(old.codec, "surrogateescape") != old.body:  # two codes for one character
                raise OSError(
                    f"Was not changed, because saving it as {old.codec} would alter other bytes. "
                    "Have the file converted to UTF-8 first"
                )
            text, lines = apply_edits(text, edits, known=bool(old.encoding))
            body = text.encode(old.codec, "surrogateescape")
        except UnicodeError:
            raise OSError(f"Was not changed, because it is not valid {old.codec}") from None
        replace_file(real, old.mark + body)
    name = space.name(real)
    content = body.decode(old.codec, "replace")
    report_change(context, name, old.body.decode(old.codec, "replace"), content)
    count = f" in {len(lines)} places," if len(lines) > 1 else ""
    message = f"Edited {name}{count} at {listed(lines)}."
    return ToolOutput(message, file=reference(name, content), content=content)
