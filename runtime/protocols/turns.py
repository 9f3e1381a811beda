"""The rules by which an HTTP request finds its run, and acts only once.

Each request gets a row in the store's table of turns, before its run is told of it. The row has
four keys, which a protocol makes from the request:

    request   is the same each time that a client sends this message at this place
    variant   covers whatever else a resend repeats, such as the system message
    attempt   is the client's own id for one sending, if it has one
    outcome   is what the client's next request will hold as its earlier messages

A request whose `request` and `variant` match an undelivered turn takes that turn up. Any other
follows the turn whose `outcome` it holds. It continues that turn's run if nothing has been said
there since, and otherwise it branches from the end of that turn. `chat_turns.py` and
`thread_turns.py` apply these rules to Chat Completions and to AG-UI.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from tickwork.blueprints.blueprint import Blueprint
from tickwork.components import events as ev
from tickwork.components.agent import Agent, RunState
from tickwork.components.stock_text import GO_ON
from tickwork.runtime.core.launching import Options
from tickwork.runtime.errors import StoreError, UnknownRun
from tickwork.runtime.protocols.conversation import ClientConversation, Events, Message, Point
from tickwork.runtime.run import state_of
from tickwork.runtime.store import turns as table
from tickwork.runtime.store.rows import END
from tickwork.runtime.store.turns import TurnRow
from tickwork.runtime.world import World, engine_of

T = TypeVar("T")

RESEND_GRACE = 3.0  # A tool call outlives its client by this many seconds, in case of a resend.
POLL = 0.05

_CAUSES = (ev.AgentSpawned, ev.MessageSent, ev.QuestionAnswered)


class ClientTurn:
    """One request's turn. Enter it, and start it in the way that its subclass describes.

    The protocol then calls `replied` before it sends the end of the reply, and sets the fields
    below, which decide what is stored when the block is left.
    """

    conversation: ClientConversation

    def __init__(self, world: World, blueprint: Blueprint, options: Options) -> None:
        # This is False if the client hung up, and stays None if an error came first.
        self.delivered: bool | None = None
        # The text that the client has been sent.
        self.sent = ""
        self._world = world
        self._engine = engine_of(world)
        self._blueprint = blueprint
        self._options = options
        self._keys = TurnRow("")
        self._row: TurnRow | None = None
        # This is true if the request repeats one whose run failed after it had called tools.
        self.follows_failure = False
        self._expects_resend = False
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # A row that cannot be written stays undelivered, which is the safe state.
        with suppress(StoreError, UnknownRun):
            async with self._exits:
                hung_up = self.delivered is False
                unfinished = hung_up and await self._has_work_to_stop()
                patient = unfinished and self._expects_resend and await self._is_changing_things()
                if unfinished and not patient:
                    await self.conversation.interrupt()
                await self._let_go()
            if patient:
                await self._stop_unless_resent()

    async def _query(self, work: Callable[..., T], *arguments: Any, **named: Any) -> T:
        return await self._engine.db(lambda store: work(store, *arguments, **named))

    async def _enter(self, id: str) -> ClientConversation:
        """Enter a conversation, in place of any that was entered before."""
        await self._exits.aclose()
        self.conversation = ClientConversation(self._world, id, self._blueprint, self._options)
        self.conversation.before_acting = self._record
        return await self._exits.enter_async_context(self.conversation)

    async def say(self, message: Message, *, answers: bool = False) -> Events:
        """Send the request's message to the conversation that was entered."""
        if self.follows_failure:
            # The model has the message already, and would take it for a second request.
            message = Message(GO_ON, system=message.system)
        return await self.conversation.say(message, answers=answers)

    # The turn's row

    async def _same_request(self, *, delivered: bool) -> list[TurnRow]:
        keys = self._keys
        return await self._query(
            table.with_request, keys.request, delivered=delivered, variant=keys.variant
        )

    async def _hold(self, row: TurnRow, *, from_anyone: bool = False) -> bool:
        return await self._query(table.hold, row.number, from_anyone=from_anyone)

    def _new_row(self, start: Point) -> TurnRow:
        return replace(self._keys, run=start.run, after_seq=start.seq)

    async def _record(self, start: Point) -> None:
        if not self._keys.request:
            return
        if not self._row:
            self._row = await self._query(table.begin, self._new_row(start))
        elif start_of(self._row) != start:
            self._row = await self._query(table.move, self._row, start.run, start.seq)

    async def _turn_events(self, row: TurnRow) -> list[ev.Event]:
        """Return a turn's events so far, or none if its message never reached its run."""
        try:
            events = await self._engine.journal.history(row.run, row.after_seq)
        except UnknownRun:
            return []
        return events if any(isinstance(event, _CAUSES) for event in events) else []

    async def _take_up(self, row: TurnRow) -> Events | None:
        """Return the events of a turn that this world has just taken hold of, if it can go on.

        If its run has failed, that becomes the conversation's `source`. So the run that the
        message then starts knows of the tool calls that were made.
        """
        events = await self._turn_events(row)
        if not events:
            await self._query(table.withdraw, row)
            return None
        if await (await self._world.get(row.run)).status() in ("failed", "stuck"):
            await self._query(table.update, row.number, delivered=1, holder=None, upto_seq=0)
            await self.conversation.branch(Point(row.run))
            self.follows_failure = any(map(_shows_tool_calls, events))
            return None
        self._row = row
        return await self.conversation.take_up(start_of(row))

    async def replied(self, outcome: str = "") -> None:
        """Store where the reply ended. The client's next request may follow it at once."""
        if self._row:
            upto = self.conversation.reply_end
            outcome = outcome or self._row.outcome
            await self._query(table.update, self._row.number, outcome=outcome, upto_seq=upto)

    async def _let_go(self) -> None:
        """Store how the turn was left. After an error, a resend may still have to take it up."""
        row = self._row
        if not row:
            return
        delivered = bool(self.delivered)
        if not delivered or self.conversation.reply.error:
            events = await self._turn_events(row)
            if not events:
                await self._query(table.withdraw, row)
                return
            state = await state_of(self.conversation.run)
            delivered = delivered and _can_begin_anew(state, events)
        await self._query(table.let_go, row.number, delivered, self.sent)

    # Hanging up

    async def _has_work_to_stop(self) -> bool:
        """Return False if the reply is complete, or if another process has taken the turn over."""
        if self.conversation.reply.finished:
            return False
        return not self._row or await self._query(table.begin_stopping, self._row.number, self.sent)

    async def _is_changing_things(self) -> bool:
        state = await state_of(self.conversation.run)
        return any(map(_has_change_under_way, state.agents.values()))

    async def _stop_unless_resent(self) -> None:
        """Wait for a resend before stopping, since a model would make a stopped call again."""
        deadline = time.monotonic() + RESEND_GRACE
        while time.monotonic() < deadline and await self._is_changing_things():
            await asyncio.sleep(POLL)
        if self._row and await self._hold(self._row):
            await self.conversation.interrupt()
            await self._query(table.let_go, self._row.number, False, self.sent)


def start_of(row: TurnRow) -> Point:
    return Point(row.run, row.after_seq)


def end_of(row: TurnRow) -> Point:
    return Point(row.run, row.upto_seq or END)


def _has_change_under_way(agent: Agent) -> bool:
    """Return whether a call with side effects has begun and not ended, in whichever process."""
    calls = agent.cursor.round
    return bool(agent.cursor.changing or set(calls.started) - calls.results.keys())


def _can_begin_anew(state: RunState, events: list[ev.Event]) -> bool:
    """Return whether a turn that ended in an error has done nothing, and will not go on."""
    if any(_shows_tool_calls(event) or _starts_a_change(event) for event in events):
        return False
    root = state.root
    held_by_limit = root.paused is not None and not (root.stalled or root.pause_code)
    return bool(root.ended) or (held_by_limit and not root.replies)


def _shows_tool_calls(event: ev.Event) -> bool:
    """Return whether the event starts a tool call, or a run that finishes a failed turn."""
    finishes = isinstance(event, ev.AgentSpawned) and event.task == GO_ON
    return finishes or isinstance(event, ev.ToolStarted)


def _starts_a_change(event: ev.Event) -> bool:
    return isinstance(event, ev.JobStarted) and event.changes
