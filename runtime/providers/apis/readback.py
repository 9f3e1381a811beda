"""The words of a stored prompt as its API carried them.

Entries go through the dialect that writes real requests, and the result is read back. So whatever
a dialect adds or leaves out, such as the mark on an error or another model's reasoning, is seen.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from tickwork.components.entries import Entry
from tickwork.components.inference import Request
from tickwork.runtime.providers.apis.dialect import SYSTEM_MESSAGES, Dialect, Transcript
from tickwork.runtime.providers.apis.gemini import UNSIGNED
from tickwork.runtime.providers.apis.reader import turn_parts

Piece = tuple[str, str]  # text, thought, call or result, and its words


class Wording(Struct, frozen=True):
    """What one message says."""

    text: str
    calls: tuple[tuple[str, str], ...] = ()  # each one's name and arguments
    thought: str | None = None  # its reasoning; empty if that is encrypted


class _Round(Struct):
    entries: tuple[Entry, ...]
    wordings: list[tuple[Entry, Wording]]
    role: str  # of its last message


def as_stored(entry: Entry, dialect: Dialect | None) -> Wording:
    """Without a dialect, reasoning is in a host's own form, and cannot be read."""
    calls = tuple((call.name, call.arguments) for call in entry.calls)
    if not entry.reasoning:
        return Wording(entry.text, calls)
    extras = [extra for _, _, extra in turn_parts(entry, dialect.model)] if dialect else []
    return Wording(entry.text, calls, _thought(extras) if dialect else "")


class Readback:
    """Follows the messages of one prompt, from the first.

    A prompt repeats most rounds of the one `before` it, and those are not written again.
    """

    def __init__(self, dialect: Dialect | None, before: "Readback | None" = None) -> None:
        self._dialect = dialect
        self._rounds: dict[int, _Round] = {}  # by the id of the assistant's turn
        self._earlier: dict[int, _Round] = (
            before._rounds if before and before._dialect is dialect else {}
        )
        announces = dialect is not None and SYSTEM_MESSAGES not in dialect.refused
        self._kept = Transcript(system_messages=announces)

    def extend(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Wording]]:
        """These must be whole rounds. A message that the dialect adds comes as a new notice."""
        at = 0
        while at < len(entries):
            first, *results = entries[at : (at := at + 1 + len(entries[at].calls))]
            if not self._dialect:
                yield from ((entry, as_stored(entry, None)) for entry in (first, *results))
            elif first.kind == "assistant":
                yield from self._round(self._dialect, first, results)
            else:
                yield from self._read(self._dialect, first, results)

    def _round(
        self, dialect: Dialect, turn: Entry, results: list[Entry]
    ) -> list[tuple[Entry, Wording]]:
        known = self._earlier.pop(turn.id, None)
        if known is None or known.entries != (turn, *results):
            wordings = list(self._read(dialect, turn, results))
            known = _Round((turn, *results), wordings, self._kept.role)
        self._rounds[turn.id] = known
        self._kept.role = known.role
        return known.wordings

    def _read(
        self, dialect: Dialect, first: Entry, results: list[Entry]
    ) -> Iterator[tuple[Entry, Wording]]:
        kept = self._kept
        kept.chunks = []
        kept.entries = 0
        kept.ids = " "
        dialect.extend(kept, Request(dialect.model, (), (first, *results), 0))
        messages = msgspec.json.decode(b"[%b]" % b",".join(kept.chunks))
        if first.kind != "assistant":
            yield from map(_added, messages[:-1])
            yield first, Wording("\n".join(_of("text", messages[-1:])))
            return
        own = [one for one in messages if one.get("role") != "user"]
        calls = zip(_of("call", own), (call.arguments for call in first.calls), strict=True)
        yield first, Wording("".join(_of("text", own)), tuple(calls), _thought(own))
        yield from zip(results, map(Wording, _of("result", messages)), strict=True)
        yield from (_added(one) for one in messages if one not in own and _of("text", one))


def _added(message: Any) -> tuple[Entry, Wording]:
    text = "\n".join(_of("text", message))
    return Entry(0, "user", text, note="notice"), Wording(text)


def _of(kind: str, value: Any) -> list[str]:
    return [words for found, words in _pieces(value) if found == kind]


def _thought(value: Any) -> str | None:
    thoughts = _of("thought", value)
    return "\n\n".join(filter(None, thoughts)) if thoughts else None


def _pieces(value: Any) -> Iterator[Piece]:
    """The words in any API's messages, or in a part of one."""
    match value:
        case str():
            yield "text", value
        case list():
            for one in value:
                yield from _pieces(one)
        case {"role": "tool", "content": said} | {"type": "tool_result", "content": said}:
            yield "result", _joined(said)
        case {"type": "function_call_output", "output": said}:
            yield "result", _joined(said)
        case {"functionResponse": {"response": response}}:
            yield "result", _joined(list(response.values()))
        case {"type": "tool_use" | "function_call", "name": name} | {"function": {"name": name}}:
            yield "call", name
        case {"type": "thinking" | "redacted_thinking"}:
            yield "thought", value.get("thinking", "")
        case {"type": str(kind)} if kind.startswith("reasoning"):
            yield "thought", _joined([value.get(key) for key in ("summary", "content", "text")])
        case {"thought": True}:
            yield "thought", value.get("text", "")
        case dict():
            for key in ("reasoning_content", "reasoning"):
                if value.get(key):
                    yield "thought", value[key]
            if value.get("thoughtSignature", UNSIGNED) != UNSIGNED:
                yield "thought", ""
            call = value.get("functionCall")
            if call:
                yield "call", call["name"]
            for key in ("reasoning_details", "content", "parts", "text", "tool_calls"):
                yield from _pieces(value.get(key))


def _joined(value: Any) -> str:
    return "".join(_of("text", value))
