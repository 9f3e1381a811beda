"""The lists of tools that a stage's requests carry."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from tickwork.blueprints.definition import LOAD_SKILL
from tickwork.blueprints.references import is_pattern, matching
from tickwork.blueprints.regions import RUNTIME_REGIONS, RegionSpec
from tickwork.components.events import Launch
from tickwork.components.plan import Facts, StagePlan, Toolset, definition_tokens, toolset
from tickwork.components.script import RUN_CODE
from tickwork.components.tools import ESSENTIAL_TOOLS, ToolSpec
from tickwork.systems.agents.spawn import available_agents
from tickwork.systems.tools import ENGINE_TOOLS
from tickwork.systems.tools.code import described_for_scripts
from tickwork.systems.tools.memory import RECALL
from tickwork.systems.tools.output import content_schema
from tickwork.systems.tools.tool_search import SEARCH_TOOLS
from tickwork.systems.tools.transfer import targets, transfer_tool

OWN_TOOLS = {RECALL.name: RECALL} | {name: tool.spec for name, tool in ENGINE_TOOLS.items()}
# A host may have its own tool of one of these names, which then takes the place of ours.
REPLACEABLE = (SEARCH_TOOLS, "transfer", RUN_CODE)
# The tools of later stages may add this many tokens to a request.
MAX_AHEAD = 2000
# By default, tools are deferred once their definitions pass this, or a tenth of the window.
MAX_DEFINED = 10_000
MIN_DEFERRED = 1000  # A search would cost more than it saves on fewer tokens than this.
_DEFINITIONS = ("$defs", "definitions")


NO_TOOLS = toolset([])
# Some providers refuse a request that holds earlier tool calls and has no tools, so it gets this.
STAND_IN = toolset([RECALL])


def is_denied(name: str, launch: Launch) -> bool:
    return bool(launch.deny and name not in ESSENTIAL_TOOLS and matching([name], launch.deny))


def is_builtin(name: str, facts: Facts) -> bool:
    return name in facts.builtin or name not in facts.tools


def expand(names: Iterable[str], facts: Facts) -> Iterator[str]:
    """Replace each pattern by the tools that it matches. A built-in tool must be named."""
    for name in names:
        if is_pattern(name):
            yield from (one for one in matching(facts.tools, [name]) if not is_builtin(one, facts))
        else:
            yield name


def offered(
    stage: StagePlan, facts: Facts, launch: Launch, tools: Mapping[str, ToolSpec]
) -> dict[str, ToolSpec]:
    """Return the tools that may be called in a stage, with descriptions that fit the stage."""
    spec = stage.spec
    context = stage.blueprint.context
    connected = [f"{server}__*" for server in spec.available_connectors]
    names = list(expand([*spec.available_tools, *spec.required_tools, *connected], facts))
    if stage.owes_output:
        names.append("submit_output")
    splits = spec.mode == "fan_out" and not spec.items_from
    if splits:
        names.append("fan_out")
    if context.on_pressure == "handoff":
        names += ["write_handoff", "new_context"]
    if stage.blueprint.skills:
        names.append(LOAD_SKILL)
    found = {}
    for name in filter(tools.__contains__, names):
        lacks_person = launch.unattended and tools[name].needs == "person"
        if not lacks_person or name in spec.required_tools:
            found[name] = tools[name]
    menu = _menu(available_agents(spec, facts), facts.agents)
    # In a fan-out stage, the blueprint names the workers and `fan_out` offers no choice.
    choosers = ["spawn_agent"] if spec.mode == "fan_out" else ["spawn_agent", "fan_out"]
    for name in choosers:
        tool = found.get(name)
        if tool:
            found[name] = replace(tool, description=f"{tool.description} Blueprints: {menu}")
    tool = found.get("submit_output")
    schema = content_schema(stage) if tool else None
    if tool and schema:
        shared = {key: schema[key] for key in _DEFINITIONS if key in schema}
        content = {key: value for key, value in schema.items() if key not in shared}
        found[tool.name] = replace(_with_property(tool, "content", content, shared), strict=True)
    if "transfer" not in facts.tools:
        found.pop("transfer", None)
        if targets(stage):
            found["transfer"] = transfer_tool(stage)
    if SEARCH_TOOLS not in facts.tools:
        found.pop(SEARCH_TOOLS, None)  # `with_tools` adds it if there is something to find.
    for name in list(found):
        if is_denied(name, launch) and not (name == "fan_out" and splits):
            del found[name]
    found |= {tool.name: tool for tool in _memory_tools(stage, found)}
    if RUN_CODE in found and RUN_CODE not in facts.tools:
        found |= {tool.name: tool for tool in described_for_scripts(found)}
    if found and context.recall:
        found[RECALL.name] = RECALL
    return found


def with_tools(stage: StagePlan, facts: Facts, tools: dict[str, ToolSpec]) -> StagePlan:
    """Return the stage with these tools, some of which may be deferred."""
    deferred = set(_deferred(stage, facts, tools))
    if deferred:
        tools = tools | {SEARCH_TOOLS: OWN_TOOLS[SEARCH_TOOLS]}
    defined = toolset(spec for name, spec in tools.items() if name not in deferred)
    return replace(stage, tools=defined, offered=tools)


def _deferred(stage: StagePlan, facts: Facts, tools: Mapping[str, ToolSpec]) -> list[str]:
    if SEARCH_TOOLS in facts.tools:  # The model could not find them with the host's own tool.
        return []
    wanted = stage.spec.deferred_tools
    if wanted is not None:
        names = expand(wanted, facts)
        return [name for name in names if name in tools and name not in ESSENTIAL_TOOLS]
    others = [spec for name, spec in tools.items() if not is_builtin(name, facts)]
    if definition_tokens(others) < MIN_DEFERRED:
        return []
    limit = min(MAX_DEFINED, stage.inference.models[0].context_window // 10)
    if definition_tokens(list(tools.values())) <= limit:
        return []
    return [spec.name for spec in others]


def _menu(names: Iterable[str], descriptions: Mapping[str, str]) -> str:
    """List the blueprints that a model may start, for a tool's description."""
    entries = [f"{name} ({descriptions[name]})" if descriptions[name] else name for name in names]
    return "; ".join(entries) or "none"


