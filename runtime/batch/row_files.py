"""The `file` column of a batch's row."""

from pathlib import Path
from typing import Any

from tickwork.runtime.media.file import SIGNATURE, File, type_of

# Some of these cannot be sent, and a row that names one should fail and say so.
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"),
    *(".tif", ".tiff", ".bmp", ".heic", ".heif", ".avif"),
)


def files_of(value: Any, folder: Path | None) -> list[File]:
    """Return the files that a cell names. Other text, such as a source file's name, is metadata.

    A relative path starts from the task file's `folder`, or else from the current one.
    """
    files = []
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if isinstance(item, File):
            files.append(item)
        elif isinstance(item, str | Path):
            path = Path(item)
            if folder and _start(folder / item) is not None:
                path = folder / item
            if path.suffix.lower() in SUFFIXES or type_of(_start(path) or b""):
                files.append(File(path))
    return files


def as_metadata(value: Any) -> Any:
    """Return the cell as a run's metadata holds it."""
    if isinstance(value, list | tuple):
        return [as_metadata(item) for item in value]
    if isinstance(value, File):
        return value.name
    return str(value) if isinstance(value, Path) else value


def _start(path: Path) -> bytes | None:
    """Return a file's first bytes, or None if there is no such file to read."""
    try:
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(SIGNATURE)
    except (OSError, ValueError):
        pass
    return None
