"""Every fact that a run's journal can hold.

These classes are the stored format. A later release may add an event, or a field with a default.
Anything else needs a new `FORMAT` and a migration.
"""

from typing import Any, Literal

from msgspec import Struct

from tickwork.components.entries import Entry
from tickwork.components.media import Attachment
from tickwork.components.models import Usage
from tickwork.components.tools import InputRequest, ToolOutput

FORMAT = 3
# Raised by a release that changes what the runtime says to a model, or when it says it.
PROMPT_EDITION = 4
ROOT = "main"

Ending = Literal["complete", "failed", "stuck", "cancelled"]
Status = Literal["running", "waiting", "paused", "complete", "failed", "stuck", "cancelled"]
Step = Literal[
    "seeding",
    "entering",
    "splitting",
    "calling",
    "ready",
    "replied",
    "listening",
    "ending",
    "reviewing",
    "routing",
    "leaving",
    "failing",
]
# What programs compare, so that the sentence beside it can be reworded. "" is any other reason.
Code = Literal[
    "",
    "interrupted",  # paused because its process stopped
    "resumable",  # loaded only to apply a command, and nothing else keeps it paused
    "batch_limit",  # paused at a limit of its batch
    "empty_workdir",  # paused because a cluster worker found its workdir empty
    "queued",  # a fan-out worker that waits for its turn in a shard
    "sibling_failed",  # a fan-out worker that was cancelled because another one failed
    "abandoned",  # a tool call whose stage stopped before it returned
]
QuestionKind = Literal["approval", "text", "choice", "confirm", "review", "edit"]


class Value(Struct, frozen=True, omit_defaults=True):
    """A part of an event."""


class Launch(Value, frozen=True):
    """The options that a run is started with, which never change."""

    model: str | None = None
    workdir: str | None = None
    allow: tuple[str, ...] = ()
    unattended: bool = False
    no_code: bool = False
    host: str = ""  # the kind of world that resumes it after a restart, if any
    output_schema: dict[str, Any] | None = None
    record: str | None = None  # the file that its owner keeps a recording in
    interactive: bool = False  # a person is there to send follow-ups


class Question(Value, frozen=True):
    """Something that an agent waits to hear from a person."""

    id: str
    agent: str
    kind: QuestionKind
    prompt: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    options: tuple[str, ...] = ()
    document: str | None = None
    optional: bool = False


class Section(Value, frozen=True):
    """How one region appears in a prompt."""

    region: str
    form: Literal["plain", "checklist", "rendered"] = "plain"
    about: str = ""
    cache: bool = False
    lead: str = ""  # what opens it as an update, in place of the usual words
    lead_only: bool = False  # the lead says all that the model needs


class Item(Value, frozen=True):
    """One worker's task in a fan-out."""

    id: str
    task: str


class Event(Struct, tag=True, kw_only=True, omit_defaults=True, gc=False):
    """A change to a run. `seq` counts from 1 within the run, and `at` is Unix time."""

    run: str = ""
    agent: str = ""
    seq: int = 0
    at: float = 0.0


# The run


class RunStarted(Event):
    sources: str  # the digest of the document that holds its blueprints
    launch: Launch = Launch()
    metadata: dict[str, Any] = {}
    batched: bool = False
    edition: int = 1  # the PROMPT_EDITION that it began with


class Adopted(Event):
    """A world took the run from the store. Jobs that were in flight before this are lost."""

    held: bool = False  # only to apply a command
    batched: bool = False
    forked: bool = False  # The model calls that were in flight are the original run's to pay for.


class Commanded(Event):
    """What follows came from outside the run, though an agent or a limit could have caused it."""

    action: Literal["send", "pause", "cancel", "interrupt"]
    reason: str = ""
    code: Code = ""


class Prepared(Event):
    """A blueprint was bound to the tools, models and config that the `facts` document lists."""

    blueprint: str
    facts: str


class StatusChanged(Event):
    status: Status
    reason: str | None = None
    code: Code = ""


class Paused(Event):
    """The agent and its descendants start nothing new."""

    reason: str
    stalled: bool = False  # its provider failed, so it is safe to try again
    code: Code = ""


class Resumed(Event):
    limits: dict[str, float] = {}
    only: str = ""  # if given, lift only pauses with this reason and those that are `stalled`
    code: Code = ""  # if given, it is compared in place of `only`
    # `limits` also reaches the run and every agent below. These reach only their owner, which is
    # "" for the run, or the name of a blueprint for its agents that have limits of their own.
    limits_of: dict[str, dict[str, float]] = {}


class Warned(Event):
    text: str


class QuestionAsked(Event):
    key: str
    question: Question


class QuestionAnswered(Event):
    id: str
    value: str


