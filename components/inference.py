"""A model call, in terms that no provider owns."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from tickwork.blueprints.errors import TickworkError
from tickwork.components.entries import Entry, Reasoning, ToolCall
from tickwork.components.tools import ToolSpec


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """What calls consumed. `input_tokens` includes those read from or written to a cache."""

    calls: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0  # None where a price is unknown

    def __add__(self, other: "Usage") -> "Usage":
        mine, theirs = self.cost_usd, other.cost_usd
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            None if mine is None or theirs is None else mine + theirs,
        )


class Prices(Struct, frozen=True, omit_defaults=True):
    """US dollars per million tokens, for prompts longer than `above` tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    above: int = 0


class ModelInfo(Struct, frozen=True, omit_defaults=True):
    """What is known about a model."""

    id: str  # "provider/name"
    context_window: int
    max_output_tokens: int | None = None
    prices: tuple[Prices, ...] = ()  # by rising `above`; empty where unknown
    max_concurrent: int | None = None
    provider_max_concurrent: int | None = None
    warnings: tuple[str, ...] = ()

    def prices_at(self, input_tokens: int) -> Prices | None:
        tiers = (p for p in reversed(self.prices) if not p.above or input_tokens > p.above)
        return next(tiers, None)

    def cost(self, usage: Usage) -> float | None:
        """The price of one call."""
        if not self.prices or (prices := self.prices_at(usage.input_tokens)) is None:
            return None
        plain = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        return (
            plain * prices.input
            + usage.cache_read_tokens * prices.cache_read
            + usage.cache_write_tokens * prices.cache_write
            + usage.output_tokens * prices.output
        ) / 1e6


class InferenceConfig(Struct, frozen=True):
    """How an agent calls its model. Each stage brings its own."""

    models: tuple[ModelInfo, ...]  # the first serves, the rest are its failover
    max_output_tokens: int | None = None
    parameters: Mapping[str, Any] = {}
    timeout: float | None = None  # seconds for the whole call, retries included


class Block(Struct, frozen=True, gc=False):
    """A part of the system prompt."""

    text: str
    cache: bool = False  # a cache breakpoint follows it; at most three blocks have one


class Request(Struct):
    """One call to a model.

    `messages` begins and ends with an entry that is not an assistant turn, each call is answered
    directly after its turn and in order, and only a turn with calls has blank text.
    """

    model: str  # "provider/name"
    system: tuple[Block, ...]
    messages: tuple[Entry, ...]
    max_output_tokens: int
    tools: tuple[ToolSpec, ...] = ()
    allowed: tuple[str, ...] | None = None  # the tools that may be called now; None is all
    parameters: Mapping[str, Any] = {}
    timeout: float | None = None
    tokens: int = 0  # the calibrated estimate of its size
    # The adapter's scratch space. Requests that share one have the same model, system and tools,
    # and each one's messages extend the last one's. None marks a request that nothing will follow.
    memo: dict[str, Any] | None = None
    shared: bool = False  # siblings send the same text up to the first breakpoint, at the same time

    @property
    def text(self) -> str:
        """Everything that the model reads except the tool definitions, as plain text."""
        parts = [block.text for block in self.system]
        for entry in self.messages:
            parts += [entry.text, *(f"{call.name} {call.arguments}" for call in entry.calls)]
        return "\n".join(filter(None, parts))


class Reply(Struct):
    """A model's whole answer."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: Reasoning | None = None
    usage: Usage = Usage()  # the token counts; the runtime fills in `calls` and the cost
    stop: Literal["end", "length", "refusal"] = "end"
    warnings: tuple[str, ...] = ()


FaultKind = Literal["outage", "quota", "key", "overflow", "reasoning", "rejected"]


class ProviderError(TickworkError):
    """A model call failed. The kind decides what happens next.

    outage     retried, then failover, then the run pauses
    quota      failover, then the run pauses
    key        failover, then a stage error
    overflow   the window shrinks and the call is made again; `limit` and `sent` are in tokens
    reasoning  stored reasoning state is dropped and the call is made again
    rejected   failover, then a stage error
    """

    def __init__(
        self,
        message: str,
        kind: FaultKind = "rejected",
        *,
        retry_after: float | None = None,
        limit: int | None = None,
        sent: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.retry_after, self.limit, self.sent = kind, retry_after, limit, sent
