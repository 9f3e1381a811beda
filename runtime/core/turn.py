"""One message to an agent, the events that it leads to, and its reply."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec

from tickwork.components import events as ev
from tickwork.components.jobs import Command
from tickwork.runtime.core.active_run import HostOptions
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.core.run_manager import RunManager, recovery
from tickwork.runtime.errors import Conflict
from tickwork.runtime.views.turn_events import TurnView


class Turn:
    """A message that is on its way. Iterate over it for its events, or await its `reply()`.

    The loop ends with the turn, or earlier if the run waits for a question that the loop has not
    answered. `done` is then false, and another loop goes on from there.
    """

    def __init__(
        self, engine: Engine, runs: RunManager, run: str, message: Command, host: HostOptions
    ) -> None:
        self._id = secrets.token_hex(8)
        self._engine = engine
        self._runs = runs
        self._run = run
        self._unread: deque[ev.Event] = deque()
        self._asked: set[str] = set()
        self._news = asyncio.Event()
        self._sent = asyncio.Event()
        self._reply = ""
        self._accepted = False
        self._error: Exception | None = None
        earlier = runs.sending.get(run)
        runs.sending[run] = self._sent
        command = msgspec.structs.replace(message, turn=self._id)
        self._task = asyncio.create_task(self._follow(command, host, earlier))
        self._task.add_done_callback(self._finished)

    @property
    def done(self) -> bool:
        """Whether the turn is over, and all its events have been read."""
        return self._task.done() and not self._unread

    async def reply(self) -> str:
        """Wait for the reply to this message, through any questions that the run asks first."""
        await asyncio.shield(self._task)
        if self._error:
            raise self._error
        return self._reply

    async def __aiter__(self) -> AsyncGenerator[ev.Event, None]:
        while not self.done:
            if not self._unread:
                self._news.clear()
                await self._news.wait()
                continue
            event = self._unread.popleft()
            yield event
            if isinstance(event, ev.QuestionAsked):
                self._asked.add(event.question.id)
            waits = isinstance(event, ev.StatusChanged) and event.status == "waiting"
            if waits and self._asked & (await self._runs.state(self._run)).questions.keys():
                return
        if self._error and not (self._accepted and isinstance(self._error, Conflict)):
            raise self._error

    def _finished(self, _: object) -> None:
        self._sent.set()
        self._news.set()

    async def _follow(
        self, command: Command, host: HostOptions, earlier: asyncio.Event | None
    ) -> None:
        """Send the message once the `earlier` one is sent, and collect events until the reply."""
        id = self._run
        streams = self._engine.streams
        view = TurnView(command.agent, self._id)
        try:
            if earlier:
                await earlier.wait()
            with streams.listening(id) as listener:
                after = await self._send(command, host)
                async with aclosing(streams.read(listener, id, after)) as batches:
                    async for event in self._runs.until_reply(id, self._id, batches, host):
                        self._unread.extend(view.events_for(event))
                        self._news.set()
            assert isinstance(event, ev.TurnEnded)
            self._reply = event.text
            if event.error:
                raise Conflict(f"run {id} gave no reply: {event.error}")
        except Exception as error:
            # The error is raised to whoever reads the turn, and there may be nobody.
            self._error = error

    async def _send(self, command: Command, host: HostOptions) -> int:
        """Record the message, and return the number of an event that came before it."""
        id = self._run
        runs = self._runs
        paused = await runs.status(id, command.agent) == "paused"
        after = await runs.command(id, command, host)
        if paused:
            with suppress(Conflict):  # Another process has resumed the run first.
                await runs.command(id, recovery(command.agent), host)
        self._accepted = True
        self._sent.set()
        return after


async def only_reply(turn: Turn) -> str:
    """Await the reply, and then stop collecting the turn's events."""
    try:
        return await turn.reply()
    finally:
        stop_following(turn)


def stop_following(turn: Turn) -> None:
    """Stop collecting the turn's events. The agent still answers the message."""
    turn._task.cancel()
