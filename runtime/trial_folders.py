"""The folders that trials work in. Each is kept as long as its run, for later checks."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from tickwork.blueprints.errors import TickworkError
from tickwork.runtime.errors import UsageError


def _place(root: Path, run_id: str) -> Path:
    return root / hashlib.sha256(run_id.encode()).hexdigest()[:16]


def root_of(run_id: str, workdir: str) -> Path | None:
    """Return the folder that holds all trials' workdirs, if this one is the run's own."""
    place = Path(workdir).parent
    return place.parent if place == _place(place.parent, run_id) else None


def check(original: Path, hidden: Collection[Path]) -> None:
    """Refuse a folder whose copy would still lead to real files, or to the hidden ones."""
    left_out = [Path(os.path.realpath(path)) for path in hidden]
    for folder, folders, files in os.walk(original):
        folders[:] = [name for name in folders if Path(folder, name) not in left_out]
        for path in (Path(folder, name) for name in (*folders, *files)):
            problem = _leak(path, original, left_out)
            if problem:
                raise UsageError(f"the workdir {original} cannot be copied for a trial: {problem}")


def _leak(path: Path, original: Path, hidden: Collection[Path]) -> str | None:
    name = path.relative_to(original)
    if path.is_symlink() and path.exists() and not path.resolve().is_relative_to(original):
        # A virtual environment links to its interpreter.
        is_program = path.is_file() and os.access(path, os.X_OK)
        return None if is_program else f"the link {name} leads out of it. Replace it with a copy."
    if path.name != ".git":
        return None
    if path.is_file():
        target = Path(path.read_text(errors="replace").removeprefix("gitdir:").strip())
        if target.is_absolute() or not (path.parent / target).resolve().is_relative_to(original):
            return f"{name} refers to a repository that the trials would share. Use a clone."
    for file in hidden:
        if file.is_file() and file.is_relative_to(path.parent) and _is_known_to_git(file):
            return f"git would show the model {file.name}. Keep that file out of this repository."
    return None


def _is_known_to_git(file: Path) -> bool:
    if not shutil.which("git"):
        return False
    questions = (["ls-files"], ["rev-list", "--all", "--max-count=1"])
    commands = (["git", "--literal-pathspecs", *words, "--", file.name] for words in questions)
    return any(subprocess.run(one, cwd=file.parent, capture_output=True).stdout for one in commands)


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
            _mend_links(original, copy)
    except OSError as error:  # A usage error would fail only the row, and count against its score.
        raise TickworkError(f"cannot make a trial's workdir in {root}: {error}") from None
    return copy


def _mend_links(original: Path, copy: Path) -> None:
    """Make the links into the original lead into the copy, and the others to where they did."""
    for link in [path for path in copy.rglob("*") if path.is_symlink()]:
        target = Path(os.path.realpath(original / link.relative_to(copy)))
        if target.is_relative_to(original):
            target = copy / target.relative_to(original)
        if Path(os.path.realpath(link)) != target:
            link.unlink()
            link.symlink_to(target)


def remove(root: Path, run_ids: Iterable[str]) -> None:
    """Delete the folders of those runs that were trials."""
    if root.is_dir():
        for run_id in run_ids:
            shutil.rmtree(_place(root, run_id), ignore_errors=True)
