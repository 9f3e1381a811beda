"""An MCP server's questions for the user.

A call that is asked something returns an `InputRequest`, and is made again with the answers. That
is how the protocol works from version 2026-07-28. An older server holds the call open instead, and
sends a request of its own; `OpenCalls` makes that look the same.
"""

import asyncio
import uuid
from collections.abc import Coroutine
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from mcp import types

from tickwork.components.text import clean
from tickwork.components.tools import Answers, Form, InputRequest, ToolError

HOLD_SECONDS = 3600.0  # An older server's call is kept open this long for an answer.
EXPIRED = (
    "The user answered the server's question, but the call had been closed by then. "
    "Its outcome is unknown; check before repeating it."
)


class InputNeeded(Exception):
    """A call cannot go on until the user has answered its server's questions."""

    def __init__(self, requests: dict[str, types.ElicitRequestParams], state: str | None) -> None:
        self.request = InputRequest({id: _form(asked) for id, asked in requests.items()}, state)


def _form(params: types.ElicitRequestParams) -> Form:
    message = clean(params.message)
    if isinstance(params, types.ElicitRequestURLParams):
        return Form(f"{message}\nIf you agree, visit {clean(params.url)} and then answer yes.")
    fields = params.requested_schema.get("properties") or {}
    required = params.requested_schema.get("required") or ()
    schemas = {name: schema if isinstance(schema, dict) else {} for name, schema in fields.items()}
    return Form(message, schemas, tuple(map(str, required)))


def raise_if_asking(result: dict[str, Any]) -> None:
    """Stop a call whose result is a list of questions. The SDK handles other kinds of request."""
    if result.get("resultType") != "input_required":
        return
    parsed = types.InputRequiredResult.model_validate(result, by_name=False)
    requests = parsed.input_requests or {}
    forms = {
        id: request.params
        for id, request in requests.items()
        if isinstance(request, types.ElicitRequest)
    }
    if forms and len(forms) == len(requests):
        raise InputNeeded(forms, parsed.request_state)


def responses(answers: Answers) -> dict[str, Any]:
    return {
        id: types.ElicitResult(
            action="decline" if values is None else "accept", content=values or None
        )
        for id, values in answers.values.items()
    }


@dataclass(eq=False)
class _Call:
    """An open call, and its questions, each with the future that takes its answer."""

    task: "asyncio.Task[types.CallToolResult]" = field(init=False)
    questions: dict[str, tuple[types.ElicitRequestParams, "asyncio.Future[Any]"]] = field(
        default_factory=dict
    )
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    expiry: asyncio.TimerHandle | None = None  # This is set while the user is being asked.


# Over HTTP, the SDK handles a question in the context of the call whose response carried it.
_CALL: ContextVar[_Call | None] = ContextVar("mcp_call", default=None)


class OpenCalls:
    """The calls that are open on one connection to an older server."""

    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}
        self._unmatched = 0  # The number of questions whose call is not known yet.
        self._give_up = asyncio.Future[None]()

    async def start(self, work: Coroutine[Any, Any, types.CallToolResult]) -> types.CallToolResult:
        call = _Call()
        id = uuid.uuid4().hex
        context = copy_context()
        context.run(_CALL.set, call)
        call.task = asyncio.create_task(work, context=context)
        call.task.add_done_callback(lambda _: call.changed.set())
        self._calls[id] = call
        return await self._wait(id)

    async def resume(self, answers: Answers) -> types.CallToolResult:
        call = self._calls.get(answers.state or "")
        if not (answers.state and call and call.expiry):
            raise ToolError(EXPIRED)
        call.expiry.cancel()
        call.expiry = None
        for id, response in responses(answers).items():
            asked = call.questions.pop(id, None)
            if asked and not asked[1].done():
                asked[1].set_result(response)
        return await self._wait(answers.state)

    async def on_question(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        call = _CALL.get() or await self._sole_call()
        if call is None or call.task.done():
            return types.ElicitResult(action="cancel")
        id = uuid.uuid4().hex
        answer = asyncio.Future[types.ElicitResult]()
        call.questions[id] = params, answer
        call.changed.set()
        try:
            return await answer
        finally:
            call.questions.pop(id, None)

    def close(self) -> None:
        """Forget the calls that wait for the user. The others end with their connection."""
        for id in [id for id, call in self._calls.items() if call.expiry]:
            self._drop(id)

    async def _sole_call(self) -> _Call | None:
        """Wait until only one call can have sent a question, and return that call.

        Over stdio a question does not name its call. If several calls ask at once, none is chosen,
        since a guess could show one user another's question.
        """
        calls = [call for call in self._calls.values() if not call.questions]
        self._unmatched += 1
        try:
            while True:
                calls = [call for call in calls if not call.task.done()]
                if len(calls) <= 1:
                    return calls[0] if calls else None
                if len(calls) <= self._unmatched:  # Each waits for an answer, so none will end.
                    self._give_up.set_result(None)
                    self._give_up = asyncio.Future()
                    return None
                give_up = self._give_up
                ends: list[asyncio.Future[Any]] = [give_up, *(call.task for call in calls)]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                if give_up.done():
                    return None
        finally:
            self._unmatched -= 1

    async def _wait(self, id: str) -> types.CallToolResult:
        call = self._calls[id]
        try:
            while not call.task.done():
                if call.questions:
                    requests = {key: params for key, (params, _) in call.questions.items()}
                    asked = InputNeeded(requests, id)
                    call.expiry = asyncio.get_running_loop().call_later(
                        HOLD_SECONDS, self._drop, id
                    )
                    raise asked
                call.changed.clear()
                await call.changed.wait()
            return call.task.result()
        finally:
            if not call.expiry:
                self._drop(id)

    def _drop(self, id: str) -> None:
        call = self._calls.pop(id)
        if call.expiry:
            call.expiry.cancel()
        for _, answer in call.questions.values():
            if not answer.done():
                answer.set_result(types.ElicitResult(action="cancel"))
        if not (call.task.cancel() or call.task.cancelled()):
            call.task.exception()  # Otherwise asyncio would log that nobody read the exception.
