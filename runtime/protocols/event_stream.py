"""Answering an HTTP request for as long as a reply takes, and noticing that its client has gone."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Receive, Scope, Send

from tickwork.blueprints.errors import BlueprintError, TickworkError
from tickwork.runtime.errors import Conflict, Forbidden, UnknownRun, UsageError

Answer = Callable[[Send], Coroutine[Any, Any, None]]

HEARTBEAT = 15.0  # Seconds between comments. A proxy drops a connection that stays silent.
STATUSES = {Forbidden: 403, UnknownRun: 404, Conflict: 409, UsageError: 400, BlueprintError: 400}


def status_of(error: TickworkError) -> int:
    return next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 503)


def event_stream(messages: AsyncIterator[str | ServerSentEvent]) -> EventSourceResponse:
    """Return a response of server-sent events. Only the server decides when to cut it off."""
    return EventSourceResponse(messages, ping=HEARTBEAT, sep="\n", shutdown_grace_period=math.inf)


async def send_events(scope: Scope, send: Send, messages: AsyncIterator[str]) -> None:
    """Send server-sent events from inside `while_connected`, which listens for the client."""

    async def hear_nothing() -> Message:
        return await asyncio.Future[Message]()

    await event_stream(messages)(scope, hear_nothing, send)


async def while_connected(receive: Receive, send: Send, answer: Answer) -> bool:
    """Send an answer, or cancel it if the client hangs up. Return whether all of it was sent."""
    complete = False

    async def sending(message: Message) -> None:
        nonlocal complete
        if message["type"] == "http.response.body" and not message.get("more_body"):
            complete = not listening.done()
        await send(message)

    async def hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    listening = asyncio.create_task(hang_up())
    answering = asyncio.create_task(answer(sending))
    tasks = (answering, listening)
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not answering.cancelled():
        try:
            answering.result()
        except OSError:
            return False
    return complete
