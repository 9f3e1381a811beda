"""The base of every table, and the value types that tables share."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer


class Table(BaseModel):
    """A TOML table that accepts no unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _fold_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _read_percent(value: object) -> float:
    text = value.strip() if isinstance(value, str) else ""
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else 0
    except ValueError:
        share = 0
    if not 0 < share <= 1:
        raise ValueError(f'{value!r} is not a percentage from 0 to 100; write it like "30%"')
    return share


AnyCase = BeforeValidator(_fold_case)

# Written "30%", held as 0.3.
Share = Annotated[
    float,
    BeforeValidator(_read_percent, json_schema_input_type=str),
    PlainSerializer(lambda share: f"{share * 100:.10g}%"),
]
Count = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[int, Field(gt=0, strict=True)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Permission = Annotated[Literal["allow", "ask", "deny"], AnyCase]
Level = Annotated[Literal["public", "internal", "private"], AnyCase]
