"""The rules by which an HTTP request finds its run, and acts only once.

Each request gets a row in the store's table of turns, before its run is told of it. The row has
four keys, which a protocol makes from the request:

    request   is the same each time that a client sends this message at this place
    variant   covers whatever else a resend repeats, such as the system message
    attempt   is the client's own id for one sending, if it has one
    outcome   is what the client's next request will hold as its earlier messages

A request whose `request` and `variant` match an undelivered turn takes that turn up. Any other
follows the turn whose `outcome` it holds. It continues that turn's run if nothing has been said
there since, and otherwise it branches from the end of that turn.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from tickwork.blueprints.blueprint import Blueprint
from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.components.jobs import RunHook, RunTool
from tickwork.runtime.core.launching import Options
from tickwork.runtime.errors import StoreError, UnknownRun
from tickwork.runtime.protocols.chat_requests import ChatRequest, squeezed
from tickwork.runtime.protocols.conversation import (
    ClientConversation,
    Events,
    Message,
    Point,
    answer_in,
)
from tickwork.runtime.protocols.format_2_chats import continued_turn
from tickwork.runtime.results import ENDED
from tickwork.runtime.run import state_of
from tickwork.runtime.store import turns as table
from tickwork.runtime.store.rows import END
from tickwork.runtime.store.sql import Store
from tickwork.runtime.store.turns import TurnRow
from tickwork.runtime.world import World, engine_of

T = TypeVar("T")

# All of these are in seconds.
RESENT_WITHIN = 86_400  # After this time, a repeated request is a new one.
HANG_UP_LAG = 0.5  # The time that a server may need to notice that a client has gone.
RESEND_GRACE = 3.0  # The time for which a tool call outlives its client, in case of a resend.
POLL = 0.05

_CAUSES = (ev.AgentSpawned, ev.MessageSent, ev.QuestionAnswered)


class ClientTurn:
    """One request's turn. Enter it, and start it with `in_chat` or `enter_thread`.

    The protocol then calls `replied` before it sends the end of the reply, and sets the fields
    below, which decide what is stored when the block is left.
    """

    conversation: ClientConversation

    def __init__(self, world: World, blueprint: Blueprint, options: Options) -> None:
        self.delivered = False
        self.hung_up = False
        # The text that the client has been sent.
        self.sent = ""
        self._world = world
        self._engine = engine_of(world)
        self._blueprint = blueprint
        self._options = options
        self._keys = TurnRow("")
        self._row: TurnRow | None = None
        self._pending: set[int] = set()
        self._expects_resend = False
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # A row that cannot be written stays undelivered, which is the safe state.
        with suppress(StoreError, UnknownRun):
            async with self._exits:
                unfinished = self.hung_up and await self._has_work_to_stop()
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
        return await self._exits.enter_async_context(self.conversation)

    # A chat, which is known only by its messages

    async def in_chat(self, request: ChatRequest) -> Events:
        """Start the turn of a Chat Completions request."""
        self._keys = TurnRow(request.keys[-1], request.variant)
        # A client that does not stream has no Stop button to press, so it has probably timed out.
        self._expects_resend = not request.stream
        message = await request.message()
        resent = await self._undelivered(request.keys[-1], request.variant, self._hold)
        if resent:
            conversation = await self._enter(resent.run)
            events = await self._take_up(resent)
            if events:
                return events
            if conversation.source:
                return await self._say(message)
        count, candidates = await self._turns_before(request)
        message.history = await request.history_after(count)
        for row in candidates:
            events = await self._follow_latest(row, message, may_answer=request.is_message)
            if events:
                return events
        base = None
        if candidates and candidates[0].upto_seq:
            events = await self._repeat_approval(message.text)
            if events:
                return events
            base = _end_of(candidates[0])
        elif candidates:
            message.history = await request.history_after(0)
        return await self._branch(base, message, may_answer=request.is_message)

    async def _follow_latest(
        self, row: TurnRow, message: Message, *, may_answer: bool
    ) -> Events | None:
        """Go on from the present point of a turn's run, unless more has been said there."""
        if not row.latest:
            return None
        try:
            state = await state_of(await self._world.get(row.run))
            present = Point(row.run, state.seq)
            ended = state.status in ENDED
            approvals = await self._approvals_since(row)
        except UnknownRun:
            return None
        if approvals is None:
            return None
        if ended or message.history:
            return await self._branch(present, message, may_answer=False)
        self._row = await self._query(table.begin, self._new_row(present), row)
        if not self._row:
            return None
        await self._enter(row.run)
        # A "yes" is only for the question that the client has seen, and never for the next one.
        saw_question = bool(row.upto_seq) and not approvals
        return await self._say(message, answers=may_answer and saw_question)

    async def _branch(self, base: Point | None, message: Message, *, may_answer: bool) -> Events:
        conversation = await self._enter(secrets.token_hex(6))
        await conversation.branch(base, copy=not message.history)
        # In the run that was copied, the call may have been approved and made already.
        approves = any(asked.kind == "approval" for asked in await conversation.questions())
        return await self._say(message, answers=may_answer and not approves)

    async def _say(self, message: Message, *, answers: bool = False) -> Events:
        self.conversation.before_acting = self._record
        return await self.conversation.say(message, answers=answers)

    async def _turns_before(self, request: ChatRequest) -> tuple[int, list[TurnRow]]:
        """Return how many of its earlier messages a run has, and the turns that end with them."""
        count = request.earlier_count
        if not count:
            return 0, []
        found = await self._query(_ending_with, request.keys[count], request.variant)
        if found:
            return count, found

        async def broke_off_at_that_text(row: TurnRow) -> bool:
            fits = row.sent is None or squeezed(row.sent).startswith(request.last_reply)
            return fits and not await self._query(table.is_connected, row)

        cut = await self._undelivered(request.previous_request, None, broke_off_at_that_text)
        row = cut or await continued_turn(self._world, request)
        if row:
            return count, [replace(row, outcome=request.keys[count])]

        def longest_beginning(store: Store) -> tuple[int, list[TurnRow]]:
            for count in request.earlier_counts():
                found = _ending_with(store, request.keys[count], request.variant)
                if found:
                    return count, found
            return 0, []

        return await self._query(longest_beginning)

    async def _approvals_since(self, row: TurnRow) -> list[ev.QuestionAnswered] | None:
        """Return the approvals given elsewhere since a turn, or None if anything else was said."""
        events = await self._engine.journal.history(row.run, row.upto_seq or row.after_seq)
        said = [event for event in events if _is_said_by_user(event)]
        if not row.upto_seq:
            del said[:1]  # The first is the turn's own message.
        approvals = [event for event in said if isinstance(event, ev.QuestionAnswered)]
        if len(approvals) < len(said):
            return None
        for answer in approvals:
            state = await self._engine.journal.state(row.run, answer.seq - 1)
            _, question = state.questions[answer.id]
            if question.kind != "approval" or answer.value not in question.options:
                return None
        return approvals

    async def _repeat_approval(self, text: str) -> Events | None:
        """If the request regenerates the reply to an approval, return that same reply."""
        for row in (await self._same_request(delivered=True))[:1]:
            if not (row.after_seq and row.upto_seq):
                return None
            state = await self._engine.journal.state(row.run, row.after_seq)
            asked = [question for _, question in state.questions.values()]
            if asked and asked[0].kind == "approval" and answer_in(text, asked[0]):
                conversation = await self._enter(row.run)
                return await conversation.replay(_start_of(row), row.upto_seq)
        return None

    async def _undelivered(
        self, request: str, variant: str | None, accept: Callable[[TurnRow], Awaitable[bool]]
    ) -> TurnRow | None:
        """Return the newest accepted turn of a request whose reply did not reach its client.

        A `variant` is given when looking for a resend, which must also be recent.
        """
        deadline = time.monotonic() + HANG_UP_LAG
        while True:
            rows = await self._query(table.with_request, request, delivered=False, variant=variant)
            recent = [row for row in rows if row.created > time.time() - RESENT_WITHIN]
            for row in recent if variant else rows:
                if await accept(row):
                    return row
            connected = [await self._query(table.is_connected, row) for row in recent]
            if not any(connected) or time.monotonic() > deadline:
                return None
            await asyncio.sleep(POLL)

    async def _hold(self, row: TurnRow) -> bool:
        return await self._query(table.hold, row.number)

    # A thread, which has a name

    async def enter_thread(self, id: str, keys: TurnRow | None) -> None:
        """Enter a thread. A request without keys only follows it, and gets no turn of its own.

        Unless the request was `resent`, the caller then acts on `conversation`. Before it sends a
        new message, it calls `go_back`.
        """
        if not keys:
            await self._enter(id)
            return
        self._keys = keys
        # The first sending may be in progress, and be delivered while this one waits to enter.
        self._pending = {row.number for row in await self._same_request(delivered=False)}
        conversation = await self._enter(id)
        conversation.before_acting = self._record
        if not keys.outcome and conversation.begun:
            # An answer adds no message, so the client will hold what it held after the last turn.
            latest = await self._query(table.latest_of, conversation.run.id)
            self._keys = replace(keys, outcome=latest.outcome if latest else "")

    async def resent(self) -> Events | None:
        """If the request to a thread repeats an earlier one, return the events of that turn."""
        if not self._keys.request:
            return None
        for row in (await self._same_request(delivered=False))[:1]:
            # A thread is one person's, so it does not matter that they still seem to be connected.
            if await self._query(table.hold, row.number, from_anyone=True):
                return await self._take_up(row)
        for row in await self._same_request(delivered=True):
            if row.upto_seq and (row.attempt == self._keys.attempt or row.number in self._pending):
                return await self.conversation.replay(_start_of(row), row.upto_seq)
        return None

    async def _same_request(self, *, delivered: bool) -> list[TurnRow]:
        keys = self._keys
        return await self._query(
            table.with_request, keys.request, delivered=delivered, variant=keys.variant
        )

    async def go_back(self, earlier: str) -> None:
        """Branch if the request's message replaces part of the thread.

        `earlier` is the key of the user's earlier messages, if the client has sent any.
        """
        conversation = self.conversation
        if not conversation.begun:
            return
        before = []
        if earlier:
            before += await self._query(table.with_outcome, earlier, latest=True)
            before += await self._query(table.with_outcome, earlier, latest=False)
        if before:
            row = max(before, key=lambda row: row.number)
            if row.latest and row.run == conversation.run.id:
                return
            await conversation.stop()
            await conversation.branch(Point(row.run) if row.latest else _end_of(row))
            return
        # The earlier messages show nothing, but the message's id may be one that was sent before.
        for delivered in (False, True):
            before += await self._query(table.with_request, self._keys.request, delivered=delivered)
        replaced = [row for row in before if row.attempt != self._keys.attempt]
        if replaced:
            await conversation.stop()
            await conversation.branch(_start_of(max(replaced, key=lambda row: row.number)))

    async def began_in_format_2(self) -> bool:
        """Return whether the current run has had no turn since its store was migrated."""
        return not await self._query(table.latest_of, self.conversation.run.id)

    # The turn's row

    def _new_row(self, start: Point) -> TurnRow:
        return replace(self._keys, run=start.run, after_seq=start.seq)

    async def _record(self, start: Point) -> None:
        if not self._row:
            self._row = await self._query(table.begin, self._new_row(start))
        elif _start_of(self._row) != start:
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
        if not await self._turn_events(row):
            await self._query(table.withdraw, row)
            return None
        if await (await self._world.get(row.run)).status() in ("failed", "stuck"):
            await self._query(table.update, row.number, delivered=1, holder=None, upto_seq=0)
            await self.conversation.branch(Point(row.run))
            return None
        self._row = row
        return await self.conversation.take_up(_start_of(row))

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
        delivered = self.delivered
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
        return not self._row or await self._query(table.is_held_here, self._row.number)

    async def _is_changing_things(self) -> bool:
        state = await state_of(self.conversation.run)
        jobs = (job for agent in state.agents.values() for job in agent.jobs.values())
        calls = (job.work for job in jobs if isinstance(job.work, RunTool | RunHook))
        return any(not call.read_only for call in calls)

    async def _stop_unless_resent(self) -> None:
        """Wait for a resend before stopping, since a model would make a stopped call again."""
        deadline = time.monotonic() + RESEND_GRACE
        while time.monotonic() < deadline and await self._is_changing_things():
            await asyncio.sleep(POLL)
        if self._row and await self._hold(self._row):
            await self.conversation.interrupt()
            await self._query(table.let_go, self._row.number, False, self.sent)


