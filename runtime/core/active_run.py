"""A run that this world owns and has in memory."""

import asyncio
from collections.abc import Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from tickwork.components.agent import Agent, Budget, Job, RunState
from tickwork.components.events import Event
from tickwork.runtime.loading.programs import Program
from tickwork.runtime.results import Result

if TYPE_CHECKING:
    from tickwork.runtime.core.recalling import JournalScan


class HostOptions(Struct):
    """What a host gives a run that no store can hold."""

    deps: Any = None
    output_type: Any = None
    components: Sequence[object] = ()
    batch: Budget | None = None
    counted: Budget | None = None  # the batch budget that already includes its usage so far
    account: str = ""  # where a cluster keeps that batch's limits
    # The context and the deps of each caller whose turn has not begun, by the turn's id.
    callers: dict[str, tuple[Context, Any]] | None = None
    unstored: dict[str, dict[type, object]] | None = None  # each agent's components, while unloaded

    def over(self, earlier: "HostOptions") -> "HostOptions":
        """These, with what they leave out taken from those that the run had before."""
        return HostOptions(
            earlier.deps if self.deps is None else self.deps,
            self.output_type or earlier.output_type,
            self.components or earlier.components,
            self.batch or earlier.batch,
            self.counted or earlier.counted,
            self.account or earlier.account,
            earlier.callers,
            earlier.unstored,
        )


class Lease(Protocol):
    """A cluster worker's hold on a run."""

    def wake(self) -> None:
        """The run has no job left."""

    async def cover(self, job: Job) -> bool:
        """Whether limits that it shares with other runs let this model call start."""


class ActiveRun(Struct, eq=False):
    state: RunState
    host: HostOptions
    context: Context = field(default_factory=Context)  # of whoever started or last woke it
    programs: dict[str, Program] = {}
    unsaved: list[Event] = []  # text deltas too, to keep their order
    obeyed: tuple[int, ...] = ()  # inbox rows that the unsaved events carry out
    uses: tuple[str, ...] = ()  # documents that they name
    inbox_read: int = 0
    wanted: bool = False  # Another world has asked for the run, and gets it if it is still idle.
    lease: Lease | None = None
    written: int = 0  # the last event handed to the store
    durable: int = 0  # the last that it has confirmed
    recorded: int = 0  # the last that this world has put in the run's recording
    listed: float = 0.0  # when its RunInfo was last written
    # The scans that `recall` has begun, by the parent of the agents that share each one.
    scans: "dict[Agent | None, JournalScan] | None" = None
    waiters: list["asyncio.Future[Result]"] = []

    def serve(self, context: Context, deps: Any = None) -> None:
        """From now on the run works for this caller."""
        self.context = context
        if deps is not None and deps is not self.host.deps:
            self.host = replace(self.host, deps=deps)  # the first caller's handle keeps its own

    def begin_turn(self, turn: str) -> None:
        """A caller in another process has no context here."""
        self.serve(*(self.host.callers or {}).pop(turn, (Context(), None)))
