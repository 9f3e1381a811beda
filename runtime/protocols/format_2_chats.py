"""Finding the run of a Chat Completions conversation that began in a store of format 2.

Such a run has no turns in the store's table, only the one row that the migration made for it. So
its journal is compared with the request. After one more message it is found like any other run.
"""

import hashlib
import json
from dataclasses import dataclass

from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.runtime.errors import UnknownRun, UsageError
from tickwork.runtime.media.file import caption
from tickwork.runtime.protocols.chat_requests import ChatBody, ChatRequest
from tickwork.runtime.protocols.conversation import Message, answer_in
from tickwork.runtime.protocols.replies import ClientReply, exchanges
from tickwork.runtime.results import RunInfo
from tickwork.runtime.store.turns import TurnRow, from_format_2
from tickwork.runtime.world import World, engine_of


async def continued_turn(world: World, request: ChatRequest) -> TurnRow | None:
    """Return a row for the turn that the request's earlier messages end with, if there is one."""
    body = request.body
    roles = [message.role for message in body.messages]
    if roles.count("user") < 2 or roles[-1] != "user":
        return None
    topic = _digest(body, roles.index("user") + 1)
    for row in await engine_of(world).db(lambda store: from_format_2(store, topic)):
        try:
            run = await world.get(row.run)
            info = await run.info()
            if info.metadata.get("server") == request.server:
                seq = await _end_of_last_reply(body, info, await run.history())
                if seq:
                    return replace(row, upto_seq=seq)
        except (UnknownRun, UsageError):  # The run was deleted, or a file cannot be read.
            continue
    return None


def _digest(body: ChatBody, count: int) -> str:
    """Return the hash that format 2 stored of a request's settings and its first messages."""
    said = [(message.role, message.content) for message in body.messages[:count]]
    text = json.dumps([body.model, body.user, body.inputs, body.output_schema, said])
    return hashlib.sha256(text.encode()).hexdigest()[:24]


async def _end_of_last_reply(body: ChatBody, info: RunInfo, events: list[ev.Event]) -> int:
    """Return the last event of the client's last reply, or 0 if this is not the client's run."""
    count = info.metadata.get("messages")
    if not isinstance(count, int) or not 0 < count < len(body.messages):
        return 0
    if info.metadata.get("digest") != _digest(body, count):
        return 0
    rounds = [_Round(Message(""))]
    for message in body.messages[count:-1]:
        if message.role == "user":
            rounds.append(_Round(await message.read()))
        elif message.role == "assistant":
            rounds[-1].reply += message.text
    in_flight = info.status == "running" or info.code in ("interrupted", "resumable")
    end = 0
    asked: list[ev.Question] = []
    for exchange in exchanges(events):
        cause = exchange.cause
        if rounds and rounds[0].caused(cause, asked) and rounds[0].got(exchange.reply, in_flight):
            end = max(event.seq for event in (cause, *exchange.events))
            del rounds[0]
        elif not (isinstance(cause, ev.QuestionAnswered) and asked and asked[0].kind == "approval"):
            return 0
        asked = exchange.reply.questions
    return 0 if rounds else end


@dataclass
class _Round:
    """A message and its reply, as the client has them."""

    message: Message
    reply: str = ""

    def caused(self, event: ev.Event, asked: list[ev.Question]) -> bool:
        match event:
            case ev.MessageSent():
                files = [file.attachment for file in self.message.files]
                same = [file.digest for file in files] == [file.digest for file in event.files]
                return same and event.text == caption(self.message.text, files)
            case ev.QuestionAnswered():
                return bool(asked) and answer_in(self.message.text, asked[0]) == event.value
        # The event is the task, which the digest covers.
        return True

    def got(self, reply: ClientReply, in_flight: bool) -> bool:
        text = self.reply.strip()
        if in_flight and not reply.finished:
            # The text of the model call in flight is not stored.
            return True
        if reply.stopped or not reply.finished:
            return reply.streamed.strip().startswith(text)
        return text in (reply.final.strip(), reply.streamed.strip())
