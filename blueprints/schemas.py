"""JSON Schema checks, for outputs and tool arguments."""

import json
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from tickwork.blueprints.source import dotted

MAX_REASONS = 10


def compile_schema(schema: Mapping[str, Any]) -> Callable[[Any], list[str]]:
    """Return a function that lists the reasons why a value does not fit the schema.

    A schema that is itself invalid, or refers to another document, raises ValueError.
    """
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(dict(schema), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a usable JSON Schema: {_reason(error)}") from None

    def reasons(value: Any) -> list[str]:
        try:
            return [_reason(error) for error in islice(validator.iter_errors(value), MAX_REASONS)]
        except ValueError as error:
            return [f"not a JSON value: {error}"]

    return reasons


def _reason(error: Exception) -> str:
    message = str(getattr(error, "message", error))
    options = getattr(getattr(error, "kind", None), "options", None)
    if isinstance(options, list) and len(options) > 3:  # The library would name only two.
        listed = ", ".join(json.dumps(option, ensure_ascii=False) for option in options)
        message = f"{message.partition(' is not one of ')[0]} is not one of {listed}"
    # The message begins with the whole offending value, and ends with the rule that it breaks.
    if len(message) > 300:
        message = f"{message[:100]} ... {message[-200:]}"
    place = dotted(tuple(getattr(error, "instance_path", ())))
    return f"{place}: {message}" if place else message
