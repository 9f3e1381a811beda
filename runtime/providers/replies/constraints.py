"""Holding a reply to one valid call, on a server that enforces a JSON schema."""

from msgspec.structs import replace

from tickwork.components.entries import Entry
from tickwork.components.inference import CallRetry, Request
from tickwork.runtime.providers.codec import Json, decode, encode

_ANSWER = "answer"


def with_instruction(request: Request, retry: CallRetry) -> Request:
    """Tell the model which replies it can give, since a server does not show it the schema."""
    forms = " or ".join(f'{{"name": "{name}", "arguments": {{...}}}}' for name in retry.tools)
    text = f"Make the call now. Reply with only this JSON: {forms}"
    if not retry.required:
        text += f'\nOnly if no call should be made, reply {{"{_ANSWER}": "YOUR WHOLE ANSWER"}}'
    # The next request will not have this message, so it must stay out of the memo.
    return replace(request, messages=(*request.messages, Entry(0, "user", text)), memo=None)


def reply_schema(arguments: dict[str, Json], retry: CallRetry) -> Json:
    """Return the schema of a reply, from the schema of each tool's arguments."""
    options = []
    definitions = {}
    for number, (name, schema) in enumerate(arguments.items()):
        place = f"#/$defs/tool{number}"
        # The tool's own references start from its schema, which is no longer the root.
        moved = encode(schema).replace(b'"$ref":"#', b'"$ref":"' + place.encode())
        definitions[f"tool{number}"] = decode(moved)
        options.append(_object({"name": {"const": name}, "arguments": {"$ref": place}}))
    if not retry.required:
        options.append(_object({_ANSWER: {"type": "string"}}))
    return {"anyOf": options, "$defs": definitions}


def _object(properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def answer_in(value: object) -> str | None:
    """Return the text of the JSON by which a model declines to make the call."""
    if isinstance(value, dict) and value.keys() == {_ANSWER} and isinstance(value[_ANSWER], str):
        return str(value[_ANSWER])
    return None


def begins_answer(text: str) -> bool:
    return "".join(text.split()).removeprefix("```json").startswith(f'{{"{_ANSWER}":')
