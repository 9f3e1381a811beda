"""Keeping a write from undoing a change that neither the agent nor its approver has seen."""

import hashlib
from pathlib import Path

from tickwork.components.tools import SeenFiles
from tickwork.runtime.tools.base import MAX_BYTES
from tickwork.runtime.tools.files.textfiles import open_regular, storable


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def current_version(path: Path) -> str:
    """Return a file's version. One that is too large to edit is known by its size and its time."""
    with open_regular(path) as file:
        status = path.stat()
        if status.st_size > MAX_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return _digest(file.read(MAX_BYTES))


def version_with(path: Path, data: bytes) -> str:
    """Return the version of a file whose bytes have just been read or written."""
    return _digest(data) if len(data) <= MAX_BYTES else current_version(path)


def is_out_of_date(seen: SeenFiles, name: str, version: str) -> bool:
    """Whether the agent has seen this file, and as another version than this one."""
    return (seen.versions or {}).get(storable(name), version) != version


def versions_after_reading(
    seen: SeenFiles, name: str, version: str, *, whole: bool
) -> dict[str, str]:
    """Return what a read adds to the versions seen. A part of a file may not show its change."""
    if whole or not is_out_of_date(seen, name, version):
        return {storable(name): version}
    return {}


def check_unchanged_since_read(seen: SeenFiles, path: Path, name: str) -> None:
    """Raise `OSError` if the agent has seen an earlier version of the file, and not this one."""
    if path.is_file() and is_out_of_date(seen, name, current_version(path)):
        raise OSError(
            "Not written, because it has changed since you last saw it. Read it again, all of it, "
            "and keep that change; or use edit_file, which leaves the rest of the file alone"
        )


def check_unchanged_since_asked(seen: SeenFiles, path: Path, name: str) -> None:
    """Raise `OSError` if the file is not the one whose diff the approver was shown."""
    if not (seen.asked_at and path.is_file() and path.stat().st_ctime > seen.asked_at):
        return
    if (seen.versions or {}).get(storable(name)) != current_version(path):
        raise OSError(
            "Not written, because it changed while the user was being asked. Read it again, and "
            "make your change to what it holds now"
        )
