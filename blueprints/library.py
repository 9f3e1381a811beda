"""Finding a blueprint's file from its path or its name."""

import os
from collections.abc import Iterable
from pathlib import Path

from tickwork.blueprints.errors import BlueprintError, Problem
from tickwork.blueprints.source import unknown

BUNDLED = Path(__file__).with_name("bundled")
MANIFESTS = ("agent.toml", "agent.leviath")


def catalog(folders: Iterable[str | Path] = ()) -> dict[str, Path]:
    """Return each blueprint's file by its name.

    If a name occurs twice, the earlier folder wins. The bundled blueprints come last.
    """
    found: dict[str, Path] = {}
    for folder in (*map(Path, folders), BUNDLED):
        for path in sorted(folder.glob("*")):
            manifest = _manifest(path)
            if manifest:
                found.setdefault(path.name, manifest)
            elif path.suffix == ".toml" and path.name not in MANIFESTS:
                found.setdefault(path.stem, path)
    return found


def find(name: str, folders: Iterable[str | Path] = ()) -> Path:
    """Return the file of the blueprint with this name. The name is never treated as a path."""
    known = catalog(folders)
    if name not in known:
        raise BlueprintError([Problem(unknown("blueprint", name, known))])
    return known[name]


def resolve(name_or_path: str | os.PathLike[str], folders: Iterable[str | Path] = ()) -> Path:
    """Return a blueprint's file from its path or its name. A path that exists wins over a name."""
    path = Path(os.path.expanduser(name_or_path))
    manifest = _manifest(path)
    if manifest:
        return manifest
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    is_name = name_or_path == path.name and path.suffix not in (".toml", ".leviath")
    if is_name and (not os.path.isdir(path) or path.name in catalog(folders)):
        return find(path.name, folders)
    reason = "this folder has no agent.toml" if os.path.isdir(path) else "no such file or folder"
    raise BlueprintError([Problem(reason, file=str(path))])


def _manifest(folder: Path) -> Path | None:
    return next((folder / name for name in MANIFESTS if os.path.isfile(folder / name)), None)