def _memory_tools(stage: StagePlan, tools: Mapping[str, ToolSpec]) -> Iterator[ToolSpec]:
    """Yield the memory tools, each listing its regions. The first to list one describes it."""
    window = stage.inference.models[0].context_window
    described = set[str]()
    unlisted = (*RUNTIME_REGIONS, stage.blueprint.task_region)
    for tool in tools.values():
        if tool.name in ENGINE_TOOLS and "region" in tool.schema["properties"]:
            regions = {
                name: spec
                for name, spec in stage.layout.items()
                if name not in unlisted
                and not spec.holds_project_rules
                and (spec.rules.form == "checklist" or not tool.name.startswith("todo_"))
            }
            new = [
                _describe(name, regions[name], window) for name in regions if name not in described
            ]
            described.update(regions)
            about = {"description": " ".join(new)} if new else {}
            if regions:
                choice = {"type": "string", "enum": list(regions), **about}
                yield _with_property(tool, "region", choice, {})


def _describe(name: str, spec: RegionSpec, window: int) -> str:
    keeps = "keeps all that you write" if spec.refuses else "its oldest entries leave when full"
    if spec.shared:
        readers = "this run's other agents" if spec.scope == "run" else "later runs"
        keeps = f"shared with {readers}, changed one entry at a time"
    keys = ", needs a key" if spec.rules.keyed else ""
    purpose = f": {spec.description.strip().rstrip('.')}" if spec.description.strip() else ""
    return f"{name}{purpose} (room for {spec.tokens(window)} tokens, {keeps}{keys})."


def _with_property(
    tool: ToolSpec, name: str, schema: dict[str, Any], more: dict[str, Any]
) -> ToolSpec:
    properties = tool.schema["properties"] | {name: schema}
    return replace(tool, schema=tool.schema | more | {"properties": properties})


def with_later_tools(stage: StagePlan, stages: Mapping[str, StagePlan]) -> Toolset:
    """Add the tools of the stages that could follow on the same model, nearest first."""
    tools = stage.tools
    if tools.specs and stage.inference.models[0].adds_tools:
        return tools  # Each stage defines its new tools when it begins.
    reached = [stage.name]
    for name in reached:
        new = [spec for spec in stages[name].tools.specs if spec.name not in tools.by_name]
        if new:
            wider = toolset([*tools.specs, *new])
            if wider.tokens <= stage.tools.tokens + MAX_AHEAD:
                tools = wider
        reached += [
            target
            for target in stages[name].edges
            if target not in reached
            and stages[target].inference.models[0].id == stage.inference.models[0].id
        ]
    return tools
