"""The form that an entry takes in an archive, and what it is found by."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import msgspec

from tickwork.blueprints.regions import CONVERSATION, ENVIRONMENT
from tickwork.components import events as ev
from tickwork.components.entries import PUBLIC, Entry, ToolCall
from tickwork.components.media import Attachment, labels
from tickwork.components.text import clean

# A record is searched by four fields. "name" is a file's path or an entry's key, and "call" is the
# call that gave a result. "given" is text from tools and people, and "own" is text that the agent
# wrote itself or that the runtime added.
Field = Literal["name", "call", "given", "own"]

# A result is found by this many characters of its call. The reply holds the whole call.
CALL_LENGTH = 300
MEMORY_TOOLS = ("context_", "todo_", "write_handoff", "new_context")


class Record(msgspec.Struct, gc=False):
    """An entry in the first and fullest form that it had."""

    id: int
    kind: str
    text: str
    taint: int = PUBLIC
    name: str = ""
    call: str = ""
    own: bool = False
    # True if the call changed the file that the record names, or failed to use that file.
    wrote: bool = False
    # No search finds a result of `recall`, or text that is in every prompt.
    unlisted: bool = False
    region: str = CONVERSATION
    files: tuple[Attachment, ...] = ()
    _searchable: dict[Field, str] | None = None

    @property
    def handle(self) -> str:
        return f"h{self.id}"

    def searchable(self) -> dict[Field, str]:
        """Return the folded text of each field. It is worked out at the first search."""
        if self._searchable is None:
            self._searchable = self._fold_fields()
        return self._searchable

    def _fold_fields(self) -> dict[Field, str]:
        """Fold each field's text. A slash and a space mark the two ends of a name."""
        if self.unlisted:
            return {}
        if self.own:
            return {"own": f" {fold(self.text)} "}
        name = fold(self.name).replace("\\", "/")
        call = fold(self.call)
        return {"name": name and f"/{name} ", "call": call, "given": f"{call} {fold(self.text)} "}


def fold(text: str) -> str:
    """Return text in the form that is compared, which is lower case with single spaces."""
    return " ".join(text.replace("\0", " ").lower().split())


def _written(call: ToolCall) -> str:
    arguments = call.arguments
    if "\\u" in arguments:  # Some models escape all but ASCII.
        with suppress(ValueError, RecursionError):
            arguments = clean(json.dumps(json.loads(arguments), ensure_ascii=False))
    return f"{call.name} {arguments}"


def _reply_text(text: str, calls: Iterable[ToolCall]) -> str:
    return "\n".join(filter(None, [text, *(_written(c) for c in calls if c.name != "recall")]))


def record_of(event: ev.Event, region: str, entry: Entry, reply: Entry | None) -> Record:
    name = None
    if entry.file:
        name = entry.file.path
    elif entry.kind != "result":
        name = entry.key
    record = Record(entry.id, entry.kind, _reply_text(entry.text, entry.calls), entry.taint)
    record.name = name or ""
    record.region = region
    record.unlisted = entry.tool == "recall" or entry.note == "task" or region == ENVIRONMENT
    if entry.files:
        record.files = entry.files
        if entry.kind != "result":  # A result's text names its files already.
            record.text += f"\n{labels(entry.files)}"
    record.wrote = entry.is_error or getattr(event, "wrote", False)
    record.own = (
        entry.kind == "assistant"
        or entry.note in ("notice", "summary", "stage")
        or entry.tool.startswith(MEMORY_TOOLS)
        or (getattr(event, "own", False) and not entry.file)
    )
    record.call = entry.source or entry.tool
    if reply and entry.call_id:
        for call in reply.calls:
            if call.id == entry.call_id:
                record.call = _written(call)[:CALL_LENGTH]
                record.taint = max(entry.taint, reply.taint)
    return record
