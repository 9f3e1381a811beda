"""Request building shared by the four APIs. Each message is serialised only once."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar
from zlib import crc32

from msgspec import Raw, Struct, field, structs

from tickwork.components.context_window import SMALL_PROMPT
from tickwork.components.entries import Entry, ToolCall
from tickwork.components.inference import Request
from tickwork.components.media import Attachment
from tickwork.components.tools import ToolSpec
from tickwork.runtime.providers.apis.reader import Reader
from tickwork.runtime.providers.apis.schemas import portable
from tickwork.runtime.providers.apis.strict_schemas import closed
from tickwork.runtime.providers.codec import Json, encode
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.models import families

SAMPLING = frozenset({"temperature", "top_p", "top_k"})
# Ways to change stage without losing the cache. Like a field's name, each can be in `refused`.
SYSTEM_MESSAGES = "system messages"
TOOL_CHANGES = "tool changes"
ALLOWED_TOOLS = "allowed_tools"
STRICT = "strict tools"
_OURS = frozenset({"model", "messages", "input", "contents", "system", "tools", "stream"})
# These would bypass a spending limit, which assumes one reply, one model and our output limit.
_OURS |= {"n", "candidate_count", "candidateCount", "models"}
_OURS |= {"maxOutputTokens", "n_predict"}
_LIMITS = frozenset({"max_tokens", "max_output_tokens"})  # already in `Request.max_output_tokens`
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# Some services that host Claude reject a history with tool calls unless a tool is defined.
_NO_TOOLS = (ToolSpec("unavailable", "No tool can be called now.", {}),)
_LOOKBACK_ENTRIES = 8  # more new entries than this may exceed the cache's 20-block lookback
_MIN_CACHED_BYTES = 8192  # a shorter history is quick to serialise again, so it is not cached


class Transcript(Struct, gc=False):
    """The messages serialised so far, cached in the agent's memo between requests."""

    chunks: list[bytes] = field(default_factory=list)  # one per user message or round
    entries: int = 0
    size: int = 0
    ids: str = " "  # the call ids in use, between spaces: far smaller than a set
    last_chunk: int = 0  # where the latest round begins, which is where the last request ended
    last_entry: int = 0
    role: str = ""  # of the last message
    system_messages: bool = False  # whether a stage is announced in one
    tool_changes: bool = False  # whether that message also removes and adds tools
    removed: tuple[str, ...] = ()  # the tools that such messages have taken away


