"""A batch's rows wait out an outage in their slots, so that few further rows start meanwhile."""

import asyncio
import math
from time import monotonic

from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.components.events import ModelFailed, ModelReplied
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.streams import POLL
from tickwork.runtime.log import log
from tickwork.runtime.results import Result
from tickwork.runtime.run import Run

LEAST_PATIENCE = 20.0  # Rows wait for their provider for at least this many seconds.
# Rows wait for this many times `retry.base_ms`, which makes 15 minutes by default.
PATIENCE_IN_DELAYS = 900
# The last rows wait only this share of that time, since no later row can show who is at fault.
LAST_ROWS_SHARE = 1 / 15
# A row is at fault itself once this many of its tries fail while later rows get through.
OWN_FAULT = 3


def stalled(run: RunState) -> bool:
    """Whether the run is paused by a failure that may pass, and not by a person or a limit."""
    paused = [one for one in run.agents.values() if one.paused is not None and not one.ended]
    return run.status == "paused" and bool(paused) and all(one.stalled for one in paused)


async def key_was_refused(engine: Engine, run_id: str) -> bool:
    """Whether the last model call of a run failed because of its key."""
    events = await engine.journal.history(run_id)
    calls = [event for event in events if isinstance(event, ModelFailed | ModelReplied)]
    return bool(calls) and isinstance(calls[-1], ModelFailed) and calls[-1].kind == "key"


async def final_result(run: Run) -> Result:
    """Return the result of a row on a cluster.

    A row that is paused in a worker's slot will go on, so wait for it.
    """
    seen = None
    while (result := await run.result()).status == "paused":
        rows = await run._engine.db(lambda store: store.listings(id=run.id))
        if any(row.owned for row in rows):
            await asyncio.sleep(POLL)
        elif rows == seen:  # Nothing changed while the result was read.
            break
        seen = rows
    return result


class Outage:
    """What the rows of one batch, or of one worker, know together about their providers."""

    def __init__(self, engine: Engine) -> None:
        base = engine.config.retry.base_ms / 1000
        self.engine = engine
        self.base = max(base, 0.05)  # Delays between tries are multiples of this many seconds.
        self.patience = max(LEAST_PATIENCE, PATIENCE_IN_DELAYS * base)
        # These two say whether every row of a batch has started, and whether any has completed.
        self.all_started = False
        self.any_complete = False
        # The start time of the newest row that got through to its provider.
        self.newest_success = -math.inf
        self.given_up = 0  # This many new rows have been left paused since one last got through.
        # These are the times at which the first and the latest row stalled.
        self._first = -math.inf
        self._latest = -math.inf

    def end(self) -> None:
        """Note that the provider has answered, so that the next stall begins a new outage."""
        self._latest = -math.inf
        self.given_up = 0

    def note_stall(self) -> float:
        """Note that a row has stalled, and give the seconds for which rows have been stalling."""
        now = monotonic()
        if now - self._latest > self.patience:
            self._first = now
            log().warning("rows wait for their provider", seconds=self.patience)
        self._latest = now
        return now - self._first

    def too_long(self) -> bool:
        """Note that a row has stalled, and return whether rows have waited as long as they may."""
        share = LAST_ROWS_SHARE if self.all_started and self.any_complete else 1
        return self.note_stall() >= self.patience * share


class Slots:
    """Room for a batch's rows.

    When every row in a slot has stalled, the rows may be at fault and not the provider. One more
    row then starts as a probe, and another each time the wait has doubled.
    """

    def __init__(self, outage: Outage, size: int) -> None:
        self._outage = outage
        self._size = size
        self._probes = 0
        # The batch calls `acquire` after starting a row, so the first row takes no permit.
        self._free = asyncio.Semaphore(size - 1)
        self.held: set[str] = set()  # These rows have stalled.
        self._elsewhere: set[str] = set()

    async def acquire(self) -> None:
        await self._free.acquire()

    def give_up(self, id: str) -> None:
        """Free the slot of a row that another process is running."""
        self._elsewhere.add(id)
        self._free.release()

    def release(self, id: str) -> None:
        """Free the slot of a row that has given its result."""
        if id in self._elsewhere:
            self._elsewhere.remove(id)
        elif self._probes:
            self._probes -= 1
        else:
            self._free.release()

    def hold(self, id: str) -> None:
        """Note that a row has stalled in its slot, and make room for a probe if one is due."""
        self.held.add(id)
        waited = self._outage.note_stall()
        probe_is_due = waited >= self._outage.base * 4 * 2**self._probes
        all_stalled = len(self.held) >= self._size + self._probes
        if probe_is_due and all_stalled:
            self._probes += 1
            self._free.release()


class RowRetries:
    """One row's tries. Make it when the row starts or is resumed."""

    def __init__(self, outage: Outage, calls: int, *, new: bool) -> None:
        self._outage = outage
        self._calls = calls  # The row had made this many model calls when it last stalled or began.
        self._replies = 0
        self._new = new  # False if the row was started by an earlier pass, or runs on a cluster.
        self._started = monotonic()
        self._stalled_at = math.inf
        self._tries = 0
        self._own_failures = 0  # This many tries have failed although a later row got through.

    def note_stop(self, calls: int) -> None:
        """Note that the row has stopped for some other reason than its provider."""
        if calls > self._calls:
            self._outage.end()
            self._outage.newest_success = max(self._outage.newest_success, self._started)

    async def delay(self, run: RunState) -> float | None:
        """Return the seconds until a stalled row should try again, or None to leave it paused."""
        outage = self._outage
        # Failed attempts count in the usage too, so only a reply shows that the provider is back.
        replies = sum(agent.replies for agent in run.agents.values())
        if replies > self._replies and self._tries:
            outage.end()
            self._tries = 0
            self._own_failures = 0
            self._stalled_at = math.inf
        self._replies = replies
        self._calls = run.usage.calls
        self._stalled_at = min(self._stalled_at, monotonic())
        if outage.newest_success > self._stalled_at:
            self._own_failures += 1
        if self._own_failures >= OWN_FAULT:
            return None
        worth_waiting = self._tries > 0 or await self._is_temporary(run)
        if worth_waiting and not outage.too_long():
            self._tries += 1
            longest_delay = outage.patience / 30
            return min(outage.base * 2.0 ** min(self._tries, 20), longest_delay)
        if self._new:
            outage.given_up += 1
        return None

    async def _is_temporary(self, run: RunState) -> bool:
        """Whether the row's failure may be temporary, unlike a spent quota or a wrong key."""
        events = await self._outage.engine.journal.history(run.id)
        kinds = [event.kind for event in events if isinstance(event, ev.ModelFailed)]
        return kinds[-1:] == ["outage"]
