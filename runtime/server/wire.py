"""Values as JSON for other languages, which know no defaults and so get every field."""

from typing import Any

import msgspec


def plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        fields = {name: plain(getattr(value, name)) for name in value.__struct_fields__}
        tag = value.__struct_config__.tag
        return {"type": tag, **fields} if tag else fields
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    if isinstance(value, dict):
        return {key: plain(one) for key, one in value.items()}
    return value


def encode(value: Any) -> bytes:
    return msgspec.json.encode(plain(value))
