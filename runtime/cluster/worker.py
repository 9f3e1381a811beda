"""A world that takes its runs from a Temporal task queue."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from tickwork.blueprints.errors import TickworkError
from tickwork.runtime.batch.outages import Outage
from tickwork.runtime.cluster.activity import RunActivity
from tickwork.runtime.cluster.client import TemporalClient
from tickwork.runtime.cluster.workflow import SEGMENT, Order, Outcome, RunWorkflow
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.run_manager import RunManager
from tickwork.runtime.log import log

# A worker sends this many heartbeats in each `takeover_secs`. Temporal Cloud bills every one.
HEARTBEATS = 3


class Activities:
    """The worker's one Temporal activity, and the attempts at it that are running."""

    def __init__(self, engine: Engine, runs: RunManager, cluster: TemporalClient) -> None:
        self._new = partial(RunActivity, engine, runs, cluster, outage=Outage(engine))
        self._running: dict[str, tuple[RunActivity, asyncio.Task[Outcome]]] = {}
        self._stopping = False

    def hand_over(self) -> None:
        self._stopping = True
        for attempt, _ in self._running.values():
            attempt.hand_over()

    @activity.defn(name=SEGMENT)
    async def run(self, order: Order) -> Outcome:
        attempt = self._new(order, activity.info().attempt)
        while earlier := self._running.get(order.run):  # Temporal has given up on one of the two
            if earlier[0].fence >= attempt.fence:
                return Outcome("again", earlier[0].fence[0])
            await _finish(earlier[1], order, cancel=True)
        if self._stopping:
            return Outcome("again")
        task = asyncio.create_task(attempt.run())
        self._running[order.run] = (attempt, task)
        task.add_done_callback(lambda _: self._running.pop(order.run))
        try:
            await _finish(task, order)
        except asyncio.CancelledError:
            await _finish(task, order, cancel=True)
        try:
            return Outcome("again") if task.cancelled() else task.result()
        except TickworkError as error:
            log().warning("run dropped", run=order.run, reason=str(error))
            raise ApplicationError(str(error), category=ApplicationErrorCategory.BENIGN) from None


async def _finish(task: "asyncio.Task[Outcome]", order: Order, *, cancel: bool = False) -> None:
    """Wait for a task while sending heartbeats, so that a store's outage does not move the run."""
    if cancel and not task.cancelling():
        task.cancel()
    while not (await asyncio.wait([task], timeout=order.takeover / HEARTBEATS))[0]:
        activity.heartbeat()


async def take_runs(
    engine: Engine,
    runs: RunManager,
    cluster: TemporalClient,
    slots: int,
    say: Callable[[str], None],
) -> None:
    """Take runs until cancelled, and then hand those that are still going to other workers."""
    activities = Activities(engine, runs, cluster)
    client = await cluster.client()
    settings = cluster.settings
    grace = engine.config.shutdown_secs
    try:
        request = DescribeNamespaceRequest(namespace=settings.namespace)
        await client.workflow_service.describe_namespace(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.PERMISSION_DENIED:  # A worker needs no such right.
            raise cluster.failure(error) from None
    worker = Worker(
        client,
        task_queue=settings.task_queue,
        workflows=[RunWorkflow],
        activities=[activities.run],
        max_concurrent_activities=slots,
        # Each run sets its own rate, which the SDK would slow to one beat near the timeout.
        max_heartbeat_throttle_interval=timedelta(seconds=0.2),
        graceful_shutdown_timeout=timedelta(seconds=grace),
        # Uncached, no workflow waits for a worker that has died.
        max_cached_workflows=0,
        disable_eager_activity_execution=True,
    )
    running = asyncio.create_task(worker.run())
    say(f"taking up to {slots} runs at a time from task queue {settings.task_queue}")
    try:
        await asyncio.shield(running)
    except RuntimeError as error:
        raise cluster.failure(error.__cause__ or error) from None
    finally:
        if not running.done():
            activities.hand_over()
            say(f"stopping; calls in flight have {grace:g} seconds to finish")
            await worker.shutdown()
            await running
