"""The tools that list and search files."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tickwork.components.tools import ToolError
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.files.gitignore import Ignored
from tickwork.runtime.tools.files.paths import Workspace
from tickwork.runtime.tools.files.textfiles import file_errors, open_text

if TYPE_CHECKING:
    from regex import Pattern

MAX_NAMES = 2000
MAX_MATCHES = 500
MAX_CONTEXT = 100
MATCH_WIDTH = 300
PIECE = 1 << 16
LINE_SECONDS = 2.0
SEARCH_SECONDS = 60.0


def all_names(context: ToolContext, path: str | None = None) -> list[str]:
    """Return the names in a folder. That of a folder ends with a slash."""
    real = Workspace(context).resolve(path or ".")
    with file_errors(path or "."):
        return sorted(entry.name + "/" * os.path.isdir(entry) for entry in os.scandir(real))


def list_dir(context: ToolContext, path: str | None = None) -> str:
    names = all_names(context, path)
    return _listing(names) or "[The folder is empty.]"


def glob(context: ToolContext, pattern: str, include_ignored: bool = False) -> str:
    space = Workspace(context)
    ignored = None if include_ignored else Ignored(space.root)
    hint = "" if "**" in pattern else " Start the pattern with **/ to look in every folder."
    found = _listing(space.match(pattern, space.root, ignored)) or f"No file matches.{hint}"
    return found + _skipped(space, ignored)


def grep(
    context: ToolContext,
    pattern: str,
    path: str | None = None,
    *,
    glob: str | None = None,
    context_lines: int = 0,
    ignore_case: bool = False,
    names_only: bool = False,
    include_ignored: bool = False,
) -> str:
    space = Workspace(context)
    ignored = None if include_ignored else Ignored(space.root)
    names = _files(space, path or ".", glob, ignored)
    lines = _search(space, names, pattern, context_lines, ignore_case, names_only)
    found = "\n".join(lines)
    nothing = f"No file matches the glob {glob}." if names == [] else "No line matches."
    return (found or nothing) + _skipped(space, ignored)


def all_matches(
    context: ToolContext,
    pattern: str,
    path: str | None = None,
    *,
    glob: str | None = None,
    context_lines: int = 0,
    ignore_case: bool = False,
    names_only: bool = False,
    include_ignored: bool = False,
) -> list[str]:
    """Search as `grep` does, and return every line of the result, uncut."""
    space = Workspace(context)
    names = _files(space, path or ".", glob, None if include_ignored else Ignored(space.root))
    lines = []
    left = MAX_BYTES
    for line in _search(space, names, pattern, context_lines, ignore_case, names_only, whole=True):
        left -= len(line)
        if left < 0:
            raise ToolError(f"The matches are over {MAX_BYTES >> 20} MiB. Narrow the search.")
        lines.append(line)
    return lines


def find_files(context: ToolContext, pattern: str) -> list[str]:
    return Workspace(context).find(pattern)


def _listing(names: list[str]) -> str:
    more = len(names) - MAX_NAMES
    note = [f"[{more} more not shown. Use glob with a narrower pattern.]"] if more > 0 else []
    return "\n".join(names[:MAX_NAMES] + note)


def _skipped(space: Workspace, ignored: Ignored | None) -> str:
    """Return a note on what .gitignore hid from a search, if it hid anything."""
    paths = ignored.skipped() if ignored else []
    if not paths:
        return ""
    names = ", ".join(space.name(path) + "/" * os.path.isdir(path) for path in paths[:5])
    more = f" and {len(paths) - 5} more" if paths[5:] else ""
    return f"\n[Skipped because of .gitignore: {names}{more}. Set include_ignored to look there.]"


def _files(space: Workspace, path: str, glob: str | None, ignored: Ignored | None) -> Iterable[str]:
    start = space.resolve(path)
    if not start.is_dir():
        with file_errors(path), open_text(start):
            return [space.name(start)]
    if glob:
        glob = glob.removeprefix(f"{space.name(start)}/") if "/" in glob else f"**/{glob}"
        return space.match(glob, start, ignored)
    if ignored:
        ignored.named(str(start))
    return space.walk(start, ignored=ignored)


def _search(
    space: Workspace,
    names: Iterable[str],
    pattern: str,
    context_lines: int,
    ignore_case: bool,
    names_only: bool,
    *,
    whole: bool = False,
) -> Iterator[str]:
    """Yield the lines of the result, in the format of the grep command."""
    from tickwork.runtime.tools.files.patterns import compile_pattern  # It is slow to import.

    compiled = compile_pattern(f"(?i){pattern}" if ignore_case else pattern)
    around = min(int(context_lines), MAX_CONTEXT)
    deadline = time.monotonic() + SEARCH_SECONDS
    width = PIECE if whole else MATCH_WIDTH
    matches = 0
    previous = None
    for name in names:
        before = deque[tuple[int, str]](maxlen=around)
        after = 0
        with suppress(OSError), open_text(Path(space.root, name)) as file:
            for number, piece in _pieces(file):
                if time.monotonic() > deadline:
                    stopped = f"Stopped after {SEARCH_SECONDS:.0f} s, in {name}. Narrow the path."
                    if whole:
                        raise ToolError(stopped)
                    yield f"[{stopped}]"
                    return
                line = piece.rstrip("\r\n")
                match = _match(compiled, line, name, number, width)
                if match is not None:
                    matches += 1
                    if matches > MAX_MATCHES and not whole:
                        yield f"[Stopped at {MAX_MATCHES} matches. Narrow the pattern or the path.]"
                        return
                    if names_only:
                        yield name
                        break
                    if around and previous not in (None, (name, number - len(before) - 1)):
                        yield "--"
                    yield from (f"{name}-{at}-{text}" for at, text in before)
                    yield f"{name}:{number}:{match}"
                    before.clear()
                    previous = (name, number)
                    after = around
                elif after:
                    yield f"{name}-{number}-{line[:width]}"
                    previous = (name, number)
                    after -= 1
                elif around:
                    before.append((number, line[:width]))


def _match(pattern: "Pattern[str]", line: str, name: str, number: int, width: int) -> str | None:
    """Return the part of the line around the match, if there is one."""
    try:
        match = pattern.search(line, concurrent=True, timeout=LINE_SECONDS)
    except TimeoutError:
        raise ToolError(
            f"The pattern takes too long on {name}:{number}. Avoid nested repetition."
        ) from None
    if not match:
        return None
    start = max(min(match.start() - 100, len(line) - width), 0)
    return line[start : start + width]


def _pieces(file: TextIO) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers. A long one comes in pieces, so that memory is bounded."""
    number = 1
    while piece := file.readline(PIECE):
        yield number, piece
        if piece.endswith("\n"):
            number += 1
