"""A conversation as Chat Completions messages: read from a caller's, and written from a journal."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.entries import INTERNAL, Entry, Note, ToolCall, measure
from tickwork.components.media import Attachment
from tickwork.components.text import clean
from tickwork.runtime.errors import UsageError
from tickwork.runtime.media.file import File, caption
from tickwork.runtime.views import said

Message = dict[str, Any]
ROLES = ("user", "assistant", "tool", "system", "developer")


def read_history(messages: Iterable[Any]) -> tuple[Entry, ...]:
    """Turn a caller's messages into entries, in which each reply's results follow in call order."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise UsageError('history must be a list of messages, like {"role": ..., "content": ...}')
    history = _History()
    for index, message in enumerate(messages):
        try:
            history.add(message.model_dump() if hasattr(message, "model_dump") else message)
        except (ValueError, UsageError) as error:
            raise UsageError(f"history[{index}]: {error}") from None
    problem = history.unanswered()
    if problem:
        raise UsageError(f"history: {problem}")
    return tuple(replace(entry, id=id) for id, entry in enumerate(history.entries, 1))


class _History:
    """The entries of a history while its messages are read."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        # For the id of each call that has no result yet, the place in `entries` that awaits it.
        self._open: dict[str, int] = {}
        self._ids: set[str] = set()

    def unanswered(self) -> str | None:
        """Describe the first call that has no result, if there is one."""
        for id in self._open:
            return (
                f'the call {id!r} has no result. Follow it with a message whose role is "tool" and '
                "whose tool_call_id is that id, or remove the call."
            )
        return None

    def add(self, message: object) -> None:
        if not isinstance(message, Mapping):
            raise ValueError(f"a message must be a dict, not {type(message).__name__}")
        role = message.get("role")
        if role not in ROLES:
            raise ValueError(f"the role is {role!r:.60}. Use one of: {', '.join(ROLES)}.")
        if not message.keys() & {"content", "tool_calls", "refusal"}:
            raise ValueError("the message has no content")
        content = message.get("content") or message.get("refusal")
        files = list[Attachment]()
        if role == "user" and isinstance(content, list | tuple):
            files = [file for file in map(_file, content) if file]
            content = [part for part in content if not _is_file(part)]
        text = caption(_text(content), files)
        if role == "tool":
            self._result(str(message.get("tool_call_id")), text or "(no output)")
            return
        problem = self.unanswered()
        if problem:
            raise ValueError(problem)
        if role == "assistant":
            self._reply(text, message.get("tool_calls") or ())
        elif text:
            note: Note | None = None
            if role != "user":  # The instructions that open a history stay, as a task does.
                note = "task" if all(one.note == "task" for one in self.entries) else "notice"
            self.entries.append(
                Entry(0, "user", text, measure(text), note=note, files=tuple(files))
            )

    def _reply(self, text: str, given: Any) -> None:
        if not isinstance(given, list | tuple):
            raise ValueError("tool_calls must be a list")
        calls = []
        for place, call in enumerate(map(_call, given), len(self.entries) + 1):
            if self._open.setdefault(call.id, place) != place:
                raise ValueError(f"two calls have the id {call.id!r}")
            # Some servers number the calls anew in each reply, but an id must be unique here.
            while call.id in self._ids:
                call = replace(call, id=f"{call.id}_{place}")
            self._ids.add(call.id)
            calls.append(call)
        if text or calls:
            tokens = measure(text) + sum(measure(call.name + call.arguments) + 4 for call in calls)
            self.entries.append(Entry(0, "assistant", text, tokens, calls=tuple(calls)))
            for call in calls:
                self.entries.append(Entry(0, "result", "", call_id=call.id, tool=call.name))

    def _result(self, id: str, text: str) -> None:
        place = self._open.pop(id, None)
        if place is None:
            raise ValueError(
                f"the result for tool_call_id {id!r:.100} has no call. Put it after the assistant "
                "message whose tool_calls has that id, or remove it."
            )
        tokens = measure(text) + 8
        self.entries[place] = replace(self.entries[place], text=text, tokens=tokens, taint=INTERNAL)


def _text(content: object) -> str:
    if isinstance(content, list | tuple):
        content = "\n".join(map(_part, content))
    if not isinstance(content, str | None):
        raise ValueError(f"content must be text or a list of parts, not {type(content).__name__}")
    return clean(content) if content and content.strip() else ""


def _part(part: object) -> str:
    match part:
        case {"text": str(text)} | {"refusal": str(text)} | str(text):
            return text
    raise ValueError(
        "only text, and a user's images and PDFs, can be imported, and a part of the content is "
        f"{part!r:.60}"
    )


def _is_file(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in ("image_url", "file")


def _file(part: object) -> Attachment | None:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return File.from_base64(url).attachment
        case {"type": "file", "file": {"file_data": str(data), **rest}}:
            return File.from_base64(data, str(rest.get("filename") or "")).attachment
    if _is_file(part):
        raise ValueError("an image needs image_url.url, and a file needs file.file_data")
    return None


def _call(given: object) -> ToolCall:
    match given:
        case {"id": str(id), "function": {"name": str(name), **rest}} if id and name:
            arguments = rest.get("arguments") or "{}"
        case _:
            raise ValueError('a call needs an "id", and a "function" with "name" and "arguments"')
    try:
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        if isinstance(json.loads(arguments), dict):
            return ToolCall(clean(id), clean(name), clean(arguments))
    except (TypeError, ValueError, RecursionError):
        pass
    raise ValueError(f"the arguments of the call {id!r} must be a JSON object")


async def messages_of(
    events: Sequence[ev.Event], agent: str, document: Callable[[str], Awaitable[bytes]]
) -> list[Message]:
    """Return the agent's whole conversation, including what has left its context window."""
    messages = []
    for entry in _entries(event for event in events if event.agent == agent):
        message = message_of(entry)
        messages.append(message)
        # A tool's message can hold only text, so its files are left out.
        if entry.files and entry.kind == "user":
            files = [replace(file, data=await document(file.digest)) for file in entry.files]
            message["content"] = [*map(_file_part, files), {"type": "text", "text": entry.text}]
    return messages


