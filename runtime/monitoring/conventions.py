"""Tickwork's values under the names of the GenAI semantic conventions."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from tickwork.components.entries import Entry
from tickwork.components.models import Usage

Attributes = dict[str, Any]

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
}
_FINISH = {"end": "stop", "length": "length", "refusal": "content_filter", "no_call": "stop"}


def model(id: str) -> Attributes:
    provider, _, name = id.partition("/")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": name,
    }


def usage(used: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": used.input_tokens,
        "gen_ai.usage.output_tokens": used.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": used.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": used.cache_write_tokens,
        # Its earlier name, which existing dashboards read.
        "gen_ai.usage.cache_creation.input_tokens": used.cache_write_tokens,
        **({} if used.cost_usd is None else {"tickwork.cost_usd": used.cost_usd}),
    }


def metadata(values: Mapping[str, Any], chosen: Iterable[str]) -> Attributes:
    """Return the chosen keys of a run's metadata. A list or a table becomes JSON."""
    attributes: Attributes = {}
    for key in chosen:
        value = values.get(key)
        if value is not None:
            is_plain = isinstance(value, str | int | float)
            attributes[f"tickwork.metadata.{key}"] = value if is_plain else _json(value)
    return attributes


def finish_reason(reply: Entry, stop: str) -> str:
    return "tool_call" if reply.calls and stop == "end" else _FINISH[stop]


def instructions(texts: Iterable[str]) -> str:
    return _json([{"type": "text", "content": text} for text in texts])


def messages(entries: Iterable[Entry], **more: str) -> str:
    return _json([_message(entry) | more for entry in entries])


def _message(entry: Entry) -> dict[str, Any]:
    if entry.kind == "result":
        part = {"type": "tool_call_response", "id": entry.call_id, "response": entry.text}
        return {"role": "tool", "parts": [part]}
    parts: list[dict[str, Any]] = [{"type": "text", "content": entry.text}] if entry.text else []
    for call in entry.calls:
        arguments = msgspec.Raw(call.arguments)
        parts += [{"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}]
    return {"role": "assistant" if entry.kind == "assistant" else "user", "parts": parts}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
