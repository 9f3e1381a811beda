"""Functions in a blueprint that was built in Python. They are stored by name."""

from collections.abc import Callable
from typing import Any

from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.source import MAX_DEPTH, Key, Source

Function = Callable[..., Any]
_TOOL_KEYS = ("available_tools", "required_tools")
_FUNCTION_KEYS = ("function", "validator", "script")


def name_of(function: Function) -> str:
    """A tool's name, or a function's own."""
    return str(getattr(getattr(function, "spec", None), "name", getattr(function, "__name__", "")))


def name_problem(function: Function) -> str | None:
    """Why a run could not store this under its name, or None if it could."""
    if callable(function) and name_of(function).replace("-", "_").isidentifier():
        return None
    return f"{function!r} has no name to be stored under. Define it with `def`"


class Callables:
    def __init__(self) -> None:
        self.tools: dict[str, Function] = {}
        self.functions: dict[str, Function] = {}

    def take(self, value: Any, key: Key = ()) -> Any:
        """A copy of a blueprint's tables, in which names stand for the callables."""
        if len(key) > MAX_DEPTH:
            return value
        if isinstance(value, dict):
            return {name: self.take(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.take(item, (*key, index)) for index, item in enumerate(value)]
        if not callable(value) or len(key) < 2:
            return value
        if key[-2] in _TOOL_KEYS:
            return _add(self.tools, value, key)
        if key[-2] == "hooks" or (key[-1] in _FUNCTION_KEYS and "regions" not in key):
            return _add(self.functions, value, key)
        return value


def _add(known: dict[str, Function], function: Function, key: Key) -> str:
    name = name_of(function)
    problem = name_problem(function)
    if not problem and known.setdefault(name, function) != function:
        problem = f"two different functions are named {name}. Rename one of them"
    if problem:
        raise BlueprintError([Source().problem(key, problem)])
    return name
