"""The `[context]` and `[compaction]` tables: what an agent remembers, and what it gives up."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from tickwork.blueprints.models import model_id
from tickwork.blueprints.region_kinds import KINDS, SHARED_KINDS, KindRules, RegionKind
from tickwork.blueprints.values import (
    AnyCase,
    Count,
    JsonTable,
    Positive,
    Share,
    Shorthand,
    Table,
    TokensOrShare,
    ToolName,
    respell,
)

CONVERSATION = "conversation"
INSTRUCTIONS = "stage_instructions"
ENVIRONMENT = "run_environment"
LOADED_SKILLS = "loaded_skills"
# The model cannot name these regions in a tool call.
RUNTIME_REGIONS = (CONVERSATION, INSTRUCTIONS, ENVIRONMENT, LOADED_SKILLS)
TASK = "task"
TOOL_RESULTS = "tool_results"
NO_ITEM_LIMIT = 10**9
# These values of `per` name no metadata.
ALL = "all"
WORKDIR = "workdir"

# `seed = "input"` names the input after its region. This placeholder is used until that is known.
_OWN_NAME = "{region}"


class SeedTool(Shorthand):
    text_key: ClassVar = "name"

    name: ToolName
    args: JsonTable = {}


class Seed(Table):
    """Where a region's first contents come from. Exactly one source is set."""

    also_written: ClassVar = ("tool",)

    caller: str | None = None
    literal: str | None = None
    files: tuple[str, ...] = ()
    glob: str | None = None
    command: str | None = None
    tools: tuple[SeedTool, ...] = ()
    project_rules: bool = False
    refresh: Annotated[Literal["once", "each_stage"], AnyCase] = "once"

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, written: Any) -> Any:
        if isinstance(written, str):
            words = {"input": _OWN_NAME, "task": TASK, "task_input": TASK}
            return {"caller": words.get(written.strip().lower(), written)}
        if isinstance(written, dict) and "tool" in written:
            return respell({**written, "tool": [written["tool"]]}, tool="tools")
        return written

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = (
            self.caller,
            self.literal is not None,
            self.files,
            self.glob,
            self.command,
            self.tools,
            self.project_rules,
        )
        if sum(map(bool, sources)) != 1:
            raise ValueError(
                "needs exactly one of caller, literal, files, glob, command, tool, tools and "
                "project_rules"
            )
        return self

    @property
    def reads_files(self) -> bool:
        return bool(self.files or self.glob or self.project_rules)


_HashMap = BeforeValidator(lambda kind: "hashmap" if kind == "hash_map" else kind)


