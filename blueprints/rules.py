"""Checks for keys that are each valid, but wrong in combination."""

from collections.abc import Iterator
from typing import NamedTuple

from tickwork.blueprints.definition import Definition, declared
from tickwork.blueprints.policy import Sandbox
from tickwork.blueprints.references import is_pattern, matching, names_in, regions_filled_by_runtime
from tickwork.blueprints.region_kinds import KINDS, SHARED_KINDS
from tickwork.blueprints.regions import CONVERSATION, INSTRUCTIONS, RUNTIME_REGIONS, RegionSpec
from tickwork.blueprints.source import Key, unknown
from tickwork.blueprints.stages import Edge, InteractionPoint, Stage
from tickwork.blueprints.values import Table


class Breach(NamedTuple):
    """A broken rule. One that is not `fatal` is only a warning."""

    key: Key
    message: str
    fatal: bool = True


_WORKER_KEYS = ("worker_stage", "worker_agent", "worker_query")
_FAN_OUT_KEYS = (
    *_WORKER_KEYS,
    *("split_prompt", "merge_stage", "results_region", "distribute"),
    *("max_items", "max_attempts", "on_worker_failure", "items_from"),
)
_MODEL_KEYS = (
    *("system_prompt", "model", "available_tools", "available_connectors", "deferred_tools"),
    *("acceptance", "transition_prompt", "requires_children"),
)
_MODEL_HOOKS = ("on_message", "before_inference", "after_inference", "on_tool_call")
_SHARED_READERS = ("context_read", "context_list", "recall")
_STUCK_KEYS = tuple(name for name in Edge.model_fields if name.startswith("stuck_after"))


def breaches(blueprint: Definition) -> Iterator[Breach]:
    yield from _agent(blueprint)
    for key, name, region in declared(blueprint):
        yield from _region(region, key, name)
        yield from _scope(blueprint, region, key, name)
    for key, name in regions_filled_by_runtime(blueprint):
        if name in blueprint.shared_regions:
            advice = "is shared, and this needs a region of the agent's own. Name another one"
            yield Breach(key, f"region {name!r} {advice}")
    for name, stage in blueprint.stages.items():
        at = ("stages", name)
        yield from _stage(stage, at)
        yield from _idle_keys(blueprint, name, at)
        yield from _shared_reads(blueprint, name, at)
        yield from _function(stage, at)
        yield from _conditions(blueprint, stage, at)
        for target, edge in (stage.transitions or {}).items():
            yield from _edge(edge, (*at, "transitions", target))
        for index, point in enumerate(stage.interaction_points):
            yield from _point(point, (*at, "interaction_points", index))


def _only_with(
    table: Table, at: Key, setting: str, value: str, *keys: str, fatal: bool = True
) -> Iterator[Breach]:
    """Yield a breach for each of the keys that is set although `setting` is not `value`.

    A key that only restates its default does no harm, so its breach is a warning.
    """
    if getattr(table, setting) != value:
        for key in keys:
            if key in table.model_fields_set:
                changed = getattr(table, key) != type(table).model_fields[key].default
                message = f'has no effect without {setting} = "{value}"'
                yield Breach((*at, key), message, fatal and changed)


def _agent(blueprint: Definition) -> Iterator[Breach]:
    context = blueprint.context
    compaction = blueprint.compaction
    yield from _sandbox(blueprint.sandbox, ())
    if not blueprint.agent.name.strip():
        yield Breach(("agent", "name"), "must not be empty")
    if not blueprint.stages:
        yield Breach(("stages",), "needs at least one stage; add a table such as [stages.work]")
    if context.target >= context.high_water:
        key = "target" if "target" in context.model_fields_set else "high_water"
        shares = (
            f"target ({context.target:.0%}) must be below high_water ({context.high_water:.0%})"
        )
        yield Breach(("context", key), shares)
    yield from _only_with(context, ("context",), "on_pressure", "handoff", "handoff_at")
    if compaction.provider and not compaction.model:
        yield Breach(("compaction", "provider"), "needs a model in the same table")
    for_a_model = ("model", "system_prompt", "temperature")
    yield from _only_with(
        compaction, ("compaction",), "summarizer", "model", *for_a_model, fatal=False
    )
    for index, inheritance in enumerate(blueprint.transforms):
        for position, mapping in enumerate(inheritance.mappings):
            at = ("transforms", index, "mappings", position)
            yield from _only_with(mapping, at, "transform", "extract", "fields")
            if mapping.transform == "extract" and not mapping.fields:
                yield Breach((*at, "transform"), "needs the fields to extract")


