"""Checking a run's shared regions before the run, or a child in it, starts."""

from collections.abc import Iterable, Iterator, Mapping
from operator import methodcaller
from typing import Any

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.regions import WORKDIR, RegionSpec
from tickwork.blueprints.source import Key
from tickwork.components.events import Launch
from tickwork.components.shared import Address
from tickwork.runtime.config import Config
from tickwork.runtime.errors import ConfigError, UsageError
from tickwork.runtime.store import shared
from tickwork.runtime.store.connection import StoreThread
from tickwork.systems.context.shared_writes import per_value


def _declared(blueprints: Iterable[Blueprint]) -> Iterator[tuple[Blueprint, Key, str, RegionSpec]]:
    for blueprint in blueprints:
        for name, (key, spec) in blueprint.shared_regions.items():
            yield blueprint, key, name, spec


def optional_values(
    blueprints: Iterable[Blueprint], launch: Launch, metadata: Mapping[str, Any]
) -> tuple[str, ...]:
    """Return the `per` of each optional region for which the run has a value."""
    wanted = {spec.per for _, _, _, spec in _declared(blueprints) if spec.optional and spec.per}
    return tuple(sorted(per for per in wanted if per_value(per, launch, metadata)))


def check_namespaces(blueprint: Blueprint, config: Config) -> None:
    own = blueprint.agent.name
    for name, (_, spec) in blueprint.shared_regions.items():
        namespace = spec.namespace or own
        if namespace != own and own not in config.memory_namespaces.get(namespace, ()):
            raise ConfigError(
                f"region {name!r} of {own} is in the namespace {namespace!r}, which is not its "
                f'own. To allow that, add "{namespace}" = ["{own}"] to [memory_namespaces] in the '
                "config."
            )


async def check_regions(
    db: StoreThread, blueprints: Iterable[Blueprint], launch: Launch, metadata: Mapping[str, Any]
) -> None:
    """Refuse a missing `per` value, and declarations of one region that disagree."""
    first: dict[tuple[str, str], tuple[str, RegionSpec]] = {}
    for blueprint, key, name, spec in _declared(blueprints):
        own = blueprint.agent.name
        lasts = spec.per and not launch.private_memory
        namespace = (spec.namespace or own) if lasts else ""
        other, earlier = first.setdefault((namespace, name), (own, spec))
        if earlier.declaration != spec.declaration:
            problem = (
                f"has {spec.declaration}, but {other} shares this region with "
                f"{earlier.declaration}. Make them agree, or rename one"
            )
            raise BlueprintError([blueprint.problem(key, problem)])
        if not spec.per:
            continue
        value = per_value(spec.per, launch, metadata)
        if value is None:
            if spec.optional:
                continue
            raise UsageError(
                f"{own} keeps region {name!r} per {spec.per}, {_lack(spec.per, metadata)}"
            )
        if launch.private_memory:
            continue
        address = Address(name, namespace, value)
        stored = await db(methodcaller("reading", shared.summary, address))
        if stored and not stored.declaration:
            await db(methodcaller("writing", shared.declare, address, spec.declaration))
        elif stored and stored.declaration != spec.declaration:
            problem = (
                f"has {spec.declaration}, but the store's copy was written with "
                f"{stored.declaration}. Rename the region, or clear it with `tickwork memory`"
            )
            raise BlueprintError([blueprint.problem(key, problem)])


def _lack(per: str, metadata: Mapping[str, Any]) -> str:
    if per == WORKDIR:
        return "and this run has none. Give it a workdir."
    if per in metadata:
        return f"which must be text that is not empty, and the metadata has {metadata[per]!r:.80}."
    return (
        f"which this run's metadata lacks. Give it as --metadata {per}=VALUE, or in Python as "
        f'metadata={{"{per}": ...}}.'
    )
