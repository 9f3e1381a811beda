"""The `[stages.NAME]` table and the tables inside it."""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from tickwork.blueprints.models import ModelChoice
from tickwork.blueprints.policy import Sandbox, Security
from tickwork.blueprints.regions import CONVERSATION, StageContext
from tickwork.blueprints.schemas import compile_schema
from tickwork.blueprints.values import (
    Amount,
    AnyCase,
    ByTool,
    Count,
    JsonTable,
    Permission,
    Positive,
    Shorthand,
    Table,
    ToolName,
)

Mode = Literal[
    "autonomous",
    "output",
    "fan_out",
    "chat",
    "interactive_points",
    "interactive",
    "fan_out_merge",
    "function",
]
Condition = Literal[
    "always", "llm_choice", "error", "max_iterations", "dead_end", "stuck", "requested"
]


class Route(Shorthand):
    text_key: ClassVar = "region"

    region: str | None = None
    max_result_tokens: Positive | None = None


class ToolRouting(Shorthand):
    spellings: ClassVar = {"keep_results": "persist"}

    default_region: str = CONVERSATION
    max_result_tokens: Positive | None = None
    overrides: ByTool[Route] = {}
    max_result_tokens_per_tool: ByTool[Positive] = {}
    persist: bool = True


class Output(Table):
    format: Annotated[str, AnyCase] | None = None
    instructions: str | None = None
    example: str | None = None
    json_schema: JsonTable | None = Field(default=None, alias="schema")
    validator: str | None = None

    @field_validator("json_schema")
    @classmethod
    def _compiles(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            compile_schema(schema)
        return schema


class Acceptance(Table):
    files_exist: tuple[str, ...] = ()
    command: str | None = None
    non_empty_answer: bool = False
    script: str | None = None
    max_attempts: Positive = 3


class Nudge(Table):
    enabled: bool = True
    max: Count = 3
    text: str | None = None


class Hooks(Table):
    on_stage_enter: str | None = None
    on_message: str | None = None
    before_inference: str | None = None
    after_inference: str | None = None
    on_tool_call: str | None = None
    on_stage_exit: str | None = None
    on_completion: str | None = None
    on_error: str | None = None


class InteractionPoint(Shorthand):
    spellings: ClassVar = {"choices": "options", "followups": "directives"}
    implies: ClassVar = {"options": {"style": "multiple_choice"}}

    name: str
    prompt: str = ""
    required: bool = True
    style: Annotated[Literal["free_text", "multiple_choice", "confirm"], AnyCase] = "free_text"
    options: tuple[str, ...] = ()
    directives: dict[str, str] = {}
    edit_options: tuple[str, ...] = ()
    abort_options: tuple[str, ...] = ()
    document_region: str | None = None
    unattended: Annotated[Literal["auto_approve", "ask"], AnyCase] = "auto_approve"


class Gate(Table):
    require_modifications: bool = False
    tools: tuple[ToolName, ...] = ()
    region: str | None = None
    require_regions: tuple[str, ...] = ()
    require_region_updated: str | None = None
    require_no_open_items: str | None = None
    message: str | None = None
    max_attempts: Count = 3


class TransformConfig(Table):
    carry: tuple[str, ...] = ()
    compact: tuple[str, ...] = ()
    clear: tuple[str, ...] = ()
    compact_prompt: str | None = None


class Edge(Shorthand):
    implies: ClassVar = {"hint": {"condition": "llm_choice"}}

    hint: str | None = None
    condition: Annotated[Condition, AnyCase] = "always"
    stuck_after_iterations: Positive | None = None
    stuck_after_tool_calls: Positive | None = None
    stuck_after_same_file_edits: Positive | None = None
    stuck_after_minutes: Amount | None = None
    transform: Annotated[Literal["direct", "clear", "compact", "summarize", "custom"], AnyCase] = (
        "direct"
    )
    transform_config: TransformConfig | None = None
    gate: Gate | None = None
    stuck_after_failed_rounds: Positive | None = None
    when: JsonTable | None = None

    @property
    def normal(self) -> bool:
        return self.condition in ("always", "llm_choice")

    @property
    def label(self) -> str:
        """The text that a diagram shows beside the edge."""
        if self.when:
            return ", ".join(f"{key} = {json.dumps(value)}" for key, value in self.when.items())
        return (self.hint or "") if self.normal else self.condition


class ItemsFrom(Table):
    glob: str | None = None
    input: str | None = None
    script: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.glob, self.input, self.script))) != 1:
            raise ValueError("needs exactly one of glob, input and script")
        return self


class Overridable(Table):
    """Keys of `[agent]` that a stage may set again."""

    model: ModelChoice | None = None
    nudge: Nudge | None = None
    output: Output | None = None
    batch_tool_hint: bool | None = None
    shell_hint: bool | None = None
    effort: Annotated[Literal["low", "medium", "high"], AnyCase] | None = None
    tier: Annotated[Literal["standard", "flex"], AnyCase] | None = None
    show_reasoning: bool | None = None


class Stage(Overridable, Shorthand):
    implies: ClassVar = {
        "function": {"mode": "function"},
        "interaction_points": {"mode": "interactive_points"},
    }

    mode: Annotated[Mode, AnyCase] = "autonomous"
    description: str = ""
    system_prompt: str = ""
    context: StageContext | None = None
    available_tools: tuple[ToolName, ...] = ()
    available_connectors: tuple[str, ...] = ()
    # In Leviath this offers the Rhai tools. Here it only causes a warning.
    available_global_tools: bool = False
    required_tools: tuple[ToolName, ...] = ()
    allow_blocking_tools: bool = False
    tool_permissions: ByTool[Permission] = {}
    sandbox: Sandbox | None = None
    security: Security | None = None
    tool_timeout_secs: Amount = 120
    tool_routing: ToolRouting = Field(default_factory=ToolRouting)
    max_iterations: Count = 50
    max_revisits: Count | None = None
    require_output: bool = False
    acceptance: Acceptance | None = None
    hooks: Hooks = Field(default_factory=Hooks)
    accepts_messages: bool = True
    requires_children: bool = False
    interaction_points: tuple[InteractionPoint, ...] = ()
    transitions: dict[str, Edge] | None = None
    transition_prompt: str | None = None
    allow_complete: bool = False
    allow_as_worker: bool = False
    worker_stage: str | None = None
    worker_agent: str | None = None
    worker_query: str | None = None
    split_prompt: str = ""
    merge_stage: str | None = None
    results_region: str | None = None
    max_workers: Count = 30
    max_items: Count | None = None
    max_attempts: Count = 3
    on_worker_failure: Annotated[Literal["continue", "fail_all"], AnyCase] = "continue"
    items_from: ItemsFrom | None = None
    distribute: bool = False
    function: str | None = None
    read_only: bool = False
    available_agents: tuple[str, ...] | None = None
    deferred_tools: tuple[ToolName, ...] | None = None
    cached_tools: tuple[ToolName, ...] = ()

    @field_validator("max_items")
    @classmethod
    def _zero_is_no_cap(cls, cap: int | None) -> int | None:
        return cap or None

    @property
    def calls_model(self) -> bool:
        return not (self.function or self.items_from)

    @property
    def chooses_agents(self) -> bool:
        """Whether its model has a tool with which it names a blueprint to start."""
        tools = {*self.available_tools, *self.required_tools}
        return "spawn_agent" in tools or ("fan_out" in tools and self.mode != "fan_out")

    @property
    def owes_output(self) -> bool:
        return self.mode == "output" or self.require_output
