"""A blueprint behind AG-UI, the protocol of web front ends. A thread is a conversation."""

import hashlib
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from inspect import isawaitable
from typing import Any, TypeVar

from ag_ui import core as ui
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from tickwork.blueprints.blueprint import Blueprint
from tickwork.blueprints.errors import TickworkError
from tickwork.components import events as ev
from tickwork.components.stock_text import GO_ON
from tickwork.runtime.core.launching import Options
from tickwork.runtime.errors import UsageError
from tickwork.runtime.protocols.chat_requests import ChatMessage, history_of, key_of
from tickwork.runtime.protocols.conversation import ClientConversation, Events, Message, answer_in
from tickwork.runtime.protocols.event_stream import send_events, status_of, while_connected
from tickwork.runtime.protocols.json_input import json_in
from tickwork.runtime.protocols.replies import call_id_of
from tickwork.runtime.protocols.thread_turns import SentMessage, ThreadTurn, snapshot_id
from tickwork.runtime.run import state_of
from tickwork.runtime.store.turns import TurnRow
from tickwork.runtime.views.chat_messages import message_of
from tickwork.runtime.world import World, engine_of

T = TypeVar("T")
PerRequest = Callable[[Request], T | Awaitable[T]]

MAX_BODY = 8 * 1024 * 1024


class AgUiApp:
    """An ASGI application that serves one blueprint, for a host to mount behind its sign-in.

    user     names whoever sent a request, or gives None to refuse it. Users share no threads.
    options  gives options of `World.spawn` for a request, such as `deps` and `limits`
    """

    def __init__(
        self,
        world: World,
        blueprint: Blueprint,
        *,
        user: PerRequest[str | None],
        options: PerRequest[Any] = lambda request: {},
    ) -> None:
        self._world = world
        self._blueprint = blueprint
        self._user = user
        self._options = options

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            request = Request(scope, receive)
            user = await _value(self._user(request))
            if not user:
                raise HTTPException(401, "sign in first")
            given = await _read(request)
            options: Options = {"interactive": True, **await _value(self._options(request))}
            whose = {"user": user, "thread": given.thread_id}
            options["metadata"] = {**self._metadata(whose), **(options.get("metadata") or {})}
            key = json.dumps([self._blueprint.agent.name, whose]).encode()
            id = f"thread-{hashlib.sha256(key).hexdigest()[:32]}"
            async with ThreadTurn(self._world, self._blueprint, options) as turn:
                translation = _Translation(turn, id, given)
                await translation.start()
                events = translation.events()
                messages = (event.model_dump_json(by_alias=True) async for event in events)
                answer = partial(send_events, scope, messages=messages)
                turn.delivered = await while_connected(receive, send, answer)
        except HTTPException as error:
            refusal = JSONResponse({"error": error.detail}, error.status_code, error.headers)
            await refusal(scope, receive, send)
        except TickworkError as error:
            await JSONResponse({"error": str(error)}, status_of(error))(scope, receive, send)

    def _metadata(self, whose: dict[str, str]) -> dict[str, str]:
        """A client chooses its thread's id, so that must not select a region's copy."""
        reached = engine_of(self._world).programs.sources(self._blueprint).loaded.values()
        specs = (spec for one in reached for _, spec in one.shared_regions.values())
        if any(spec.per == "thread" for spec in specs):
            return whose | {"thread": json.dumps([whose["user"], whose["thread"]])}
        return whose


async def _value(given: T | Awaitable[T]) -> T:
    return await given if isawaitable(given) else given


async def _read(request: Request) -> ui.RunAgentInput:
    if request.method != "POST":
        raise HTTPException(405, "send a RunAgentInput with POST", {"allow": "POST"})
    # A page on another site can send a user's cookies with a form, but not with JSON.
    if request.headers.get("content-type", "").partition(";")[0].lower() != "application/json":
        raise HTTPException(415, "send the header `Content-Type: application/json`")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(413, "the body is over 8 MiB")
    try:
        return ui.RunAgentInput.model_validate(json_in(bytes(body)))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise UsageError(f"{place!r:.200}: {first['msg']}") from None


