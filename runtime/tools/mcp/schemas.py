"""Repairing the tools that an MCP server lists, so that one odd tool cannot spoil the rest."""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

from tickwork.blueprints.schemas import compile_schema

Json = dict[str, Any]

_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_BRANCHES = ("allOf", "anyOf", "oneOf")
_NESTED = (
    "items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else",
)  # fmt: skip
_TYPES = {
    "str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array",
    "dict": "object",
}  # fmt: skip
# Any other reference may not survive the repairs, or what a provider's adapter leaves out.
_LASTING = re.compile(r"#(/(\$defs|definitions)/[^/]+|/properties/[A-Za-z0-9_.-]{1,64}|/items)*")
_HINTS = ("readOnlyHint", "idempotentHint")


def tool_name(server: str, tool: str) -> str:
    """Return `server__tool`. A name that is changed to suit providers ends in a hash."""
    wanted = f"{server}__{tool}"
    valid = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", wanted)
    return valid if valid == wanted and len(valid) <= 64 else _hashed(valid, wanted)


def _hashed(valid: str, wanted: str) -> str:
    return f"{valid[:57]}_{hashlib.sha256(ascii(wanted).encode()).hexdigest()[:6]}"


def repair_tool(tool: Any) -> Json:
    """Return the parts of a listed tool that are used, made valid, or raise `ValueError`."""
    name = tool.get("name") if isinstance(tool, dict) else None
    if not (isinstance(name, str) and name):
        raise ValueError("it has no name")
    try:
        schema = _repair_root(tool.get("inputSchema") or {})
    except RecursionError:
        raise ValueError("its input schema is nested too deeply") from None
    texts = (tool.get("description"), tool.get("title"), name)
    hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    return {
        "name": name,
        "description": next(text for text in texts if text and isinstance(text, str)),
        "inputSchema": schema,
        "annotations": {hint: hints.get(hint) is True for hint in _HINTS},
        # This schema is only ever described, so it goes where the SDK does not check it.
        "_meta": {"outputSchema": tool.get("outputSchema")},
    }


def _repair_root(given: Any) -> Json:
    if not isinstance(given, dict):
        raise ValueError("its input schema is not a JSON object")
    # Checking each keyword alone is slow, so it is done only for a schema that needs it.
    schema = _repair_all(given, strict=False)
    if not _is_valid(schema):
        schema = _repair_all(given, strict=True)
        compile_schema(schema)
    kinds = schema.get("type", "object")
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        raise ValueError(f"its input schema describes a value of type {kinds}, not arguments")
    return {"type": "object", "properties": {}} | _inlined(schema, schema) | {"type": "object"}


def _inlined(schema: Json, root: Json) -> Json:
    """Return the schema, with the references that declare its own properties written out."""
    own = {key: value for key, value in schema.items() if key != "$ref"}
    own |= {key: [_inlined(part, root) for part in own[key]] for key in _BRANCHES if key in own}
    target = _target(schema.get("$ref"), root)
    if not target:
        return own
    target = _inlined(target, root)
    if target.keys() & own.keys() & {"properties", "required", *_BRANCHES}:
        return own | {"allOf": [*own.get("allOf", ()), target]}
    return target | own


def _repair_all(root: Json, *, strict: bool) -> Json:
    """Return the repaired schema. What a fragile reference points to is copied into `$defs`."""
    moved: list[str] = []
    schema = _repair(root, root, moved, strict=strict)
    copies = {}
    for reference in moved:  # The list grows, since a copy may have references of its own.
        target = _target(reference, root)
        copies[_hashed("ref", reference)] = _repair(target, root, moved, strict=strict)
    own = schema["$defs"] if isinstance(schema.get("$defs"), dict) else {}
    return schema | {"$defs": own | copies} if copies else schema


