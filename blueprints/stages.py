"""The `[stages.NAME]` table and the tables inside it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from tickwork.blueprints.policy import Sandbox, Security
from tickwork.blueprints.regions import CONVERSATION, StageContext
from tickwork.blueprints.values import Amount, AnyCase, Count, Permission, Positive, Table

Mode = Literal[
    "autonomous", "output", "fan_out", "chat", "interactive_points", "interactive", "fan_out_merge"
]
Condition = Literal["always", "llm_choice", "error", "max_iterations", "dead_end", "stuck"]


class ModelChoice(Table):
    """Every way to write `model` is held as this table."""

    models: tuple[str, ...] = ()  # "provider/name", in order of preference, fallbacks included
    allow_user_default: bool = True
    request_timeout_secs: Amount | None = None
    parameters: dict[str, Any] = {}


class Route(Table):
    region: str | None = None
    max_result_tokens: Positive | None = None


class ToolRouting(Table):
    default_region: str = CONVERSATION
    max_result_tokens: Positive | None = None
    overrides: dict[str, Route] = {}
    max_result_tokens_per_tool: dict[str, Positive] = {}
    persist: bool = True


class Output(Table):
    format: Annotated[str, AnyCase] | None = None
    instructions: str | None = None
    example: str | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    validator: str | None = None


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
    before_inference: str | None = None
    after_inference: str | None = None
    on_tool_call: str | None = None
    on_stage_exit: str | None = None
    on_completion: str | None = None
    on_error: str | None = None


class InteractionPoint(Table):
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
    tools: tuple[str, ...] = ()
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


class Edge(Table):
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

    @property
    def normal(self) -> bool:
        return self.condition in ("always", "llm_choice")


class ItemsFrom(Table):
    glob: str | None = None
    input: str | None = None


class Overridable(Table):
    """Keys of `[agent]` that a stage may set again."""

    model: ModelChoice | None = None
    nudge: Nudge | None = None
    output: Output | None = None
    batch_tool_hint: bool | None = None
    shell_hint: bool | None = None


class Stage(Overridable):
    mode: Annotated[Mode, AnyCase] = "autonomous"
    description: str = ""
    system_prompt: str = ""
    context: StageContext | None = None
    available_tools: tuple[str, ...] = ()
    available_connectors: tuple[str, ...] = ()
    required_tools: tuple[str, ...] = ()
    allow_blocking_tools: bool = False
    tool_permissions: dict[str, Permission] = {}
    sandbox: Sandbox | None = None
    security: Security | None = None
    tool_timeout_secs: Amount = 120
    tool_routing: ToolRouting = Field(default_factory=ToolRouting)
    max_iterations: Positive = 50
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
    split_prompt: str = ""
    merge_stage: str | None = None
    results_region: str | None = None
    max_workers: Count = 30
    max_items: Positive | None = None
    max_attempts: Positive = 3
    on_worker_failure: Annotated[Literal["continue", "fail_all"], AnyCase] = "continue"
    items_from: ItemsFrom | None = None
