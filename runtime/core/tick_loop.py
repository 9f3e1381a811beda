"""The entities of one world, and the loop that ticks them. It does no I/O of its own."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import wraps
from typing import Any, Protocol, TypeVar

from tickwork.components import events as ev
from tickwork.components import fold
from tickwork.components.agent import Agent, Job, RunState, SlotPool
from tickwork.components.agent_tools import addable
from tickwork.components.inference_config import InferenceConfig
from tickwork.components.jobs import Action, Command, Outcome
from tickwork.components.markers import FOR_STEP, Marker
from tickwork.components.models import ModelInfo
from tickwork.components.script import WORKERS
from tickwork.components.text import clean
from tickwork.components.tick import SlotPools, System, Tick
from tickwork.components.tools import STAGE_TOOLS, ToolAccess
from tickwork.runtime.core.ecs import Entities
from tickwork.runtime.core.stored_components import STAGE_COMPONENTS, Codec
from tickwork.runtime.errors import UsageError
from tickwork.runtime.run_log import log_system_failure
from tickwork.systems import commands
from tickwork.systems.agents import lifecycle, spawn
from tickwork.systems.context import regions
from tickwork.systems.flow import pause, warn
from tickwork.systems.schedule import PHASES, Phase

T = TypeVar("T")
Watcher = Callable[[RunState, ev.Event], None]

MAX_PASSES = 200  # After this many passes, the event loop gets a turn.


class Effects(Protocol):
    """Where a tick loop's events and jobs go, and its region hooks come from."""

    def note(self, run: RunState, event: ev.Event) -> None: ...
    def start(self, job: Job) -> None: ...
    def abort(self, job: Job) -> None: ...
    def region_hook(self, agent: Agent, region: str, point: str) -> Callable[[Any], Any] | None: ...


