"""The tools that read files, a page of whole lines at a time."""

import io
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

from tickwork.components.jobs import Room
from tickwork.components.stock_text import page_of_lines
from tickwork.components.text import head, size
from tickwork.components.tools import ToolError, ToolOutput
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.files.notebooks import notebook_text
from tickwork.runtime.tools.files.paths import Workspace
from tickwork.runtime.tools.files.reading_media import pdf_text, read_media
from tickwork.runtime.tools.files.textfiles import file_errors, open_text, reference, storable
from tickwork.runtime.tools.files.versions import current_version, versions_after_reading
from tickwork.systems.context.token_budget import even_share

PIECE = 1 << 16
MOST_COUNTED = 1 << 28  # Lines are counted in at most this many characters after a page.
USEFUL_PAGE = 1500  # A part of a file with fewer tokens than this is seldom worth reading.
FEW_PAGES = 3  # Up to this many long files get a page each, however short it must be.
_NO_ROOM = "\n\n[Not read, since one result has no room for more. Read these next: {paths}]"
_LONGEST_NOTE = "\n[Showing lines 1-1000 of 1000000. Continue with read_file and offset=1001.]\n\n"


@dataclass(slots=True)
class _Lines:
    """Consecutive lines of a file."""

    lines: list[str]
    first: int  # The number of the first line.
    total: int  # The number of lines in the whole file.
    counted: bool = True  # If this is false, the file has more than `total` lines.
    cut: bool = False  # Whether the only line was longer than any result may be.

    @property
    def is_whole(self) -> bool:
        return self.first == 1 and len(self.lines) == self.total

    def shorten(self, room: Room, tokens: int) -> None:
        """Keep the lines that cost at most `tokens`, and always the first."""
        if room.cost("".join(self.lines)) > tokens:
            counts = range(2, len(self.lines) + 1)
            more = bisect_right(counts, tokens, key=lambda n: room.cost("".join(self.lines[:n])))
            del self.lines[1 + more :]

    def text(self, how: str = "") -> str:
        """Return the lines, with a note on where they are unless they are the whole file."""
        text = "".join(self.lines)
        last = self.first + len(self.lines) - 1
        if self.cut:
            text += f"\n[Cut at the size limit, in line {last}. Use {how}offset or grep.]"
        if self.is_whole:
            return text
        total = str(self.total) if self.counted else f"more than {self.total}"
        return page_of_lines(text, self.first, last, total, more=last < self.total, how=how)


def read_file(
    context: ToolContext,
    path: str,
    offset: int | None = None,
    limit: int | None = None,
    line_numbers: bool = False,
) -> ToolOutput:
    """Read a page. A line that is too long for one is returned whole, for `recall` to page."""
    space = Workspace(context)
    room = context.room
    real = space.resolve(path)
    with file_errors(path):
        # The version is taken first, so that a change during the read makes it out of date.
        version = current_version(real)
        source: Path | str = notebook_text(real) or real
        media = read_media(real, path)
        if media:
            if not media.attachment.is_pdf or not (offset or limit):
                file = reference(space.name(real), media.attachment.digest)
                files = (media.attachment,)
                return ToolOutput(str(media), file=file, files=files, versions={file.path: version})
            source = pdf_text(media)
        page = _read(source, max(int(offset or 1), 1), limit, _most_bytes(room))
    bare = page.lines[:]
    if line_numbers:
        page.lines = [f"{number}\t{line}" for number, line in enumerate(bare, page.first)]
    if room and room.cost(page.text()) > room.tokens:
        page.shorten(room, room.tokens - room.cost(_LONGEST_NOTE))
    file = reference(space.name(real), "".join(bare[: len(page.lines)]))
    text = page.text() or "[The file is empty.]"
    versions = versions_after_reading(context.seen, file.path, version, whole=page.is_whole)
    return ToolOutput(text, file=file, versions=versions or None)


