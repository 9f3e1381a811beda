"""The folders that trials work in. Each is kept as long as its run, for checks and forks."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from tickwork.blueprints.errors import TickworkError


def _place(root: Path, run_id: str) -> Path:
    return root / hashlib.sha256(run_id.encode()).hexdigest()[:16]


def make(root: Path, run_id: str, original: Path | None, hidden: Collection[Path]) -> Path:
    """Return a new folder, which is empty or else a copy of the original without `hidden`."""
    left_out = {os.path.realpath(path) for path in (root, *hidden)}

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.realpath(Path(folder, name)) in left_out]

    try:
        place = _place(root, run_id)
        place.mkdir(parents=True, exist_ok=True)
        # Another process that shares the batch may be making a folder for the same run.
        copy = Path(tempfile.mkdtemp(prefix="", dir=place))
        if original:
            shutil.copytree(original, copy, symlinks=True, ignore=ignored, dirs_exist_ok=True)
            _keep_links_inside(original, copy)
    except OSError as error:  # A usage error would fail only the row, and count against its score.
        raise TickworkError(f"cannot make a trial's workdir in {root}: {error}") from None
    return copy


def _keep_links_inside(original: Path, copy: Path) -> None:
    """Make each link that leads into the original lead into the copy, so no trial changes that."""
    for link in (path for path in copy.rglob("*") if path.is_symlink()):
        target = Path(os.path.realpath(link))
        if target.is_relative_to(original) and not target.is_relative_to(copy.resolve()):
            link.unlink()
            link.symlink_to(copy / target.relative_to(original))


def remove(root: Path, run_ids: Iterable[str]) -> None:
    """Delete the folders of those runs that were trials."""
    if root.is_dir():
        for run_id in run_ids:
            shutil.rmtree(_place(root, run_id), ignore_errors=True)
