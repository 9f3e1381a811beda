"""Reading the JSON that a client sends, by any protocol."""

import json
from typing import Any

from tickwork.components.text import clean
from tickwork.runtime.errors import UsageError


def json_in(data: bytes) -> Any:
    """Parse JSON, and replace lone surrogates, which JavaScript leaves when it cuts an emoji."""
    try:
        value = json.loads(data)
        text = json.dumps(value, ensure_ascii=False)
        cleaned = clean(text)
        return value if cleaned == text else json.loads(cleaned)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the request is not JSON: {error}") from None
