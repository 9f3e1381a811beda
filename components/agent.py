"""An agent, its place in a stage, its jobs, and the run that it belongs to."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal

import msgspec

from tickwork.components import events as ev
from tickwork.components.context_window import ContextWindow
from tickwork.components.entries import Entry
from tickwork.components.jobs import TURN, RunHook, RunTool, Work
from tickwork.components.models import NO_USAGE, Usage
from tickwork.components.plan import Check, Plan, Role, StagePlan
from tickwork.components.tools import ToolOutput

NO_REPLY = Entry(0, "assistant", "")


@dataclass(slots=True, eq=False)
class Budget:
    """Limits, and what counts against them, for an agent's whole tree or for a batch."""

    limits: dict[str, float]
    spent: Usage = NO_USAGE
    agents: int = 0
    held_tokens: int = 0  # the worst case of the calls in flight
    held_cost: float = 0.0
    in_flight: int = 0
    exhausted: bool = False  # it has paused a run


@dataclass(slots=True, eq=False)
class FanOut:
    started: ev.FanOutStarted
    workers: list["Agent"] = field(default_factory=list)  # in item order
    running: int = 0
    failed: "Agent | None" = None  # the first to fail


@dataclass(slots=True, eq=False)
class Shard:
    """Some workers of a distributed fan-out, and the latest report of their run."""

    workers: list["Agent"] = field(default_factory=list)
    launched: bool = False
    status: ev.Status = "running"
    reason: str | None = None
    code: ev.Code = ""
    read: float = 0.0
    finished: tuple[str, ...] = ()

    @property
    def open(self) -> bool:
        return self.status in ("running", "waiting", "paused")

    def wake(self) -> None:
        """It has been sent a command, and will report again."""
        if self.open:
            self.status = "running"


@dataclass(slots=True, eq=False)
class Round:
    """The tool calls of the latest reply, by index, until all their results are in the window."""

    started: tuple[int, ...] = ()  # those that change something
    results: dict[int, ev.ToolFinished] = field(default_factory=dict)
    asked: tuple[ev.ToolAsked, ...] = ()  # every request for the user's input so far
    asking: tuple[int, ...] = ()  # those that have not started again since their latest request
    spawned: tuple["Agent", ...] = ()  # the children that they made
    concluded: bool = False  # one of them ends the stage


@dataclass(slots=True, eq=False)
class Repetition:
    rounds: dict[int, int] = field(default_factory=dict)  # counts of the latest few, by their hash
    repeats: int = 0  # the count of the latest
    read_streak: int = 0


@dataclass(slots=True, eq=False)
class Attempts:
    """Rounds of editing a file and then seeing a command fail."""

    edited: set[str] = field(default_factory=set)  # since the last failure
    failing: set[tuple[str, str]] = field(default_factory=set)  # tools, with their arguments
    rounds: dict[str, int] = field(default_factory=dict)  # by file


@dataclass(slots=True, eq=False)
class Cursor:
    """How far an agent has come in one visit to a stage."""

    stage: str = ""
    why: str = ""  # it was entered
    step: ev.Step = "seeding"
    # The number and the time of the event that began the step. Call ids are made from them.
    step_seq: int = 0
    step_at: float = 0.0
    entered_seq: int = 0  # when its seeds were in
    round_seq: int = 0  # the same, or when a person last sent it back
    entered_at: float = 0.0  # on the run's own clock
    iterations: int = 0
    failover: int = 0
    tries: dict[str, int] = field(default_factory=dict)
    # What this step's jobs and questions gave, by key. None stands for an open question.
    outcomes: dict[str, ToolOutput | None] = field(default_factory=dict)
    call: ev.ModelCalled | None = None
    reply: Entry = NO_REPLY
    stop: str = "end"
    withheld: int = 0  # tokens that `Agent.withheld` adds to the next request
    round: Round = field(default_factory=Round)
    fan: FanOut | None = None
    submitted: bool = False
    merged: bool = False
    # The keys of this step's jobs that started and have no outcome. Tool calls are in `round`.
    begun: tuple[str, ...] = ()
    # Those of the begun jobs that may have side effects.
    changing: tuple[str, ...] = ()
    transfer: str | None = None  # the stage to leave for once the round is closed
    choosing: bool = False
    point: int = 0
    target: str | None = None
    reason: str | None = None
    tool_calls: int = 0
    succeeded: tuple[str, ...] = ()  # the tools that have worked
    edits: dict[str, int] = field(default_factory=dict)  # replies that wrote each file
    attempts: Attempts | None = None
    repetition: Repetition = field(default_factory=Repetition)
    faults: int = 0  # replies in a row that were cut off or broken, and calls that were refused