class MessageSent(Event):
    text: str
    taint: int = 0
    turn: str = ""  # an id, if its sender waits for a reply to this message alone
    files: tuple[Attachment, ...] = ()


class TurnEnded(Event):
    """The reply to the message with this id, or why it gets none."""

    turn: str
    text: str = ""
    error: str | None = None


class MessageAnswered(Event):
    """An `on_message` hook replied to a message, which no model sees."""

    message: str
    text: str
    turn: str = ""
    opens: bool = False  # no other reply was in progress


class Interrupted(Event):
    """The agent's turn is stopped, and it will wait for the next message."""


class TurnRetried(Event):
    """The latest interrupt is undone, because its client has sent the same message again."""


class SystemMessageSet(Event):
    """A chat client's system message replaces its earlier one. An empty one removes it."""

    text: str


class Transferred(Event):
    """The model chose another stage to answer the user's message."""

    target: str


# An agent's way through its stages


class AgentSpawned(Event):
    blueprint: str
    task: str = ""
    inputs: dict[str, str] = {}
    label: str = ""
    worker: bool = False  # runs one of its parent's stages
    fanned: bool = False  # belongs to its parent's open fan-out
    call: int | None = None  # the parent's call that asked for it
    inherited: dict[str, str] = {}
    limits: dict[str, float] = {}
    taint: int = 0
    part: int = 0  # the shard of a distributed fan-out that runs it, if any
    stand_in: bool = False  # in a shard, a placeholder for one of a worker's ancestors
    history: tuple[Entry, ...] = ()  # the conversation that it takes over
    task_is_message: bool = False  # it reads its task as a message, and no region is seeded with it
    files: tuple[Attachment, ...] = ()
    # A chat client's system message, as in `SystemMessageSet`.
    system_message: str = ""
    # In the window, these summaries stand for the first `summarised` entries of the history.
    summaries: tuple[Entry, ...] = ()
    summarised: int = 0


class AgentEnded(Event):
    status: Ending
    error: str | None = None
    code: Code = ""


class StageEntered(Event):
    stage: str
    hidden: tuple[str, ...] = ()
    rebuild: str = "stage entry"  # why the next request needs a snapshot; empty if it need not
    why: str = ""  # what led here, in words for the model


class Moved(Event):
    step: Step
    tried: str | None = None  # the bounded retry that this move counts towards
    choosing: bool = False  # the next reply names an edge
    point: int = 0  # the interaction point under review
    target: str | None = None  # the stage to leave for; None ends the agent
    reason: str | None = None
    code: Code = ""


class OutputSet(Event):
    text: str
    submitted: bool = True
    replaces: bool = False  # though it is not submitted, it replaces an earlier submission


class FanOutStarted(Event):
    items: tuple[Item, ...]
    blueprint: str
    stage: str | None = None
    skipped: tuple[str, ...] = ()
    taint: int = 0  # of the items


class FanOutMerged(Event):
    pass


class JobStarted(Event):
    """A seed, hook, check, summary or stage's function started."""

    key: str
    changes: bool = False  # It may have side effects, so it starts only once this event is stored.


class JobFinished(Event):
    """A seed, hook, check or summary finished."""

    key: str
    output: ToolOutput
    usage: Usage | None = None
    model: str = ""  # that the usage is of


# What a host's systems do


class HostPosition(Value, frozen=True):
    """Where in a tick a host's system acted on an agent, so that a replay can act there too."""

    phase: str = ""  # empty outside a tick
    next_id: int = 0
    marker: str = ""


class HostWrote(Event):
    """It wrote to a region. If that added an entry, the entry's id is `position.next_id`."""

    position: HostPosition
    region: str
    key: str | None = None
    replace: bool = False


class ComponentSet(Event):
    """A stored component was attached or changed, or with no `data` detached."""

    name: str
    data: str | None = None  # JSON
    position: HostPosition = HostPosition()


class WakeSet(Event):
    """The time at which the agent's host wants a tick. 0 says that this time has come."""

    time: float = 0.0


# On a cluster


class Submitted(Event):
    """Only the workers of this task queue run it."""

    queue: str
    tree: str  # a name that it shares with its shards alone
    batch: str = ""  # the account of its batch's limits
    filled: bool = False  # its workdir had files in it
    parent: str = ""  # of a shard, the run that started it and passed on the fields below
    elapsed: float = 0.0
    approved: tuple[str, ...] = ()
    file_taints: dict[str, int] = {}


class Relayed(Event):
    """These shards exist, and have been told what this run's events up to `upto` ask of them."""

    upto: int
    parts: tuple[int, ...]


