"""What follows from a blueprint without being written in it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tickwork.blueprints.regions import (
    CONVERSATION,
    INSTRUCTIONS,
    TASK,
    TOOL_RESULTS,
    RegionSpec,
    Seed,
    named,
)
from tickwork.blueprints.source import Key
from tickwork.blueprints.stages import Edge, Stage

if TYPE_CHECKING:
    from tickwork.blueprints.blueprint import Blueprint

IMPLIED_BUDGETS = {TOOL_RESULTS: "30%", INSTRUCTIONS: "100%", CONVERSATION: "100%"}


def declared(blueprint: Blueprint) -> Iterator[tuple[Key, str, RegionSpec]]:
    """Every declaration of a region, the agent's first: its key, name and spec."""
    for name, region in blueprint.context.regions.items():
        yield ("context", "regions", name), name, region
    for stage_name, stage in blueprint.stages.items():
        for name, region in stage.context.regions.items() if stage.context else ():
            yield ("stages", stage_name, "context", "regions", name), name, region


def task_region(blueprint: Blueprint) -> str:
    taken = set()
    for _, name, region in declared(blueprint):
        if region.seed and region.seed.caller == TASK:
            return name
        taken.add(name)
    name = TASK
    while name in taken:
        name = f"user_{name}"
    return name


def _first(blueprint: Blueprint, wanted: str) -> RegionSpec | None:
    return next((region for _, name, region in declared(blueprint) if name == wanted), None)


def layout(blueprint: Blueprint, stage: Stage) -> dict[str, RegionSpec]:
    own, hidden = stage.context, stage.context.hide if stage.context else ()
    inherits = own is None or "regions" not in own.model_fields_set
    shown = own.regions if own and not inherits else blueprint.context.regions
    regions = {name: region for name, region in shown.items() if name not in hidden}
    task = blueprint.task_region
    if task not in regions:
        implied = RegionSpec(kind="pinned", seed=Seed(caller=TASK))
        regions = {task: _first(blueprint, task) or implied, **regions}
    for name in (stage.results_region, *(one.document_region for one in stage.interaction_points)):
        if name and name not in regions and (written := _first(blueprint, name)):
            regions[name] = written  # the runtime writes to it in this stage
    routing = stage.tool_routing
    targets = {routing.default_region, *(route.region for route in routing.overrides.values())}
    for name, budget in IMPLIED_BUDGETS.items():
        if name not in regions and (name != TOOL_RESULTS or name in targets):
            implied = named(name, RegionSpec.model_validate({"budget": budget}))
            regions[name] = blueprint.context.regions.get(name, implied)
    return regions


def edges(blueprint: Blueprint, name: str, worker: bool) -> dict[str, Edge]:
    stage = blueprint.stages[name]
    written = stage.transitions or {}
    if stage.merge_stage:
        merge = written.get(stage.merge_stage)
        escapes = {target: edge for target, edge in written.items() if not edge.normal}
        return {**escapes, stage.merge_stage: merge if merge and merge.normal else Edge()}
    if stage.transitions is not None or worker:
        return written
    names = list(blueprint.stages)
    later = names[names.index(name) + 1 :]
    return next(({n: Edge()} for n in later if not blueprint.stages[n].allow_as_worker), {})


def inputs(blueprint: Blueprint) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for _, _, region in declared(blueprint):
        if region.seed and region.seed.caller:
            found[region.seed.caller] = region.required or found.get(region.seed.caller, False)
    for stage in blueprint.stages.values():
        if stage.items_from and stage.items_from.input:
            found[stage.items_from.input] = True
    found.pop(TASK, None)
    return found
