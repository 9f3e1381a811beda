"""What a context window holds."""

import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tickwork.components.media import Attachment
from tickwork.components.text import ENTRY_OVERHEAD, estimate

PUBLIC, INTERNAL, PRIVATE = range(3)
LABEL_LENGTH = 120
SMALL_RESULT = 120  # A result of up to this many tokens is not worth replacing with a stub.
LEVELS = ("public", "internal", "private")

Kind = Literal["text", "user", "assistant", "result"]
# A note says what is special about an entry:
#   task     The entry is the task, and never leaves the window.
#   notice   The entry holds the runtime's own words.
#   summary  The entry is derived from other entries.
#   snipped  The entry names a file in place of that file's text.
#   done     The entry is a checklist item that has been checked off.
#   once     The entry is a result that leaves as soon as the model has seen it.
#   stub     The entry is a line that stands in for an old result.
#   routed   The entry stands in for a result that a region owns.
#   stage    The entry announces a stage.
#   person   The entry holds a person's words, which a summary must not replace.
Note = Literal[
    "task", "notice", "summary", "snipped", "done", "once", "stub", "routed", "stage", "person"
]


class ToolCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: str  # This is always the JSON text of an object, so it is safe to send back.
    # A broken call must not run. If its arguments were not a JSON object, "{}" replaces them.
    broken: bool = False
    problem: str = ""  # The model is told this about a broken call, if more is known.

    @property
    def label(self) -> str:
        """Return the call in one short line."""
        line = f"{self.name} {' '.join(self.arguments[: 2 * LABEL_LENGTH].split())}"
        return line if len(line) <= LABEL_LENGTH else f"{line[:LABEL_LENGTH]}..."


class Reasoning(Struct, frozen=True, omit_defaults=True, gc=False):
    """A provider's own record of an assistant turn, opaque to everything but its adapter."""

    origin: str  # The record is valid only for this model, which is given as "provider/name".
    data: Any
    tokens: int = 0  # The record adds this many tokens to a request.
    bound: bool = False  # A bound record is void once anything before it in the prompt changes.


class FileRef(Struct, frozen=True, gc=False):
    """A file's path, and the hash of its contents when it was read or written."""

    path: str
    hash: str


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    """One item of a region. Ids rise with time, so they also give recency."""

    id: int
    kind: Kind
    text: str
    tokens: int = 0  # This is the uncalibrated estimate.
    key: str | None = None
    taint: int = PUBLIC
    note: Note | None = None
    file: FileRef | None = None
    calls: tuple[ToolCall, ...] = ()  # Only an assistant turn has `calls` and `reasoning`.
    reasoning: Reasoning | None = None
    call_id: str = ""  # Only a result has `call_id`, `tool` and `is_error`.
    tool: str = ""
    is_error: bool = False
    source: str = ""  # A result that is shown apart from its call names that call here.
    first: int = 0  # A summary covers the entries from this id on.
    # The announcement of a stage lists the tools that may be called from then on.
    tools: tuple[str, ...] = ()
    # These tools are offered from this entry on, which defines those that are new to the prompt.
    defines: tuple[str, ...] = ()
    files: tuple[Attachment, ...] = ()  # These images and PDFs are included in `tokens`.
    effort: str = ""  # In a prompt, the model works with this effort from this entry on.

    @property
    def handle(self) -> str:
        """Return the name under which `recall` finds the entry's whole text."""
        return f"h{self.id}"

    @property
    def file_tokens(self) -> int:
        return sum(file.tokens for file in self.files)

    def with_files(self, files: tuple[Attachment, ...]) -> "Entry":
        """Return the same entry with other files, or with none."""
        tokens = self.tokens - self.file_tokens + sum(file.tokens for file in files)
        return replace(self, files=files, tokens=tokens)

    def reworded(self, text: str, **changes: Any) -> "Entry":
        """Return the same entry with another text."""
        tokens = self.tokens - estimate(self.text) + estimate(text)
        return replace(self, text=text, tokens=max(tokens, ENTRY_OVERHEAD), **changes)


def measure(text: str) -> int:
    """Return the uncalibrated tokens of an entry that holds this text."""
    return estimate(text) + ENTRY_OVERHEAD


def id_in(handle: str) -> int | None:
    """Return the id of the entry that a model means by this handle, or None if it is no handle."""
    number = re.fullmatch(r"h?([0-9]{1,18})", handle.strip().lower())
    return int(number[1]) if number else None
