"""Keeping a write from undoing a change that neither the agent nor its approver has seen."""

import hashlib
from pathlib import Path

from tickwork.components.tools import SeenFiles
from tickwork.runtime.tools.base import MAX_BYTES
from tickwork.runtime.tools.files.textfiles import open_regular, storable

_ADVICE = "Read it again, and make your change to what it holds now"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def current_version(path: Path) -> str:
    """Return a file's version. One that is too large to edit is known by its size and its time."""
    with open_regular(path) as file:
        status = path.stat()
        if status.st_size > MAX_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return _digest(file.read(MAX_BYTES))


def written_version(path: Path, data: bytes) -> str:
    """Return the version of a file that has just been given these bytes."""
    return _digest(data) if len(data) <= MAX_BYTES else current_version(path)


def check_unchanged(seen: SeenFiles, path: Path, name: str) -> None:
    """Raise `OSError` if a file has changed since it was read, or since approval was asked for."""
    if not path.is_file():
        return
    version = (seen.versions or {}).get(storable(name))
    if version:
        if version != current_version(path):
            raise OSError(f"Not written, because it has changed since you last saw it. {_ADVICE}")
    elif seen.asked_at and path.stat().st_ctime > seen.asked_at:
        raise OSError(f"Not written, because it changed while the user was being asked. {_ADVICE}")
