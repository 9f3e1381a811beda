"""Holding a reply to one valid call, on a server that enforces a JSON schema."""

from msgspec.structs import replace

from tickwork.components.entries import Entry
from tickwork.components.inference import CallRetry, Request
from tickwork.runtime.providers.codec import Json, decode, encode
from tickwork.runtime.providers.replies.text_calls import json_in

_NO_CALL = "no_call"


def with_instruction(request: Request, retry: CallRetry) -> Request:
    """Tell the model which replies it can give, since a server does not show it the schema."""
    name = retry.tools[0] if len(retry.tools) == 1 else "TOOL"
    text = f'Reply with only JSON. To call a tool: {{"name": "{name}", "arguments": {{...}}}}'
    if not retry.required:
        text += f'\nIf no tool should be called: {{"{_NO_CALL}": "YOUR WHOLE ANSWER"}}'
    # The next request will not have this message, so it must stay out of the memo.
    return replace(request, messages=(*request.messages, Entry(0, "user", text)), memo=None)


def reply_schema(retry: CallRetry, typed: dict[str, Json]) -> Json:
    """Return the schema of a reply, given the arguments' schemas of the `typed` tools."""
    options = []
    definitions = {}
    for number, name in enumerate(retry.tools):
        schema = typed.get(name, {"type": "object"})
        place = f"#/$defs/tool{number}"
        # The tool's own references start from its schema, which is no longer the root.
        moved = encode(schema).replace(b'"$ref":"#', b'"$ref":"' + place.encode())
        definitions[f"tool{number}"] = decode(moved)
        options.append(_object({"name": {"const": name}, "arguments": {"$ref": place}}))
    if not retry.required:
        options.append(_object({_NO_CALL: {"type": "string"}}))
    return {"anyOf": options, "$defs": definitions}


def _object(properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def answer_in(text: str, *, cut_off: bool) -> str | None:
    """Return the answer of a model that has declined to call a tool, or else None."""
    if cut_off:  # Its JSON cannot be continued, so the answer is asked for again.
        start = "".join(text.split()).removeprefix("```json")
        return "" if start.startswith(f'{{"{_NO_CALL}":') else None
    value = json_in(text)
    answer = value.get(_NO_CALL) if isinstance(value, dict) else None
    return answer if isinstance(answer, str) else None