class _Translation:
    """One run in AG-UI's sense: a request, and the events up to an end or an interrupt."""

    def __init__(self, turn: ThreadTurn, id: str, given: ui.RunAgentInput) -> None:
        self._turn = turn
        self._id = id
        self._given = given
        self._events: Events | None = None
        self._message = _new_id()
        self._writing = False
        self._reasoning = ""  # This is the id of the reasoning message that is open.
        has_message = bool(given.messages) and given.messages[-1].role == "user"
        self._rejoins = not (given.resume or has_message)

    @property
    def _conversation(self) -> ClientConversation:
        return self._turn.conversation

    async def start(self) -> None:
        """Act on the request. A request that is refused gets its reason as an event."""
        await self._turn.enter(self._id, None if self._rejoins else self._keys())
        try:
            self._events = await self._turn.resent() or await self._act()
        except TickworkError as error:
            self._conversation.reply.error = str(error)

    async def events(self) -> AsyncIterator[ui.BaseEvent]:
        conversation = self._conversation
        thread = self._given.thread_id
        run = self._given.run_id
        yield ui.RunStartedEvent(thread_id=thread, run_id=run, protocol_version=ui.PROTOCOL_VERSION)
        try:
            if self._events:
                async for event in self._events:
                    for translated in self._translate(event):
                        yield translated
                await self._turn.replied()
            for translated in (*self._end_reasoning(), *self._end_text()):
                yield translated
            if conversation.begun and (self._rejoins or conversation.reply.voided):
                yield await self._snapshot()
            outcome = await self._outcome()
        except TickworkError as error:
            conversation.reply.error = str(error)
        if conversation.reply.error:
            yield ui.RunErrorEvent(message=conversation.reply.error)
        else:
            result = conversation.reply.output or None
            yield ui.RunFinishedEvent(thread_id=thread, run_id=run, outcome=outcome, result=result)

    def _keys(self) -> TurnRow:
        """Return the keys of the request, which `turns.py` explains."""
        given = self._given
        attempt = key_of(given.run_id)
        if given.resume:
            request = key_of(self._id, "resume", [entry.interrupt_id for entry in given.resume])
            answers = [(entry.status, entry.payload) for entry in given.resume]
            return TurnRow(request, key_of(answers), attempt)
        message = given.messages[-1]
        variant = key_of(_to_chat(message))
        return TurnRow(key_of(self._id, message.id), variant, attempt, self._sent(message).outcome)

    def _sent(self, message: Any) -> SentMessage:
        chat = _chat_message(message)
        outcome = key_of(self._id, message.id, chat.text)
        return SentMessage(message.id, chat.text, outcome, bool(chat.file_parts))

    async def _act(self) -> Events | None:
        conversation = self._conversation
        given = self._given
        if self._rejoins:
            return await conversation.go_on() if conversation.begun else None
        if self._turn.follows_failure:
            return await self._turn.claim() or await self._turn.say(Message(GO_ON))
        if given.resume:
            return await self._resume(given.resume)
        *earlier, newest = given.messages
        message = await _chat_message(newest).read()
        match given.forwarded_props:
            case {"inputs": dict(inputs)}:
                message.inputs = inputs
        message.check()
        events = await self._turn.claim()
        if events:
            return events
        # Once a thread has begun, the client's copy cannot rewrite what was said.
        if conversation.begun or conversation.source:
            before = [self._sent(sent) for sent in earlier if sent.role == "user"]
            await self._turn.go_back(before, self._sent(newest))
        else:
            spoken = (sent for sent in earlier if sent.role in ("user", "assistant"))
            message.history = await history_of([_chat_message(sent) for sent in spoken])
        return await self._turn.say(message)

    async def _resume(self, entries: list[ui.ResumeEntry]) -> Events | None:
        conversation = self._conversation
        answers = {}
        questions = await conversation.questions()
        asked = {self._interrupt_id(question): question for question in questions}
        if questions and await self._turn.began_in_format_2():
            # The front end may hold an id from before the migration, which counted the runs.
            count = len(await conversation.runs())
            asked |= {f"{count}-{question.id}": question for question in questions}
        for entry in entries:
            question = asked.get(entry.interrupt_id)
            if not question:
                raise UsageError(f"the interrupt {entry.interrupt_id!r:.100} is not open")
            if entry.status == "resolved":
                text = _answer_in(entry.payload)
                answers[question.id] = answer_in(text, question) or text
            elif question.kind in ("approval", "confirm"):
                answers[question.id] = "no"
            else:
                await conversation.stop()
                conversation.reply.stopped = True
                return None
        return await self._turn.claim() or await conversation.answer(answers)

    def _interrupt_id(self, question: ev.Question) -> str:
        """Return an id that is unique in the thread, though each run numbers its own questions."""
        _, _, suffix = self._conversation.run.id.partition("~")
        return f"{question.id}.{suffix or 0}"

    def _translate(self, event: ev.Event) -> Iterator[ui.BaseEvent]:
        if isinstance(event, ev.TextDelta | ev.ModelReplied | ev.CallRetried | ev.ModelFailed):
            yield from self._end_reasoning()
        match event:
            case ev.ReasoningDelta(public=True):
                if not self._reasoning:
                    self._reasoning = _new_id()
                    yield ui.ReasoningStartEvent(message_id=self._reasoning)
                    yield ui.ReasoningMessageStartEvent(
                        message_id=self._reasoning, role="reasoning"
                    )
                yield ui.ReasoningMessageContentEvent(message_id=self._reasoning, delta=event.text)
            case ev.TextDelta():
                if self._conversation.reply.begins:
                    yield from self._end_text()
                    self._message = _new_id()
                    self._writing = True
                    yield ui.TextMessageStartEvent(message_id=self._message, role="assistant")
                yield ui.TextMessageContentEvent(message_id=self._message, delta=event.text)
            case ev.ModelReplied():
                if not self._writing:
                    self._message = _new_id()
                yield from self._end_text()
            # A client adds these to its copy of the conversation, which has no script's calls.
            case ev.ToolCalled(id=id, in_script=False):
                yield ui.ToolCallStartEvent(
                    tool_call_id=id, tool_call_name=event.tool, parent_message_id=self._message
                )
                yield ui.ToolCallArgsEvent(tool_call_id=id, delta=json.dumps(event.arguments))
                yield ui.ToolCallEndEvent(tool_call_id=id)
            case ev.ToolFinished(entry=entry, in_script=False):
                yield ui.ToolCallResultEvent(
                    message_id=_new_id(),
                    tool_call_id=entry.call_id,
                    content=entry.text,
                    role="tool",
                )

    def _end_reasoning(self) -> Iterator[ui.BaseEvent]:
        if self._reasoning:
            yield ui.ReasoningMessageEndEvent(message_id=self._reasoning)
            yield ui.ReasoningEndEvent(message_id=self._reasoning)
            self._reasoning = ""

    def _end_text(self) -> Iterator[ui.BaseEvent]:
        if self._writing:
            self._writing = False
            yield ui.TextMessageEndEvent(message_id=self._message)

    async def _snapshot(self) -> ui.MessagesSnapshotEvent:
        run = self._conversation.run
        messages = await run.messages()
        root = (await state_of(run)).root
        has_open_calls = root.run.questions and root.cursor.step == "replied"
        if has_open_calls:
            done = (finished.entry for finished in root.cursor.round.results.values())
            messages += map(message_of, (root.cursor.reply, *done))
        snapshot = [_from_chat(message) for message in messages if message["content"] != GO_ON]
        for place, message in enumerate(said for said in snapshot if said.role == "user"):
            message.id = snapshot_id(run.id, place)
        return ui.MessagesSnapshotEvent(messages=snapshot)

    async def _outcome(self) -> ui.RunFinishedOutcome:
        reply = self._conversation.reply
        if not reply.questions:
            if reply.stopped:
                return ui.RunFinishedCancelledOutcome()
            return ui.RunFinishedSuccessOutcome()
        run = await state_of(self._conversation.run)
        interrupts = [
            ui.Interrupt(
                id=self._interrupt_id(question),
                reason="tool_call" if question.kind == "approval" else "input_required",
                message=question.prompt,
                tool_call_id=call_id_of(run, question, in_scripts=False),
                response_schema={"type": "string"}
                | ({"enum": question.options} if question.options else {}),
                metadata={
                    "tool": question.tool,
                    "arguments": question.arguments,
                    "document": question.document,
                },
            )
            for question in reply.questions
        ]
        return ui.RunFinishedInterruptOutcome(interrupts=interrupts)


