"""A blueprint's top-level tables, and what follows from them without being written."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr

from tickwork.blueprints.policy import (
    Limits,
    McpServer,
    ReadPaths,
    SafeCommands,
    Sandbox,
    Security,
)
from tickwork.blueprints.regions import (
    CONVERSATION,
    INSTRUCTIONS,
    TASK,
    TOOL_RESULTS,
    Compaction,
    Context,
    RegionSpec,
    Seed,
    named,
)
from tickwork.blueprints.source import Key, Source
from tickwork.blueprints.stages import Edge, Overridable, Stage
from tickwork.blueprints.values import AnyCase, ByTool, Count, Permission, Positive, Table

IMPLIED_BUDGETS = {TOOL_RESULTS: "30%", INSTRUCTIONS: "100%", CONVERSATION: "100%"}
SKILLS = "skills"
LOAD_SKILL = "load_skill"
SKILLS_REGION = {"kind": "pinned", "budget": "10%", "seed": {"tool": LOAD_SKILL}}


class AgentTable(Overridable):
    name: str
    version: str = ""
    description: str = ""
    entry_stage: str | None = None
    max_child_depth: Count = 3
    tools: tuple[str, ...] = ()
    follow_up_stage: str | None = None


class Skills(Table):
    folders: tuple[str, ...] = ()
    workdir_folders: tuple[str, ...] = ()


class RepetitionDetection(Table):
    enabled: bool = True
    max_repeat_calls: Positive = 3
    stop_after: Positive = 6
    max_readonly_streak: Positive = 10


class Mapping(Table):
    from_region: str
    to_region: str
    transform: Annotated[Literal["direct", "summarize", "extract"], AnyCase] = "direct"
    fields: tuple[str, ...] = ()


class Inheritance(Table):
    from_blueprint: str
    to_blueprint: str
    mappings: tuple[Mapping, ...] = ()


class Definition(Table):
    """What a blueprint says. `Blueprint` adds loading and checking."""

    agent: AgentTable
    context: Context = Field(default_factory=Context)
    compaction: Compaction = Field(default_factory=Compaction)
    tool_permissions: ByTool[Permission] = {}
    repetition_detection: RepetitionDetection = Field(default_factory=RepetitionDetection)
    limits: Limits = Field(default_factory=Limits)
    security: Security = Field(default_factory=Security)
    sandbox: Sandbox | None = None
    read_paths: ReadPaths = Field(default_factory=ReadPaths)
    safe_commands: SafeCommands = Field(default_factory=SafeCommands)
    mcp_servers: dict[str, McpServer] = {}
    transforms: tuple[Inheritance, ...] = ()
    stages: dict[str, Stage]
    skills: Skills | None = None

    _source: Source = PrivateAttr(default_factory=Source)

    @property
    def folder(self) -> Path | None:
        """Where the files that it names are; None unless it was loaded from disk."""
        return self._source.folder

    @property
    def entry(self) -> str:
        return self.agent.entry_stage or next(iter(self.stages))

    @property
    def opening_hook(self) -> str | None:
        """The `on_message` hook of the entry stage, or of a stage that its functions lead to."""
        for name in (names := [self.entry]):
            hook = self.stages[name].hooks.on_message
            if hook:
                return hook
            if self.stages[name].function:
                names += [target for target in self.edges(name) if target not in names]
        return None

    def layout(self, stage_name: str) -> dict[str, RegionSpec]:
        """The regions that a stage sees, implied ones included."""
        if stage_name not in self._layouts:
            self._layouts[stage_name] = self._layout(self.stages[stage_name])
        return self._layouts[stage_name]

    def edges(self, stage_name: str, worker: bool = False) -> dict[str, Edge]:
        """The ways out of a stage by target, implied ones included."""
        if (stage_name, worker) not in self._edges:
            self._edges[stage_name, worker] = self._ways_out(stage_name, worker)
        return self._edges[stage_name, worker]

    def can_end_in(self, stage_name: str) -> bool:
        """Whether the stage is one whose output must fit the run's `output_type`."""
        leads_on = any(edge.normal for edge in self.edges(stage_name).values())
        return self.stages[stage_name].allow_complete or not leads_on

    @cached_property
    def task_region(self) -> str:
        taken = set()
        for _, name, region in declared(self):
            if region.seed and region.seed.caller == TASK:
                return name
            taken.add(name)
        name = TASK
        while name in taken:
            name = f"user_{name}"
        return name

    @cached_property
    def inputs(self) -> dict[str, bool]:
        """Whether each input that a caller can give, other than the task, is required."""
        found: dict[str, bool] = {}
        for _, _, region in declared(self):
            if region.seed and region.seed.caller:
                found[region.seed.caller] = region.required or found.get(region.seed.caller, False)
        for stage in self.stages.values():
            if stage.items_from and stage.items_from.input:
                found[stage.items_from.input] = True
        found.pop(TASK, None)
        return found

    @cached_property
    def _layouts(self) -> dict[str, dict[str, RegionSpec]]:
        return {}

    @cached_property
    def _edges(self) -> dict[tuple[str, bool], dict[str, Edge]]:
        return {}

    def _layout(self, stage: Stage) -> dict[str, RegionSpec]:
        own = stage.context
        hidden = stage.context.hide if stage.context else ()
        inherits = own is None or "regions" not in own.model_fields_set
        shown = own.regions if own and not inherits else self.context.regions
        regions = {name: region for name, region in shown.items() if name not in hidden}
        task = self.task_region
        if task not in regions:
            implied = RegionSpec(kind="pinned", seed=Seed(caller=TASK))
            regions = {task: _first(self, task) or implied, **regions}
        if self.skills and SKILLS not in regions:
            regions[SKILLS] = RegionSpec.model_validate(SKILLS_REGION)
        documents = (one.document_region for one in stage.interaction_points)
        for name in (stage.results_region, *documents):
            if name and name not in regions and (written := _first(self, name)):
                regions[name] = written  # the runtime writes to it in this stage
        routing = stage.tool_routing
        targets = {routing.default_region, *(route.region for route in routing.overrides.values())}
        for name, budget in IMPLIED_BUDGETS.items():
            if name not in regions and (name != TOOL_RESULTS or name in targets):
                implied = named(name, RegionSpec.model_validate({"budget": budget}))
                regions[name] = self.context.regions.get(name, implied)
        return regions

    def _ways_out(self, name: str, worker: bool) -> dict[str, Edge]:
        stage = self.stages[name]
        written = stage.transitions or {}
        if stage.merge_stage:
            merge = written.get(stage.merge_stage)
            escapes = {target: edge for target, edge in written.items() if not edge.normal}
            return {**escapes, stage.merge_stage: merge if merge and merge.normal else Edge()}
        if stage.transitions is not None or worker:
            return written
        names = list(self.stages)
        later = names[names.index(name) + 1 :]
        return next(({n: Edge()} for n in later if not self.stages[n].allow_as_worker), {})

    def model_copy(self, **options: Any) -> Self:
        """A copy that works out its own derived values, since an update may change them."""
        copy = super().model_copy(**options)
        for cached in vars(copy).keys() - Definition.model_fields.keys():
            del vars(copy)[cached]
        return copy


def declared(blueprint: Definition) -> Iterator[tuple[Key, str, RegionSpec]]:
    """Every declaration of a region, the agent's first: its key, name and spec."""
    for name, region in blueprint.context.regions.items():
        yield ("context", "regions", name), name, region
    for stage_name, stage in blueprint.stages.items():
        for name, region in stage.context.regions.items() if stage.context else ():
            yield ("stages", stage_name, "context", "regions", name), name, region


def named_models(blueprint: Definition, stage: str) -> tuple[str, ...]:
    """The models that a stage names, or else those that the agent does."""
    choices = (blueprint.stages[stage].model, blueprint.agent.model)
    return next((one.models for one in choices if one and one.models), ())


def _first(blueprint: Definition, wanted: str) -> RegionSpec | None:
    return next((region for _, name, region in declared(blueprint) if name == wanted), None)
