"""All that a system can see and do."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct, field

from tickwork.components.agent import Agent, Job, RunState, SlotPool
from tickwork.components.budgets import Budget
from tickwork.components.events import Event
from tickwork.components.jobs import Action, Command, Outcome
from tickwork.components.markers import Marker

T = TypeVar("T")


class SlotPools(Struct):
    """The slots that limit how many jobs run at once, and the jobs that wait for them."""

    tools: SlotPool
    scripts: SlotPool
    # Reading a shared region must not wait for slow tools, so it has no limit.
    shared_regions: SlotPool = field(default_factory=lambda: SlotPool(math.inf))
    # Each model and provider has a pool, by a tenant and its own name. The tenant is empty in the
    # first table. A tenant's pools last only while its jobs need them.
    by_name: dict[tuple[str, str], SlotPool] = {}
    of_tenants: WeakValueDictionary[tuple[str, str], SlotPool] = field(
        default_factory=WeakValueDictionary
    )
    arrivals: int = 0
    waiting: dict[SlotPool, None] = {}  # These pools have jobs in their queues.
    unfunded: dict[Budget, deque[Job]] = {}  # These jobs wait for room in a budget.


class Tick(Protocol):
    """The world as a system sees it during one tick."""

    now: float
    commands: deque[tuple[RunState, Command]]
    outcomes: deque[tuple[Job, Outcome]]
    pools: SlotPools
    touched: dict[RunState, None]  # The status of these runs may have changed.
    current: Agent | None  # An exception in a system would fail this agent.

    def query(self, kind: type[T]) -> Iterator[tuple[Agent, T]]:
        """Yield every live agent that has a component of this type, with that component."""

    def waiting(self, marker: type[Marker]) -> bool:
        """Whether some agent may have this marker. If not, `take` has nothing to give."""

    def take(self, marker: type[Marker]) -> Iterator[Agent]:
        """Yield every agent that has this marker and may act, and take the marker from it."""

    def get(self, agent: Agent, kind: type[T]) -> T:
        """Return one of the agent's components."""

    def attach(self, agent: Agent, component: object) -> None:
        """Give the agent a component, in place of any of the same type."""

    def detach(self, agent: Agent, kind: type) -> None:
        """Take a component from the agent."""

    def wake(self, agent: Agent, *, at: float) -> None:
        """Ask for a tick at this Unix time, in place of any earlier request for the agent."""

    def mark(self, agent: Agent, marker: type[Marker] | None = None) -> None:
        """Swap the agent's marker, by default for that of its current step."""

    def record(self, agent: Agent, event: Event) -> None:
        """Journal the event and apply it."""

    def spawn(self, run: RunState, id: str, event: Event) -> Agent:
        """Record the event that makes an agent, and give that agent an entity."""

    def emit(self, job: Job) -> None:
        """Start a job. Its outcome is in `outcomes` on a later tick, even if it is aborted."""

    def abort(self, job: Job) -> None:
        """Stop a job that is in flight."""

    def region_hook(self, agent: Agent, region: str, point: str) -> Callable[[Any], Any] | None:
        """Return this hook of a custom region, or None if the region lacks it."""

    def write(
        self, agent: Agent, region: str, text: str, *, key: str | None = None, replace: bool = False
    ) -> None:
        """Write to a region under its own rules. A refusal is a ToolError."""

    def command(self, agent: Agent, action: Action, text: str = "", question: str = "") -> None:
        """Give the agent a command: send, answer, pause, resume or cancel."""


System = Callable[[Tick], None]
