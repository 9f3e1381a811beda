"""Which paths a search leaves out because git is told to ignore them."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tickwork.runtime.tools.files.textfiles import open_regular

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MOST_BYTES = 1 << 20

# Each item is a folder and the patterns of its file. The innermost folder comes first.
Rules = tuple[tuple[str, "GitIgnoreSpec"], ...]


class Ignored:
    """The rules of the folders that one search visits, and what they made it skip."""

    def __init__(self, workdir: str) -> None:
        self._workdir = workdir
        self._rules: dict[str, Rules] = {}
        self._skipped: set[str] = set()
        self._named: set[str] = set()

    def skips(self, entry: "os.DirEntry[str]") -> bool:
        rules = self._rules_in(os.path.dirname(entry.path))
        skip = bool(rules) and _ignores(rules, entry.path + "/" * entry.is_dir())
        if skip:
            self._skipped.add(entry.path)
        return skip

    def named(self, path: str) -> None:
        """Note that the caller asked for a path, so that no rule hides all that is in it."""
        self._named.add(path)
        if path != self._workdir and _ignores(self._rules_in(path), os.path.join(path, "any")):
            self._rules[path] = ()

    def skipped(self) -> list[str]:
        """Return the paths that were skipped, with those nearest the top first."""
        return sorted(self._skipped - self._named, key=lambda path: (path.count(os.sep), path))

    def _rules_in(self, folder: str) -> Rules:
        if folder not in self._rules:
            above = os.path.dirname(folder)
            inherited = Rules()
            if os.path.lexists(os.path.join(folder, ".git")):
                inherited = _read(folder, ".git/info/exclude")
            elif above != folder and (folder != self._workdir or _in_repository(folder)):
                inherited = self._rules_in(above)
                if _ignores(inherited, f"{folder}/"):  # It is visited only if it was named.
                    inherited = ()
            self._rules[folder] = _read(folder, ".gitignore") + inherited
        return self._rules[folder]


def _in_repository(folder: str) -> bool:
    return any(os.path.lexists(parent / ".git") for parent in Path(folder).parents)


def _read(folder: str, name: str) -> Rules:
    """Read a file of patterns. As in git, a bad line is ignored, and a link is not followed."""
    path = Path(folder, name)
    try:
        if path.is_symlink():
            return ()
        with open_regular(path) as file:
            lines = file.read(MOST_BYTES).decode("utf-8-sig", "replace").splitlines()
    except OSError:
        return ()
    from pathspec import GitIgnoreSpec  # It is slow to import.

    patterns: list[Any] = []  # Their class has another name in each version of pathspec.
    for line in lines:
        with suppress(ValueError, re.error):
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return ((folder.rstrip(os.sep), GitIgnoreSpec(patterns)),)


def _ignores(rules: Rules, path: str) -> bool:
    for folder, spec in rules:
        verdict = spec.check_file(path[len(folder) + 1 :]).include
        if verdict is not None:
            return verdict
    return False
