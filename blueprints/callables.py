"""The functions and blueprints inside a blueprint that was built in Python.

A run is stored as TOML, so their names stand for them.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from tickwork.blueprints.definition import Definition
from tickwork.blueprints.errors import BlueprintError
from tickwork.blueprints.source import MAX_DEPTH, Key, Source

B = TypeVar("B", bound=Definition)

Function = Callable[..., Any]
_TOOL_KEYS = ("available_tools", "required_tools", "deferred_tools", "cached_tools")
_FUNCTION_KEYS = ("function", "validator", "script")


def name_of(function: Function) -> str:
    """Return the name of a tool, or else of a plain function."""
    tool_spec = getattr(function, "spec", None)
    return str(getattr(tool_spec, "name", getattr(function, "__name__", "")))


def name_problem(function: Function) -> str | None:
    """Say why a run could not store the function under its name, or return None if it could."""
    if callable(function) and name_of(function).replace("-", "_").isidentifier():
        return None
    return f"{function!r} has no name to be stored under. Define it with `def`"


class Callables(Generic[B]):
    """The Python objects that were taken out of a blueprint's tables, by name."""

    def __init__(self) -> None:
        self.tools: dict[str, Function] = {}
        self.functions: dict[str, Function] = {}
        self.blueprints: dict[str, B] = {}

    def take(self, value: Any, key: Key = ()) -> Any:
        """Return a copy of a blueprint's tables, with a name in place of each object."""
        if len(key) > MAX_DEPTH:
            return value
        if isinstance(value, dict):
            return {name: self.take(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.take(item, (*key, index)) for index, item in enumerate(value)]
        if isinstance(value, Definition) and {"available_agents", "worker_agent"} & {*key[-2:]}:
            return self._add_blueprint(cast(B, value), key)
        if not callable(value) or len(key) < 2:
            return value
        if key[-2] in _TOOL_KEYS:
            return _add(self.tools, value, key)
        if key[-2] == "hooks" or (key[-1] in _FUNCTION_KEYS and "regions" not in key):
            return _add(self.functions, value, key)
        return value

    def _add_blueprint(self, blueprint: B, key: Key) -> str:
        name = blueprint.agent.name
        if self.blueprints.setdefault(name, blueprint) != blueprint:
            problem = f"two different blueprints are named {name}. Rename one of them"
            raise BlueprintError([Source().problem(key, problem)])
        return name


def _add(known: dict[str, Function], function: Function, key: Key) -> str:
    name = name_of(function)
    problem = name_problem(function)
    if not problem and known.setdefault(name, function) != function:
        problem = f"two different functions are named {name}. Rename one of them"
    if problem:
        raise BlueprintError([Source().problem(key, problem)])
    return name
