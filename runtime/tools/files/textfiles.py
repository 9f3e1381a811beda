"""Opening and replacing text files without trusting what a path holds."""

import hashlib
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tickwork.components.entries import FileRef
from tickwork.components.tools import ToolError
from tickwork.runtime.encodings import detect_encoding

# This many bytes decide the encoding. No larger file can be edited, so reads and edits agree.
_SAMPLE = 16 << 20


@contextmanager
def file_errors(name: str) -> Iterator[None]:
    """Report a failed file operation under the name that the model used."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{name}: {error.strerror or error}.") from error


def _refuse_store_files(path: Path) -> None:
    """Refuse the store's files, since closing one would drop SQLite's locks on it."""
    real = os.path.realpath(path)
    folder = os.path.dirname(real)
    is_database = os.path.isdir(real.removesuffix("-wal").removesuffix("-shm") + "-owners")
    is_lock = folder.endswith("-owners") and os.path.isfile(folder.removesuffix("-owners"))
    if is_database or is_lock:
        raise OSError("Is part of Tickwork's run database, which tools may not open")


def open_regular(path: Path) -> io.BufferedReader:
    """Open a file for binary reading. Pipes and devices, which could block, are refused."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise OSError("Is a folder, not a file")
    if not stat.S_ISREG(mode):
        raise OSError("Not a regular file")
    _refuse_store_files(path)
    return path.open("rb")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file in its own encoding. Line ends are kept, and invalid bytes are replaced."""
    with open_regular(path) as file:
        mark, encoding = detect_encoding(file.read(min(path.stat().st_size or _SAMPLE, _SAMPLE)))
        file.seek(len(mark))
        with io.TextIOWrapper(file, encoding, "replace", newline="\n") as text:
            yield text


def replace_file(path: Path, data: bytes) -> None:
    """Write a file atomically, and keep its mode and its owner."""
    _refuse_store_files(path)
    old = path.stat() if path.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError("Not a regular file")
    if old and not os.access(path, os.W_OK):
        raise OSError("Is read-only")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".tickwork-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if old:
                if hasattr(os, "geteuid") and os.geteuid() == 0:
                    os.chown(draft, old.st_uid, old.st_gid)
                draft.chmod(stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def reference(name: str, text: str) -> FileRef:
    """Identify a text that was read from a file or written to it."""
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return FileRef(storable(name), digest[:12])


def storable(name: str) -> str:
    """Replace the bytes of a file's name that are not valid Unicode, which no store accepts."""
    return name.encode(errors="replace").decode()
