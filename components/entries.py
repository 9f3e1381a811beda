"""What a context window holds."""

from typing import Any, Literal

from msgspec import Struct

PUBLIC, INTERNAL, PRIVATE = range(3)
LEVELS = ("public", "internal", "private")


class ToolCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: str  # always the JSON text of an object, so it is safe to send back
    broken: bool = False  # the model's own text was not such JSON, and "{}" stands in for it


class Reasoning(Struct, frozen=True, omit_defaults=True, gc=False):
    """A provider's own record of an assistant turn, opaque to everything but its adapter."""

    origin: str  # the model, as "provider/name"; the state is valid nowhere else
    data: Any
    tokens: int = 0  # what it adds to a request
    bound: bool = False  # void once anything before it in the prompt changes


class FileRef(Struct, frozen=True, gc=False):
    path: str
    hash: str


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    """One item of a region. Ids rise with time, so they also give recency."""

    id: int
    kind: Literal["text", "user", "assistant", "result"]
    text: str
    tokens: int = 0  # the uncalibrated estimate
    key: str | None = None
    taint: int = PUBLIC
    note: Literal["notice", "summary", "done"] | None = None  # "done" is a checked-off item
    file: FileRef | None = None
    calls: tuple[ToolCall, ...] = ()  # of an assistant turn
    reasoning: Reasoning | None = None  # of an assistant turn
    call_id: str = ""  # of a result
    tool: str = ""  # of a result
    is_error: bool = False  # of a result

    @property
    def handle(self) -> str:
        """The name under which `recall` finds the entry's whole text."""
        return f"h{self.id}"