def read_files(context: ToolContext, paths: list[str]) -> ToolOutput:
    """Read several files, which share the room. If they are too many, read only the first ones."""
    room = context.room or Room(MAX_BYTES, MAX_BYTES)
    paths = list(dict.fromkeys(paths))
    most = min(_most_bytes(room), max(MAX_BYTES // max(len(paths), 1), 1))
    space = Workspace(context)
    pages: dict[str, _Lines] = {}
    errors: dict[str, str] = {}
    versions: dict[str, tuple[str, str]] = {}
    for path in paths:
        try:
            with file_errors(path):
                real = space.resolve(path)
                versions[path] = (storable(space.name(real)), current_version(real))
                pages[path] = _read(notebook_text(real) or real, 1, None, most, longest=most)
        except ToolError as error:
            errors[path] = f"[{error}]"
    left = room.tokens - sum(room.cost(f"{error}\n\n") for error in errors.values())
    costs = {path: room.cost(f"{_section(path, page)}\n\n") for path, page in pages.items()}
    unread = _left_for_later(costs, left - room.cost(_NO_ROOM.format(paths=paths)))
    note = _NO_ROOM.format(paths=", ".join(unread)) if unread else ""
    for path in unread:
        del pages[path], costs[path]
    share = even_share(list(costs.values()), left - (room.cost(note) if note else 0))
    for path, page in pages.items():
        if costs[path] > share:
            tokens = share - room.cost(f"==> {path} <==\n{_LONGEST_NOTE}")
            page.shorten(room, tokens)
            if room.cost("".join(page.lines)) > tokens:
                errors[path] = f"[{path}: No room here. Use read_file.]"
    listed = (path for path in paths if path in errors or path in pages)
    sections = [errors.get(path) or _section(path, pages[path]) for path in listed]
    shown: dict[str, str] = {}
    for path, page in pages.items():
        if path not in errors:
            shown |= versions_after_reading(context.seen, *versions[path], whole=page.is_whole)
    text = "\n\n".join(sections) + note if paths else "No paths given."
    return ToolOutput(text, is_error=not pages, versions=shown or None)


def _left_for_later(costs: dict[str, int], room: int) -> list[str]:
    """Return the files to leave out, so that the others come whole or in pages of a useful size."""
    share = even_share(list(costs.values()), room)
    cut = [cost for cost in costs.values() if cost > share]
    need_pages = all(cost > room for cost in cut)
    if need_pages and (share >= USEFUL_PAGE or len(cut) <= FEW_PAGES):
        return []
    unread = []
    for number, (path, cost) in enumerate(costs.items()):
        # The first file is shown in any case, as a page if need be.
        if cost <= room or not number:
            room -= cost
        else:
            unread.append(path)
    return unread


def read_seed(
    context: ToolContext, paths: list[str] | None = None, pattern: str | None = None
) -> ToolOutput:
    """Read the files that seed a region. A file that does not exist is passed over."""
    space = Workspace(context)
    names = [*(paths or ()), *(space.find(pattern) if pattern else ())]
    sections = []
    skipped = []
    left = MAX_BYTES
    versions: dict[str, str] = {}
    # Files are keyed by their real paths, since CLAUDE.md is often a link to AGENTS.md.
    files: dict[Path, str] = {}
    for name in names:
        real = space.resolve(name)
        if real.exists():
            files.setdefault(real, name)
    for real, name in files.items():
        try:
            with file_errors(name):
                if left <= 0:
                    raise OSError("Not read, because the files before it reached the size limit")
                version = current_version(real)
                sections.append(
                    _section(name, _read(notebook_text(real) or real, 1, None, left, left))
                )
                versions[storable(space.name(real))] = version
                left -= size(sections[-1])
        except ToolError as error:
            skipped.append(f"[{error}]")
    return ToolOutput(
        "\n\n".join(sections),
        warning=f"a seed skipped {len(skipped)} file(s), first {skipped[0]}" if skipped else None,
        versions=versions or None,
    )


def missing_files(context: ToolContext, paths: list[str]) -> list[str]:
    space = Workspace(context)

    def exists(path: str) -> bool:
        try:
            return space.resolve(path).exists()
        except (ToolError, OSError):
            return False

    return [path for path in paths if not exists(path)]


def _most_bytes(room: Room | None) -> int:
    """Return the most bytes that could fit, given that no text has five bytes to the token."""
    return min(room.size, room.tokens * 5, MAX_BYTES) if room else MAX_BYTES


def _section(path: str, page: _Lines) -> str:
    return f"==> {path} <==\n{page.text('read_file and ')}"


def _read(source: Path | str, first: int, limit: int | None, most: int, longest: int = 0) -> _Lines:
    """Read lines of up to `most` bytes in all. The first is always kept, up to `longest` bytes."""
    longest = longest or MAX_BYTES
    page = _Lines([], first, 0)
    with open_text(source) if isinstance(source, Path) else io.StringIO(source) as file:
        last = ""
        while page.total < first - 1 and (piece := file.readline(PIECE)):
            page.total += piece.endswith("\n")
            last = piece
        while len(page.lines) != limit and most >= 0 and (line := file.readline(longest + 1)):
            page.total += line.endswith("\n")
            last = line
            most -= size(line)
            if not page.lines:
                page.lines = [head(line, longest)]
                page.cut = size(line) > longest
            elif most >= 0:
                page.lines.append(line)
        for _ in range(MOST_COUNTED // PIECE):
            piece = file.read(PIECE)
            if not piece:
                break
            page.total += piece.count("\n")
            last = piece
        else:
            page.counted = False
    if last and not last.endswith("\n"):
        page.total += 1
    if first > max(page.total, 1):
        raise OSError(f"Has only {page.total} lines")
    return page
