"""The tools that change files."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tickwork.components.tools import ToolOutput
from tickwork.runtime.encodings import detect_encoding
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.files.changes import report_change
from tickwork.runtime.tools.files.characters import line_end
from tickwork.runtime.tools.files.edits import Edit, edits_in, written_text
from tickwork.runtime.tools.files.notebooks import check_stays_a_notebook, edited_text
from tickwork.runtime.tools.files.paths import Workspace
from tickwork.runtime.tools.files.textfiles import (
    file_errors,
    open_regular,
    reference,
    replace_file,
)
from tickwork.runtime.tools.files.versions import (
    check_unchanged_since_asked,
    check_unchanged_since_read,
    is_out_of_date,
    version_with,
)

# Agents that edit one file at the same time must not undo each other's changes.
_LOCKS = [threading.Lock() for _ in range(64)]


@dataclass(frozen=True, slots=True)
class _Saved:
    """A text file as it is on disk. The defaults describe a new one."""

    body: bytes = b""
    mark: bytes = b""
    encoding: str = "utf-8"

    @classmethod
    def read(cls, path: Path) -> "_Saved":
        """Read a file, or enough of it to show that it is larger than `MAX_BYTES`."""
        with open_regular(path) as file:
            data = file.read(MAX_BYTES + 5)
        mark, encoding = detect_encoding(data)
        return cls(data[len(mark) :], mark, encoding)

    def check(self, new: str) -> None:
        """Refuse text that cannot go into this file without damage."""
        try:
            new.encode(self.encoding)
            if "\ufffd" in new:
                self.body.decode(self.encoding)
        except UnicodeEncodeError as error:
            raise OSError(
                f"Was not changed. Its encoding, {self.encoding}, has no {new[error.start]!r}. "
                "Do without that character, or have the file converted to UTF-8 first"
            ) from None
        except UnicodeDecodeError:
            raise OSError(
                "Was not changed. Each \ufffd stands for bytes that could not be read, and writing "
                "it would destroy them. Use edit_file on the text around it"
            ) from None

    def edited(self, path: Path, edits: list[Edit]) -> tuple[bytes, str]:
        """Return the body with the edits made and no other byte changed, and where they are."""
        encoding = self.encoding
        try:
            text = self.body.decode(encoding, "surrogateescape")
            # Some encodings have two codes for one character, and write only one of them.
            if text.encode(encoding, "surrogateescape") != self.body:
                raise OSError(
                    f"Was not changed, because saving it as {encoding} would alter other bytes. "
                    "Have the file converted to UTF-8 first"
                )
            text, where = edited_text(path, text, edits)
            return text.encode(encoding, "surrogateescape"), where
        except UnicodeError:
            raise OSError(f"Was not changed, because it is not valid {encoding}") from None


def write_file(context: ToolContext, path: str, content: str) -> ToolOutput:
    space = Workspace(context)
    real = space.resolve(path, write=True)
    name = space.name(real)
    old = _Saved()
    with file_errors(path), _LOCKS[hash(real) % len(_LOCKS)]:
        check_unchanged_since_asked(context.seen, real, name)
        check_unchanged_since_read(context.seen, real, name)
        with suppress(OSError):  # The file is new, or is not text.
            old = _Saved.read(real)
        text = old.body.decode(old.encoding, "replace")
        content = written_text(text, content)
        check_stays_a_notebook(real, text, content)
        old.check(content)
        if old.mark:
            content = content.removeprefix("\ufeff")
        data = old.mark + content.encode(old.encoding)
        replace_file(real, data)
        version = version_with(real, data)
    if len(old.body) <= MAX_BYTES:
        report_change(context, name, text or None, content)
    message = f"Wrote {len(data)} bytes to {name}.{_format_note(old, text)}"
    file = reference(name, content)
    return ToolOutput(message, file=file, content=content, versions={file.path: version})


def edit_file(context: ToolContext, path: str, **arguments: Any) -> ToolOutput:
    space = Workspace(context)
    edits = edits_in(arguments)
    real = space.resolve(path, write=True)
    name = space.name(real)
    with file_errors(path), _LOCKS[hash(real) % len(_LOCKS)]:
        check_unchanged_since_asked(context.seen, real, name)
        old = _Saved.read(real)
        found = version_with(real, old.mark + old.body)
        has_unseen_change = is_out_of_date(context.seen, name, found)
        if len(old.body) > MAX_BYTES:
            raise OSError(f"Is larger than {MAX_BYTES >> 20} MiB, too large to edit")
        old.check("".join(edit.new_str for edit in edits))
        body, where = old.edited(real, edits)
        replace_file(real, old.mark + body)
        version = version_with(real, old.mark + body)
    content = body.decode(old.encoding, "replace")
    report_change(context, name, old.body.decode(old.encoding, "replace"), content)
    message = f"Edited {name} {where}."
    file = reference(name, content)
    if has_unseen_change:
        # The edit kept that change, and the version stays out of date so that no write undoes it.
        message += " The file also has other changes since you last read it."
        return ToolOutput(message, file=file, content=content)
    return ToolOutput(message, file=file, content=content, versions={file.path: version})


def _format_note(old: _Saved, text: str) -> str:
    """Tell the model how a file was saved, if that is not as UTF-8 with LF line ends."""
    kept = []
    if old.encoding != "utf-8":
        kept.append(old.encoding)
    if old.mark:
        kept.append("a byte-order mark")
    end = line_end(text)
    if end != "\n":
        kept.append("CRLF line ends" if end == "\r\n" else "CR line ends")
    return f" Its format was kept: {', '.join(kept)}." if kept else ""
