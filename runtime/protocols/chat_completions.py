"""OpenAI's Chat Completions API, with a blueprint as the model."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import TickworkError
from tickwork.components import events as ev
from tickwork.runtime.core.launching import Options
from tickwork.runtime.protocols.chat_requests import ChatRequest
from tickwork.runtime.protocols.conversation import Conversation, Events, Message
from tickwork.runtime.protocols.event_stream import send_events, status_of, while_connected
from tickwork.runtime.protocols.json_input import json_in
from tickwork.runtime.world import World

COMPARED = 100  # the newest open conversations that begin as a request does
CODES = {401: "invalid_api_key", 404: "model_not_found"}


def _failure(status: int, message: str) -> str:
    kind = "invalid_request_error" if status < 500 else "server_error"
    error = {"message": message, "type": kind, "param": None, "code": CODES.get(status)}
    return json.dumps({"error": error})


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # OpenAI's clients repeat a request that fails, and its run may have changed things.
    headers = {"x-should-retry": "false", **(headers or {})}
    return Response(_failure(status, message), status, headers, "application/json")


def model_entry(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "tickwork"}


class ChatCompletions:
    """An ASGI application. `find` gives the blueprint of a name, and its runs' options."""

    def __init__(
        self, world: World, host: str, find: Callable[[str], tuple[Blueprint, Options]]
    ) -> None:
        self._world = world
        self._host = host
        self._find = find

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            request = ChatRequest.read(json_in(await Request(scope, receive).body()))
            message = request.message()
            async with AsyncExitStack() as exits:
                conversation, shown = await self._enter(request, exits)
                # If that question was answered elsewhere, a "yes" must not go to the next one.
                answers = shown[:1] == (await conversation.questions())[:1]
                completion = _Completion(request, conversation, answers)
                work = completion.send(message, scope, receive, send)
                await while_connected(conversation, receive, work)
        except TickworkError as error:
            await error_response(status_of(error), str(error))(scope, receive, send)

    async def _enter(
        self, request: ChatRequest, exits: AsyncExitStack
    ) -> tuple[Conversation, list[ev.Question]]:
        """Its conversation, and the questions that the client's last reply ended with."""
        blueprint, options = self._find(request.model)
        options["metadata"] = request.opening() | {"server": self._host}
        options["interactive"] = True
        options["output_schema"] = request.output_schema
        wanted = {"chat": request.topic(), "server": self._host}
        known = []
        if sum(one.role == "user" for one in request.messages) > 1:
            known = await self._world.runs(
                ["running", "waiting", "paused"], limit=COMPARED, metadata=wanted
            )
        # Only a finished reply can be compared whole, so the runs that wait come first.
        for info in sorted(known, key=lambda one: one.status != "waiting"):
            if await request.last_reply(run := await self._world.get(info.id)):
                conversation = Conversation(self._world, run.id, blueprint, options)
                await exits.enter_async_context(conversation)
                last = await request.last_reply(run)
                if last:  # another request may have been first
                    return conversation, last.questions
                await exits.aclose()
        conversation = Conversation(self._world, secrets.token_hex(6), blueprint, options)
        return await exits.enter_async_context(conversation), []


class _Completion:
    def __init__(self, request: ChatRequest, conversation: Conversation, answers: bool) -> None:
        self._request = request
        self._conversation = conversation
        self._answers = answers
        self._head = {
            "id": f"chatcmpl-{conversation.id}-{secrets.token_hex(4)}",
            "created": int(time.time()),
            "model": request.model,
        }

    async def send(self, message: Message, scope: Scope, receive: Receive, send: Send) -> None:
        events = await self._conversation.say(message, answers=self._answers)
        if self._request.stream:
            return await send_events(send, self._chunks(events))
        async for _ in events:
            pass
        error = self._conversation.reply.error
        if error:
            return await error_response(500, error)(scope, receive, send)
        said = {"role": "assistant", "content": self._conversation.reply.final, "refusal": None}
        choice = {"index": 0, "message": said, "finish_reason": "stop", "logprobs": None}
        body = self._json("chat.completion", choices=[choice], usage=await self._usage())
        return await Response(body, media_type="application/json")(scope, receive, send)

    async def _chunks(self, events: Events) -> AsyncIterator[str]:
        reply = self._conversation.reply
        only_output = self._request.output_schema is not None
        yield self._chunk({"role": "assistant", "content": ""})
        try:
            async for event in events:
                if isinstance(event, ev.TextDelta) and not only_output:
                    yield self._chunk({"content": reply.paragraphs(event)})
        except TickworkError as error:
            reply.error = str(error)
        if reply.error:
            yield _failure(500, reply.error)
            return
        if only_output or reply.questions:
            gap = "\n\n" if reply.texts and not only_output else ""
            yield self._chunk({"content": gap + reply.final})
        yield self._chunk({}, "stop")
        if (self._request.stream_options or {}).get("include_usage"):
            yield self._json("chat.completion.chunk", choices=[], usage=await self._usage())
        yield "[DONE]"

    def _chunk(self, delta: dict[str, str], finish: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._json("chat.completion.chunk", choices=[choice])

    def _json(self, kind: str, **fields: object) -> str:
        return json.dumps({**self._head, "object": kind, **fields})

    async def _usage(self) -> dict[str, Any]:
        used = await self._conversation.usage()
        return {
            "prompt_tokens": used.input_tokens,
            "completion_tokens": used.output_tokens,
            "total_tokens": used.input_tokens + used.output_tokens,
            "prompt_tokens_details": {"cached_tokens": used.cache_read_tokens},
        }
