"""Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Raw

from tickwork.components.entries import Entry, ToolCall
from tickwork.components.inference import EFFORT, TIER, ProviderError, Request
from tickwork.components.media import Attachment
from tickwork.components.models import Usage
from tickwork.components.tools import ToolSpec
from tickwork.runtime.providers import cache_watch, errors
from tickwork.runtime.providers.apis import search_results
from tickwork.runtime.providers.apis.dialect import (
    ADDED_TOOLS,
    EFFORT_CHANGES,
    SAMPLING,
    STRICT,
    SUMMARIES,
    SYSTEM_MESSAGES,
    TOOL_CHANGES,
    Dialect,
    EncodedMessages,
    listed_tools,
)
from tickwork.runtime.providers.apis.reader import Part, Reader, turn_parts
from tickwork.runtime.providers.codec import Json, encode
from tickwork.runtime.providers.endpoints import Endpoint
from tickwork.runtime.providers.models import families
from tickwork.runtime.providers.protocol import OnText

VERSION = "2026-10-21"
TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
EFFORT_CHANGES_BETA = "mid-conversation-output-config-2026-07-01"
MIN_THINKING = 1024
# Later versions of this tool filter the results in code, and not every model or cloud has them.
_SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 1}
# A system message must follow a user turn, and only an assistant turn may follow it.
_BEFORE_SYSTEM = "Go on to the next stage."
_BEFORE_TOOLS = "Go on."
_AFTER_SYSTEM = {"role": "assistant", "content": [{"type": "text", "text": "Understood."}]}
_CUT = ("max_tokens", "model_context_window_exceeded", "pause_turn")


class MessagesReader(Reader):
    """Reads a reply of the Messages API, which is a series of content blocks."""

    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._open: dict[int, Part] = {}
        self._counts: Json = {}
        self._reason: str | None = None
        self._stop_details: Json = {}

    def feed(self, event: Json) -> bool:
        match event.get("type"):
            case "content_block_delta":
                part = self._open.get(event["index"])
                if part:
                    self._extend(part, event["delta"])
            case "content_block_start":
                part = self._begin(event["content_block"])
                if part:
                    self._open[event["index"]] = part
            case "message_start":
                self._read_head(event["message"])
            case "message_delta":
                self._read_usage(event)
                self._reason = event["delta"].get("stop_reason") or self._reason
                self._stop_details = event["delta"].get("stop_details") or self._stop_details
            case "message_stop":
                self._finish(self._reason)
            case "ping":
                return False
            case kind if kind == "error" or event.get("error"):
                raise errors.from_payload(event)
        return True

    def whole(self, body: Json) -> None:
        if body.get("error"):
            raise errors.from_payload(body)
        for block in body["content"]:
            self._begin(block)
        self._read_head(body)
        self._finish(body.get("stop_reason"))

    def _begin(self, block: Json) -> Part | None:
        match block["type"]:
            case "text":
                part = self.add(Part("text"))
                self.say(part, block.get("text") or "")
                for citation in block.get("citations") or ():
                    search_results.read_claude_citation(self.found, citation)
                return part
            case "tool_use":
                pieces = [encode(block["input"]).decode()] if block.get("input") else []
                return self.add(Part("call", pieces, id=block.get("id") or "", name=block["name"]))
            case "thinking" | "redacted_thinking":
                self.begin_thought()
                self.think(block.get("thinking") or "")
                return self.add(Part("state", extra=block))
            case "web_search_tool_result":
                search_results.read_claude_results(self.found, block)
        return None

    def _extend(self, part: Part, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self.say(part, delta["text"])
            case "input_json_delta":
                self.write(part, delta["partial_json"])
            case "thinking_delta":
                self.think(delta["thinking"])
                part.extra["thinking"] = part.extra.get("thinking", "") + delta["thinking"]
            case "signature_delta":
                part.extra["signature"] = part.extra.get("signature", "") + delta["signature"]
            case "citations_delta":
                search_results.read_claude_citation(self.found, delta["citation"])

    def _read_head(self, message: Json) -> None:
        self._read_usage(message)
        self._stop_details = message.get("stop_details") or {}
        self.id = message.get("id") or ""
        reason = (message.get("diagnostics") or {}).get("cache_miss_reason") or {}
        self.cache_miss = reason.get("type") or ""

    def _read_usage(self, holder: Json) -> None:
        given = holder.get("usage") or {}
        self._counts |= {key: value for key, value in given.items() if value is not None}
        count = self._counts.get
        read = count("cache_read_input_tokens", 0)
        written = count("cache_creation_input_tokens", 0)
        sent = count("input_tokens", 0) + read + written
        self.report(Usage(0, sent, read, written, count("output_tokens", 0)))
        self.service_tier = count("speed", "")

    def _finish(self, reason: str | None) -> None:
        if reason == "schema_enforcement_failed":
            raise ProviderError("the model's reply did not match the schema", "outage")
        if reason in _CUT:
            self.stop = "length"
        elif reason == "refusal":
            details = map(self._stop_details.get, ("category", "explanation"))
            self.refuse(": ".join(filter(None, details)))
        else:
            self.stop = "end"
        self.closed = True


class Messages(Dialect):
    """Writes requests for the Messages API."""

    reader = MessagesReader
    key_header = "x-api-key"
    marks = True

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        super().__init__(endpoint, model)
        self.bound = families.claude_binds_thinking(self.family)
        if self.claude:
            self.refused |= SAMPLING
        if not (self.claude and families.claude_takes_system_messages(self.family)):
            self.refused |= {SYSTEM_MESSAGES, TOOL_CHANGES}
        if not (self.claude and families.claude_enforces_schemas(self.family)):
            self.refused.add(STRICT)
        if endpoint.preset in ("bedrock", "vertex"):
            self.refused |= {ADDED_TOOLS, "diagnostics"}
        if self.claude and not families.claude_takes_effort(self.family):
            self.refused.add(EFFORT)
        if not (self.claude and families.claude_changes_effort(self.family)):
            self.refused.add(EFFORT_CHANGES)
        if not (self.claude and families.claude_thinks(self.family)):
            self.refused.add(SUMMARIES)
        self.refused.add(TIER)
        if self.claude and endpoint.preset != "bedrock":
            self.search_fee = 0.01

    @property
    def adds_tools(self) -> bool:
        return self.refused.isdisjoint((SYSTEM_MESSAGES, TOOL_CHANGES, ADDED_TOOLS))

    def headers(self, request: Request | None = None) -> dict[str, str]:
        headers = {} if self.endpoint.preset == "vertex" else {"anthropic-version": VERSION}
        betas = []
        if TOOL_CHANGES not in self.refused:
            betas.append(TOOL_CHANGES_BETA)
        if self.adds_tools:
            betas.append(INLINE_TOOLS_BETA)
        has_effort = request and self.changes_effort and EFFORT in request.parameters
        if request and has_effort and any(entry.effort for entry in request.messages[1:]):
            betas.append(EFFORT_CHANGES_BETA)
        if betas:
            headers["anthropic-beta"] = ",".join(betas)
        return headers

    def path(self) -> str:
        if self.endpoint.preset == "vertex":
            method = "streamRawPredict" if self.endpoint.stream else "rawPredict"
            return f"/models/{quote(self.name, safe='@')}:{method}"
        return "/messages" if self.endpoint.url.endswith("/v1") else "/v1/messages"

    def fields(self, request: Request) -> Json:
        body: Json = {"model": self.name, "max_tokens": request.max_output_tokens}
        if self.endpoint.preset == "vertex":
            body = {"anthropic_version": VERSION, "max_tokens": request.max_output_tokens}
        if self.endpoint.stream:
            body["stream"] = True
        if request.tools:
            body["tools"] = self.tools(request)
            # Allowing only some of the tools would need forced tool use, which models refuse.
            if self.allowed_tools(request) == []:
                body["tool_choice"] = {"type": "none"}
        if request.search:
            body["tools"] = [_SEARCH]
        if SUMMARIES not in self.refused:
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
        effort = self.effort(request)
        if effort:
            body["output_config"] = {"effort": effort}
        if self.claude and cache_watch.wants_diagnostics(request):
            body["diagnostics"] = {"previous_message_id": cache_watch.watch_of(request).reply_id}
        system = [block for block in request.system if block.text.strip()]
        if system:
            body["system"] = [
                {"type": "text", "text": block.text, **(self.cache_mark if block.cache else {})}
                for block in system
            ]
        return body

    def apply(self, body: Json, name: str, value: Any) -> None:
        """Add a parameter. A thinking budget stays below `max_tokens`, which a limit may lower."""
        if name != "thinking":
            super().apply(body, name, value)
            return
        budget = value.get("budget_tokens") if isinstance(value, dict) else None
        if isinstance(budget, int) and budget >= body["max_tokens"]:
            value = {**value, "budget_tokens": body["max_tokens"] * 3 // 4}
            if value["budget_tokens"] < MIN_THINKING:
                return
        body[name] = value

    def tool(self, spec: ToolSpec) -> Json:
        schema, strict = self.schema(spec, all_required=False)
        tool = {"name": spec.name, "description": spec.description, "input_schema": schema}
        return tool | {"strict": True} if strict else tool

    def later_tool(self, spec: ToolSpec) -> Json:
        return self.tool(spec) | {"defer_loading": True}

    def user(self, text: str) -> Json:
        return {"role": "user", "content": [{"type": "text", "text": text}]}

    def text_part(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def file_part(self, file: Attachment) -> Json:
        source = {"type": "base64", "media_type": file.media_type, "data": file.data}
        return {"type": "document" if file.is_pdf else "image", "source": source}

    def say(self, entry: Entry, request: Request, before: EncodedMessages) -> list[Json]:
        messages: list[Json] = [_AFTER_SYSTEM] if before.role == "system" else []
        is_stage = entry.note == "stage" and before.system_messages
        content = _stage_tools(entry, request, before) if is_stage and before.tool_changes else []
        if entry.defines:
            content += _offer_again(entry, before)
        for definition in self.definitions(entry, request, before):
            tool = {"type": "tool_definition", "definition": definition}
            content.append({"type": "tool_addition", "tool": tool})
        # A new effort begins at the next user turn that has more than tool results.
        effort = before.new_effort(entry)
        if effort:
            messages.append({"role": "system", "content": [], "output_config": {"effort": effort}})
        if not (is_stage or content):
            return [*messages, self.user_with_files(entry.text, entry.files)]
        if before.role != "user" or effort:
            messages.append(self.user(_BEFORE_SYSTEM if is_stage else _BEFORE_TOOLS))
        before.tool_blocks += len(content)
        content.append({"type": "text", "text": entry.text})
        return [*messages, {"role": "system", "content": content}]

    def round(self, turn: Entry, calls: list[ToolCall], results: Sequence[Entry]) -> list[Json]:
        content: list[Json] = []
        for kind, value, extra in turn_parts(turn, self.model):
            if kind == "state":
                content.append(extra)
            elif kind == "text":
                content.append({"type": "text", "text": value})
            else:
                call = calls[value]
                arguments = Raw(call.arguments)
                content.append(
                    {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
                )
        answers: list[Json] = []
        for call, result in zip(calls, results, strict=True):
            answer: Json = {"type": "tool_result", "tool_use_id": call.id}
            answer["content"] = self.result_content(result, flagged=True)
            if result.is_error:
                answer["is_error"] = True
            answers.append(answer)
        turns = (("assistant", content), ("user", answers))
        return [{"role": role, "content": blocks} for role, blocks in turns if blocks]


def _stage_tools(entry: Entry, request: Request, before: EncodedMessages) -> list[Json]:
    """Build the blocks that leave the model, of the tools defined so far, those of a stage."""
    listed = listed_tools(request) if before.adds_tools else request.tools
    defined = (*(spec.name for spec in listed), *before.added)
    removed = tuple(name for name in defined if name not in entry.tools)
    blocks = [_tool_change("tool_removal", name) for name in removed if name not in before.removed]
    for name in before.removed:
        if name not in removed:
            blocks.append(_tool_change("tool_addition", name))
    before.removed = removed
    return blocks


def _offer_again(entry: Entry, before: EncodedMessages) -> list[Json]:
    """Build the blocks that bring back those of the entry's tools that were taken away."""
    names = [name for name in before.removed if name in entry.defines]
    before.removed = tuple(name for name in before.removed if name not in names)
    return [_tool_change("tool_addition", name) for name in names]


def _tool_change(kind: str, name: str) -> Json:
    return {"type": kind, "tool": {"type": "tool_reference", "name": name}}
