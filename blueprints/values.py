"""The base of every table, and the value types that tables share."""

import json
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    model_validator,
)

from tickwork.blueprints.source import MAX_DEPTH

V = TypeVar("V")

TOOL_ALIASES = {"bash": "shell"}


class Table(BaseModel):
    """A TOML table that accepts no unknown key."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
    )

    # The table also accepts these keys, which a validator turns into its fields.
    also_written: ClassVar[tuple[str, ...]] = ()


class Shorthand(Table):
    """A table that can be written in other ways too."""

    # Other names for its keys, each with the usual name.
    spellings: ClassVar[dict[str, str]] = {}
    # A string in place of the whole table is the value of this key.
    text_key: ClassVar[str] = ""
    # Setting one of these keys changes the defaults of other keys.
    implies: ClassVar[dict[str, dict[str, str]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            is_short_form = cls.text_key and isinstance(written, str)
            return {cls.text_key: written} if is_short_form else written
        table = respell(written, **cls.spellings)
        for key, defaults in cls.implies.items():
            if table.get(key):
                table = defaults | table
        return table


def respell(table: dict[str, Any], **spellings: str) -> dict[str, Any]:
    """Return the table with each other spelling of a key replaced by the usual one."""
    for other, usual in spellings.items():
        if other in table and usual in table:
            raise ValueError(f"{other} is another name for {usual}; keep one of them")
    return {spellings.get(key, key): value for key, value in table.items()}


def _fold_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _read_percent(value: object) -> float:
    text = value.strip() if isinstance(value, str) else ""
    try:
        share = round(float(text[:-1]) / 100, 10) if text.endswith("%") else 0
    except ValueError:
        share = 0
    if not 0 < share <= 1:
        raise ValueError(f'{value!r:.60} is not a percentage from 0 to 100; write it like "30%"')
    return share


def _read_tokens_or_share(value: object) -> int | float:
    if type(value) is int and value > 0:
        return value
    if isinstance(value, str) and value.strip().endswith("%"):
        return _read_percent(value)
    raise ValueError(
        f'{value!r:.60} is neither a number of tokens, like 50000, nor a share, like "30%"'
    )


def _percent(share: float) -> str:
    return f"{share * 100:.10g}%"


def _is_json(value: object, *, nulls: bool, depth: int = 0) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return depth < MAX_DEPTH and all(_is_json(v, nulls=nulls, depth=depth + 1) for v in value)
    if isinstance(value, float):
        return abs(value) < float("inf")
    return nulls if value is None else isinstance(value, str | int)


def _read_json(value: object) -> object:
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"expected a table, or text that holds a JSON object: {error}") from None
    if not _is_json(value, nulls=True):
        raise ValueError(f"must be JSON: no dates, inf or nan, and at most {MAX_DEPTH} levels deep")
    return value


def _write_json(table: dict[str, Any], info: SerializationInfo) -> Any:
    """TOML has no null, so a table with one in it is written as JSON text."""
    return json.dumps(table) if info.exclude_none and not _is_json(table, nulls=False) else table


AnyCase = BeforeValidator(_fold_case)

# A share is written as "30%" and held as 0.3.
Share = Annotated[
    float,
    BeforeValidator(_read_percent, json_schema_input_type=str),
    PlainSerializer(_percent),
]
# An int is a number of tokens, and a float a share of the window.
TokensOrShare = Annotated[
    int | float,
    BeforeValidator(_read_tokens_or_share, json_schema_input_type=int | str),
    PlainSerializer(lambda size: size if isinstance(size, int) else _percent(size)),
]
Count = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[int, Field(gt=0, strict=True)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Permission = Annotated[Literal["allow", "ask", "deny"], AnyCase]
Level = Annotated[Literal["public", "internal", "private"], AnyCase]
JsonTable = Annotated[
    dict[str, Any],
    BeforeValidator(_read_json, json_schema_input_type=dict[str, Any] | str),
    PlainSerializer(_write_json),
]
ToolName = Annotated[str, AfterValidator(lambda name: TOOL_ALIASES.get(name, name))]
ByTool = Annotated[dict[str, V], AfterValidator(lambda table: respell(table, **TOOL_ALIASES))]
