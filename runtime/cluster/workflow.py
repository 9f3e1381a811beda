"""What Temporal knows of a run: its id, and whether a worker should be executing it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW = "tickwork.run"
SEGMENT = "tickwork.segment"
WAKE = "wake"

TRIES = 8  # After this many workers in a row were unable to execute a run, the next one pauses it.
# A workflow starts afresh after this many events, since a worker reads them all at every step.
HISTORY = 60
IDLE = timedelta(days=1)  # a run parked for longer gets a new workflow when it is woken
RETRIES = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=5))


@dataclass
class Order:
    """What the workflow tells an activity."""

    run: str
    takeover: float  # A worker that is silent for this many seconds loses the run.
    segment: int = 0  # This counts the run's activities.
    last_try: bool = False


@dataclass
class Outcome:
    """What an activity tells the workflow when it ends."""

    next: Literal["ended", "parked", "again", "unfit"]
    # This is the store's count of activities, if that is ahead of this workflow's.
    segment: int = 0
    wake_in: float | None = None  # A parked run is due after this many seconds.


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """A run takes a slot for one activity at a time, and none while it waits."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, order: Order) -> None:
        misses = 0
        while misses or workflow.info().get_current_history_length() < HISTORY:
            self._woken = False
            order.segment = order.segment + 1
            order.last_try = misses >= TRIES
            outcome: Outcome = await workflow.execute_activity(
                SEGMENT,
                order,
                result_type=Outcome,
                start_to_close_timeout=timedelta(days=3650),
                heartbeat_timeout=timedelta(seconds=order.takeover),
                retry_policy=RETRIES,
            )
            order.segment = max(order.segment, outcome.segment)
            misses = misses + 1 if outcome.next == "unfit" else 0
            if outcome.next == "unfit":
                await workflow.sleep(1)
            elif outcome.next != "again":
                if outcome.next == "parked":
                    with suppress(TimeoutError):
                        timeout = IDLE if outcome.wake_in is None else outcome.wake_in
                        await workflow.wait_condition(lambda: self._woken, timeout=timeout)
                if not self._woken and outcome.wake_in is None:
                    return
        workflow.continue_as_new(order)
