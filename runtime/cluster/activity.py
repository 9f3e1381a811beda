"""The Temporal activity: one worker takes a run, and executes it until it is idle."""

import asyncio
import socket
import time
from contextlib import suppress

from tickwork.blueprints.errors import TickworkError
from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.runtime.batch.outages import Outage, RowRetries, stalled
from tickwork.runtime.cluster.client import TemporalClient, has_files
from tickwork.runtime.cluster.shards import ShardRelay
from tickwork.runtime.cluster.workflow import Order, Outcome
from tickwork.runtime.core.active_run import ActiveRun, HostOptions
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.run_manager import RunManager, recovery
from tickwork.runtime.errors import ClusterError, Conflict, StoreError, UnknownRun, UsageError
from tickwork.runtime.loading.programs import Program
from tickwork.runtime.log import log
from tickwork.runtime.store import state_cache
from tickwork.systems.flow import drop_jobs, pause

POLL = 1.0  # A busy run's shards are polled this often, in seconds.
HANDOFF = 5.0  # A worker waits this many seconds for the process that woke a run to release it.
# Temporal's timer for a run is kept within these bounds, in seconds.
SHORTEST_TIMER = 0.05
LONGEST_TIMER = 365 * 86_400.0


class EmptyWorkdir(UsageError):
    """A run's workdir had files in it, and on this worker it has none."""


