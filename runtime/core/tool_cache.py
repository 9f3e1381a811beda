"""The results of a stage's `cached_tools`, which an agent shares with its siblings."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec

from tickwork.components.agent import Agent
from tickwork.components.jobs import RunTool
from tickwork.components.tools import ToolOutput

MOST_CALLS = 100  # A run keeps the results of this many different calls.


@dataclass(slots=True)
class _Call:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    output: ToolOutput | None = None


class ToolCache:
    """One run's latest results."""

    def __init__(self) -> None:
        self._calls: dict[bytes, _Call] = {}

    async def result(
        self, agent: Agent, work: RunTool, run_tool: Callable[[], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        """Return the result of the same call, once that has ended. If it failed, try again."""
        # Agents with one parent, blueprint and stage have the same rights.
        rights = (agent.parent and agent.parent.id, agent.origin.blueprint, agent.cursor.stage)
        asked = (work.name, work.arguments, work.room, work.in_script)
        key = msgspec.json.encode((rights, asked), order="sorted")
        call = self._calls.pop(key, None) or _Call()
        self._calls[key] = call
        if len(self._calls) > MOST_CALLS:
            del self._calls[next(iter(self._calls))]
        async with call.lock:
            output = call.output or await run_tool()
            if not (output.is_error or output.asks or output.waits):
                call.output = output
            return output
