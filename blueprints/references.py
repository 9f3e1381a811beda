"""Finding the keys that name a stage, a region, a tool or a blueprint, and checking the names."""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from tickwork.blueprints.definition import IMPLIED_BUDGETS, Definition, declared
from tickwork.blueprints.regions import TOOL_RESULTS
from tickwork.blueprints.source import Finding, Key, unknown
from tickwork.blueprints.stages import Stage
from tickwork.blueprints.values import Table

Reference = tuple[Key, str]


def names_in(table: Table | None, at: Key, *fields: str) -> Iterator[Reference]:
    """Yield each name in these fields with its key. A field may be a name, a list or a table."""
    if table is None:
        return
    for field in fields:
        value = getattr(table, field)
        if isinstance(value, str):
            yield (*at, field), value
        elif isinstance(value, dict):
            yield from (((*at, field, name), name) for name in value)
        elif value:
            yield from (((*at, field, index), name) for index, name in enumerate(value))


def regions_used(stage: Stage, at: Key) -> Iterator[Reference]:
    """Yield the regions that a stage writes to, or that one of its gates checks."""
    yield from names_in(stage.tool_routing, (*at, "tool_routing"), "default_region")
    for tool, route in stage.tool_routing.overrides.items():
        yield from names_in(route, (*at, "tool_routing", "overrides", tool), "region")
    yield from names_in(stage, at, "results_region")
    for index, point in enumerate(stage.interaction_points):
        yield from names_in(point, (*at, "interaction_points", index), "document_region")
    gated = ("region", "require_regions", "require_region_updated", "require_no_open_items")
    for target, edge in (stage.transitions or {}).items():
        yield from names_in(edge.gate, (*at, "transitions", target, "gate"), *gated)


def unknown_stages(blueprint: Definition) -> Iterator[Finding]:
    used = list(names_in(blueprint.agent, ("agent",), "entry_stage", "follow_up_stage"))
    for name, stage in blueprint.stages.items():
        used += names_in(stage, ("stages", name), "worker_stage", "merge_stage", "transitions")
    for key, name in used:
        if name not in blueprint.stages:
            yield key, unknown("stage", name, blueprint.stages)
        elif key[2:] == ("worker_stage",) and not blueprint.stages[name].allow_as_worker:
            yield key, f"stage {name!r} must set allow_as_worker = true"


def unknown_regions(blueprint: Definition) -> Iterator[Finding]:
    kinds = {name: region.kind for _, name, region in reversed(list(declared(blueprint)))}
    known = dict.fromkeys([*kinds, blueprint.task_region, *IMPLIED_BUDGETS])
    routed = any(
        name == TOOL_RESULTS and key[0] == "tool_routing"
        for stage in blueprint.stages.values()
        for key, name in regions_used(stage, ())
    )
    if not routed and TOOL_RESULTS not in kinds:
        del known[TOOL_RESULTS]
    for key, name in _regions_named(blueprint):
        kind = None
        if key[-1] == "require_no_open_items":
            kind = "checklist"
        elif key[:2] == ("context", "file_tracking"):
            kind = "hashmap"
        if name not in known:
            yield key, unknown("region", name, known)
        elif kind and kinds.get(name) != kind:
            yield key, f'region {name!r} must have kind = "{kind}"'


def _regions_named(blueprint: Definition) -> Iterator[Reference]:
    yield from names_in(blueprint.context.file_tracking, ("context", "file_tracking"), "region")
    for key, _, region in declared(blueprint):
        yield from names_in(region, key, "source_region")
    models = {("stages", name): stage.model for name, stage in blueprint.stages.items()}
    for owner, model in ((("agent",), blueprint.agent.model), *models.items()):
        if model and model.limit_region:
            yield (*owner, "model", "parameters"), model.limit_region
    for name, stage in blueprint.stages.items():
        yield from regions_used(stage, ("stages", name))
        yield from names_in(stage.context, ("stages", name, "context"), "hide")
        for target, edge in (stage.transitions or {}).items():
            at = ("stages", name, "transitions", target, "transform_config")
            yield from names_in(edge.transform_config, at, "carry", "compact", "clear")
    for index, inheritance in enumerate(blueprint.transforms):
        for position, mapping in enumerate(inheritance.mappings):
            place = ("transforms", index, "mappings", position)
            if inheritance.from_blueprint == blueprint.agent.name:
                yield from names_in(mapping, place, "from_region")
            if inheritance.to_blueprint == blueprint.agent.name:
                yield from names_in(mapping, place, "to_region")


