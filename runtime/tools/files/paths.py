"""Which paths a run may touch, and finding files among them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from tickwork.components.tools import ToolError
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.files.characters import as_typed
from tickwork.runtime.tools.files.gitignore import Ignored

# Folders that `**` does not enter. A pattern that names one still does.
SKIPPED = frozenset(
    {".git", ".hg", ".svn", ".venv", ".tox", "node_modules", "__pycache__"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
MAX_ALTERNATIVES = 256


def granted_paths(
    requested: Iterable[str], allowed: Iterable[str], workdir: Path | None = None
) -> tuple[str, ...]:
    """Return the real paths that a blueprint asks for and that the user also grants.

    If one path is inside the other, the inner one applies. Relative entries start at the workdir,
    and are ignored if there is none.
    """

    def roots(entries: Iterable[str]) -> list[str]:
        paths = (os.path.expanduser(entry.removesuffix("/**")) for entry in entries if entry)
        joined = (os.path.join(workdir or "", path) for path in paths if "\0" not in path)
        return [os.path.realpath(path) for path in joined if os.path.isabs(path)]

    grants = roots(allowed)
    pairs = (sorted((want, grant), key=len) for want in roots(requested) for grant in grants)
    return tuple(dict.fromkeys(inner for outer, inner in pairs if _within(inner, outer)))


def _within(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip(os.sep) + os.sep)


class Workspace:
    """A run's workdir and granted read paths. Every check is made on resolved links."""

    def __init__(self, context: ToolContext) -> None:
        if context.workdir is None:
            raise ToolError("This run has no working directory.")
        self.root = os.path.realpath(context.workdir)
        self._readable = (self.root, *context.read_paths)

    def resolve(self, path: str, *, write: bool = False) -> Path:
        """Return the real path, or raise a `ToolError` if the run may not go there.

        A name that does not exist stands for one beside it that looks the same, if there is one.
        """
        real = self._confine(path, write=write)
        twin = _lookalike(real)
        return real if twin == real else self._confine(str(twin), write=write)

    def _confine(self, path: str, *, write: bool) -> Path:
        real = self._real(path)
        roots = (self.root,) if write else self._readable
        if any(_within(real, root) for root in roots):
            return Path(real)
        raise ToolError(f"{path} is outside the working directory, {self.root}.")

    def name(self, path: Path | str) -> str:
        """Return an absolute path as the model should write it."""
        text = str(path)
        if _within(text, self.root):
            return text[len(self.root) :].lstrip(os.sep).replace(os.sep, "/") or "."
        return text

    def find(self, pattern: str) -> list[str]:
        """Return the sorted names of the regular files that match a glob pattern."""
        return self.match(pattern, self.root, None)

    def match(self, pattern: str, start: Path | str, ignored: Ignored | None) -> list[str]:
        """Do as `find` does from `start`, but skip ignored paths that the pattern does not name."""
        patterns = list(islice(_expand_braces(pattern), MAX_ALTERNATIVES + 1))
        if len(patterns) > MAX_ALTERNATIVES:
            raise ToolError(f"The pattern has more than {MAX_ALTERNATIVES} alternatives.")
        found: set[str] = set()
        for each in patterns:
            parts = Path(each).parts
            wild = (index for index, part in enumerate(parts) if re.search(r"[*?[]", part))
            fixed = next(wild, max(len(parts) - 1, 0))
            typed = Path(*parts[:fixed])
            folder = self.resolve(str(typed if parts[:1] == ("~",) else start / typed))
            if ignored:
                ignored.named(str(folder))
            found.update(self.walk(folder, parts[fixed:], ignored))
        return sorted(found)

    def walk(
        self, folder: Path | str, parts: tuple[str, ...] = ("**",), ignored: Ignored | None = None
    ) -> Iterator[str]:
        """Yield the files below a folder that match a pattern's parts. `**` follows no link."""
        if not parts:
            return
        part = parts[0]
        rest = parts[1:]
        if part == "**" and rest[:1] == ("**",):
            yield from self.walk(folder, rest, ignored)
            return
        if part == "**":
            yield from self.walk(folder, rest or ("*",), ignored)
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError):
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        for entry in entries:
            with suppress(OSError, ToolError):
                if part == "**":
                    enters = entry.is_dir(follow_symlinks=False) and entry.name not in SKIPPED
                    if enters and not (ignored and ignored.skips(entry)):
                        yield from self.walk(entry.path, parts, ignored)
                elif _matches(entry.name, part) and (entry.is_dir() if rest else entry.is_file()):
                    if entry.is_symlink():
                        self.resolve(entry.path)
                    if ignored and entry.name == part:
                        ignored.named(entry.path)
                    elif ignored and ignored.skips(entry):
                        continue
                    if rest:
                        yield from self.walk(entry.path, rest, ignored)
                    else:
                        yield self.name(entry.path)

    def _real(self, path: str) -> str:
        if "\0" in path:
            raise ToolError("A path cannot hold a null character.")
        expanded = os.path.expanduser(path) if path.startswith("~/") else path
        # After a loop of links, `realpath` leaves the rest of the path unresolved.
        real = os.path.realpath(os.path.join(self.root, expanded))
        if os.path.realpath(real) != real:
            raise ToolError(f"{path} leads through a loop of symbolic links.")
        return real


def _matches(name: str, part: str) -> bool:
    return name == part or fnmatchcase(name, part) or fnmatchcase(as_typed(name), as_typed(part))


def _lookalike(path: Path) -> Path:
    """Replace each missing part of a path with the name that looks like it, if just one does."""
    if os.path.lexists(path):
        return path
    found = Path(path.anchor)
    for index, part in enumerate(path.parts[1:], 1):
        twins = [part]
        if not os.path.lexists(found / part):
            twins = []
            with suppress(OSError):
                twins = [name for name in os.listdir(found) if as_typed(name) == as_typed(part)]
        if len(twins) != 1:
            return found.joinpath(*path.parts[index:])
        found /= twins[0]
    return found


def _expand_braces(pattern: str) -> Iterator[str]:
    group = re.search(r"\{([^{},]*,[^{}]*)\}", pattern)
    if group:
        for choice in group[1].split(","):
            yield from _expand_braces(pattern[: group.start()] + choice + pattern[group.end() :])
    else:
        yield pattern