@dataclass(slots=True, eq=False)
class Agent:
    """One agent. All but the last group of fields is a fold over its events."""

    run: "RunState"
    id: str  # "main", then "1", "2", "1.1" and so on
    parent: "Agent | None"
    origin: ev.AgentSpawned
    budgets: tuple[Budget, ...]
    parent_stage: str = ""
    window: ContextWindow = field(default_factory=ContextWindow)
    cursor: Cursor = field(default_factory=Cursor)
    visits: dict[str, int] = field(default_factory=dict)
    old_visits: dict[str, int] | None = None  # those before the latest follow-up
    worked: tuple[tuple[str, str], ...] = ()  # stages left since then, with each tool that worked
    children: list["Agent"] = field(default_factory=list)
    workers: Sequence["Agent"] = ()  # those of its latest fan-out that has ended
    inbox: tuple[ev.MessageSent, ...] = ()
    turns: tuple[str, ...] = ()  # the ids of the messages that it has read and owes a reply
    messages_read: int = 0
    late_results: tuple[ev.LateResult, ...] = ()  # The model has not been shown these yet.
    transfers: int = 0  # since it last waited for a message
    interrupted: bool = False  # and it has not come to wait for a message yet
    usage: Usage = NO_USAGE
    replies: int = 0
    idle_entries: int = 0  # stages entered since it last did anything
    said: str = ""
    submission: str | None = None
    said_last: bool = False  # `said` is newer than the submission
    components: dict[str, str] | None = None  # those that a host stores, as JSON, by name
    wake_at: float = 0.0
    paused: str | None = None
    pause_code: ev.Code = ""
    stalled: bool = False  # it is paused because its provider is unavailable
    ended: ev.Ending | None = None
    error: str | None = None
    end_code: ev.Code = ""
    queued: bool = False  # it waits for its turn in a shard

    stage: StagePlan = field(init=False)
    entity: int = 0
    marker: type | None = None
    withheld: str = ""  # a cut-off reply that no `after_inference` hook has seen, so is not stored
    attached: dict[type, object] | None = None  # the components that a host has given it
    jobs: dict[str | int, "Job"] = field(default_factory=dict)
    # By job key, the failed attempts of each model call that is queued again to be retried.
    failures: dict[str | int, int] | None = None

    @property
    def output(self) -> str:
        return self.said if self.submission is None else self.submission

    @property
    def seeded_task(self) -> str:
        return "" if self.origin.task_is_message else self.origin.task

    @property
    def plan(self) -> Plan:
        return self.run.plans[self.origin.blueprint]

    @property
    def role(self) -> Role:
        return "worker" if self.origin.worker else "child" if self.parent else "root"

    @property
    def name(self) -> str:
        return self.origin.label or self.origin.blueprint

    @property
    def chats(self) -> bool:
        """Whether a reply leaves it waiting for a person's next message."""
        return self.stage.spec.mode == "chat" and not (self.parent or self.run.launch.unattended)

    @property
    def follow_up_stage(self) -> str | None:
        """Where a person's next message takes it, if it waits for one instead of ending."""
        launch = self.run.launch
        waits = launch.interactive and not (self.parent or launch.unattended)
        return self.stage.blueprint.agent.follow_up_stage if waits else None

    @property
    def succeeded(self) -> set[str]:
        """The tools that have worked in this stage, on this visit or an earlier one."""
        earlier = (tool for stage, tool in self.worked if stage == self.cursor.stage)
        return {*earlier, *self.cursor.succeeded}

    @property
    def capped(self) -> bool:
        return 0 < self.stage.spec.max_iterations <= self.cursor.iterations

    @property
    def halted(self) -> bool:
        agent = self
        while agent.paused is None and agent.parent:
            agent = agent.parent
        return agent.paused is not None or self.run.held or self.origin.part > 0

    def lineage(self) -> list["Agent"]:
        """This agent, its parent, and so on up to the root."""
        return [self, *self.parent.lineage()] if self.parent else [self]

    def tree(self) -> Iterator["Agent"]:
        """This agent and its descendants, parents first."""
        yield self
        for child in self.children:
            yield from child.tree()