def regions_filled_by_runtime(blueprint: Definition) -> Iterator[Reference]:
    """Yield the regions whose entries the runtime places, replaces, summarises or copies."""
    fields = {
        "tool_routing",
        "file_tracking",
        "document_region",
        "results_region",
        "source_region",
        "from_region",
        "compact",
        "clear",
    }
    for key, name in _regions_named(blueprint):
        # The first two parts of a key hold the user's own names, which may be any of these words.
        if fields.intersection(key[2:3] + key[-2:]):
            yield key, name


def agents_named(blueprint: Definition) -> Iterator[Reference]:
    """Yield the names and patterns of the other blueprints that its stages can start."""
    for name, stage in blueprint.stages.items():
        yield from names_in(stage, ("stages", name), "worker_agent", "available_agents")


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")


def matching(names: Iterable[str], patterns: Collection[str]) -> list[str]:
    """Return the names that are among the patterns, or that match one as in a shell."""
    return [
        name
        for name in names
        if name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)
    ]


def tools_named(blueprint: Definition) -> Iterator[Reference]:
    yield from names_in(blueprint, (), "tool_permissions")
    yield from names_in(blueprint.security, ("security",), "tools")
    yield from names_in(blueprint.safe_commands, ("safe_commands",), "tools")
    for key, _, region in declared(blueprint):
        for index, tool in enumerate(region.seed.tools if region.seed else ()):
            yield (*key, "seed", "tools", index), tool.name
    for name, stage in blueprint.stages.items():
        at = ("stages", name)
        yield from names_in(stage, at, "available_tools", "required_tools", "tool_permissions")
        yield from names_in(stage, at, "deferred_tools", "cached_tools")
        yield from names_in(stage.security, (*at, "security"), "tools")
        routed = ("overrides", "max_result_tokens_per_tool")
        yield from names_in(stage.tool_routing, (*at, "tool_routing"), *routed)
        for target, edge in (stage.transitions or {}).items():
            yield from names_in(edge.gate, (*at, "transitions", target, "gate"), "tools")


_TAKE_PATTERNS = ("available_tools", "deferred_tools")
_OWN_TOOL = "Pass a tool of your own in World(tools=[...]), or name its file in agent.tools"


def unknown_tools(blueprint: Definition, known: Collection[str]) -> Iterator[Finding]:
    exact = [name for name in known if not name.endswith("__*")]
    whole = [name.removesuffix("__*") for name in known if name.endswith("__*")]
    listed = [name.partition("__")[0] for name in exact if "__" in name]
    # A server of the blueprint's own may have any tool, unless `known` lists its tools.
    whole += [server for server in blueprint.mcp_servers if server not in listed]
    prefixes = tuple(f"{server}__" for server in whole)
    for key, name in tools_named(blueprint):
        if name in known or name.startswith(prefixes):
            continue
        if is_pattern(name) and key[0] == "stages" and key[2] in _TAKE_PATTERNS:
            if not matching(exact, [name]) and not (prefixes and key[2] == "deferred_tools"):
                yield key, f"no tool matches {name!r}. {_OWN_TOOL}"
        else:
            problem = unknown(
                "tool", name, [*sorted(exact), *(f"{prefix}*" for prefix in prefixes)]
            )
            yield key, problem if problem.endswith("?") else f"{problem}. {_OWN_TOOL}"
    for stage_name, stage in blueprint.stages.items():
        for key, name in names_in(stage, ("stages", stage_name), "available_connectors"):
            if name not in whole and name not in listed:
                yield key, unknown("MCP server", name, dict.fromkeys(whole + listed))
