"""The deadline of a tool or a hook, and what follows when its thread cannot be stopped."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from tickwork.components.jobs import RunHook, RunTool
from tickwork.components.tools import ToolOutput
from tickwork.runtime.threads import abandoned_call
from tickwork.runtime.tools.shell.processes import OutputSoFar


class Deadlines:
    def __init__(self) -> None:
        # By run: calls that change things, and that are still running past their deadline.
        self._overdue: dict[str, dict[asyncio.Future[Any], str]] = {}

    async def within(
        self, run: str, work: RunTool | RunHook, do: Callable[[], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        changes = not work.read_only
        name = work.name if isinstance(work, RunTool) else work.function
        if changes and run in self._overdue and (earlier := await self._wait(run, work.timeout)):
            text = f"Not run: an earlier call of {earlier} is still running, and must end first."
            return ToolOutput(text, is_error=True)
        try:
            async with asyncio.timeout(work.timeout) as deadline:
                return await do()
        except TimeoutError as error:
            if not deadline.expired():
                raise
            match error.__context__:
                case asyncio.CancelledError(args=[OutputSoFar(text, killed)]):
                    return _killed(text, work) if killed else ToolOutput(text)
        finally:  # a cancel leaves a thread behind too
            thread = abandoned_call()
            if thread and changes:
                self._overdue.setdefault(run, {})[thread] = name
                thread.add_done_callback(lambda ended: self._forget(run, ended))
        return _late(name, work.timeout, changes=changes)

    async def _wait(self, run: str, seconds: float) -> str | None:
        """Wait for the run's overdue calls. Gives the tool of one that has not ended in time."""
        try:
            async with asyncio.timeout(seconds):
                while run in self._overdue:
                    await asyncio.wait(self._overdue[run])
        except TimeoutError:
            return next(iter(self._overdue.get(run, {}).values()), None)
        return None

    def _forget(self, run: str, thread: "asyncio.Future[Any]") -> None:
        del self._overdue[run][thread]
        if not self._overdue[run]:
            del self._overdue[run]


def _killed(output: str, work: RunTool | RunHook) -> ToolOutput:
    own = isinstance(work, RunTool) and work.arguments.get("timeout") == work.timeout
    limit = "timeout" if own else "tool_timeout_secs"
    note = f"[Stopped after {work.timeout:g} seconds ({limit}). It may have had some effect.]"
    return ToolOutput(f"{output.rstrip()}\n{note}".lstrip("\n"), is_error=True)


def _late(name: str, seconds: float, *, changes: bool) -> ToolOutput:
    """Even a call that was cancelled may go on, in a thread of its own or on another machine."""
    after = f"after {seconds:g} seconds (tool_timeout_secs)"
    if not changes:
        return ToolOutput(f"No result {after}.", is_error=True)
    return ToolOutput(
        f"Outcome unknown: the call had not finished {after}. It may have taken effect, or may "
        "yet. Check before repeating it.",
        is_error=True,
        warning=f"a call of {name} had not finished {after}, so its outcome is unknown",
    )