@dataclass(slots=True, eq=False)
class RunState:
    """One run. All but the last group of fields is a fold over its events."""

    id: str
    seq: int = 0
    at: float = 0.0
    started: float = 0.0
    elapsed: float = 0.0  # seconds spent running, rather than waiting or paused
    sources: str = ""
    launch: ev.Launch = field(default_factory=ev.Launch)
    metadata: dict[str, Any] = field(default_factory=dict)
    prepared: dict[str, str] = field(default_factory=dict)
    agents: dict[str, Agent] = field(default_factory=dict)
    status: ev.Status = "running"
    reason: str | None = None
    code: ev.Code = ""
    warnings: dict[str, None] = field(default_factory=dict)
    asked: int = 0
    questions: dict[str, tuple[str, ev.Question]] = field(default_factory=dict)
    approved: tuple[str, ...] = ()  # tools that a person allowed for the rest of the run
    file_taints: dict[str, int] = field(default_factory=dict)
    barrier: int = 0  # no job may start before the journal is durable up to here
    submitted: ev.Submitted | None = None
    shards: dict[int, Shard] = field(default_factory=dict)
    relayed: int = 0
    limits_of: dict[str, dict[str, float]] = field(default_factory=dict)  # as resumes set them
    waking: frozenset[str] = frozenset()  # the agents that have a `wake_at`

    plans: dict[str, Plan] = field(default_factory=dict)
    batch: Budget | None = None
    check: Check | None = None  # the caller's own test of the final output
    held: bool = False  # loaded to be changed, and not to go on
    busy: int = 0  # jobs queued or in flight

    @property
    def root(self) -> Agent:
        return self.agents[ev.ROOT]

    @property
    def wake_at(self) -> float:
        """The next time at which a host wants a tick for one of its agents, or 0."""
        if not self.waking:
            return 0.0
        waking = (self.agents[id] for id in self.waking)
        return min((agent.wake_at for agent in waking if not agent.ended), default=0.0)

    @property
    def usage(self) -> Usage:
        return self.root.budgets[0].spent


class Job(msgspec.Struct, eq=False):
    agent: Agent
    key: str | int
    work: Work
    pool: "SlotPool"
    arrival: int
    state: Literal["queued", "running", "dropped"] = "queued"
    held: tuple[int, float, list[Budget]] | None = None  # tokens and dollars reserved, and where
    streamed: list[str] | None = None  # the pieces of a reply's text that listeners may have seen

    @property
    def is_turn(self) -> bool:
        return self.key == TURN

    @property
    def is_tool_call(self) -> bool:
        """Whether a model asked for it. Seeds and acceptance checks run tools too."""
        return isinstance(self.key, int)

    @property
    def changes(self) -> bool:
        """Whether it may have side effects."""
        return isinstance(self.work, RunTool | RunHook) and not self.work.read_only

    @property
    def call_id(self) -> str:
        """An id that is the same after a restart. Its time tells stores and forks apart."""
        agent = self.agent
        parts = (agent.run.id, agent.id, agent.cursor.step_seq, agent.cursor.step_at, self.key)
        return blake2b(repr(parts).encode(), digest_size=16).hexdigest()


class SlotPool(msgspec.Struct, eq=False):
    """Slots for one model, one provider or all tools, taken in order of arrival."""

    limit: float
    outer: "SlotPool | None" = None
    busy: int = 0
    queue: deque[Job] = msgspec.field(default_factory=deque)
