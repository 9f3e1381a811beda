"""Values as JSON for other languages, which know no defaults and so get every field."""

from typing import Any

import msgspec


def with_all_fields(value: Any) -> Any:
    """Return the value with each struct as a dict, which has the fields at their defaults too."""
    if isinstance(value, msgspec.Struct):
        fields = {name: with_all_fields(getattr(value, name)) for name in value.__struct_fields__}
        tag = value.__struct_config__.tag
        return {"type": tag, **fields} if tag else fields
    if isinstance(value, list | tuple):
        return [with_all_fields(item) for item in value]
    if isinstance(value, dict):
        return {key: with_all_fields(item) for key, item in value.items()}
    return value


def encode(value: Any) -> bytes:
    return msgspec.json.encode(with_all_fields(value))