def _start_of(row: TurnRow) -> Point:
    return Point(row.run, row.after_seq)


def _end_of(row: TurnRow) -> Point:
    return Point(row.run, row.upto_seq or END)


def _ending_with(store: Store, outcome: str, variant: str) -> list[TurnRow]:
    """Return the turns with an outcome, the likeliest to be this client's own first."""
    for wanted in (variant, None):
        latest = table.with_outcome(store, outcome, latest=True, variant=wanted)
        earlier = table.with_outcome(store, outcome, latest=False, variant=wanted)
        if latest or earlier:
            return latest + earlier[:1]
    return []


def _is_said_by_user(event: ev.Event) -> bool:
    starts_run = isinstance(event, ev.AgentSpawned) and event.agent == ev.ROOT
    return starts_run or isinstance(event, ev.MessageSent | ev.QuestionAnswered)


def _can_begin_anew(state: RunState, events: list[ev.Event]) -> bool:
    """Return whether a turn that ended in an error has done nothing, and will not go on."""
    if any(isinstance(event, ev.ToolStarted) or _starts_a_change(event) for event in events):
        return False
    root = state.root
    held_by_limit = root.paused is not None and not (root.stalled or root.pause_code)
    return bool(root.ended) or (held_by_limit and not root.replies)


def _starts_a_change(event: ev.Event) -> bool:
    return isinstance(event, ev.JobStarted) and event.changes
