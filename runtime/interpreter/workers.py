"""The Monty processes of one world, and the scripts that take turns on them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

import pydantic_monty as monty

from tickwork.components import events as ev
from tickwork.components.agent import Job
from tickwork.components.jobs import RunScript, ScriptStep
from tickwork.components.script import WORKERS
from tickwork.components.tools import ToolOutput, ToolSpec
from tickwork.runtime.interpreter.script_run import ScriptRun
from tickwork.runtime.threads import in_thread

# The scripts that wait without a worker may keep this many bytes in all.
MAX_SET_ASIDE = 128 << 20
DIVERGED = (
    "The script failed.\nIt had to be run again from its start, and then made other calls than it "
    "had the first time. It was stopped, and no call was repeated."
)

# This yields the stored events of a run, from the one after a given number up to the present.
ReadEvents = Callable[[str, int], AsyncIterator[ev.Event]]


class Workers:
    """Runs the steps of scripts. Dispatch starts no more steps at once than there are workers.

    A script keeps its worker between steps, until another script needs it. It is then set aside in
    memory. A script that is in neither place is run again from its start, with the results that the
    journal has.
    """

    def __init__(self, read_events: ReadEvents) -> None:
        self._read_events = read_events
        self._stack = ExitStack()
        self._pool = self._stack.enter_context(monty.Monty(min_processes=0, max_processes=WORKERS))
        # These two are keyed by the call id of `run_code`, and begin with the least recently used.
        self._resting: dict[str, ScriptRun] = {}
        self._set_aside: dict[str, tuple[ScriptRun, int]] = {}
        self._bytes_set_aside = 0
        self._running = 0
        self._sharing = asyncio.Lock()

    async def step(self, job: Job, work: RunScript) -> ScriptStep:
        key = job.call_id
        call_id = job.agent.cursor.tool_call(work.started.index).id
        tools = job.agent.plan.tools
        self._running += 1
        try:
            script = await self._make_room(key, work)
            # A worker may be killed from outside, as all of them are by Ctrl-C in a terminal.
            with suppress(monty.MontyCrashedError):
                if script:
                    return await self._continue(key, script, work)
                return await self._run_from_start(key, work, call_id, tools)
            return await self._run_from_start(key, work, call_id, tools)
        finally:
            self._running -= 1

    async def close(self) -> None:
        for script in self._resting.values():
            self._stack.callback(script.close)
        self._resting = {}
        self._set_aside = {}
        await in_thread(self._stack.close)

    async def _make_room(self, key: str, work: RunScript) -> ScriptRun | None:
        """See that a worker is free for this script, and return the script if it is still here."""
        async with self._sharing:
            script = self._resting.pop(key, None) or self._take_back(key)
            try:
                if self._resting and self._running + len(self._resting) > WORKERS:
                    await self._set_oldest_aside()
            except asyncio.CancelledError:
                if script:
                    script.close()
                raise
        # The run may have gone on in another process, or lost its latest events.
        if script and (script.steps, script.clock) != (work.steps, work.clock):
            await in_thread(script.close)
            return None
        return script

    def _take_back(self, key: str) -> ScriptRun | None:
        script, size = self._set_aside.pop(key, (None, 0))
        self._bytes_set_aside -= size
        return script

    async def _set_oldest_aside(self) -> None:
        key = next(iter(self._resting))
        script = self._resting.pop(key)
        with suppress(monty.MontyError):
            size = await in_thread(script.set_aside)
            self._set_aside[key] = script, size
            self._bytes_set_aside += size
        while self._bytes_set_aside > MAX_SET_ASIDE:
            self._take_back(next(iter(self._set_aside)))

    async def _continue(self, key: str, script: ScriptRun, work: RunScript) -> ScriptStep:
        step = await _step(script, work.results)
        if step.ending:
            await in_thread(script.close)
        else:
            self._resting[key] = script
        return step

    async def _run_from_start(
        self, key: str, work: RunScript, call_id: str, tools: Mapping[str, ToolSpec]
    ) -> ScriptStep:
        script = ScriptRun(self._pool, work.started, call_id, tools)
        try:
            ending = await self._catch_up(script, work) if work.steps else None
        except BaseException:
            script.close()
            raise
        if ending:
            await in_thread(script.close)
            return ScriptStep(ending=ending)
        return await self._continue(key, script, work)

    async def _catch_up(self, script: ScriptRun, work: RunScript) -> ToolOutput | None:
        """Repeat the recorded steps. Return the script's error if it does not do as it did."""
        started = work.started
        results: list[ev.ToolFinished] = []
        async for event in self._read_events(started.run, started.seq):
            if event.agent != started.agent:
                continue
            if isinstance(event, ev.ToolFinished) and event.in_script:
                results.append(event)
            elif isinstance(event, ev.ScriptStepped):
                step = await _step(script, results[: event.taken])
                del results[: event.taken]
                if step.ending and step.ending.is_error:
                    return step.ending
                if step.ending or step.calls != tuple(made.call for made in event.calls):
                    return ToolOutput(DIVERGED, is_error=True)
        return None


async def _step(script: ScriptRun, results: Sequence[ev.ToolFinished]) -> ScriptStep:
    """Run one step on a thread. If it fails or is cancelled, the script loses its worker."""
    try:
        return await in_thread(script.step, results)
    except BaseException:
        script.kill()
        await in_thread(script.close)
        raise
