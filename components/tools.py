"""Tools as the systems see them: descriptions and outcomes, with no code behind them."""

from typing import Any, Literal

from msgspec import Struct

from tickwork.blueprints.errors import TickworkError
from tickwork.components.entries import INTERNAL, FileRef
from tickwork.components.media import Attachment

# An agent needs these tools to end its stage and to manage its window, so none can be denied.
ESSENTIAL_TOOLS = frozenset(
    {"submit_output", "write_handoff", "new_context", "recall", "search_tools"}
)
USUAL_SEARCH_RESULTS = 8  # `web_search` gives this many results, unless its call names a number.


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    """What the model and the systems know about a tool."""

    name: str
    description: str
    schema: dict[str, Any]  # JSON Schema of the arguments
    # A read-only tool is safe to run beside other calls, and again after a crash.
    read_only: bool = False
    # This permission applies unless the user or the blueprint sets another.
    permission: Literal["allow", "ask"] = "allow"
    output: int = INTERNAL  # The tool's results have this taint level.
    local: bool = False  # True if the tool is known not to send data off the machine.
    # The tool is withheld from a run that lacks this.
    needs: Literal["workdir", "person"] | None = None
    custom: bool = False  # True if the tool takes the place of the built-in tool of its name.
    # True to have the API enforce the schema, where the API and the schema allow that.
    strict: bool = False
    idempotent: bool = False  # It acts once for each call id, so it may run again after a crash.
    returns: str = ""  # If the tool gives a script data, this describes its shape.

    @property
    def is_shell(self) -> bool:
        """Whether this is the built-in shell, to which safe commands and sandboxes apply."""
        return self.name == "shell" and not self.custom

    @property
    def is_sleep(self) -> bool:
        return self.name == "sleep" and not self.custom


class ToolAccess(Struct, frozen=True):
    """The component that says how an agent's tools differ from those of its stage."""

    add: tuple[str, ...] = ()  # These tools of the run are offered too.
    deny: tuple[str, ...] = ()  # The tools with these names or patterns are hidden.

    def __post_init__(self) -> None:
        if isinstance(self.add, str) or isinstance(self.deny, str):
            raise TypeError('ToolAccess takes tuples of names, such as deny=("shell",)')


STAGE_TOOLS = ToolAccess()


class Form(Struct, frozen=True, omit_defaults=True):
    """What a tool asks of the user: a value for each property, or else only their consent."""

    message: str
    properties: dict[str, dict[str, Any]] = {}  # Each property has a JSON Schema.
    required: tuple[str, ...] = ()


class InputRequest(Struct, frozen=True, omit_defaults=True):
    """A call cannot finish until the user has filled in or declined these forms."""

    forms: dict[str, Form]
    state: str | None = None  # The tool gets this back with the answers.


class Answers(Struct, frozen=True):
    """What the user filled in for an `InputRequest`."""

    # These are the values of each form, or None for a form that was declined.
    values: dict[str, dict[str, Any] | None]
    state: str | None


class Waiting(Struct, frozen=True, omit_defaults=True):
    """A call has no result yet, and waits for an answer or for a time."""

    until: float = 0.0  # The wait ends at this Unix time at the latest. With 0 it has no end.
    text: str = ""  # This is the call's result once that time has come.
    # A sleep waits only for its time. This says until when, in words for the user.
    sleeping: str = ""


class ToolOutput(Struct, frozen=True, omit_defaults=True):
    """The outcome of a tool, a hook or a summary."""

    text: str
    is_error: bool = False
    file: FileRef | None = None  # This is the one file that was read or written.
    content: str | None = None  # After a write, this is the file's new text.
    taint: int | None = None  # A tool sets this if the taint level depends on the call.
    warning: str | None = None  # This goes to the user, and not to the model.
    cut_off: bool = False  # True for a summary that reached its limit, or a killed command.
    # If this is set, the call is made again with the user's answers.
    asks: InputRequest | None = None
    files: tuple[Attachment, ...] = ()
    # By path, the version of each file that the call read or wrote.
    versions: dict[str, str] | None = None
    waits: Waiting | None = None  # If this is set, the call's real result comes later.
    is_data: bool = False  # True if the text is JSON, which a script gets as a value.


class SeenFiles(Struct, frozen=True):
    """What a call that changes a file may take that file to hold."""

    # By path, the version of each file as the agent last read or wrote it.
    versions: dict[str, str] | None = None
    # If a person approved the call, this is the Unix time at which they were asked.
    asked_at: float | None = None


class ToolError(TickworkError):
    """An error that a tool raises, so that its message becomes the call's error result."""