def _new_id() -> str:
    return secrets.token_hex(8)


def _answer_in(payload: object) -> str:
    match payload:
        case {"editedArgs": _}:
            raise UsageError("a call's arguments cannot be edited. Decline it, and say why.")
        case bool(agreed) | {"approved": bool(agreed)}:
            return "yes" if agreed else "no"
        case str() | None:
            return payload or ""
    raise UsageError('a payload must be text, true, false or {"approved": true or false}')


def _chat_message(message: Any) -> ChatMessage:
    return ChatMessage.model_validate(_to_chat(message))


def _to_chat(message: Any) -> dict[str, Any]:
    """Return a user's or an assistant's message in the form of Chat Completions."""
    if not isinstance(message.content, list):
        return {"role": message.role, "content": message.content}
    parts: list[dict[str, Any]] = []
    for part in message.content:
        if isinstance(part, ui.TextPart):
            parts.append({"type": "text", "text": part.text})
        else:
            data = part.source.value
            if isinstance(part.source, ui.DataSource):
                data = f"data:{part.source.mime_type};base64,{data}"
            parts.append({"type": "file", "file": {"file_data": data}})
    return {"role": message.role, "content": parts}


def _from_chat(message: dict[str, Any]) -> Any:
    id = _new_id()
    text = message["content"]
    if isinstance(text, list):
        text = "\n".join(part["text"] for part in text if "text" in part)
    match message["role"]:
        case "assistant":
            return ui.AssistantMessage(id=id, content=text, tool_calls=message.get("tool_calls"))
        case "tool":
            return ui.ToolMessage(id=id, content=text or "", tool_call_id=message["tool_call_id"])
    return ui.UserMessage(id=id, content=text or "")
