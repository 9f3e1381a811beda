"""Doing the jobs that systems emit."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import msgspec

from tickwork.components import events as ev
from tickwork.components.inference import ProviderError, Reply
from tickwork.components.jobs import Infer, Job, Outcome, RunHook, RunTool
from tickwork.components.text import clean
from tickwork.components.tools import ToolOutput
from tickwork.runtime.live import Live
from tickwork.runtime.log import log
from tickwork.runtime.tools.base import ToolContext, call_function, explain
from tickwork.runtime.tools.paths import granted_paths
from tickwork.runtime.tools.recall import recall
from tickwork.runtime.tools.threads import in_thread

if TYPE_CHECKING:
    from tickwork.runtime.engine import Engine


class Executor:
    """One task per job in flight. An agent that waits has none."""

    def __init__(self, engine: "Engine") -> None:
        self._engine, self._loop = engine, asyncio.get_running_loop()
        self.tasks: dict[Job, asyncio.Task[Outcome]] = {}

    def start(self, live: Live, job: Job) -> None:
        task = self.tasks[job] = self._loop.create_task(self._do(live, job))
        task.add_done_callback(partial(self._done, job))

    def abort(self, job: Job) -> None:
        if task := self.tasks.get(job):
            task.cancel()

    def _done(self, job: Job, task: "asyncio.Task[Outcome]") -> None:
        del self.tasks[job]
        self._engine.land(job, None if task.cancelled() else task.result())

    async def _do(self, live: Live, job: Job) -> Outcome:
        work = job.work
        if not await self._engine.durable(live, live.state.barrier):
            return None
        if job.held and live.lease and not await live.lease.cover(job):
            return None
        try:
            if isinstance(work, Infer):
                return await self._infer(live, job, work)
            if isinstance(work, RunTool):
                return await _within(work.timeout, self._tool(live, job, work))
            if isinstance(work, RunHook):
                return await _within(work.timeout, self._hook(live, job, work))
            await self._engine.prepare(live, work.blueprint)
            return ToolOutput("")
        except ProviderError as error:
            return error if isinstance(work, Infer) else ToolOutput(str(error), is_error=True)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A tool may let out the cancellation of some task of its own, which is its failure.
            if isinstance(error, asyncio.CancelledError) and self.tasks[job].cancelling():
                raise
            log().debug("job failed", run=live.state.id, exc_info=error)
            text = clean(explain(error))
            return (
                ProviderError(text) if isinstance(work, Infer) else ToolOutput(text, is_error=True)
            )

    def _infer(self, live: Live, job: Job, work: Infer) -> Awaitable[Reply]:
        engine, agent = self._engine, job.agent.id
        if not job.is_turn:
            return engine.gateway.complete(work.request)

        def on_text(text: str) -> None:
            if engine.streams.heard(live.state.id):
                engine.announce(live, agent, ev.TextDelta(text))

        def on_retry(reason: str, delay: float) -> None:
            engine.announce(live, agent, ev.CallRetried(reason, delay))

        return engine.gateway.complete(work.request, on_text, on_retry)

    async def _tool(self, live: Live, job: Job, work: RunTool) -> ToolOutput:
        engine, run, agent = self._engine, live.state, job.agent
        if work.name == "recall":
            events = await engine.history(run.id)
            return await in_thread(recall, events, agent.id, agent.window.hidden, **work.arguments)
        program = live.programs[agent.origin.blueprint]
        workdir = Path(run.launch.workdir) if run.launch.workdir else None
        paths, above = engine.config.read_paths.allow, agent
        while paths:  # each ancestor's request narrows the user's grant further
            paths = granted_paths(above.plan.blueprint.read_paths.allow, paths, workdir)
            if above.parent is None:
                break
            above = above.parent
        metadata = MappingProxyType(run.metadata)
        context = ToolContext(
            live.extras.deps,
            metadata,
            run.id,
            agent.id,
            workdir,
            engine.config,
            work.sandbox,
            paths,
        )
        return await program.tools[work.name].call(work.arguments, context)

    async def _hook(self, live: Live, job: Job, work: RunHook) -> ToolOutput:
        run = live.state
        function: Callable[..., Any] = getattr(
            live.programs[job.agent.origin.blueprint].scripts[work.file], work.function
        )
        workdir = Path(run.launch.workdir) if run.launch.workdir else None
        context = SimpleNamespace(
            **work.context,
            metadata=MappingProxyType(run.metadata),
            deps=live.extras.deps,
            workdir=workdir,
        )
        return ToolOutput(msgspec.json.encode(await call_function(function, context)).decode())


async def _within(seconds: float, work: Awaitable[ToolOutput]) -> ToolOutput:
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await work
    except TimeoutError:
        if not deadline.expired():
            raise
        return ToolOutput(f"Stopped after {seconds:g} seconds (tool_timeout_secs).", is_error=True)
