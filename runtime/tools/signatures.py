"""A function's signature and docstring, read as a tool's schema."""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, Field, ValidationError, create_model

from tickwork.components.tools import ToolError
from tickwork.runtime.tools.annotations import resolve

# Only the notes on parameters leave the description. `Returns:` and the like stay as written.
_GOOGLE = re.compile(
    r"^(?:Args|Arguments|Parameters):\n+(?=([ \t]+))"
    r"(?:[ \t]+.*\n?|\n+(?=\1(?:[ \t]|[a-z_*]\S*(?: \(.*\))?:)))+",
    re.MULTILINE,
)
# A parameter's type is removed, since it may hold a colon that the parser would split at.
_TYPE = re.compile(r"^(\w+) \(.*?\):")
_SPHINX = re.compile(r"^:param (?:.*? )??(\w+:.*(?:\n[ \t]+.*)*)", re.MULTILINE)


class Signature:
    """What a model may pass to a function.

    That leaves out parameters of the `hidden` type, and those that a `partial` has bound.
    """

    def __init__(self, function: Callable[..., Any], hidden: type) -> None:
        self.description, notes = _read_docstring(described(function, "__doc__"))
        self.hidden: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        bound = _flattened(partial(function, None) if is_method(function) else function)
        for name, parameter in inspect.signature(bound).parameters.items():
            if name in bound.keywords and parameter.kind is parameter.KEYWORD_ONLY:
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"`{parameter}` cannot be passed by name")
            hint = resolve(parameter, bound.func, {hidden.__name__: hidden})
            if any((get_origin(part) or part) is hidden for part in (hint, *get_args(hint))):
                self.hidden.append(name)
                continue
            # Aliases let a parameter have a name that pydantic reserves, such as `schema`.
            field = f"field_{len(fields)}"
            self._names[field] = name
            noted: dict[str, Any] = {"description": notes[name]} if name in notes else {}
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[hint, Field(alias=name, **noted)], default)
        self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self.schema: dict[str, Any] = self._model.model_json_schema()
        for part in (self.schema, *self.schema["properties"].values()):
            part.pop("title", None)

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Convert JSON values to the annotated types, or raise a `ToolError`."""
        try:
            values = vars(self._validate(arguments))
        except ValidationError as error:
            reasons = []
            for problem in error.errors():
                place = ".".join(map(str, problem["loc"]))
                reasons.append(f"{place}: {problem['msg']}")
            raise ToolError(f"Invalid arguments. {'; '.join(reasons)}") from None
        return {name: values[field] for field, name in self._names.items()}

    def _validate(self, arguments: dict[str, Any]) -> object:
        try:
            return self._model.model_validate(arguments)
        except ValidationError:  # A strict type takes a date, a tuple or an enum only from JSON.
            return self._model.model_validate_json(json.dumps(arguments))


def is_method(function: Callable[..., Any]) -> bool:
    """Whether a function was written in a class, and has yet to be given its `self`."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not (inspect.isfunction(function) and owner) or owner.endswith("<locals>"):
        return False
    return next(iter(inspect.signature(function).parameters), None) == "self"


def described(function: Callable[..., Any], attribute: str) -> str:
    """Return a function's `__name__` or `__doc__`. A partial falls back on its function's."""
    for owner in (function, _flattened(function).func):
        text = inspect.getdoc(owner) if attribute == "__doc__" else getattr(owner, attribute, "")
        if text and text != inspect.getdoc(partial):
            return text
    return ""


def _flattened(function: Callable[..., Any]) -> "partial[Any]":
    """Return one partial with all the bound arguments of any nested partials and wrappers."""

    def has_own_signature(layer: Any) -> bool:
        bound = isinstance(layer, partial) or inspect.ismethod(layer)
        return bound or hasattr(layer, "__signature__")

    inner = inspect.unwrap(function, stop=has_own_signature)
    if not isinstance(inner, partial):
        return partial(function)
    return partial(_flattened(inner.func), *inner.args, **inner.keywords)


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the description, and the notes on parameters in Google or Sphinx style."""
    entries = _SPHINX.findall(text)
    section = _GOOGLE.search(text)
    if section:
        entries += re.split(r"\n(?=\S)", inspect.cleandoc(section[0]).partition("\n")[2])
    notes = {}
    # Each entry is parsed by itself, since one bad line would fail the parse of them all.
    for entry in filter(str.strip, entries):
        from docstring_parser import ParseError, google

        with suppress(ParseError):
            line = " ".join(_TYPE.sub(r"\1:", entry).split())
            parsed = google.parse(f"\nArgs:\n {line}").params[0]
            notes[parsed.args[1]] = (parsed.description or "").strip()
    description = _SPHINX.sub("", _GOOGLE.sub("", text))
    return re.sub(r"\n{3,}", "\n\n", description).strip(), notes
