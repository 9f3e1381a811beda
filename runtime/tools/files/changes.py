"""What a call would do to a file, or has done to it, for an interface to show."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jsonschema_rs

from tickwork.components.events import Question
from tickwork.components.tools import ToolError
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.builtin import builtin_tools
from tickwork.runtime.tools.files.edits import edits_in, written_text
from tickwork.runtime.tools.files.line_diff import DiffLine, diff
from tickwork.runtime.tools.files.notebooks import edited_text
from tickwork.runtime.tools.files.paths import Workspace
from tickwork.runtime.tools.files.textfiles import open_text

FILE_TOOLS = ("edit_file", "write_file")


@dataclass(frozen=True, slots=True)
class FileChange:
    """A file's text before and after a write."""

    path: str  # The path from the workdir, with links resolved.
    old: str | None  # This is None for a new file.
    new: str
    diff: list[DiffLine]


# Each watcher is called in the tool's thread, after every write in this process. No event carries a
# change, since a file's old text may be a secret that the run never read and should not store.
watchers: list[Callable[[ToolContext, FileChange], None]] = []


def report_change(context: ToolContext, path: str, old: str | None, new: str) -> None:
    for watcher in watchers[:]:
        watcher(context, FileChange(path, old, new, list(diff(old or "", new))))


def pending_change(question: Question, workdir: str | None) -> FileChange | None:
    """Read the file, and return the change that a question asks to approve.

    Return None if the question is about anything else, or if the call would fail.
    """
    tool = question.tool or ""
    arguments = question.arguments or {}
    if question.kind != "approval" or tool not in FILE_TOOLS or not workdir:
        return None
    fits = jsonschema_rs.is_valid(builtin_tools()[tool].spec.schema, arguments)
    if not fits or not Path(workdir).is_dir():
        return None  # It is a host's own tool of that name, or the folder is on another machine.
    try:
        space = Workspace(ToolContext(workdir=Path(workdir)))
        old = None
        real = space.resolve(arguments["path"], write=True)
        if real.exists():
            with open_text(real) as file:
                old = file.read(MAX_BYTES + 1)
                if len(old) > MAX_BYTES:
                    return None
        if tool == "write_file":
            new = written_text(old or "", arguments["content"])
        else:
            new = edited_text(real, old or "", edits_in(arguments))[0]
    except (OSError, ToolError):
        return None
    return FileChange(space.name(real), old, new, list(diff(old or "", new)))