class Dialect(ABC):
    """Writes requests in one API's format for one model."""

    reader: ClassVar[type[Reader]]
    messages_key: ClassVar[bytes] = b"messages"
    parts_key: ClassVar[str] = "content"
    bound = False  # the model's reasoning state is invalid once the prompt before it changes
    key_header = ""  # where the API takes a key, if not as a bearer token
    marks = False  # whether the last message gets a `cache_control`

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self.endpoint = endpoint
        self.model = model
        self.name = model.partition("/")[2]
        lifetime = {"ttl": "1h"} if endpoint.table.cache_ttl == "1h" else {}
        self.cache_mark: Json = {"cache_control": {"type": "ephemeral", **lifetime}}
        self._marked_end = b",%b]}" % encode(self.cache_mark)[1:]
        self.family = families.base_name(self.name)
        self.claude = "claude" in self.name.lower() and not endpoint.local
        self.refused: set[str] = set()  # optional fields that the model is known to reject
        self._tools: dict[tuple[int, ...], tuple[Raw, tuple[ToolSpec, ...]]] = {}
        mistral = re.search(r"(mi[sx]|code|dev|magi|mini)s?tral", self.name.lower())
        self._valid_id = (_MISTRAL_ID if mistral else _ID).fullmatch

    def headers(self) -> dict[str, str]:
        """Those that the API needs, apart from the key."""
        return {}

    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def fields(self, request: Request) -> Json:
        """The request body, without its messages and the user's parameters."""

    @abstractmethod
    def tool(self, spec: ToolSpec) -> Json: ...

    @abstractmethod
    def user(self, text: str) -> Json: ...

    @abstractmethod
    def text_part(self, text: str) -> Json: ...

    @abstractmethod
    def file_part(self, file: Attachment) -> Json: ...

    def user_with_files(self, text: str, files: Sequence[Attachment]) -> Json:
        """Each file follows its name, and the text comes last, as the vendors advise."""
        if not files:
            return self.user(text)
        parts = [part for f in files for part in (self.text_part(f.label), self.file_part(f))]
        return {"role": "user", self.parts_key: [*parts, self.text_part(text)]}

    def result_content(self, result: Entry, flagged: bool = False) -> str | list[Json]:
        """A tool's result, for an API that takes files in one."""
        text = result_text(result, flagged)
        return [self.text_part(text), *map(self.file_part, result.files)] if result.files else text

    @abstractmethod
    def round(self, turn: Entry, calls: list[ToolCall], results: Sequence[Entry]) -> list[Json]:
        """An assistant turn and its tool results. `calls` have names and ids that are valid."""

    def opening(self, request: Request) -> Json | None:
        """The system prompt, for an API that takes it as the first message."""
        return None

    def say(self, entry: Entry, request: Request, before: Transcript) -> list[Json]:
        """The messages for a user entry. They depend only on it and on what precedes it."""
        return [self.user_with_files(entry.text, entry.files)]

    def apply(self, body: Json, name: str, value: Any) -> None:
        """Put one of the user's parameters into the body."""
        body[name] = value

    def allowed_tools(self, request: Request) -> list[str] | None:
        """The names that the API is told may be called, if that is fewer than all."""
        # Claude caches messages for one tool choice. The runtime refuses other calls anyway.
        if request.allowed is None or (self.marks and request.tokens > SMALL_PROMPT):
            return None
        names = [spec.name for spec in request.tools if spec.name in request.allowed]
        return names if len(names) < len(request.tools) else None

    def schema(self, spec: ToolSpec, all_required: bool) -> tuple[Json, bool]:
        """A tool's schema, and whether the API is to enforce it."""
        schema = portable(spec.schema)
        wanted = spec.strict and STRICT not in self.refused
        strict = closed(schema, all_required) if wanted else None
        return strict or schema, strict is not None

    def tools(self, specs: tuple[ToolSpec, ...]) -> Raw:
        """The tool definitions, serialised once for all the agents that share them."""
        key = (STRICT in self.refused, *map(id, specs))
        found = self._tools.get(key)
        if found is None:
            if len(self._tools) >= 256:
                self._tools.clear()
            # Holding the specs keeps their ids from being reused.
            found = self._tools[key] = (Raw(encode([self.tool(spec) for spec in specs])), specs)
        return found[0]

    def body(self, request: Request, more: Json | None = None) -> tuple[bytes, tuple[str, ...]]:
        """The request's bytes, and a warning for each parameter that was left out."""
        transcript = self._transcript(request)
        if not request.tools and transcript.ids != " " and self.claude:
            request = structs.replace(request, tools=_NO_TOOLS, allowed=())
        body = self.fields(request)
        warnings = []
        for name in self.refused:
            body.pop(name, None)
        for name, value in request.parameters.items():
            if name in self.refused or name in _OURS:
                warnings.append(f"{self.model} does not accept {name!r}, so it was not sent.")
            elif name not in _LIMITS:
                self.apply(body, name, value)
        chunks = transcript.chunks.copy()
        if self.marks and request.memo is not None:
            chunks[-1] = self._marked(chunks[-1])
            far = transcript.entries - transcript.last_entry > _LOOKBACK_ENTRIES
            if far and (at := transcript.last_chunk) and sum(b.cache for b in request.system) < 3:
                chunks[at - 1] = self._marked(chunks[at - 1])
        elif self.marks and (at := transcript.last_chunk):  # read the cache, and add nothing to it
            chunks[at - 1] = self._marked(chunks[at - 1])
        opening = self.opening(request)
        if opening:
            chunks.insert(0, encode(opening))
        head = encode(body | more if more else body)[:-1]
        chunks[0] = b'%b,"%b":[%b' % (head, self.messages_key, chunks[0])
        chunks[-1] += b"]}"
        return b",".join(chunks), tuple(warnings)

    def _marked(self, chunk: bytes) -> bytes:
        """Put a cache breakpoint on the last content block of serialised messages."""
        return chunk[:-3] + self._marked_end if chunk.endswith(b"}]}") else chunk

    def _transcript(self, request: Request) -> Transcript:
        memo = request.memo
        entries = request.messages
        kept: Transcript | None = memo.pop(self.model, None) if memo else None
        system = SYSTEM_MESSAGES not in self.refused
        changes = system and TOOL_CHANGES not in self.refused
        if (
            kept is None
            or kept.entries > len(entries)
            or kept.system_messages != system
            or kept.tool_changes > changes
        ):
            kept = Transcript(system_messages=system, tool_changes=changes)
        self.extend(kept, request)
        if kept.removed and (request.allowed is None or set(kept.removed) & set(request.allowed)):
            kept = Transcript(
                system_messages=system
            )  # the stage has tools that it did not announce
            self.extend(kept, request)
        if memo is not None and kept.size >= _MIN_CACHED_BYTES:
            memo[self.model] = kept
        return kept

    def extend(self, kept: Transcript, request: Request) -> None:
        """Serialise the request's messages that the transcript lacks."""
        entries = request.messages
        while (at := kept.entries) < len(entries):
            entry = entries[at]
            calls = []
            if entry.kind == "assistant":
                for call in entry.calls:
                    calls.append(self._fit(call, kept.ids))
                    kept.ids += calls[-1].id + " "
                kept.last_chunk = len(kept.chunks)
                kept.last_entry = at
                messages = self.round(entry, calls, entries[at + 1 : at + 1 + len(calls)])
            else:
                messages = self.say(entry, request, kept)
            if messages:
                kept.role = messages[-1].get("role", "")
                kept.chunks.append(encode(messages)[1:-1])
                kept.size += len(kept.chunks[-1])
            kept.entries += 1 + len(calls)

    def _fit(self, call: ToolCall, used: str) -> ToolCall:
        """The call with a valid name and a valid, unused id, which depend only on earlier calls."""
        id = call.id
        name = call.name
        while not self._valid_id(id) or f" {id} " in used:
            id = f"c{crc32(f'{len(used)}{id}'.encode(errors='replace')):08x}"
        if not _NAME.fullmatch(name):
            name = "_" + re.sub(r"[^A-Za-z0-9_-]", "_", name)[:63]
        return call if id is call.id and name is call.name else ToolCall(id, name, call.arguments)


def result_text(result: Entry, flagged: bool = False) -> str:
    """A tool result's text: never blank, and marked as an error if the API has no error flag."""
    text = result.text if result.text and not result.text.isspace() else "(no output)"
    if result.is_error and not flagged and text[:5].lower() != "error":
        return f"Error: {text}"
    return text


def shared_prefix(request: Request) -> list[str]:
    """The system prompt up to its first cache breakpoint."""
    end = next((index + 1 for index, block in enumerate(request.system) if block.cache), 0)
    return [block.text for block in request.system[:end]]
