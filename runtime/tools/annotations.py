"""The type that a parameter's annotation names, even where Python has kept only its text."""

import ast
import builtins
import inspect
import linecache
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FrameType, SimpleNamespace
from typing import Any, get_type_hints


def resolve(
    parameter: inspect.Parameter, function: Callable[..., Any], known: Mapping[str, Any]
) -> Any:
    """Return a parameter's type, looking in `known` for any name that its function's scope lacks.

    Annotations are resolved one at a time, so a return type need not exist at run time.
    """
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    inner = inspect.unwrap(function)
    if not hasattr(inner, "__globals__"):  # It is a callable object.
        inner = type(inner).__call__
    scope = getattr(inner, "__globals__", {})
    names = _local_names(inner, scope)
    while True:
        try:
            return get_type_hints(holder, scope, names, include_extras=True)["hint"]
        except NameError as error:
            found = {**known, **_import_for_checkers(error.name or "", scope)}
            if error.name in names or error.name not in found:
                raise
            names[error.name] = found[error.name]


def _local_names(function: Any, scope: dict[str, Any]) -> dict[str, Any]:
    """Return the variables of the scopes that enclose a function, as far as they still exist."""
    names: dict[str, Any] = {}
    place = getattr(function, "__qualname__", "")
    frame: FrameType | None = sys._getframe() if "." in place else None
    while frame:
        if frame.f_globals is scope and place.startswith(f"{frame.f_code.co_qualname}."):
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    with suppress(TypeError, ValueError):
        names = {**inspect.getclosurevars(function).nonlocals, **names}
    # A method or a variable that is named like a type, such as `list`, must not hide that type.
    return {
        name: value
        for name, value in names.items()
        if isinstance(value, type) or not (name in scope or hasattr(builtins, name))
    }


def _import_for_checkers(name: str, scope: dict[str, Any]) -> dict[str, Any]:
    """Run the import of this name that the module makes only under `if TYPE_CHECKING`."""
    try:
        tree = ast.parse("".join(linecache.getlines(scope.get("__file__") or "", scope)))
    except SyntaxError:
        return {}
    for block in tree.body:
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for statement in block.body:
                if name in _imported_names(statement):
                    found: dict[str, Any] = {}
                    with suppress(ImportError):
                        exec(ast.unparse(statement), scope, found)
                    return found
    return {}


def _imported_names(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return []
    return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
