"""Queued jobs take their slots, in order of arrival."""

from tickwork.components import events as ev
from tickwork.components.agent import Agent, Job, SlotPool
from tickwork.components.jobs import Infer, RunHook, RunTool
from tickwork.components.tick import Tick
from tickwork.systems.flow import place, warn
from tickwork.systems.policy import spending


def dispatch(tick: Tick) -> None:
    waiting = tick.pools.waiting
    while waiting and (pool := _next_pool(waiting)):
        job = pool.queue.popleft()
        if not pool.queue:
            del waiting[pool]
        if job.state == "queued":
            tick.current = job.agent
            _start(tick, job)


def _next_pool(waiting: dict[SlotPool, None]) -> SlotPool | None:
    first = None
    for pool in waiting:
        free = pool.busy < pool.limit and (not pool.outer or pool.outer.busy < pool.outer.limit)
        if free and (first is None or pool.queue[0].arrival < first.queue[0].arrival):
            first = pool
    return first


def _start(tick: Tick, job: Job) -> None:
    agent = job.agent
    work = job.work
    call = job.model_call
    if call:
        if str(job.key) in agent.cursor.begun:
            spending.bill_lost_call(tick, job, call)
        if not spending.fund(tick, job, call):
            return
    if isinstance(work, Infer):
        if job.is_turn:
            request = work.request
            estimate = agent.window.prompt.tokens + agent.cursor.withheld
            called = ev.ModelCalled(
                request.model,
                estimate,
                work.window,
                request.max_output_tokens,
                request.allowed,
                work.stale,
                work.surplus,
            )
            tick.record(agent, called)
    elif isinstance(work, RunTool) and isinstance(job.key, int):
        tick.record(agent, ev.ToolStarted(job.key, work.name, work.read_only))
    elif job.key in agent.cursor.changing:
        assert isinstance(work, RunTool | RunHook)
        warn(tick, agent, _repeat_warning(agent, work), unknown_outcome=work.name)
    # A tool's model call is recorded as a job too, so that it is billed if the process dies.
    if (call or not job.is_tool_call) and not job.is_turn:
        tick.record(agent, ev.JobStarted(str(job.key), job.changes))
    job.state = "running"
    _occupy(job.pool, 1)
    tick.emit(job)


def _repeat_warning(agent: Agent, work: RunTool | RunHook) -> str:
    """Return the warning for a hook, seed or check that a crash has made run twice.

    Such a job cannot be left out, because the run needs what it returns.
    """
    what = work.name
    if isinstance(work, RunTool) and "command" in work.arguments:
        what = f"the command `{work.arguments['command']}`"
    return (
        f"{what} was running in {place(agent)} when the process stopped, and was run again. "
        "Any effect that it has may have happened twice"
    )


def _occupy(pool: SlotPool, slots: int) -> None:
    pool.busy += slots
    if pool.outer:
        pool.outer.busy += slots


def release(tick: Tick, job: Job) -> None:
    _occupy(job.pool, -1)
    job.agent.run.busy -= 1
    tick.touched[job.agent.run] = None
    if job.held:
        spending.release(tick, job)
