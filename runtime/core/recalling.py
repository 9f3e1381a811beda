"""Answering a call of `recall`, from archives that are filled by reading the run's journal."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from operator import methodcaller
from typing import Any

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.tools import ToolOutput
from tickwork.runtime.memory.search import recall_with_shared
from tickwork.runtime.recall.archive import Archive
from tickwork.runtime.recall.recall import recall
from tickwork.runtime.store.connection import StoreThread
from tickwork.runtime.threads import in_thread


class JournalScan:
    """One pass over a run's journal, which each search continues from where the last one ended.

    The children of one parent share a scan, because a scan for each worker of a fan-out would read
    the events of all the others again. A scan holds text only for those children that can still
    act, so the scan of a run's main agent holds that agent's text alone.
    """

    def __init__(self, db: StoreThread, agent: Agent) -> None:
        self._db = db
        self._run = agent.run
        self._parent = agent.parent
        siblings = agent.parent.children if agent.parent else [agent]
        self._last_read = min(sibling.origin.seq for sibling in siblings if not sibling.is_over) - 1
        self._archives: defaultdict[str, Archive] = defaultdict(Archive)
        self._reading = asyncio.Lock()

    async def recall(self, agent: Agent, upto: int, arguments: Mapping[str, Any]) -> ToolOutput:
        """Search the agent's entries, as of event `upto`, which the store must already have."""
        async with self._reading:
            while self._last_read < upto:
                events, _ = await self._db(methodcaller("page", self._run.id, self._last_read))
                for event in events:
                    self._file(event)
                self._last_read = events[-1].seq
        archive = self._archives[agent.id]
        if agent.stage.shared:
            return await recall_with_shared(self._db, agent, archive, arguments)
        return await in_thread(recall, archive, agent.window.hidden, **arguments)

    def _file(self, event: ev.Event) -> None:
        agent = self._run.agents[event.agent]
        if agent.is_over:
            self._archives.pop(agent.id, None)
        elif agent.parent is self._parent:
            self._archives[agent.id].add(event)
