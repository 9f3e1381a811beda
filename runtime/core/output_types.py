"""A caller's `output_type`: its schema, and outputs read as that type, whole or in part."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from tickwork.components import events as ev
from tickwork.runtime.errors import UsageError

NOTHING: Any = object()
DRAFT_GROWTH = 1.03  # A growing text is parsed again only at this ratio, so the work stays linear.
_FORMS = {"date": "YYYY-MM-DD", "time": "HH:MM:SS", "datetime": "YYYY-MM-DDTHH:MM:SS"}


def _made(kind: Any) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    try:
        if isinstance(kind, Mapping | str):
            raise TypeError("it is not a type. Give a JSON Schema as output_schema")
        adapter = TypeAdapter(kind)
        return adapter, adapter.json_schema()
    except Exception as error:
        reason = str(error).partition("\n")[0].partition(". Set ")[0]
        raise UsageError(
            f"output_type must be a type that pydantic can validate, such as a model, a dataclass, "
            f"a list or a union, not {kind!r:.100}: {reason}"
        ) from None


@lru_cache(maxsize=64)
def _cached(kind: Hashable, spelling: str) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """Cache by the type's spelling too, since `A | B` equals `B | A` but their order matters."""
    return _made(kind)


def _described(kind: Any) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    try:
        return _cached(kind, repr(kind))
    except TypeError:  # The type cannot be hashed.
        return _made(kind)


def schema_of(kind: Any) -> dict[str, Any] | None:
    """Return the type's JSON Schema. `str` has none, because any reply is a string."""
    return None if kind is str else _described(kind)[1]


def read_output(kind: Any, text: str) -> Any:
    """Return the output as a value of the type, or else a ValidationError."""
    return text if kind is str else _described(kind)[0].validate_json(text)


class Drafts:
    """Follows the root agent's events, and reads the output that its model is writing."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._text = ""
        self._parsed = 0

    def after(self, event: ev.Event) -> Any:
        """Return the output so far, or NOTHING if this event gives no new view of it."""
        with suppress(ValueError):  # The draft may not parse or fit the type yet.
            match event:
                case ev.ModelCalled() | ev.CallRetried():
                    self._text = ""
                    self._parsed = 0
                case ev.OutputDraft():
                    return self._submitted(_partial(event.text))
                case ev.TextDelta():
                    self._text += event.text
                    if len(self._text) >= self._parsed * DRAFT_GROWTH:
                        self._parsed = len(self._text)
                        return self._written(self._text)
        return NOTHING

    def _submitted(self, arguments: Any) -> Any:
        if not (arguments and isinstance(arguments, dict)):
            return NOTHING
        content = arguments.get("content", arguments)
        if isinstance(content, str):
            written = self._written(content)
            if written is not NOTHING:
                return written
        return self._typed(content) if content != "" else NOTHING

    def _written(self, text: str) -> Any:
        """Read text that is a JSON object or list, perhaps in a code fence."""
        if self._kind is str:
            return text
        if text.lstrip().startswith("```"):
            text = text.lstrip().partition("\n")[2].rstrip().rstrip("`")
        return self._typed(_partial(text)) if text.lstrip()[:1] in ("{", "[") else NOTHING

    def _typed(self, value: Any) -> Any:
        if self._kind is None:
            return value
        adapter = _described(self._kind)[0]
        return adapter.validate_json(to_json(value), experimental_allow_partial=True)


def _partial(text: str) -> Any:
    return from_json(text, allow_partial="trailing-strings")


def output_problems(kind: Any, text: str) -> list[str]:
    """Return the first few reasons why a text is not a value of the output type."""
    try:
        read_output(kind, text)
    except ValidationError as error:
        return [
            f"{'.'.join(map(str, one['loc'])) or 'content'}: {one['msg']}{_form(one['type'])}"
            for one in error.errors()[:10]
        ]
    return []


def _form(error_type: str) -> str:
    """Say how to write a value that could not be parsed, since pydantic's message does not."""
    form = _FORMS.get(error_type.removesuffix("_parsing").partition("_from_")[0])
    return f". Write it as {form}" if form else ""
