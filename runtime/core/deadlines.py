"""The deadline of a tool or a hook, and what follows when its thread cannot be stopped."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from tickwork.components.agent import Job
from tickwork.components.jobs import RunHook, RunTool
from tickwork.components.tools import ToolOutput
from tickwork.runtime import run_log
from tickwork.runtime.threads import Outcome, abandoned_call
from tickwork.runtime.tools.base import failure_output, to_output
from tickwork.runtime.tools.shell.processes import OutputSoFar
from tickwork.systems.flow import place, unknown_outcome

Report = Callable[[Job, ToolOutput], Awaitable[None]]


class Deadlines:
    """Gives up on calls that take too long, and watches the threads that they leave running.

    A call with side effects is *overdue* if its thread is still running after a deadline or a Stop.
    No other such call of its run starts meanwhile, and `report` is given its result when it ends.
    """

    def __init__(self, report: Report) -> None:
        self._report = report
        # For each run, the task that watches each overdue call, with the name of the call.
        self._overdue: dict[str, dict[asyncio.Task[None], str]] = {}

    @property
    def watchers(self) -> dict[asyncio.Task[None], str]:
        return {task: name for tasks in self._overdue.values() for task, name in tasks.items()}

    def has_overdue(self, run: str) -> bool:
        return run in self._overdue

    async def within(
        self, job: Job, work: RunTool | RunHook, do: Callable[[], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        """Return the output of `do`, or an error that says why there is none."""
        run = job.agent.run.id
        if work.exclusive and (run in self._overdue or job.agent.late_results):
            refusal = await self._wait_for_overdue(job, work.timeout)
            if refusal:
                return refusal
        try:
            async with asyncio.timeout(work.timeout) as deadline:
                return await do()
        except TimeoutError as error:
            if not deadline.expired():
                raise
            run_log.log_timeout(job, work.timeout)
            match error.__context__:
                case asyncio.CancelledError(args=[OutputSoFar(text, killed)]):
                    return _killed(text, job, work) if killed else ToolOutput(text)
        except asyncio.CancelledError as error:
            await self._keep_output(job, error)
            raise
        finally:
            # A Stop can leave a thread behind, just as a deadline can.
            thread = abandoned_call()
            if thread and work.exclusive:
                watcher = asyncio.create_task(self._watch(job, thread))
                self._overdue.setdefault(run, {})[watcher] = work.name
                watcher.add_done_callback(partial(self._forget, run))
        return _timed_out(job, work, watched=thread is not None)

    async def _keep_output(self, job: Job, cancellation: asyncio.CancelledError) -> None:
        """Give an agent what its command had printed when a Stop killed it."""
        agent = job.agent
        was_stopped = agent.jobs.get(job.key) is not job and not agent.ended
        match cancellation.args:
            case [OutputSoFar(text, killed=True)] if was_stopped and text.strip():
                await self._report(job, ToolOutput(text, cut_off=True))

    async def _wait_for_overdue(self, job: Job, seconds: float) -> ToolOutput | None:
        """Wait for the run's overdue calls, and return a refusal if this job must not run."""
        run = job.agent.run.id
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while run in self._overdue:
                    await asyncio.wait(self._overdue[run])
        for name in self._overdue.get(run, {}).values():
            reason = f"an earlier call of {name} is still running, and must end first"
            warning = f"a call in {place(job.agent)} was not run, since {reason}"
            return ToolOutput(f"Not run: {reason}.", is_error=True, warning=warning)
        if job.is_tool_call and job.agent.late_results:
            text = (
                "Not run: you made this call before you had the result of an earlier one, which "
                "follows. Read that, and make this call again only if it is still needed."
            )
            return ToolOutput(text, is_error=True)
        return None

    async def _watch(self, job: Job, thread: "asyncio.Future[Outcome]") -> None:
        value, error = await thread
        if error:
            run_log.log_exception(job, error)
        output = failure_output(error) if error else to_output(value)
        await self._report(job, output)

    def _forget(self, run: str, watcher: "asyncio.Task[None]") -> None:
        del self._overdue[run][watcher]
        if not self._overdue[run]:
            del self._overdue[run]


def _killed(output: str, job: Job, work: RunTool | RunHook) -> ToolOutput:
    """Return the output of a command that was killed at its deadline."""
    chose_timeout = isinstance(work, RunTool) and work.arguments.get("timeout") == work.timeout
    limit = "timeout" if chose_timeout else "tool_timeout_secs"
    after = f"after {work.timeout:g} seconds ({limit})"
    text = f"{output.rstrip()}\n[Stopped {after}. It may have had some effect.]".lstrip("\n")
    run_log.log_unknown_outcome(job)
    warning = unknown_outcome(job.agent, work.name, f"was killed {after}")
    return ToolOutput(text, is_error=True, warning=warning)


def _timed_out(job: Job, work: RunTool | RunHook, *, watched: bool) -> ToolOutput:
    """Return the output of a call that passed its deadline.

    Even a call that was cancelled may go on, in a thread of its own or on another machine.
    """
    after = f"after {work.timeout:g} seconds (tool_timeout_secs)"
    if not work.exclusive:
        return ToolOutput(f"No result {after}.", is_error=True)
    run_log.log_unknown_outcome(job)
    advice = "Check before repeating it."
    if watched:
        advice = "It is still running, so do not repeat it. You will be told if it ends."
    return ToolOutput(
        f"Outcome unknown: the call had not finished {after}. It may have taken effect, or may "
        f"yet. {advice}",
        is_error=True,
        warning=unknown_outcome(job.agent, work.name, f"had not finished {after}"),
    )
