"""Reading a Chat Completions request, and finding the run that it continues."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from tickwork.components import events as ev
from tickwork.runtime.errors import UsageError
from tickwork.runtime.media.file import File, caption
from tickwork.runtime.protocols.conversation import Message, answer_in
from tickwork.runtime.protocols.replies import ClientReply, exchanges
from tickwork.runtime.results import ENDED
from tickwork.runtime.run import Run


class ChatMessage(BaseModel, extra="allow"):
    role: str
    content: str | list[dict[str, Any]] | None = None

    def read(self) -> Message:
        texts = [self.content] if isinstance(self.content, str) else []
        files = []
        for part in self.content if isinstance(self.content, list) else ():
            match part:
                case {"text": str(text)} | {"refusal": str(text)}:
                    texts.append(text)
                case {"image_url": {"url": str(data)} | str(data)}:
                    files.append(File.from_base64(data))
                case {"file": {"file_data": str(data), **rest}}:
                    files.append(File.from_base64(data, str(rest.get("filename") or "")))
                case _:
                    raise UsageError(
                        f"messages: a part of type {part.get('type')!r:.60} cannot be read. "
                        "Send text, or an image or a PDF as a data: URL."
                    )
        return Message("\n".join(texts), files)


class _Schema(BaseModel):
    of_output: dict[str, Any] = Field({"type": "object"}, alias="schema")


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema = Field(default_factory=lambda: _Schema.model_validate({}))


class ChatRequest(BaseModel):
    """Sampling settings and the client's tools are ignored, since the blueprint has its own."""

    model: str
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    response_format: _Format | None = None
    n: Literal[1] | None = None
    tool_choice: Literal["none", "auto"] | None = None
    user: str | None = None
    inputs: dict[str, Any] = {}

    @classmethod
    def read(cls, body: object) -> "ChatRequest":
        try:
            request = cls.model_validate(body)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"][:3])) or "the body"
            raise UsageError(f"{place}: {first['msg']}") from None
        if request.messages[-1].role != "user":
            raise UsageError('messages: the last one must have the role "user"')
        return request

    @property
    def output_schema(self) -> dict[str, Any] | None:
        form = self.response_format
        return form.json_schema.of_output if form and form.type != "text" else None

    def message(self) -> Message:
        message = self.messages[-1].read()
        message.history = [one.model_dump() for one in self.messages[:-1]]
        message.inputs = self.inputs
        return message

    def digest(self, count: int) -> str:
        """Stands for its settings and its first messages."""
        said = [(one.role, one.content) for one in self.messages[:count]]
        text = json.dumps([self.model, self.user, self.inputs, self.output_schema, said])
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def topic(self) -> str:
        """The same for all the requests of a conversation."""
        return self.digest([one.role for one in self.messages].index("user") + 1)

    def opening(self) -> dict[str, Any]:
        """The metadata of a run that this request starts."""
        count = len(self.messages)
        return {"chat": self.topic(), "messages": count, "digest": self.digest(count)}

    async def last_reply(self, run: Run) -> ClientReply | None:
        """The latest that the client has, if its earlier messages are what was said in that run."""
        info = await run.info()
        count = info.metadata.get("messages")
        if not isinstance(count, int) or not 0 < count < len(self.messages):
            return None
        if info.status in ENDED or info.metadata.get("digest") != self.digest(count):
            return None
        rounds = [_Round(Message(""))]
        for one in self.messages[count:-1]:
            if one.role == "user":
                rounds.append(_Round(one.read()))
            elif one.role == "assistant" and not rounds[-1].reply:
                rounds[-1].reply = one.read().text
            else:
                return None
        in_flight = info.status == "running" or info.code in ("interrupted", "resumable")
        last = None
        asked = list[ev.Question]()
        for exchange in exchanges(await run.history()):
            cause = exchange.cause
            reply = exchange.reply
            if rounds and rounds[0].caused(cause, asked) and rounds[0].got(reply, in_flight):
                last = reply
                del rounds[0]
            elif not isinstance(cause, ev.QuestionAnswered):  # else, as in the console
                return None
            asked = reply.questions
        return None if rounds else last


@dataclass
class _Round:
    """A message and its reply, as the client has them."""

    message: Message
    reply: str = ""

    def caused(self, event: ev.Event, asked: list[ev.Question]) -> bool:
        match event:
            case ev.MessageSent():
                files = [file.attachment for file in self.message.files]
                same = [one.digest for one in files] == [one.digest for one in event.files]
                return same and event.text == caption(self.message.text, files)
            case ev.QuestionAnswered():
                return bool(asked) and answer_in(self.message.text, asked[0]) == event.value
        return True  # the task, which the digest covers

    def got(self, reply: ClientReply, in_flight: bool) -> bool:
        text = self.reply.strip()
        if in_flight and not reply.finished:  # the text of that model call is not stored
            return True
        if reply.stopped or not reply.finished:  # it has the part that it had read
            return reply.streamed.strip().startswith(text)
        return text in (reply.final.strip(), reply.streamed.strip())
