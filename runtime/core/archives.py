"""A world's archives for `recall`: which runs have one, and their work in the background.

A short run's archive is made when it first recalls. A long run's follows its journal, so that no
recall has much to catch up with.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from tickwork.blueprints.errors import TickworkError
from tickwork.components.agent import Agent
from tickwork.components.events import ROOT, Event
from tickwork.components.tools import ToolOutput
from tickwork.runtime.core.active_run import ActiveRun
from tickwork.runtime.store.connection import StoreThread

if TYPE_CHECKING:
    from tickwork.runtime.core.run_archive import RunArchive

LONG = 500  # a run is long once one agent has this many entries, however many agents it has
KEPT = 8  # archives that stay open after their last use


def _is_long(agent: Agent | None) -> bool:
    if agent is None or agent.ended or agent.window.next_id < LONG:
        return False
    plan = agent.run.plans.get(agent.origin.blueprint)
    return bool(plan and any("recall" in stage.tools.by_name for stage in plan.stages.values()))


class Archives:
    """A run in memory holds its own. The last few used are kept for runs that leave and return.

    Only those few have a file beside the store open, since a process may open only so many.
    """

    def __init__(self, db: StoreThread, flush: Callable[[], Awaitable[None]]) -> None:
        self._db = db
        self._flush = flush
        self._recent: dict[str, RunArchive] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()  # the background takes one core at most
        self._closing = False

    async def recall(
        self, active: ActiveRun, agent: Agent, arguments: Mapping[str, Any]
    ) -> ToolOutput:
        archive = self._of_long(active, agent.lineage()) or self._of(active)
        try:
            return await archive.recall(agent, arguments, self._flush)
        finally:
            self._used(archive)

    def follow(self, active: ActiveRun, events: list[Event]) -> None:
        """Pass a commit's events to a long run's archive, and have it catch up if it is behind."""
        run = active.state
        if run.seq < LONG or run.held:
            return
        names = {ROOT, *(event.agent for event in events)}
        archive = self._of_long(active, map(run.agents.get, names))
        if archive:
            archive.note(events, active.durable)
            if archive.task is None and archive.behind():
                archive.task = self._start(self._catch_up(archive))

    async def keep_pace(self, active: ActiveRun, agent: Agent) -> None:
        """Hold back a model call of a run that is far ahead of its archive.

        A model that answers at once keeps the event loop so busy that threads hardly run.
        """
        archive = self._of_long(active, [agent])
        if archive and archive.outrun(active.state.seq):
            with suppress(TickworkError):  # the journal tells the runs that a commit has failed
                await self._flush()
            if archive.task:
                await asyncio.wait([archive.task])

    async def _catch_up(self, archive: "RunArchive") -> None:
        try:
            while archive.behind():
                async with self._turn:
                    if self._closing or not archive.behind():
                        return
                    await archive.advance()
                    self._used(archive)
        finally:
            archive.task = None

    def _of_long(self, active: ActiveRun, agents: Iterable[Agent | None]) -> "RunArchive | None":
        """The run's archive, if any of these agents is long or another has been."""
        if not (active.archive and active.archive.long):
            if not any(map(_is_long, agents)):
                return None
            self._of(active).long = True
        return active.archive

    def _of(self, active: ActiveRun) -> "RunArchive":
        if active.archive is None:
            from tickwork.runtime.core.run_archive import RunArchive

            run = active.state
            archive = self._recent.get(active.state.id)
            if archive is None or archive.started != run.started:
                archive = RunArchive(self._db, run, LONG)
            archive.join(run.seq)
            self._used(archive)
            active.archive = archive
        return active.archive

    def _used(self, archive: "RunArchive") -> None:
        other = self._recent.pop(archive.id, archive)
        if other is not archive:
            self._start(other.close(only_file=True))
        self._recent[archive.id] = archive
        if len(self._recent) > KEPT:
            self._start(self._recent.pop(next(iter(self._recent))).close(only_file=True))

    def _start(self, work: Coroutine[None, None, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := asyncio.create_task(work, context=Context()))
        task.add_done_callback(self._tasks.discard)
        return task

    async def forget(self, ids: Iterable[str]) -> None:
        for id in ids:
            archive = self._recent.get(id)
            if archive:
                archive.long = False  # which ends its work in the background
                if archive.task:
                    await asyncio.wait([archive.task])
                self._recent.pop(id, None)
                await archive.close()

    async def close(self) -> None:
        """Finish the batch that is under way, so that even a brief process makes progress."""
        self._closing = True
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self.forget(list(self._recent))
