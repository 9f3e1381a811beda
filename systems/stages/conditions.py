"""`when`: matching the fields of a stage's JSON output."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tickwork.components.agent import Agent

_MISSING = object()


def last_output(agent: Agent) -> str:
    """Return the latest reply or submission, whichever stage it came from."""
    return agent.said if agent.said_last else agent.output


def data_of(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.MsgspecError, RecursionError):
        return None


def matches(when: Mapping[str, Any], data: Any) -> bool:
    return all(_fits(wanted, _field(data, path)) for path, wanted in when.items())


def _field(data: Any, path: str) -> Any:
    if isinstance(data, dict) and path in data:
        return data[path]
    for name in path.split("."):
        if isinstance(data, list) and name.isdecimal() and int(name) < len(data):
            data = data[int(name)]
        elif isinstance(data, dict):
            data = data.get(name, _MISSING)
        else:
            return _MISSING
    return data


def _fits(wanted: Any, value: Any) -> bool:
    if isinstance(wanted, list):
        return any(_fits(option, value) for option in wanted)
    # TOML reads `a.b = 1` as a table inside a table.
    if isinstance(wanted, dict):
        return isinstance(value, dict) and matches(wanted, value)
    return wanted == value and isinstance(wanted, bool) == isinstance(value, bool)