def _repair(given: Any, root: Json, moved: list[str], *, strict: bool) -> Json:
    """Convert a schema to draft 2020-12. If `strict`, drop any keyword that is still invalid."""
    if isinstance(given, str):  # A type's name stands where a schema belongs.
        given = {"type": given}
    if not isinstance(given, dict):
        return {"not": {}} if given is False else {}
    schema: Json = {}
    repair = partial(_repair, root=root, moved=moved, strict=strict)
    for key, value in _modernise(given).items():
        if key in _NAMED and isinstance(value, dict):
            schema[key] = {name: repair(part) for name, part in value.items()}
        elif key in (*_BRANCHES, "prefixItems") and isinstance(value, list) and value:
            schema[key] = [repair(part) for part in value]
        elif key in _NESTED:
            schema[key] = value if isinstance(value, bool) else repair(value)
        elif key == "$ref":
            if _target(value, root) is None:
                continue
            if not _LASTING.fullmatch(value):
                if value not in moved:
                    moved.append(value)
                value = f"#/$defs/{_hashed('ref', value)}"
            schema[key] = value
        elif not strict or _is_valid({key: value}):
            schema[key] = value
    return schema


def _modernise(given: Json) -> Json:
    """Respell what earlier drafts, and schemas written by hand, say in another way."""
    schema = {key: value for key, value in given.items() if key not in ("$schema", "$id")}
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", {})
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    kind = schema.get("type")
    if isinstance(kind, str):
        schema["type"] = _TYPES.get(kind.lower(), kind.lower())
    elif isinstance(kind, list):
        kinds = ("null" if name is None else str(name).lower() for name in kind)
        schema["type"] = list(dict.fromkeys(_TYPES.get(name, name) for name in kinds))
    required = schema.pop("required", None)
    properties = schema.get("properties")
    names = []
    if isinstance(required, list):
        names = [name for name in required if isinstance(name, str)]
    if isinstance(properties, dict):
        for name, part in properties.items():
            if isinstance(part, dict) and part.get("required") is True:
                names.append(name)
    if names:
        schema["required"] = list(dict.fromkeys(names))
    return schema


def _target(reference: Any, root: Json) -> Json | None:
    """Return the part of the document that a reference points to."""
    if not (isinstance(reference, str) and re.match(r"#(/|$)", reference)):
        return None
    found: Any = root
    for part in unquote(reference).split("/")[1:]:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        name = part.replace("~1", "/").replace("~0", "~")
        found = found.get(name) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None


def _is_valid(schema: Json) -> bool:
    return _compiles(json.dumps(schema))


@lru_cache(1024)  # Checking a connection before a call lists the same tools again.
def _compiles(text: str) -> bool:
    try:
        compile_schema(json.loads(text))
    except ValueError:
        return False
    return True


def rename_arguments(schema: Json) -> tuple[Json, dict[str, str]]:
    """Return the schema with argument names that every API accepts, and each new name's original.

    Anthropic refuses a whole request over one name such as `$filter` or `ids[]`.
    """
    taken = list(_argument_names(schema))
    new: dict[str, str] = {}
    for name in taken:
        if name not in new and not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
            valid = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")
            free = 0 < len(valid) <= 64 and valid not in (*taken, *new.values())
            new[name] = valid if free else _hashed(valid, name)
    return _renamed(schema, new), {valid: name for name, valid in new.items()}


def _argument_names(schema: Json) -> Iterator[str]:
    yield from schema.get("properties", ())
    for key in _BRANCHES:
        for branch in schema.get(key, ()):
            yield from _argument_names(branch)


def _renamed(schema: Json, new: dict[str, str]) -> Json:
    changed = dict(schema)
    for key, value in schema.items():
        if key == "properties":
            changed[key] = {new.get(name, name): part for name, part in value.items()}
        elif key == "required":
            changed[key] = [new.get(name, name) for name in value]
        elif key in _BRANCHES:
            changed[key] = [_renamed(branch, new) for branch in value]
    return changed