def _file_part(file: Attachment) -> Message:
    if file.is_pdf:
        return {"type": "file", "file": {"filename": file.name, "file_data": file.url}}
    return {"type": "image_url", "image_url": {"url": file.url}}


def _entries(events: Iterable[ev.Event]) -> Iterator[Entry]:
    """Yield what was said. A reply is left out while one of its calls has no result."""
    entries: list[Entry] = []
    # Where each of the model's replies is in `entries`, by its id.
    places: dict[int, int] = {}
    # The results of each reply's calls, by the reply's place.
    results: dict[int, list[said.ToolResult]] = defaultdict(list)
    latest_reply = 0
    reader = said.Reader()
    for item in chain.from_iterable(map(reader.read, events)):
        match item:
            case said.UserMessage(entry):
                entries.append(entry)
            case said.HookReply(text) | said.FunctionReply(text):
                entries.append(Entry(0, "assistant", text))
            case said.ModelReply(entry):
                latest_reply = len(entries)
                places[entry.id] = latest_reply
                entries.append(entry)
            case said.ReplyRewritten(entry):
                entries[places[entry.id]] = entry
            case said.ToolResult():
                results[latest_reply].append(item)
    for place, entry in enumerate(entries):
        in_call_order = sorted(results.get(place, ()), key=lambda result: result.index)
        is_blank = entry.kind == "assistant" and not (entry.text or entry.calls)
        if not is_blank and len(in_call_order) == len(entry.calls):
            yield entry
            yield from (result.entry for result in in_call_order)


def message_of(entry: Entry) -> Message:
    if entry.kind == "result":
        return {"role": "tool", "content": entry.text, "tool_call_id": entry.call_id}
    role = "system" if entry.note in ("notice", "task") else entry.kind
    message: Message = {"role": role, "content": entry.text or None}
    if entry.calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in entry.calls
        ]
    return message
