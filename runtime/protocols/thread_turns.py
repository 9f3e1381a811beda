"""The turn of an AG-UI request, whose conversation has a name and whose messages have ids."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.stock_text import GO_ON
from tickwork.runtime.core import owners
from tickwork.runtime.errors import Conflict, UnknownRun
from tickwork.runtime.protocols.conversation import ClientConversation, Events, Point
from tickwork.runtime.protocols.turns import POLL, ClientTurn, end_of, start_of
from tickwork.runtime.store import turns as table
from tickwork.runtime.store.turns import TurnRow


class SentMessage(NamedTuple):
    """One of the user's messages, as a request holds it."""

    id: str
    text: str
    # The `outcome` of the turn in which the message was new.
    outcome: str
    has_files: bool


def snapshot_id(run: str, place: int) -> str:
    """Return the id that a snapshot gives a user's message, from its place among those of a run."""
    return f"{run}:{place}"


class ThreadTurn(ClientTurn):
    """The turn of an AG-UI request.

    The protocol calls `enter`, and then `resent`. If that gives no events, it checks the request
    and calls `claim`. If that gives none either, it acts, with `go_back` and `say` for a message.
    """

    # The number of the newest turn of this request that had been delivered when it arrived.
    _delivered_before = 0
    # The latest turn of the current run, before this one.
    _previous: TurnRow | None = None
    _is_answer = False

    async def enter(self, id: str, keys: TurnRow | None) -> None:
        """Enter a thread. A request without keys only follows it, and gets no turn of its own."""
        if keys:
            self._keys = keys
            self._is_answer = not keys.outcome
            delivered = await self._same_request(delivered=True)
            self._delivered_before = max((row.number for row in delivered), default=0)
            if not self._is_answer and all(row.attempt != keys.attempt for row in delivered):
                await self._stop_other_request(id)
        await self._enter(id)

    async def _stop_other_request(self, id: str) -> None:
        """Stop a different request's turn, for which this one would otherwise wait to enter."""
        other = ClientConversation(self._world, id, self._blueprint, self._options)
        if not other.in_use:
            return
        await other.use_newest_run()
        row = await self._query(table.latest_of, other.run.id) if other.begun else None
        if row and row.holder and not row.upto_seq and row.outcome != self._keys.outcome:
            await other.interrupt()

    # Acting once

    async def resent(self) -> Events | None:
        """If the request repeats an earlier one, return the events of that turn."""
        if not self._keys.request:
            return None
        row = await self._hold_unfinished_sending()
        if row:
            self._keys = replace(self._keys, outcome=row.outcome)
            return await self._take_up(row)
        for row in await self._same_request(delivered=True):
            regenerates = row.attempt != self._keys.attempt and row.number <= self._delivered_before
            if row.upto_seq and (self._is_answer or not regenerates):
                return await self.conversation.replay(start_of(row), row.upto_seq)
        return None

    async def _hold_unfinished_sending(self) -> TurnRow | None:
        """Hold the request's undelivered turn, once no other process is starting or stopping it."""
        deadline = time.monotonic() + owners.GIVE_UP_AFTER
        while rows := await self._same_request(delivered=False):
            row = rows[0]
            elsewhere = not await self._query(table.is_held_here, row.number)
            starting = elsewhere and await self._query(table.is_connected, row)
            under_way = not starting or await self._turn_events(row)
            # A thread is one person's, so it does not matter that they still seem to be connected.
            if under_way and await self._hold(row, from_anyone=True):
                return row
            if time.monotonic() > deadline:
                raise Conflict(f"another process has this request, and is silent. {owners.FROZEN}")
            await asyncio.sleep(POLL)
        return None

    async def claim(self) -> Events | None:
        """Add the turn's row. If another process has just done so, return that turn's events."""
        while True:
            present = await self.conversation.present()
            self._previous = await self._query(table.latest_of, present.run)
            if self._is_answer and self._previous:
                # An answer adds no message, so the client will hold what it held before.
                self._keys = replace(self._keys, outcome=self._previous.outcome)
            row = self._new_row(present)
            self._row = await self._query(table.begin_once, row, self._delivered_before)
            if self._row:
                return None
            events = await self.resent()
            if events:
                return events

    async def began_in_format_2(self) -> bool:
        """Return whether the current run has had no turn since its store was migrated."""
        return not await self._query(table.latest_of, self.conversation.run.id)

    # Edit and Regenerate

    async def go_back(self, earlier: Sequence[SentMessage], newest: SentMessage) -> None:
        """Branch if the newest message replaces part of the thread."""
        conversation = self.conversation
        point = await self._branch_point(earlier, newest) if conversation.begun else None
        if point:
            await conversation.stop()
            await conversation.branch(point)

    async def _branch_point(
        self, earlier: Sequence[SentMessage], newest: SentMessage
    ) -> Point | None:
        """Return the point that the newest message follows, or None if that is the thread's end."""
        for message in reversed(earlier):
            rows = await self._other_turns(table.with_outcome, message.outcome)
            if rows:
                is_last = self._previous and rows[0].number == self._previous.number
                return None if is_last else end_of(rows[0])
            # A message that has files and no turn may have been refused for them.
            if not message.has_files:
                break
        for message in [newest, *earlier[-1:]]:
            run, _, place = message.id.rpartition(":")
            if run.partition("~")[0] == self.conversation.id and place.isdecimal():
                first_replaced = int(place) if message is newest else int(place) + 1
                with suppress(UnknownRun):
                    return await self._point_before(run, first_replaced)
        for delivered in (False, True):
            key = self._keys.request
            for row in await self._other_turns(table.with_request, key, delivered=delivered):
                if row.attempt != self._keys.attempt:
                    return start_of(row)
        return await self._point_after_texts([message.text for message in earlier])

    async def _point_before(self, run: str, place: int) -> Point | None:
        """Return the point before a message of a snapshot, or None if that is the thread's end."""
        starts = await self._message_starts(run)
        if place < len(starts):
            return starts[place][1]
        return None if run == self.conversation.run.id else Point(run)

    async def _point_after_texts(self, texts: list[str]) -> Point | None:
        """Return the point after these messages, if the current run begins with them and has more.

        This finds messages that have no turn: those that were imported, and those of deleted runs.
        """
        if not texts:
            return None
        starts = await self._message_starts(self.conversation.run.id)
        said = [text for text, _ in starts]
        # A front end may send only its latest few messages.
        if said[: len(texts)] == texts and said[-len(texts) :] != texts:
            return starts[len(texts)][1]
        return None

    async def _message_starts(self, run: str) -> list[tuple[str, Point]]:
        """Return each of the user's messages in a run, with the point just before it."""
        starts = []
        settled = 0
        for event in await self._engine.journal.history(run):
            match event:
                case ev.AgentSpawned(agent=ev.ROOT):
                    for place, entry in enumerate(event.history):
                        if entry.kind == "user" and not entry.note:
                            starts.append((entry.text, Point(run, 0, history=place)))
                    if event.task:
                        starts.append((event.task, Point(run, 0)))
                case ev.StatusChanged():
                    settled = event.seq
                case ev.MessageSent(agent=ev.ROOT):
                    starts.append((event.text, Point(run, settled)))
        return [(text, point) for text, point in starts if text != GO_ON]

    async def _other_turns(
        self, look_up: Callable[..., list[TurnRow]], key: str, **conditions: bool
    ) -> list[TurnRow]:
        """Return the turns that a look-up finds, newest first, without this request's own."""
        rows = await self._query(look_up, key, **conditions)
        own = self._row.number if self._row else 0
        return sorted((row for row in rows if row.number != own), key=lambda row: -row.number)
