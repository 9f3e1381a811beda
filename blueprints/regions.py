"""The `[context]` and `[compaction]` tables: what an agent remembers, and what it gives up."""

from typing import Annotated, Any, Literal

from tickwork.blueprints.values import AnyCase, Count, Positive, Share, Table

CONVERSATION = "conversation"
INSTRUCTIONS = "stage_instructions"
TASK = "task"

RegionKind = Literal[
    "pinned",
    "compact_history",
    "checklist",
    "hashmap",
    "compacting",
    "temporary",
    "clearable",
    "sliding_window",
    "custom",
]


class SeedTool(Table):
    name: str
    args: dict[str, Any] = {}


class Seed(Table):
    """Where a region's first contents come from. Exactly one source is set."""

    caller: str | None = None
    literal: str | None = None
    files: tuple[str, ...] = ()
    glob: str | None = None
    command: str | None = None
    tools: tuple[SeedTool, ...] = ()
    refresh: Annotated[Literal["once", "each_stage"], AnyCase] = "once"


class RegionSpec(Table):
    kind: Annotated[RegionKind, AnyCase] = "temporary"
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

    def tokens(self, window: int) -> int:
        """The region's ceiling in a window of this size."""
        if self.budget is None:
            return self.max_tokens or 5000
        share = min(int(self.budget * window), self.max_tokens or window)
        return max(share, self.min_tokens or 0)


class FileTracking(Table):
    region: str = "files"
    track_reads: bool = True
    track_writes: bool = True
    max_file_tokens: Positive | None = None


class StageContext(Table):
    regions: dict[str, RegionSpec] = {}


class Context(StageContext):
    assembly: Annotated[Literal["incremental", "snapshot"], AnyCase] = "incremental"
    on_pressure: Annotated[Literal["compact", "handoff"], AnyCase] = "compact"
    high_water: Share = 0.75
    target: Share = 0.55
    handoff_at: Share | None = None
    recall: bool = True
    file_tracking: FileTracking | None = None


class Compaction(Table):
    provider: str | None = None
    model: str | None = None
    summarizer: Annotated[Literal["model", "structural"], AnyCase] = "model"
    system_prompt: str | None = None
    max_summary_tokens: Positive = 600
    temperature: float | None = None

    @property
    def model_id(self) -> str | None:
        return f"{self.provider}/{self.model}" if self.provider else self.model