def _region(region: RegionSpec, at: Key, name: str) -> Iterator[Breach]:
    for kind, rules in KINDS.items():
        yield from _only_with(region, at, "kind", kind, *rules.keys)
    if region.kind == "sliding_window":
        yield from _only_with(region, at, "strategy", "bulk", "overflow", fatal=False)
        yield from _only_with(region, at, "strategy", "compact", "compact_count", fatal=False)
    fixed = {CONVERSATION: "sliding_window", INSTRUCTIONS: "pinned"}.get(name, region.kind)
    if region.kind != fixed:
        yield Breach((*at, "kind"), f'{name} must have kind = "{fixed}"')
    if region.min_tokens and region.budget is None:
        yield Breach((*at, "min_tokens"), "has no effect without a budget")
    elif region.min_tokens and region.min_tokens > (region.max_tokens or region.min_tokens):
        yield Breach((*at, "min_tokens"), f"is above max_tokens ({region.max_tokens})")
    if region.required_message and not region.required:
        yield Breach((*at, "required_message"), "has no effect without required = true", False)
    if region.source_region == name:
        yield Breach((*at, "source_region"), "must name another region")


def _scope(blueprint: Definition, region: RegionSpec, at: Key, name: str) -> Iterator[Breach]:
    yield from _only_with(region, at, "scope", "store", "per", "namespace", "optional")
    _, first = blueprint.shared_regions.get(name, (at, region))
    same = ("declaration", "namespace", "optional")
    if any(getattr(region, key) != getattr(first, key) for key in same):
        advice = "Its declarations must agree in kind, scope, per, namespace and optional"
        yield Breach(at, f"is shared, and declared elsewhere with {first.declaration}. {advice}")
    if not region.shared:
        return
    if name in (*RUNTIME_REGIONS, blueprint.task_region):
        yield Breach((*at, "scope"), f"{name} always belongs to one agent. Remove the scope")
    elif not region.rules.shareable:
        kinds = ", ".join(SHARED_KINDS)
        yield Breach((*at, "scope"), f'does not suit kind = "{region.kind}". Use one of {kinds}')
    if region.scope == "store" and region.per is None:
        advice = 'or per = "all" to share it with everyone'
        yield Breach((*at, "scope"), f'needs per, such as per = "user" for one copy each, {advice}')
    for key, text in (("per", region.per), ("namespace", region.namespace)):
        if text is not None and (not text or text != text.strip()):
            yield Breach((*at, key), "must not be empty, or begin or end with a space")
    if region.seed and region.seed.refresh != "once":
        yield Breach((*at, "seed", "refresh"), "a shared region is seeded only once. Remove this")


def _shared_reads(blueprint: Definition, name: str, at: Key) -> Iterator[Breach]:
    """Refuse to route shared text to a region, which would put it in the system prompt."""
    if not blueprint.shared_regions:
        return
    for tool, route in blueprint.stages[name].tool_routing.overrides.items():
        if tool in _SHARED_READERS and route.region not in (None, CONVERSATION):
            advice = "can return a shared region's text, which must stay in the conversation"
            yield Breach((*at, "tool_routing", "overrides", tool), f"{advice}. Remove this")


def _stage(stage: Stage, at: Key) -> Iterator[Breach]:
    yield from _only_with(stage, at, "mode", "fan_out", *_FAN_OUT_KEYS)
    if "run_code" not in stage.available_tools:  # The key also limits a script's children.
        yield from _only_with(stage, at, "mode", "fan_out", "max_workers")
    yield from _only_with(stage, at, "mode", "interactive_points", "interaction_points")
    if stage.mode == "fan_out" and sum(bool(getattr(stage, key)) for key in _WORKER_KEYS) != 1:
        yield Breach((*at, "mode"), f"a fan-out needs exactly one of {', '.join(_WORKER_KEYS)}")
    if stage.items_from and stage.split_prompt:
        yield Breach((*at, "split_prompt"), "has no effect with items_from", False)
    if stage.mode == "chat" and stage.nudge:
        yield Breach((*at, "nudge"), "has no effect in a chat stage", False)
    if stage.available_global_tools:
        advice = "has no effect: name each tool in available_tools"
        yield Breach((*at, "available_global_tools"), advice, False)
    if stage.available_agents and not stage.chooses_agents:
        advice = "has no effect without spawn_agent or fan_out in available_tools"
        if stage.mode == "fan_out":
            advice = "has no effect without spawn_agent; a fan-out starts only its own workers"
        yield Breach((*at, "available_agents"), advice, False)
    connected = tuple(f"{server}__" for server in stage.available_connectors)
    offered = {*stage.available_tools, "submit_output", "fan_out"}
    for key, tool in names_in(stage, at, "required_tools", "deferred_tools", "cached_tools"):
        if is_pattern(tool) and "deferred_tools" in key:
            continue
        if not (matching([tool], offered) or tool.startswith(connected)):
            yield Breach(key, f"{tool!r} must also be in available_tools")
    for target, edge in (stage.transitions or {}).items():
        if stage.merge_stage and edge.normal != (target == stage.merge_stage):
            message = f"has no effect: merge_stage is the normal edge, to {stage.merge_stage!r}"
            yield Breach((*at, "transitions", target), message, False)