class Reported(Event):
    """A shard's state as of the time `read`. The maps are keyed by the workers' agent ids."""

    part: int
    read: float
    status: Status
    reason: str | None = None
    elapsed: float = 0.0
    approved: tuple[str, ...] = ()
    file_taints: dict[str, int] = {}
    spent: dict[str, Usage] = {}  # since the last report
    taints: dict[str, int] = {}
    finished: tuple[str, ...] = ()
    closed: tuple[str, ...] = ()  # questions that are no longer open there
    code: Code = ""


# Model and tool calls


class ModelCalled(Event):
    model: str
    estimate: int  # uncalibrated
    window: int
    max_output_tokens: int
    allowed: tuple[str, ...] | None = None
    stale: int = 0
    surplus: int = 0  # tokens of old results beyond the working set


class ModelReplied(Event):
    entry: Entry
    usage: Usage
    stop: Literal["end", "length", "refusal"] = "end"
    verdict: ToolOutput | None = None  # of the `after_inference` hook, whose text the entry has
    withheld: int = 0  # tokens of a cut-off text that the hook will see once it is whole


class ModelFailed(Event):
    kind: str
    message: str
    failover: bool = False
    window: int | None = None  # the model's real window, after an overflow
    factor: float | None = None


class Billed(Event):
    """What a provider charges for attempts that gave no reply, such as a call that was stopped.

    The provider sends no count for them, so `usage` is an estimate.
    """

    key: str  # The key of the job that made the attempts.
    usage: Usage = Usage()
    model: str = ""


class ReplyEdited(Event):
    text: str


class ToolStarted(Event):
    index: int
    tool: str
    read_only: bool = False


class ToolAsked(Event):
    """A call stopped to ask the user something. It starts again once they have answered."""

    index: int
    request: InputRequest


class ToolFinished(Event):
    index: int
    entry: Entry  # whole, as the region's `on_write` left it
    region: str | None = None
    wrote: bool = False  # it changed `entry.file`
    code: Code = ""
    versions: dict[str, str] | None = None  # By path, the version of each file that it saw.


class LateResult(Event):
    """A call ended after it was given up at a Stop or a deadline. The model has yet to be told."""

    call: str  # The tool's name and its arguments, in one short line.
    text: str
    is_error: bool = False
    taint: int = 0


class LateResultsShown(Event):
    """The agent's late results have been added to its conversation."""


class RoundClosed(Event):
    """A batch's results join the window, in call order. Both maps are by call index."""

    step: Step = "ready"
    previews: dict[int, str] = {}
    regions: dict[int, str] = {}


# The context window


class EntryAdded(Event):
    region: str
    entry: Entry
    own: bool = False  # the model wrote it, so it needs no showing
    grows: bool = False  # the region grows to hold it


class Archived(Event):
    """Text that `recall` can find, though it was never in the window whole."""

    region: str
    entry: Entry


class MessageDelivered(Event):
    entry: Entry
    opens: bool = False  # it is the new active request
    turn: str = ""


class EntriesRemoved(Event):
    region: str
    ids: tuple[int, ...]
    reason: str
    tokens: int = 0  # what this freed
    summary: Entry | None = None  # goes to the head of the region


class EntriesReplaced(Event):
    region: str
    entries: tuple[Entry, ...]
    reason: str
    tokens: int = 0


class HookReturned(Event):
    region: str
    point: str
    value: Any = None


class RegionRendered(Event):
    region: str
    text: str
    messages: tuple[Entry, ...] = ()


class PressureRose(Event):
    tokens: int


class PressureEased(Event):
    tokens: int
    floor: int = 0  # below this usage, another attempt would free nothing worth having


class RungReached(Event):
    rung: Literal["none", "warned", "urgent", "saved", "stopped"]


class NotesSaved(Event):
    text: str


class ResetRequested(Event):
    pending: bool = True


class SnapshotTaken(Event):
    reason: str
    model: str
    sections: tuple[Section, ...]
    tools: tuple[str, ...] = ()
    tools_digest: str = ""
    tool_tokens: int = 0
    task_region: str = ""  # its task is the first user message, and is not in its section


class PromptExtended(Event):
    """Changed regions are appended to the prompt, and a user turn if it lacks one."""

    sections: tuple[Section, ...] = ()


STORED = tuple(Event.__subclasses__())


# Streamed to listeners with `seq` 0, and never stored


class TextDelta(Event):
    text: str


class OutputDraft(Event):
    """The arguments of a final `submit_output` so far, as JSON that is not complete yet."""

    text: str


class ToolCalled(Event):
    """A call that the model made, in a `Turn`. Its `ToolFinished` has this `entry.call_id`."""

    id: str
    tool: str
    arguments: dict[str, Any]


class CallRetried(Event):
    """A model call failed and will be made again. Text streamed from it so far is void."""

    reason: str
    delay: float
