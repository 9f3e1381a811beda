"""`@path` in a message, which attaches that file."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tickwork.runtime.cli import files
from tickwork.runtime.cli.terminal import Styled, line, styled
from tickwork.runtime.errors import UsageError, os_errors
from tickwork.runtime.media.file import SIGNATURE, File, type_of

MAX_TEXT_BYTES = 1 << 20
_MENTION = re.compile(r'(?<![^\s(\[])@(?:"([^"\n]+)"|(\S+))')
_BEING_TYPED = re.compile(r'(?<![^\s(\[])@(?:"([^"\n]*)|([^\s"]*))\Z')
_PUNCTUATION = ".,;:?!)]'"


class Message(NamedTuple):
    """What was typed, with its text files after it and its images and PDFs beside it."""

    text: str
    files: list[File]
    attached: list[str]  # These are the names of all those files.

    def receipt(self) -> list[Styled]:
        return [styled(f"  attached {line(name)}", dim=True) for name in self.attached]


def with_files(text: str, folder: Path, pasted: Iterable[str]) -> Message:
    """Read the files that a text mentions. Any other `@word`, such as a decorator, stays text.

    So does a mention that was pasted, as in `curl -d @secrets.json`, which nobody meant to attach.
    """
    unmeant = {path for piece in pasted for path, _ in _mentioned(piece, folder)}
    parts = [text]
    media = []
    found = {path: name for path, name in _mentioned(text, folder) if path not in unmeant}
    for path, name in found.items():
        with os_errors(f"cannot attach {name}"), path.open("rb") as file:
            is_media = type_of(file.read(SIGNATURE))
        if is_media:
            media.append(File(path))
        else:
            parts.append(f"The contents of {name}:\n{_fenced(_text_of(path, name))}")
    return Message("\n\n".join(parts), media, list(found.values()))


def _mentioned(text: str, folder: Path) -> Iterator[tuple[Path, str]]:
    for quoted, bare in _MENTION.findall(text):
        for name in (quoted,) if quoted else (bare, bare.rstrip(_PUNCTUATION)):
            path = folder / os.path.expanduser(name)
            if os.path.isfile(path):
                yield path, name
                break


def _text_of(path: Path, name: str) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UsageError(f"{name} is over 1 MiB. Leave out the @, so that the agent reads it.")
    text = files.read(str(path))
    if "\0" in text:
        raise UsageError(f"cannot attach {name}: it is not text, an image or a PDF")
    return text


def _fenced(text: str) -> str:
    """Return the text in a code block that nothing in it can end."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return "\n".join([fence, text.removesuffix("\n"), fence])


def completions(before_cursor: str, folder: Path) -> Iterator[tuple[str, int, str]]:
    """Yield each mention that completes the text, how many characters it replaces, and its name."""
    begun = _BEING_TYPED.search(before_cursor)
    if not begun:
        return
    parent, slash, start = (begun[1] or begun[2] or "").rpartition("/")
    directory = folder / os.path.expanduser(parent + slash)
    with suppress(OSError, ValueError):
        for name in sorted(os.listdir(directory)):
            if name.startswith(start) and name.isprintable() and (start or name[0] != "."):
                is_folder = os.path.isdir(directory / name)
                shown = f"{name}/" if is_folder else name
                path = parent + slash + shown
                if " " in path or begun[1] is not None:
                    path = f'"{path}' if is_folder else f'"{path}"'
                yield f"@{path}", len(begun[0]), shown