def _function(stage: Stage, at: Key) -> Iterator[Breach]:
    yield from _only_with(stage, at, "mode", "function", "function", "read_only")
    if stage.mode != "function":
        return
    if not stage.function:
        yield Breach((*at, "mode"), 'needs a function, such as function = "steps.py:score"')
    for key in _MODEL_KEYS:
        if getattr(stage, key):
            yield Breach((*at, key), "has no effect, since a function stage calls no model")
    for point in _MODEL_HOOKS:
        if getattr(stage.hooks, point):
            advice = "has no effect in a function stage. Give it to the stage that calls the model"
            yield Breach((*at, "hooks", point), advice)
    edges = (stage.transitions or {}).items()
    for target in (target for target, edge in edges if edge.gate):
        yield Breach((*at, "transitions", target, "gate"), "needs a model to send back; use when")
    if sum(edge.normal and not edge.when for _, edge in edges) + stage.allow_complete > 1:
        advice = "a function stage has no model to choose an edge. Give all but one of them `when`"
        yield Breach((*at, "transitions"), advice)


def _conditions(blueprint: Definition, stage: Stage, at: Key) -> Iterator[Breach]:
    """Check the `when` of each edge against the stage's output."""
    outputs = [output for output in (stage.output, blueprint.agent.output) if output]
    form = next((output.format for output in outputs if output.format), None)
    schemas = [output.json_schema for output in outputs if output.json_schema is not None]
    schema = schemas[0] if schemas else None
    is_json = form == "json" or (form is None and schema is not None)
    for target, edge in (stage.transitions or {}).items():
        key = (*at, "transitions", target, "when")
        if edge.when is None:
            continue
        if not edge.when:
            yield Breach(key, "names no field; write it like when = { good = true }")
        elif not edge.normal:
            yield Breach(key, f'has no effect with condition = "{edge.condition}"')
        elif not (stage.function or (stage.owes_output and is_json)):
            advice = 'Set mode = "output" and output.format = "json", or make it a function stage'
            yield Breach(key, f"the stage has no JSON output to match. {advice}")
        elif schema and schema.get("properties"):
            known = schema["properties"]
            closed = schema.get("additionalProperties") is False
            for field in (name.partition(".")[0] for name in edge.when):
                if field not in known:
                    yield Breach(key, unknown("field", field, known), closed)


def _idle_keys(blueprint: Definition, name: str, at: Key) -> Iterator[Breach]:
    stage = blueprint.stages[name]
    yield from _sandbox(stage.sandbox, at)
    for key, region in names_in(stage.context, (*at, "context"), "hide"):
        if region in (CONVERSATION, INSTRUCTIONS, blueprint.task_region):
            yield Breach(key, f"no stage can hide {region!r}")
    can_submit = "submit_output" in (*stage.available_tools, *stage.required_tools)
    if stage.output and not (stage.owes_output or stage.function or can_submit):
        advice = "has no effect without require_output = true"
        if blueprint.can_end_in(name):
            advice += ", unless the run is given an output_type or an output_schema"
        yield Breach((*at, "output"), advice, False)
    if (
        stage.hooks.on_completion
        and not (stage.allow_complete or stage.allow_as_worker)
        and any(edge.normal and not edge.when for edge in blueprint.edges(name).values())
    ):
        advice = "has no effect, since no run ends in this stage; use on_stage_exit"
        yield Breach((*at, "hooks", "on_completion"), advice, False)


def _sandbox(sandbox: Sandbox | None, at: Key) -> Iterator[Breach]:
    if sandbox and sandbox.keep_warm:
        advice = "keep_warm has no effect: each command gets a new container"
        yield Breach((*at, "sandbox"), advice, False)


def _edge(edge: Edge, at: Key) -> Iterator[Breach]:
    yield from _only_with(edge, at, "condition", "stuck", *_STUCK_KEYS)
    yield from _only_with(edge, at, "transform", "custom", "transform_config")
    if edge.transform == "custom" and edge.transform_config is None:
        yield Breach((*at, "transform"), "needs a transform_config")
    # For each region, this is the first of the three lists that names it.
    first_list: dict[str, str | int] = {}
    listed = names_in(edge.transform_config, (*at, "transform_config"), "carry", "compact", "clear")
    for key, region in listed:
        if first_list.setdefault(region, key[-2]) != key[-2]:
            yield Breach(key, f"{region!r} is already listed under {first_list[region]}")
    if edge.gate and not edge.normal:
        yield Breach((*at, "gate"), "has no effect on an escape edge", False)
    if edge.gate and not edge.gate.require_modifications:
        for key, _ in names_in(edge.gate, (*at, "gate"), "tools", "region"):
            yield Breach(key, "has no effect without require_modifications = true")


def _point(point: InteractionPoint, at: Key) -> Iterator[Breach]:
    yield from _only_with(point, at, "style", "multiple_choice", "options", fatal=False)
    if point.style == "multiple_choice" and not point.options:
        yield Breach((*at, "style"), "needs options to choose from")
    for key, option in names_in(point, at, "directives", "edit_options", "abort_options"):
        if point.options and option not in point.options:
            yield Breach(key, unknown("option", option, point.options))