class TickLoop:
    """The `Tick` that systems are given."""

    def __init__(self, effects: Effects, tool_slots: int, codecs: Mapping[type, Codec]) -> None:
        self.now = 0.0
        self.commands: deque[tuple[RunState, Command]] = deque()
        self.outcomes: deque[tuple[Job, Outcome]] = deque()
        self.pools = SlotPools(SlotPool(tool_slots), SlotPool(WORKERS))
        self.touched: dict[RunState, None] = {}
        self.current: Agent | None = None
        self.emit = effects.start
        self.abort = effects.abort
        self.region_hook = effects.region_hook
        self._note = effects.note
        self._watchers: dict[type[ev.Event], list[Watcher]] = {}
        self._entities = Entities()
        self._marked: set[type] = set()  # Some agent may have these markers.
        self._added: dict[Phase, list[System]] = {phase: [] for phase in PHASES}
        self._codecs = codecs
        self._phase = ""
        # Systems were given these stored components, and may have changed them in place.
        self._lent: dict[tuple[Agent, type], object] = {}
        self._systems = [one for phase in PHASES.values() for one in phase]

    # Ticking

    def add_system(self, system: System, phase: Phase) -> None:
        @wraps(system)
        def in_its_phase(tick: Tick) -> None:
            self._phase = phase
            system(tick)

        self._added[phase].append(in_its_phase)
        self._systems = [one for phase in PHASES for one in (*self._added[phase], *PHASES[phase])]

    def watch(self, kinds: Iterable[type[ev.Event]], watcher: Watcher) -> None:
        """Have the log, traces or metrics see each event of these kinds as it is recorded."""
        for kind in kinds:
            self._watchers.setdefault(kind, []).append(watcher)

    @property
    def has_host_systems(self) -> bool:
        return any(self._added.values())

    def settle(self, now: float) -> list[RunState] | None:
        """Tick until nothing changes, and return the runs that changed.

        Return None if the passes ran out first.
        """
        self.now = now
        for _ in range(MAX_PASSES):
            for system in self._systems:
                self.current = None
                try:
                    system(self)
                except Exception as error:
                    self._blame(system, error)
            if not (self._marked or self.outcomes or self.commands):
                self._phase = ""
                self._store_changes()
                commands.report_statuses(self)
                touched = list(self.touched)
                self.touched = {}
                self.current = None
                return touched
        return None

    def _store_changes(self) -> None:
        """Record the stored components whose fields a system has changed in place."""
        while self._lent:
            (agent, kind), component = self._lent.popitem()
            if agent.entity and (agent.attached or {}).get(kind) is component:
                try:
                    self._store(agent, kind, component)
                except UsageError as error:
                    warn(self, agent, str(error))

    def _store(self, agent: Agent, kind: type, component: object | None) -> None:
        name = kind.__name__
        data = None if component is None else self._encoded(component)
        if data != (agent.components or {}).get(name):
            self.record(agent, ev.ComponentSet(name, data, self.position(agent)))

    def _encoded(self, component: object) -> str:
        if isinstance(component, InferenceConfig):
            _check_models(component)
        kind = type(component)
        try:
            return self._codecs[kind].encode(component).decode()
        except (ValueError, TypeError) as error:
            problem = f"component {kind.__name__} cannot be stored as JSON: {error}"
            raise UsageError(problem) from None

    def checked(self, component: object, *, copy: bool) -> object:
        """Return a component for a new run, or raise UsageError.

        Only a stored one is ever copied.
        """
        if type(component) not in self._codecs:
            return component
        self._encoded(component)
        return deepcopy(component) if copy else component

    def position(self, agent: Agent) -> ev.HostPosition:
        marker = agent.marker.__name__ if agent.marker else ""
        return ev.HostPosition(self._phase, agent.window.next_id, marker)

    def _blame(self, system: System, error: Exception) -> None:
        """Fail the agent that a system was working on, and let the system go on with the rest."""
        name = getattr(system, "__name__", repr(system))
        while True:
            self._marked.update(filter(self._entities.having, Marker.__subclasses__()))
            agent = self.current
            self.current = None
            log_system_failure(agent, name, error)
            reason = clean(f"system {name} raised {type(error).__name__}: {error}")
            if agent is None or agent.ended:
                self._pause_unguarded(reason)
                return
            try:
                lifecycle.end(self, agent, "failed", reason, cause="system_failed")
                system(self)
                return
            except Exception as another:
                error = another

    def _pause_unguarded(self, reason: str) -> None:
        """Pause every run that is moving in this tick, since the failed system may be a guard."""
        for run in list(self.touched):
            if not (run.held or run.root.ended) and run.root.paused is None:
                warn(self, run.root, reason)
                pause(self, run.root, reason, stalled=True)

    # Loading and unloading runs

    def launch(self, run: RunState, started: ev.RunStarted, spawned: ev.AgentSpawned) -> Agent:
        self._record(run, ev.ROOT, started)
        root = self.spawn(run, ev.ROOT, spawned)
        spawn.enter(self, root, root.plan.blueprint.entry)
        return root

    def adopt(self, run: RunState) -> None:
        """Bring in a run that was folded from its journal."""
        self.touched[run] = None
        for agent in run.agents.values():
            if not agent.ended:
                self._make_live(agent)
                self.mark(agent)

    def _make_live(self, agent: Agent) -> None:
        agent.entity = self._entities.create(agent, agent.window)
        self._restore(agent)
        self._bind(agent)

    def _restore(self, agent: Agent) -> None:
        for kind, codec in self._codecs.items() if agent.components else ():
            data = (agent.components or {}).get(kind.__name__)
            if data is not None:
                try:
                    agent.attached = {**(agent.attached or {}), kind: codec.decode(data)}
                except ValueError as error:
                    warn(
                        self, agent, f"the stored {kind.__name__} no longer fits its class: {error}"
                    )
        for component in (agent.attached or {}).values():
            self._entities.add(agent.entity, component)

    def release(self, run: RunState) -> None:
        self.touched.pop(run, None)
        for agent in run.agents.values():
            self._delete(agent)

    def _bind(self, agent: Agent) -> None:
        if agent.origin.blueprint in agent.run.plans:
            agent.stage = agent.plan.stages[agent.cursor.stage, agent.role]
            for default in (agent.stage.inference, agent.stage.routing, STAGE_TOOLS):
                if not agent.attached or type(default) not in agent.attached:
                    self._entities.add(agent.entity, default)

    def _delete(self, agent: Agent) -> None:
        if agent.entity:
            self._entities.delete(agent.entity)
            agent.entity = 0
            agent.marker = None

    # The Tick protocol

    def query(self, kind: type[T]) -> Iterator[tuple[Agent, T]]:
        entities = self._entities
        found = [(entities.get(entity, Agent), one) for entity, one in entities.having(kind)]
        for agent, component in found:
            if agent.entity and not agent.run.held:
                self.current = agent
                if kind in self._codecs and agent.attached:
                    self._lent[agent, kind] = component
                yield agent, component
        self.current = None

    def waiting(self, marker: type[Marker]) -> bool:
        return marker in self._marked

    def take(self, marker: type[Marker]) -> Iterator[Agent]:
        entities = self._entities
        self._marked.discard(marker)
        for agent in [entities.get(entity, Agent) for entity, _ in entities.having(marker)]:
            if agent.marker is marker:
                agent.marker = None
                entities.discard(agent.entity, marker)
                if not agent.halted:
                    self.current = agent
                    yield agent

    def get(self, agent: Agent, kind: type[T]) -> T:
        component: T = self._entities.get(agent.entity, kind)
        if agent.attached and kind in self._codecs and kind not in STAGE_COMPONENTS:
            self._lent[agent, kind] = component
        return component

    def attach(self, agent: Agent, component: object) -> None:
        kind = type(component)
        if isinstance(component, ToolAccess):
            for name in component.add:
                if not addable(agent.plan, name):
                    warn(self, agent, f"ToolAccess cannot add {name!r}: the run has no such tool")
        if kind in self._codecs:
            self._store(agent, kind, component)
            self._lent[agent, kind] = component
        agent.attached = {**(agent.attached or {}), kind: component}
        self._entities.add(agent.entity, component)

    def detach(self, agent: Agent, kind: type) -> None:
        if agent.attached and kind in agent.attached:
            del agent.attached[kind]
            if kind in self._codecs:
                self._store(agent, kind, None)
            self._entities.discard(agent.entity, kind)
            self._bind(agent)

    def wake(self, agent: Agent, *, at: float) -> None:
        if not 0 < at < math.inf:
            raise UsageError(f"wake takes a Unix time, such as tick.now + 60, not {at!r}")
        if at != agent.wake_at:
            self.record(agent, ev.WakeSet(at))

    def mark(self, agent: Agent, marker: type[Marker] | None = None) -> None:
        marker = marker or FOR_STEP[agent.cursor.step]
        if agent.entity and agent.marker is not marker:
            if agent.marker:
                self._entities.discard(agent.entity, agent.marker)
            agent.marker = marker
            self._marked.add(marker)
            self._entities.add(agent.entity, marker())

    def record(self, agent: Agent, event: ev.Event) -> None:
        self._record(agent.run, agent.id, event)
        kind = type(event)
        if kind is ev.StageEntered:
            self._bind(agent)
        elif kind is ev.AgentEnded:
            self._delete(agent)
        elif kind is ev.AgentContinued:
            self._make_live(agent)
        elif kind is ev.Prepared:
            self._bind_all(agent.run)

    def _bind_all(self, run: RunState) -> None:
        """Give the agents their stages again, since a blueprint's plan may have been replaced."""
        for agent in run.agents.values():
            if agent.entity:
                self._bind(agent)

    def _record(self, run: RunState, agent: str, event: ev.Event) -> None:
        event.run = run.id
        event.agent = agent
        event.seq = run.seq + 1
        event.at = self.now
        fold.apply(run, event)
        self.touched[run] = None
        self._note(run, event)
        for watcher in self._watchers.get(type(event), ()):
            watcher(run, event)

    def spawn(self, run: RunState, id: str, event: ev.Event) -> Agent:
        self._record(run, id, event)
        agent = run.agents[id]
        agent.entity = self._entities.create(agent, agent.window)
        return agent

    def write(
        self, agent: Agent, region: str, text: str, *, key: str | None = None, replace: bool = False
    ) -> None:
        regions.spec_of(agent, region)
        position = self.position(agent)
        regions.write(self, agent, region, text, key=key, replace=replace)
        self.record(agent, ev.HostWrote(position, region, key, replace))

    def command(self, agent: Agent, action: Action, text: str = "", question: str = "") -> None:
        command = Command(action, agent.id, text, question)
        self.commands.append((agent.run, commands.checked(agent.run, command, self.now)))


def _check_models(config: InferenceConfig) -> None:
    if not (config.models and all(isinstance(one, ModelInfo) for one in config.models)):
        raise UsageError(
            'an InferenceConfig needs models, such as (await world.describe("provider/name"),)'
        )
