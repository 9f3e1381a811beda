"""The component types that are stored with a run, and their form as JSON."""

from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel, PydanticUserError, TypeAdapter

from tickwork.components.inference_config import InferenceConfig
from tickwork.components.tool_result_routing import ToolResultRouting
from tickwork.components.tools import ToolAccess
from tickwork.runtime.errors import UsageError

# Each stage has its own defaults for these components.
STAGE_COMPONENTS = (InferenceConfig, ToolResultRouting, ToolAccess)


class Codec(NamedTuple):
    """The functions that turn one type of component into JSON and back."""

    encode: Callable[[Any], bytes]
    decode: Callable[[str], Any]


def codecs_for(kinds: Iterable[type]) -> dict[type, Codec]:
    """Return a codec for each type.

    A component is stored under the name of its class, so the class may move.
    """
    codecs: dict[type, Codec] = {}
    for kind in dict.fromkeys((*STAGE_COMPONENTS, *kinds)):
        codec = _codec(kind)
        if any(other.__name__ == kind.__name__ for other in codecs):
            raise UsageError(f"two component types are named {kind.__name__}. Rename one of them.")
        codecs[kind] = codec
    return codecs


def _codec(kind: Any) -> Codec:
    is_class = isinstance(kind, type)
    if is_class and (kind in STAGE_COMPONENTS or issubclass(kind, msgspec.Struct)):
        return Codec(msgspec.json.encode, partial(msgspec.json.decode, type=kind))
    problem = "it is not a dataclass, a pydantic model or a msgspec Struct"
    if is_class and (is_dataclass(kind) or issubclass(kind, BaseModel)):
        try:
            adapter = TypeAdapter(kind)
            return Codec(partial(adapter.dump_json, by_alias=True), adapter.validate_json)
        except PydanticUserError:
            problem = "one of its fields has a type that JSON cannot hold"
    raise UsageError(f"World(components=) cannot store {kind!r}: {problem}.")
