"""Waking the runs that are due and are not in memory. The engine has timers for the others."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from operator import methodcaller

from tickwork.blueprints.errors import TickworkError
from tickwork.components.agent import RunState
from tickwork.runtime.core.active_run import ActiveRun, HostOptions
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.log import log
from tickwork.runtime.store.rows import Wakeup

SCAN_EVERY = 1.0  # A world asks the store this often, in seconds, which runs have become due.
# A scan looks this many seconds into the past, for runs that were still in memory at the last one.
OVERLAP = 5.0
# All overdue runs are read only this often, since many may be ones that this world cannot run.
RESCAN_EVERY = 60.0
LONGEST_RETRY = 3600.0

Load = Callable[[str, HostOptions], Awaitable[ActiveRun | None]]


class Waker:
    """Loads each stored run whose time has come, if this world has what the run needs."""

    def __init__(self, engine: Engine, load: Load) -> None:
        """Take the function that loads a run, which returns None if another world owns it."""
        self._engine = engine
        self._load = load
        # For each run that failed to load, the time of the next attempt and the wait before it.
        self._retries: dict[str, tuple[float, float]] = {}

    async def scan_for_ever(self) -> None:
        engine = self._engine
        rescanned = -math.inf
        scanned = 0.0
        has_old_requests = False
        while engine.placement.here and not engine.closing:
            await asyncio.sleep(SCAN_EVERY)
            now = time.time()
            since = min(scanned - OVERLAP, engine.overdue_since)
            engine.overdue_since = math.inf
            if time.monotonic() > rescanned + RESCAN_EVERY:
                rescanned = time.monotonic()
                since = 0.0
            try:
                if engine.tick_loop.has_host_systems and not has_old_requests:
                    await engine.db(lambda store: store.index_old_wakeups())
                    has_old_requests = True
                    since = 0.0
                await self._scan(since, now)
                scanned = now
            except TickworkError as error:
                log().warning("cannot read wake-ups", reason=str(error))

    async def _scan(self, since: float, now: float) -> None:
        engine = self._engine
        due = await engine.db(lambda store: store.due_wakeups(since, now))
        if not since:
            still_due = {wakeup.run for wakeup in due}
            self._retries = {id: one for id, one in self._retries.items() if id in still_due}
        for wakeup in due:
            if engine.placement.wakes_others or engine.has_run_before(wakeup.run):
                # Another world may have the run's tools, so a first failure is no cause to warn.
                await self._wake(wakeup, HostOptions(), quietly=wakeup.run not in self._retries)

    def sit_out(self, run: RunState, host: HostOptions) -> Awaitable[bool]:
        """Wait until a sleeping run has changed, and wake it with its caller's options if need be.

        The result is False if the world closes first, or if no world wakes the run when it is due.
        The run's state is not kept meanwhile, so that it can leave memory.
        """
        due = math.inf if run.submitted else run.wake_at
        return self._sit_out(run.id, run.seq if run.code == "sleeping" else 0, due, host)

    async def _sit_out(self, id: str, seq: int, due: float, host: HostOptions) -> bool:
        engine = self._engine
        if not seq:  # The run has woken already.
            return True
        # An empty batch comes at each poll of a run that this world does not own.
        async with aclosing(engine.streams.batches(id, seq)) as batches:
            async for batch in batches:
                if any(event.seq > seq for event in batch):
                    return True
                now = time.time()
                if now < due:
                    continue
                for wakeup in await engine.db(methodcaller("due_wakeups", 0.0, now, id)):
                    await self._wake(wakeup, host)
                    if now > due + OVERLAP and not engine.active(id):
                        return False
        return False

    async def is_equipped(self, id: str, host: HostOptions) -> bool:
        """Whether this world has all that an idle run of its own had when it began to wait."""
        rows = await self._engine.db(methodcaller("due_wakeups", 0.0, math.inf, id))
        return all(self._meets_needs(wakeup, host) for wakeup in rows)

    def _meets_needs(self, wakeup: Wakeup, host: HostOptions) -> bool:
        engine = self._engine
        options = host.over(engine.host_options(wakeup.run))
        return set(wakeup.needs.split()) <= engine.equipment(options)

    async def _wake(self, wakeup: Wakeup, host: HostOptions, *, quietly: bool = False) -> None:
        engine = self._engine
        id = wakeup.run
        retry_at, delay = self._retries.get(id, (0.0, RESCAN_EVERY / 2))
        if engine.closing or not engine.placement.here or time.monotonic() < retry_at:
            return
        if self._meets_needs(wakeup, host):
            try:
                active = await self._load(id, host)
                if active:
                    engine.wake_if_due(active)
                return
            except Exception as error:  # One run's fault must not keep the others asleep.
                report = log().info if quietly else log().warning
                report("run is due, and cannot go on here", run=id, reason=str(error))
                self._retries[id] = (time.monotonic() + delay, min(delay * 2, LONGEST_RETRY))
        await engine.claims.unpark(id)  # Another world may be able to run it.
