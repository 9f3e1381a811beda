"""The blueprints that a run may use, fixed when it starts and stored with it."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.library import catalog
from tickwork.blueprints.source import unknown


class Stored(msgspec.Struct, frozen=True):
    toml: str
    folder: str | None
    description: str = ""


def digest_of(document: bytes) -> str:
    return hashlib.sha256(document).hexdigest()[:24]


class Sources(msgspec.Struct):
    document: bytes
    digest: str
    stored: dict[str, Stored]
    loaded: dict[str, Blueprint] = {}

    @classmethod
    def read(cls, document: bytes) -> "Sources":
        stored = msgspec.json.decode(document, type=dict[str, Stored])
        return cls(document, digest_of(document), stored)

    @classmethod
    def gather(cls, root: Blueprint, folders: Iterable[Path]) -> "Sources":
        """The root and its workers' blueprints. If one can spawn by name, all that it can find."""
        found = {root.agent.name: root}
        installed = tuple(folders)
        for blueprint in (queue := [root]):
            near = (blueprint.folder, blueprint.folder.parent) if blueprint.folder else ()
            wanted = {
                s.worker_agent: name for name, s in blueprint.stages.items() if s.worker_agent
            }
            if not wanted and not spawns_by_name(blueprint):
                continue
            paths = catalog((*near, *installed))
            for name, stage in wanted.items():
                if name not in found:
                    if name not in paths:
                        key = ("stages", stage, "worker_agent")
                        raise BlueprintError(
                            [blueprint.problem(key, unknown("blueprint", name, paths))]
                        )
                    queue.append(found.setdefault(name, Blueprint.load(paths[name])))
            for name in sorted(paths.keys() - found.keys()) if spawns_by_name(blueprint) else ():
                with suppress(BlueprintError):  # some other TOML file, or a neighbour's mistake
                    queue.append(found.setdefault(name, Blueprint.load(paths[name])))
        stored = {
            name: Stored(
                one.to_toml(), str(one.folder) if one.folder else None, one.agent.description
            )
            for name, one in found.items()
        }
        document = msgspec.json.encode(stored)
        return cls(document, digest_of(document), stored, found)

    def with_workers(self, root: str) -> list[str]:
        """The root's name, and those of the blueprints that it or its workers name as workers."""
        for name in (names := [root]):
            workers = (stage.worker_agent for stage in self[name].stages.values())
            names += [one for one in dict.fromkeys(workers) if one and one not in names]
        return names

    def __getitem__(self, name: str) -> Blueprint:
        if name not in self.loaded:
            self.loaded[name] = Blueprint.from_toml(
                self.stored[name].toml, self.stored[name].folder
            )
        return self.loaded[name]


def spawns_by_name(blueprint: Blueprint) -> bool:
    return any(
        "spawn_agent" in stage.available_tools
        or (
            (stage.mode == "fan_out" or "fan_out" in stage.available_tools)
            and not (stage.worker_stage or stage.worker_agent)
        )
        for stage in blueprint.stages.values()
    )
