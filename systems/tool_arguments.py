"""Tool arguments of the wrong type that have only one plain reading."""

from typing import Any

import msgspec

_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_MAX_DEPTH = 32

Schema = dict[str, Any]


def coerce(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Read JSON that came inside a string, and leave out a null that stands for "not given".

    A value of a type that its schema allows is never changed.
    """
    coerced: dict[str, Any] = _coerce(arguments, [schema], schema, 0)
    return coerced


def outline(schema: Schema, root: Schema | None = None, depth: int = 0) -> str:
    """Return the form of a value, such as {"city": <string>, "goods": [<string>, ...]}."""
    root = schema if root is None else root
    first = next(iter(_options([schema], root)), {})
    properties = first.get("properties")
    if depth < 3 and properties:
        names = first.get("required") or properties
        shown = (f'"{n}": {outline(properties.get(n, {}), root, depth + 1)}' for n in names)
        return f"{{{', '.join(shown)}}}"
    if depth < 3 and first.get("type") == "array":
        return f"[{outline(first.get('items', {}), root, depth + 1)}, ...]"
    if depth == 0:
        return "{}"
    kind = first.get("type", "value")
    return f"<{kind if isinstance(kind, str) else ' or '.join(kind)}>"


def _coerce(value: Any, schemas: list[Any], root: Schema, depth: int) -> Any:
    options = _options(schemas, root)
    if depth > _MAX_DEPTH or not options:
        return value
    if not _allows(options, value):
        parsed = _parsed(value)
        if _allows(options, parsed):
            value = parsed
    options = [option for option in options if _allows([option], value)]
    if isinstance(value, list):
        items = [option["items"] for option in options if "items" in option]
        return [_coerce(item, items, root, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    found = {}
    for key, item in value.items():
        own = [
            option.get("properties", {}).get(key, option.get("additionalProperties"))
            for option in options
        ]
        item = _coerce(item, own, root, depth + 1)
        optional = not any(key in option.get("required", ()) for option in options)
        if not (optional and _parsed(item) is None and not _allows(_options(own, root), item)):
            found[key] = item
    return found


def _options(schemas: list[Any], root: Schema, depth: int = 0) -> list[Schema]:
    """Return the alternatives that these schemas offer, with references and unions opened."""
    if depth >= _MAX_DEPTH // 4:
        return []
    found: list[Schema] = []
    for schema in schemas:
        if not isinstance(schema, dict):
            continue
        inner = [option for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, ())]
        reference = schema.get("$ref")
        if isinstance(reference, str):
            section, _, name = reference.removeprefix("#/").partition("/")
            inner.append(root if reference == "#" else root.get(section, {}).get(name))
        if "type" in schema or not inner:
            found.append(schema)
        else:
            found += _options(inner, root, depth + 1)
    return found


def _allows(options: list[Schema], value: Any) -> bool:
    for option in options:
        if "enum" in option and "type" not in option:
            allowed = {name for member in option["enum"] for name in _TYPES[type(member)]}
        else:
            named = option.get("type", _TYPES[type(value)])
            allowed = {named} if isinstance(named, str) else set(named)
        if allowed & _TYPES[type(value)]:
            return True
    return not options


def _parsed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(_PYTHON_WORDS.get(value, value))
    except (msgspec.MsgspecError, RecursionError):
        return value
