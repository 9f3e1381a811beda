"""JSON encoding and decoding: fast for valid Unicode, and tolerant of lone surrogates."""

import json
from typing import Any

import msgspec

from tickwork.components.text import clean

Json = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(scrub(value))


def decode(data: bytes | str) -> Any:
    """Parse JSON or raise `ValueError`. Lone surrogates stay: the next delta may complete them."""
    try:
        return _decode(data)
    except ValueError:
        text = data if isinstance(data, str) else data.decode(errors="replace")
        return json.loads(text, strict=False, parse_constant=_refuse)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def scrub(value: Any) -> Any:
    """Return the value without lone surrogates, at any depth."""
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {scrub(key): scrub(item) for key, item in value.items()}
    return [scrub(item) for item in value] if isinstance(value, list | tuple) else value


def object_text(text: str) -> str | None:
    """Return the text as the strict JSON of an object, or None if it cannot be read as one.

    Empty text and `null` mean an empty object. An object encoded as a JSON string is unwrapped.
    """
    if text in ("", "null"):
        return "{}"
    try:
        value = _decode(text)
        if isinstance(value, str):
            return object_text(value.strip())
        return text if isinstance(value, dict) else None
    except RecursionError:
        return None
    except ValueError:
        pass
    try:
        value = decode(text)
        return encode(value).decode() if isinstance(value, dict) else None
    except (ValueError, RecursionError):
        return None
