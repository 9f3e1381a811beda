"""The file tools as a script calls them. A result is whole or an error, and never has a note."""

import io
from itertools import islice
from pathlib import Path

import msgspec

from tickwork.components.text import size
from tickwork.components.tools import ToolError, ToolOutput
from tickwork.runtime.tools.base import MAX_BYTES, ToolContext
from tickwork.runtime.tools.files.gitignore import Ignored
from tickwork.runtime.tools.files.paths import Workspace
from tickwork.runtime.tools.files.reading_media import pdf_text, read_media
from tickwork.runtime.tools.files.searching import all_matches, all_names
from tickwork.runtime.tools.files.textfiles import file_errors, open_text, reference
from tickwork.runtime.tools.files.versions import current_version, versions_after_reading

grep = all_matches
list_dir = all_names


def read_file(
    context: ToolContext,
    path: str,
    offset: int | None = None,
    limit: int | None = None,
    line_numbers: bool = False,
) -> ToolOutput:
    """Read a file or some of its lines. Past the last line the text is empty, which ends a loop."""
    space = Workspace(context)
    real = space.resolve(path)
    first = max(int(offset or 1), 1)
    with file_errors(path):
        version = current_version(real)
        text = _read(real, path, first, limit)
    file = reference(space.name(real), text)
    whole = first == 1 and limit is None
    versions = versions_after_reading(context.seen, file.path, version, whole=whole)
    if line_numbers:
        lines = enumerate(io.StringIO(text, newline="\n"), first)
        text = "".join(f"{number}\t{line}" for number, line in lines)
    return ToolOutput(text, file=file, versions=versions or None)


def read_files(context: ToolContext, paths: list[str]) -> ToolOutput:
    texts = {}
    versions: dict[str, str] = {}
    left = MAX_BYTES
    for path in dict.fromkeys(paths):
        output = read_file(context, path)
        texts[path] = output.text
        versions |= output.versions or {}
        left -= size(output.text)
        if left < 0:
            raise ToolError(f"The files are over {MAX_BYTES >> 20} MiB in all. Read them singly.")
    return ToolOutput(msgspec.json.encode(texts).decode(), versions=versions or None, is_data=True)


def glob(context: ToolContext, pattern: str, include_ignored: bool = False) -> list[str]:
    space = Workspace(context)
    return space.match(pattern, space.root, None if include_ignored else Ignored(space.root))


def _read(real: Path, name: str, first: int, limit: int | None) -> str:
    media = read_media(real, name)
    if media and not media.attachment.is_pdf:
        raise OSError("Is an image, which a script cannot read. Call read_file yourself to see it")
    lines: list[str] = []
    left = MAX_BYTES
    with io.StringIO(pdf_text(media)) if media else open_text(real) as file:
        # A line that is longer than the limit comes in pieces, so that memory is bounded.
        pieces = iter(lambda: file.readline(MAX_BYTES + 1), "")
        line_ends = (piece for piece in pieces if piece.endswith("\n"))
        for _ in islice(line_ends, first - 1):
            pass
        for line in islice(pieces, limit and int(limit)):
            left -= size(line)
            if left < 0:
                raise OSError(
                    f"Only {len(lines)} lines from line {first} fit in the {MAX_BYTES >> 20} MiB "
                    "that a script gets at a time. Read parts with offset and limit, until a part "
                    "is empty"
                )
            lines.append(line)
    return "".join(lines)
