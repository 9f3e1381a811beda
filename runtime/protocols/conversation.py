"""A client's conversation with a blueprint. All that is known of it is in its runs."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakValueDictionary

from tickwork.blueprints.blueprint import Blueprint
from tickwork.components import events as ev
from tickwork.components.models import Usage
from tickwork.runtime.core.launching import Options
from tickwork.runtime.core.streams import Listener
from tickwork.runtime.core.turn import stop_following
from tickwork.runtime.errors import Conflict, UnknownRun, UsageError
from tickwork.runtime.media.file import File
from tickwork.runtime.protocols.replies import ClientReply
from tickwork.runtime.results import ENDED
from tickwork.runtime.run import Run, state_of
from tickwork.runtime.views.turn_events import TurnView
from tickwork.runtime.world import World, streams_of
from tickwork.systems.commands import read_answer

Events = AsyncGenerator[ev.Event, None]

_LOCKS: WeakValueDictionary[tuple[World, str], asyncio.Lock] = WeakValueDictionary()


@dataclass
class Message:
    """A user's message. `history` and `inputs` are used only if it starts a run."""

    text: str
    files: Sequence[File] = ()
    history: Sequence[Mapping[str, Any]] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)


class Conversation:
    """Enter it for one request of a client. Requests for one conversation take turns.

    `say`, `answer` and `go_on` act at once, and return the events that follow, up to the point
    where the agent waits or ends. `reply` is complete once they have been read. A message to a run
    that has ended starts another run, with the conversation so far as its history.
    """

    def __init__(self, world: World, id: str, blueprint: Blueprint, options: Options) -> None:
        self.id = id
        self.blueprint = blueprint
        self.reply = ClientReply()
        self.runs: list[Run] = []  # oldest first
        self._world = world
        self._options = options
        self._next_id = id
        self._exits = AsyncExitStack()
        self._spent = Usage()
        self._acting: asyncio.Future[Any] | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            await exits.enter_async_context(
                _LOCKS.setdefault((self._world, self.id), asyncio.Lock())
            )
            with suppress(UnknownRun):
                while True:
                    await self._add(await self._world.get(self._next_id, deps=self._deps))
            self._spent = (await self.run.info()).usage if self.runs else Usage()
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    async def _add(self, run: Run) -> None:
        self._next_id = f"{self.id}~{(await run.info()).number}"
        self.runs.append(run)

    @property
    def _deps(self) -> Any:
        return self._options.get("deps")

    @property
    def run(self) -> Run:
        if not self.runs:
            raise UnknownRun("this conversation has not begun. Send a message first.")
        return self.runs[-1]

    async def questions(self) -> list[ev.Question]:
        return await self.run.pending() if self.runs else []

    async def usage(self) -> Usage:
        """The tokens of this request, with those of the agent's children."""
        now = (await state_of(self.run)).usage
        before = self._spent
        return Usage(
            input_tokens=now.input_tokens - before.input_tokens,
            cache_read_tokens=now.cache_read_tokens - before.cache_read_tokens,
            output_tokens=now.output_tokens - before.output_tokens,
        )

    async def say(self, message: Message, *, answers: bool = False) -> Events:
        """Send a message, which first stops any unfinished work.

        With `answers`, a message that fits the first open question is the answer to it instead.
        """
        if not (message.text.strip() or message.files or message.inputs):
            raise UsageError("the message is empty")
        for question in (await self.questions())[:1] if answers and not message.files else ():
            if answer_in(message.text, question) is not None:
                return await self.answer({question.id: message.text})
        await self.stop()
        if not self.runs or await self.run.status() in ENDED:
            return await self._follow(self._next_id, 0, lambda: self._start(message))
        await self._recover()
        info = await self.run.info()
        if info.status == "paused":
            raise Conflict(f"run {info.id} is paused: {info.reason}. Resume it, and send again.")
        turn = self.run.turn(message.text, message.files)
        self._exits.callback(stop_following, turn)
        return self._reading(aiter(turn))

    async def answer(self, values: Mapping[str, str]) -> Events:
        """Answer questions by their ids. If one answer cannot be taken, none is."""
        asked = {question.id: question for question in await self.questions()}
        for id, value in values.items():
            if id not in asked:
                raise Conflict(f"question {id!r:.100} is not open")
            try:
                read_answer(asked[id], value)
            except ValueError as error:
                raise UsageError(f"question {id}: {error}") from None

        async def act() -> None:
            for id, value in values.items():
                with suppress(Conflict):  # "always" answers the others of its kind
                    await self.run.answer(id, value)
            await self._recover()

        return await self._follow(self.run.id, (await state_of(self.run)).seq, act)

    async def go_on(self) -> Events:
        """Follow what is in progress, and continue what a stopped process left unfinished."""
        return await self.answer({})

    async def stop(self) -> None:
        """The client's Stop button."""
        if self._acting:
            await asyncio.wait([self._acting])
        if self.runs and (await self.run.status() != "waiting" or await self.questions()):
            with suppress(Conflict):  # it has ended
                await self.run.interrupt()
                await self.run.result()

    async def _recover(self) -> None:
        if await self.run.status() == "paused":
            with suppress(Conflict):  # another process was quicker
                await self.run.recover()

    async def _start(self, message: Message) -> None:
        options = self._options.copy()
        id = self._next_id
        options["history"] = message.history or (await self.run.messages() if self.runs else ())
        inputs = message.inputs or (
            (await state_of(self.run)).root.origin.inputs if self.runs else {}
        )
        options["files"] = message.files
        await self._add(
            await self._world.spawn(self.blueprint, message.text, inputs, id=id, **options)
        )
        self._spent = Usage()

    async def _follow(self, id: str, after: int, act: Callable[[], Awaitable[None]]) -> Events:
        listener = self._exits.enter_context(streams_of(self._world).listening(id))
        self._acting = asyncio.ensure_future(act())
        await asyncio.shield(self._acting)  # a Stop must not find a run half started
        run = await state_of(self.run)
        return self._reading(self._events(listener, after, run.seq, run.status == "running"))

    async def _events(self, listener: Listener, after: int, acted: int, busy: bool) -> Events:
        """Those up to the number `acted`, and then on until the run is no longer busy."""
        if acted == after and not busy:
            return
        view = TurnView(ev.ROOT)
        run = self.run
        events = streams_of(self._world).until_idle(listener, run.id, after, acted, run.status)
        async with aclosing(events):
            async for event in events:
                for shown in view.events_for(event):
                    yield shown
                if not busy and event.seq == acted:
                    return

    def _reading(self, events: Events) -> Events:
        reply = self.reply = ClientReply()

        async def read() -> Events:
            async with aclosing(events):
                async for event in events:
                    for shown in reply.read([event]):
                        yield shown
            for shown in reply.finish(await state_of(self.run)):
                yield shown

        self._exits.push_async_callback((reading := read()).aclose)
        return reading


def answer_in(text: str, question: ev.Question) -> str | None:
    """The answer that a message gives to a question, if it is one."""
    try:
        return read_answer(question, text)
    except ValueError:
        return None
