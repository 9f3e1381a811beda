"""Reading a Chat Completions request, and making the keys by which it finds its run."""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from tickwork.components.stock_text import CONTINUE
from tickwork.runtime.core.imported_history import LEFT_OUT
from tickwork.runtime.errors import UsageError
from tickwork.runtime.media.file import File
from tickwork.runtime.protocols.conversation import Message
from tickwork.runtime.threads import in_thread

SYSTEM_ROLES = ("system", "developer")
_TIME_OF_DAY = re.compile(
    r"(\d{4}-\d\d-\d\d[T ])?\d{1,2}:\d\d(:\d\d(\.\d+)?)?(\s?[ap]\.?m\b)?", re.IGNORECASE
)
_UNIX_TIME = re.compile(r"\b(\d{10})(\d{3}|\.\d+)?\b")


def key_of(*parts: object) -> str:
    """Return a hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def squeezed(text: str) -> str:
    """Return a reply without its white space, which clients trim and join in their own ways."""
    return "".join(text.split())


class ChatMessage(BaseModel, extra="allow"):
    role: str
    content: str | list[dict[str, Any]] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        texts = map(_text_in, self.content)
        return "\n".join(text for text in texts if text is not None)

    @property
    def file_parts(self) -> list[dict[str, Any]]:
        """The parts of its content that are not text."""
        parts = self.content if isinstance(self.content, list) else []
        return [part for part in parts if _text_in(part) is None]

    @property
    def tool_calls(self) -> object:
        return (self.model_extra or {}).get("tool_calls")

    @property
    def is_reply(self) -> bool:
        """Whether it is an assistant's message of the kind that Tickwork sends."""
        return self.role == "assistant" and not self.tool_calls

    async def read(self) -> Message:
        """Return its text and its files, which are parsed in a thread."""
        return Message(self.text, [await in_thread(_file_in, part) for part in self.file_parts])

    async def for_history(self) -> dict[str, Any]:
        """Return it as a message of a history, with a note in place of each unreadable file."""
        message = self.model_dump()
        if isinstance(self.content, list):
            message["content"] = [await _readable(part) for part in self.content]
        return message


def _text_in(part: dict[str, Any]) -> str | None:
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return text
    return None


def _file_in(part: dict[str, Any]) -> File:
    match part:
        case {"image_url": {"url": str(data)} | str(data)}:
            return File.from_base64(data)
        case {"file": {"file_data": str(data), **rest}}:
            return File.from_base64(data, str(rest.get("filename") or ""))
    raise UsageError(
        f"messages: a part of type {part.get('type')!r:.60} cannot be read. "
        "Send text, or an image or a PDF as a data: URL."
    )


async def _readable(part: dict[str, Any]) -> dict[str, Any]:
    if _text_in(part) is None:
        try:
            await in_thread(_file_in, part)
        except UsageError:
            return {"type": "text", "text": LEFT_OUT}
    return part


class _Schema(BaseModel):
    of_output: dict[str, Any] = Field({"type": "object"}, alias="schema")


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema = Field(default_factory=lambda: _Schema.model_validate({}))


class ChatBody(BaseModel):
    """Sampling settings and the client's tools are ignored, since the blueprint has its own."""

    model: str
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    response_format: _Format | None = None
    n: Literal[1] | None = None
    tool_choice: Literal["none", "auto"] | None = None
    user: str | None = None
    safety_identifier: str | None = None
    inputs: dict[str, Any] = {}

    @property
    def output_schema(self) -> dict[str, Any] | None:
        form = self.response_format
        return form.json_schema.of_output if form and form.type != "text" else None


class ChatRequest:
    """A request to one server. Its system messages are kept apart from the `spoken` ones."""

    def __init__(self, given: object, server: str) -> None:
        try:
            body = ChatBody.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"][:3])) or "the body"
            raise UsageError(f"{place}: {first['msg']}") from None
        self.body = body
        self.server = server
        self.user = body.user or body.safety_identifier
        self.stream = bool(body.stream)
        system_texts = (message.text for message in body.messages if message.role in SYSTEM_ROLES)
        self.system = "\n\n".join(system_texts).strip()
        self.spoken = [message for message in body.messages if message.role not in SYSTEM_ROLES]
        while self.spoken and self.spoken[-1].is_reply and not self.spoken[-1].text.strip():
            self.spoken.pop()
        if not self.spoken or not (self.is_message or self.spoken[-1].is_reply):
            raise UsageError(
                "messages: the last message must be the user's, or a reply to continue"
            )
        # For each count of the spoken messages: the key up to the last of them that is not a reply,
        # and the text of the replies after it. A reply that was continued thus counts as one.
        base = key_of(server, body.model, self.user, body.inputs, body.output_schema)
        reply = ""
        self._steps = [(base, reply)]
        for message in self.spoken:
            if message.is_reply:
                reply += squeezed(message.text)
            else:
                before = _with_reply(base, reply)
                text = message.text.strip()
                base = key_of(before, message.role, text, message.file_parts, message.tool_calls)
                reply = ""
            self._steps.append((base, reply))

    @cached_property
    def keys(self) -> list[str]:
        """The key of the conversation after each count of its spoken messages, from none."""
        return [_with_reply(base, reply) for base, reply in self._steps]

    @cached_property
    def variant(self) -> str:
        """The key of the system message, whose clock may have moved on between two sendings."""
        return key_of(_UNIX_TIME.sub(_unless_now, _TIME_OF_DAY.sub("", self.system)))

    @property
    def is_message(self) -> bool:
        """Whether it ends with a new message, and not with a reply that is to be continued."""
        return self.spoken[-1].role == "user"

    @property
    def earlier_count(self) -> int:
        """The number of spoken messages that come before what it asks for."""
        return len(self.spoken) - 1 if self.is_message else len(self.spoken)

    def earlier_counts(self) -> Iterator[int]:
        """Yield each smaller count at which a turn can have ended, largest first."""
        counts = range(self.earlier_count - 1, 0, -1)
        return (count for count in counts if self.spoken[count].role == "user")

    @property
    def previous_request(self) -> str:
        """The key of the request before this one."""
        return self._steps[self.earlier_count][0]

    def reply_at(self, count: int) -> str:
        """Return the squeezed text of the reply that its first messages end with, if any."""
        return self._steps[count][1]

    def outcome(self, sent: str) -> str:
        """Return the key of the conversation once the client has added this reply to it."""
        base, reply = self._steps[-1]
        return _with_reply(base, reply + squeezed(sent))

    async def message(self) -> Message:
        message = await self.spoken[-1].read() if self.is_message else Message(CONTINUE)
        message.inputs = self.body.inputs
        message.system = self.system
        return message

    async def history_after(self, count: int) -> list[dict[str, Any]]:
        """Return the earlier messages that follow the first `count`."""
        return await history_of(self.spoken[count : self.earlier_count])


async def history_of(messages: list[ChatMessage]) -> list[dict[str, Any]]:
    """Return a client's messages as a history. One with files and no reply was refused."""
    said = [message for message in messages if message.text.strip() or not message.is_reply]
    history = []
    for message, following in zip_longest(said, said[1:]):
        has_reply = following is not None and following.role != "user"
        if has_reply or not message.file_parts:
            history.append(await message.for_history())
    return history


def _unless_now(number: re.Match[str]) -> str:
    """Return "" for a Unix time within a day of now. Any other number may be someone's account."""
    return "" if abs(int(number[1]) - time.time()) < 86_400 else number[0]


def _with_reply(base: str, reply: str) -> str:
    return key_of(base, reply) if reply else base
