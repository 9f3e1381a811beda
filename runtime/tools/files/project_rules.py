"""Finding the AGENTS.md files that apply to a workdir, or to folders inside it."""

import os
from collections.abc import Iterable
from pathlib import Path

from tickwork.components.tools import ToolError, ToolOutput
from tickwork.runtime.tools.base import ToolContext
from tickwork.runtime.tools.files.paths import SKIPPED, Workspace
from tickwork.runtime.tools.files.textfiles import file_errors, open_text, storable

# These names are fixed, because such files are also read above the workdir.
NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_CHARACTERS = 1_000_000


def read_rules(context: ToolContext, folders: list[str] | None = None) -> ToolOutput:
    """Read the rules in these folders or, by default, from the repository's root to the workdir."""
    space = Workspace(context)
    workdir = Path(space.root)
    above = _above(workdir)
    places = [*above, workdir]
    if folders is not None:  # An installed package's rules are a stranger's, and not the project's.
        places = [workdir / name for name in folders if SKIPPED.isdisjoint(name.split("/"))]
    sections: dict[str, str] = {}
    problems = []
    for path in _existing(places):
        name = storable(os.path.relpath(path, workdir))
        try:
            with file_errors(name), open_text(_confined(space, path, above)) as file:
                text = file.read(MAX_CHARACTERS).strip()
        except ToolError as error:
            problems.append(f"the rules in {name} were skipped: {error}")
            continue
        folder = os.path.dirname(name)
        scope = f" (for the files in {folder}/)" if folders else ""
        # CLAUDE.md is often a link to AGENTS.md, or a copy of it.
        sections.setdefault(f"{folder}\0{text}", f"==> {name}{scope} <==\n{text}")
    return ToolOutput("\n\n".join(sections.values()), warning="; ".join(problems[:5]) or None)


def _above(workdir: Path) -> list[Path]:
    """Return the folders from the repository's root down to the workdir's parent."""
    folders = [workdir, *workdir.parents]
    for index, folder in enumerate(folders):
        if os.path.exists(folder / ".git"):
            return folders[index:0:-1]
    return []


def _existing(folders: Iterable[Path]) -> list[Path]:
    return [folder / name for folder in folders for name in NAMES if os.path.isfile(folder / name)]


def _confined(space: Workspace, path: Path, above: list[Path]) -> Path:
    """Return a file's real path. A link may lead out of the workdir only to another such file."""
    real = Path(os.path.realpath(path))
    if real.name in NAMES and real.parent in above:
        return real
    return space.resolve(str(real))
