"""OpenAI's Chat Completions API, with a blueprint as the model."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import TickworkError
from tickwork.components import events as ev
from tickwork.runtime.core.launching import Options
from tickwork.runtime.protocols.chat_requests import ChatRequest
from tickwork.runtime.protocols.chat_turns import ChatTurn
from tickwork.runtime.protocols.conversation import Events
from tickwork.runtime.protocols.event_stream import send_events, status_of, while_connected
from tickwork.runtime.protocols.json_input import json_in
from tickwork.runtime.protocols.text_stream import TextStream
from tickwork.runtime.world import World

CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "insufficient_quota"}


def _failure(status: int, message: str) -> str:
    kind = "invalid_request_error" if status < 500 else "server_error"
    error = {"message": message, "type": kind, "param": None, "code": CODES.get(status)}
    return json.dumps({"error": error})


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # OpenAI's clients would repeat a failed request, and so pay for a run that fails again.
    headers = {"x-should-retry": "false", **(headers or {})}
    return Response(_failure(status, message), status, headers, "application/json")


def model_entry(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "tickwork"}


class ChatCompletions:
    """The ASGI application. `find` returns a name's blueprint, and the options of its runs."""

    def __init__(
        self,
        world: World,
        host: str,
        find: Callable[[str], tuple[Blueprint, Options]],
        trust_user: bool = False,
    ) -> None:
        self._world = world
        self._host = host
        self._find = find
        self._trust_user = trust_user

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            request = ChatRequest(json_in(await Request(scope, receive).body()), self._host)
            blueprint, options = self._find(request.body.model)
            user = {"user": request.user} if self._trust_user and request.user else {}
            options["metadata"] = {**user, **(options.get("metadata") or {}), "server": self._host}
            options["interactive"] = True
            options["output_schema"] = request.body.output_schema
            async with ChatTurn(self._world, blueprint, options) as turn:
                completion = _Completion(request, turn, await turn.start(request))
                answer = partial(completion.send, scope, receive)
                turn.delivered = await while_connected(receive, send, answer)
        except TickworkError as error:
            await error_response(status_of(error), str(error))(scope, receive, send)


class _Completion:
    """The response to one request, whole or as a stream of chunks."""

    def __init__(self, request: ChatRequest, turn: ChatTurn, events: Events) -> None:
        self._request = request
        self._turn = turn
        self._events = events
        self._reply = turn.conversation.reply
        self._head = {
            "id": f"chatcmpl-{turn.conversation.id}-{secrets.token_hex(4)}",
            "created": int(time.time()),
            "model": request.body.model,
        }

    @property
    def _error_status(self) -> int:
        return 429 if self._reply.code == "account_limit" else 500

    async def send(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._request.stream:
            await send_events(scope, send, self._chunks())
        else:
            response = await self._whole()
            await response(scope, receive, send)

    async def _whole(self) -> Response:
        async for _ in self._events:
            pass
        reply = self._reply
        await self._turn.replied(self._request.outcome("" if reply.error else reply.final))
        if reply.error:
            return error_response(self._error_status, reply.error)
        said = {"role": "assistant", "content": reply.final, "refusal": None}
        choice = {"index": 0, "message": said, "finish_reason": "stop", "logprobs": None}
        body = self._json("chat.completion", choices=[choice], usage=self._usage())
        return Response(body, media_type="application/json")

    async def _chunks(self) -> AsyncIterator[str]:
        reply = self._reply
        text = TextStream(reply)
        only_output = self._request.body.output_schema is not None
        yield self._chunk({"role": "assistant", "content": ""})
        ending = ""
        try:
            async for event in self._events:
                piece = "" if only_output else text.read(event)
                if piece:
                    yield self._content(piece)
                elif isinstance(event, ev.ReasoningDelta) and event.public:
                    yield self._chunk({"reasoning_content": event.text})
            if (only_output or reply.questions) and not reply.error:
                ending = text.paragraph(reply.final)
            await self._turn.replied(self._request.outcome(self._turn.sent + ending))
        except TickworkError as error:
            reply.error = str(error)
        if reply.error:
            yield _failure(self._error_status, reply.error)
            return
        if ending:
            yield self._content(ending)
        yield self._chunk({}, "stop")
        if (self._request.body.stream_options or {}).get("include_usage"):
            yield self._json("chat.completion.chunk", choices=[], usage=self._usage())
        yield "[DONE]"

    def _content(self, text: str) -> str:
        self._turn.sent += text
        return self._chunk({"content": text})

    def _chunk(self, delta: dict[str, str], finish: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._json("chat.completion.chunk", choices=[choice])

    def _json(self, kind: str, **fields: object) -> str:
        return json.dumps({**self._head, "object": kind, **fields})

    def _usage(self) -> dict[str, Any]:
        used = self._turn.conversation.usage
        return {
            "prompt_tokens": used.input_tokens,
            "completion_tokens": used.output_tokens,
            "total_tokens": used.input_tokens + used.output_tokens,
            "prompt_tokens_details": {"cached_tokens": used.cache_read_tokens},
        }