class RegionSpec(Shorthand):
    spellings: ClassVar = {"pinned": "persistent"}

    kind: Annotated[RegionKind, _HashMap, AnyCase] = "temporary"
    budget: Share | None = None
    max_tokens: Positive | None = None
    min_tokens: Positive | None = None
    required: bool = False
    required_message: str | None = None
    summarizable: bool = True
    description: str = ""
    describe_in_prompt: bool = False
    volatility: Annotated[Literal["stable", "grows", "rewritten"], AnyCase] | None = None
    admission: Annotated[Literal["evict", "reject"], AnyCase] = "evict"
    seed: Seed | None = None
    max_items: Positive = 10
    strategy: Annotated[Literal["per_item", "bulk", "compact"], AnyCase] = "per_item"
    overflow: Count = 10
    compact_count: Positive = 10
    compact_at: Share = 0.8
    threshold_tokens: Positive | None = None
    source_region: str | None = None
    max_entries: Positive | None = None
    script: str | None = None
    persistent: bool = False
    scope: Annotated[Literal["agent", "run", "store"], AnyCase] = "agent"
    per: str | None = None
    namespace: str | None = None
    optional: bool = False

    @field_validator("per")
    @classmethod
    def _own_words_in_any_case(cls, per: str | None) -> str | None:
        return per.lower() if per and per.lower() in (ALL, WORKDIR) else per

    @property
    def rules(self) -> KindRules:
        if self.scope == "agent":
            return KINDS[self.kind]
        return SHARED_KINDS.get(self.kind, KINDS[self.kind])

    @property
    def shared(self) -> bool:
        return self.scope != "agent"

    @property
    def declaration(self) -> str:
        """The keys on which all the declarations of one shared region must agree."""
        per = f', per = "{self.per}"' if self.per else ""
        return f'kind = "{self.kind}", scope = "{self.scope}"{per}'

    @property
    def refuses(self) -> bool:
        """Whether the region refuses a write when it is full, instead of evicting an entry."""
        return self.rules.when_full == "refuse" or self.admission == "reject" or self.persistent

    @property
    def holds_project_rules(self) -> bool:
        return bool(self.seed and self.seed.project_rules)

    @property
    def summarises(self) -> bool:
        """Whether the region may overflow, because it is summarised before the next request."""
        return self.rules.when_full == "summarise" or self.strategy == "compact"

    @property
    def item_limit(self) -> int | None:
        return self.max_items if "max_items" in self.rules.keys else self.max_entries

    def tokens(self, window: int) -> int:
        """Return the region's budget in tokens, in a window of this size."""
        if self.budget is None:
            return self.max_tokens or 5000
        share = min(int(self.budget * window), self.max_tokens or window)
        return max(share, self.min_tokens or 0)


def named(name: str, region: RegionSpec) -> RegionSpec:
    """Return the region with the kind and the seed that its name implies."""
    implied: dict[str, Any] = {}
    if "kind" not in region.model_fields_set:
        if name in (TASK, INSTRUCTIONS):
            implied["kind"] = "pinned"
        elif name == CONVERSATION:
            implied["kind"] = "sliding_window"
            if "max_items" not in region.model_fields_set:
                implied["max_items"] = NO_ITEM_LIMIT
    takes_own_input = region.seed.caller == _OWN_NAME if region.seed else name == TASK
    if takes_own_input:
        implied["seed"] = Seed(caller=name)
    return region.model_copy(update=implied) if implied else region


class FileTracking(Table):
    region: str = "files"
    track_reads: bool = True
    track_writes: bool = True
    max_file_tokens: Positive | None = None


class Layout(Table):
    regions: dict[str, RegionSpec] = {}

    @field_validator("regions")
    @classmethod
    def _apply_names(cls, regions: dict[str, RegionSpec]) -> dict[str, RegionSpec]:
        return {name: named(name, region) for name, region in regions.items()}


class StageContext(Layout):
    hide: tuple[str, ...] = ()


class Context(Layout):
    assembly: Annotated[Literal["incremental", "snapshot"], AnyCase] = "incremental"
    on_pressure: Annotated[Literal["compact", "handoff"], AnyCase] = "compact"
    high_water: Share = 0.75
    target: Share = 0.55
    handoff_at: Share | None = None
    recall: bool = True
    on_stage_change: Annotated[Literal["append", "snapshot"], AnyCase] = "append"
    working_set: TokensOrShare | None = None
    file_tracking: FileTracking | None = None


class Compaction(Table):
    provider: str | None = None
    model: str | None = None
    summarizer: Annotated[Literal["model", "structural"], AnyCase] = "model"
    system_prompt: str | None = None
    max_summary_tokens: Positive = 600
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] | None = None

    @field_validator("model")
    @classmethod
    def _name_provider(cls, model: str | None, info: ValidationInfo) -> str | None:
        return model if model is None or info.data.get("provider") else model_id(model)

    @property
    def model_id(self) -> str | None:
        return f"{self.provider}/{self.model}" if self.provider else self.model


def declared_per(declaration: str) -> str:
    """Return the `per` of a `RegionSpec.declaration`, or "" if it has none."""
    return declaration.partition(', per = "')[2].removesuffix('"')