class RunActivity:
    """One worker's attempt at a run. It is also the run's `Lease` while the run is in memory."""

    def __init__(
        self,
        engine: Engine,
        runs: RunManager,
        cluster: TemporalClient,
        order: Order,
        attempt: int,
        outage: Outage,
    ) -> None:
        self._cluster = cluster
        self._outage = outage
        self._engine = engine
        self._runs = runs
        self._order = order
        self.id = order.run
        self.fence = (order.segment, attempt)
        self._woken = asyncio.Event()
        self._handing_over = False
        self._active: ActiveRun | None = None

    # What the engine asks of a lease

    def wake(self) -> None:
        self._woken.set()

    def hand_over(self, *, in_flight: bool = False) -> None:
        """Start nothing new, so that the run moves to another worker once its jobs finish."""
        self._handing_over = True
        if self._active and self._engine.holds(self._active):
            run = self._active.state
            with self._engine.changing(run) as tick:
                run.held = True
                for agent in run.agents.values():
                    drop_jobs(tick, agent, in_flight=in_flight)

    # The activity

    async def run(self) -> Outcome:
        try:
            return await self._take() or await self._serve()
        except UnknownRun as error:  # The run was deleted, or its submitter died before writing it.
            log().warning("run skipped", reason=str(error))
            return Outcome("ended")
        except asyncio.CancelledError:
            log().warning("run taken from this worker", run=self.id)
            raise
        finally:
            await self._leave()
            self._engine.claims.forget_failure(self.id)  # Temporal tries again

    async def _take(self) -> Outcome | None:
        engine = self._engine
        store = self._cluster.store
        delay = 0.005
        deadline = time.monotonic() + HANDOFF
        while time.monotonic() < deadline and not self._handing_over:
            async with self._runs.lock(self.id):
                if not engine.active(self.id):
                    taken, last = await engine.db(lambda _: store.seize(self.id, self.fence))
                    if taken:
                        try:
                            return await self._adopt()
                        finally:
                            if self._active is None:
                                await engine.db(lambda store: store.release(self.id))
                    if last >= self.fence:
                        return Outcome("again", last[0])
            delay *= 2
            await asyncio.sleep(delay)
        return Outcome("again")

    async def _adopt(self) -> Outcome | None:
        engine = self._engine
        id = self.id
        run = await engine.db(lambda store: state_cache.load(store, id))
        programs = []
        problem = None
        if not run.submitted:  # A local run has since been given a deleted one's id.
            return Outcome("ended")
        if not run.root.ended:
            try:
                programs = await self._programs(run)
            except StoreError:
                raise
            except TickworkError as error:
                problem = error
                log().warning("run cannot go on here", run=id, reason=str(error))
        if problem and not self._order.last_try:
            return Outcome("unfit")
        rows = await engine.db(lambda store: store.inbox(id))
        if run.root.ended == run.status and not (rows or any(p.open for p in run.shards.values())):
            await self._cluster.wake_parent(run)
            return Outcome("ended")
        active = self._active = engine.adopt(run, programs, HostOptions())
        active.lease = self
        self._runs.queue(active, rows)
        engine.tick()
        engine.wake_if_due(active)
        if problem and not run.root.ended:
            with engine.changing(run) as tick:
                reason = f"worker {socket.gethostname()} cannot run it: {problem}"
                empty = isinstance(problem, EmptyWorkdir)
                pause(tick, run.root, reason, "empty_workdir" if empty else "")
        if self._handing_over:
            self.hand_over()
        return None

    async def _programs(self, run: RunState) -> list[Program]:
        programs = await self._runs.programs(run, None)
        workdir = run.launch.workdir
        used = (run.submitted and run.submitted.filled) or run.file_taints
        if used and not has_files(workdir):
            events = await self._engine.db(lambda store: store.read(run.id))
            codes = (one.code for one in events if isinstance(one, ev.StatusChanged))
            if "empty_workdir" not in codes:  # A resume after that pause accepts the empty folder.
                raise EmptyWorkdir(
                    f"run {run.id} works in {workdir}, which is empty here. "
                    "Mount it, or resume the run to continue in the empty folder"
                )
        return programs

    async def _serve(self) -> Outcome:
        assert self._active
        engine = self._engine
        active = self._active
        run = self._active.state
        shards = ShardRelay(engine, self._cluster, active)
        asked = run.asked
        over = run.root.ended == run.status
        retries = RowRetries(self._outage, run.usage.calls, new=False)
        while True:
            self._woken.clear()
            try:
                await shards.relay()
                await shards.gather()
                latest = run.asked
                if asked < latest and run.busy:
                    await engine.journal.flush()
                    await self._cluster.wake_parent(run)
                    asked = latest
            except ClusterError:
                # While calls are in flight, Temporal's failure is no reason to cut them short.
                if not run.busy:
                    raise
            engine.tick()
            self._check_owned()
            working = run.busy or engine.journal.frozen or shards.behind
            if not (working or await self._retry(active, retries)):
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL if run.busy else 0):
                    await self._woken.wait()
        if over:  # The run had ended already, and a listener takes this status for its last event.
            with engine.changing(run) as tick:
                tick.record(run.root, ev.StatusChanged(run.status))
        seq = run.seq
        run.held = True
        await self._leave()
        if active.durable < seq:
            self._check_owned()
        await self._cluster.wake_parent(run)
        unread = await engine.db(lambda store: store.inbox(self.id))
        if unread or run.seq > seq or self._handing_over:
            return Outcome("again")
        if run.root.ended:
            return Outcome("ended")
        # A run that no worker could load waits for a resume, whatever its time.
        if not (run.wake_at and active.programs):
            return Outcome("parked")
        wake_in = min(max(run.wake_at - time.time(), SHORTEST_TIMER), LONGEST_TIMER)
        return Outcome("parked", wake_in=wake_in)

    async def _retry(self, active: ActiveRun, retries: RowRetries) -> bool:
        """Whether the run goes on here. A row that an outage paused waits in its slot."""
        engine = self._engine
        run = active.state
        if not stalled(run):
            retries.note_stop(run.usage.calls)
            return False
        if not run.batch_account:
            return False
        delay = await retries.delay(run)
        if delay is not None:
            until = time.monotonic() + delay
            while (
                stalled(run) and not self._handing_over and (left := until - time.monotonic()) > 0
            ):
                await asyncio.sleep(min(left, POLL))
            self._check_owned()
            # If this worker is stopping, lifting the pause lets the next worker take the row up.
            if stalled(run):
                engine.command(active, recovery())
        engine.tick()
        return not stalled(run)

    def _check_owned(self) -> None:
        if not (self._active and self._engine.holds(self._active)):
            raise self._engine.claims.failures.get(self.id) or Conflict(
                f"run {self.id} left this worker"
            )

    async def _leave(self) -> None:
        engine = self._engine
        active = self._active
        if active is None or not engine.holds(active) or not active.lease:
            return
        if active.state.busy or not active.state.held:
            self.hand_over(in_flight=True)
        active.lease = None
        active.listed = 0
        engine.journal.touch(active)
        await engine.journal.flush()
