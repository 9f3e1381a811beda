"""Tools as the systems see them: descriptions and outcomes, with no code behind them."""

from typing import Any, Literal

from msgspec import Struct

from tickwork.blueprints.errors import TickworkError
from tickwork.components.entries import INTERNAL, FileRef
from tickwork.components.media import Attachment


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    schema: dict[str, Any]  # JSON Schema of the arguments
    read_only: bool = False  # safe to run beside other calls, and again after a crash
    permission: Literal["allow", "ask"] = "allow"  # unless the user or the blueprint says otherwise
    output: int = INTERNAL  # the taint level of its results
    local: bool = False  # known not to send data off the machine
    needs: Literal["workdir", "person"] | None = None  # withheld from a run that has none
    custom: bool = False  # it takes the place of the built-in tool of its name
    strict: bool = False  # ask the API to enforce the schema, where it and the schema allow
    idempotent: bool = False  # It acts once for each call id, so it may run again after a crash.

    @property
    def is_shell(self) -> bool:
        """Whether what is known of commands and sandboxes holds for it."""
        return self.name == "shell" and not self.custom


class Form(Struct, frozen=True, omit_defaults=True):
    """What a tool asks of the user: a value for each property, or else only their consent."""

    message: str
    properties: dict[str, dict[str, Any]] = {}  # the JSON Schema of each
    required: tuple[str, ...] = ()


class InputRequest(Struct, frozen=True, omit_defaults=True):
    """A call cannot finish until the user has filled in or declined these forms."""

    forms: dict[str, Form]
    state: str | None = None  # the tool gets it back with the answers


class Answers(Struct, frozen=True):
    values: dict[str, dict[str, Any] | None]  # by form; None if it was declined
    state: str | None


class ToolOutput(Struct, frozen=True, omit_defaults=True):
    text: str
    is_error: bool = False
    file: FileRef | None = None  # the one file that was read or written
    content: str | None = None  # that file's new text, after a write
    taint: int | None = None  # where the level depends on the call
    warning: str | None = None  # for the user, not the model
    cut_off: bool = False  # a summary that reached its output limit
    asks: InputRequest | None = None  # the call is to be made again, with the answers
    files: tuple[Attachment, ...] = ()


class ToolError(TickworkError):
    """Raised in a tool, its message becomes the call's error result."""
