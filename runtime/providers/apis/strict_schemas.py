"""Tool schemas in the narrow form that Anthropic and OpenAI can enforce while a model writes."""

from typing import Any

from tickwork.runtime.providers.codec import Json

_KEYWORDS = {
    "type", "title", "description", "default", "enum", "const", "required", "properties",
    "additionalProperties", "items", "anyOf", "$ref", "$defs",
}  # fmt: skip


class _Unfit(Exception):
    """The schema uses something that the APIs cannot enforce."""


def closed(schema: Json, all_required: bool) -> Json | None:
    """Return the schema with every object closed, or None if the APIs cannot enforce it."""
    definitions: Json = schema.get("$defs", {})
    # A definition is None while it is being closed, which is how recursion is noticed.
    done: dict[str, Json | None] = {}

    def close(given: Any) -> Json:
        if not isinstance(given, dict) or given.keys() - _KEYWORDS:
            raise _Unfit
        node: Json = {key: given[key] for key in given if key not in ("$defs", "default")}
        reference = node.pop("$ref", None)
        if reference:
            name = reference.removeprefix("#/$defs/")
            if name not in done:
                done[name] = None
                done[name] = close(definitions.get(name))
            if done[name] is None or node.keys() - {"title", "description"}:
                raise _Unfit
            return node | {"anyOf": [{"$ref": reference}]} if node else {"$ref": reference}
        if "anyOf" in node:
            node["anyOf"] = [close(branch) for branch in node["anyOf"]]
        elif "type" not in node:
            raise _Unfit
        if "array" in node.get("type", ()):
            node["items"] = close(node.get("items"))
        if "object" in node.get("type", ()):
            names = set(node.get("properties", ()))
            required = set(node.get("required", ()))
            fits = names == required if all_required else names >= required
            if not (names and fits) or node.get("additionalProperties", False) is not False:
                raise _Unfit
            node["properties"] = {name: close(part) for name, part in node["properties"].items()}
            node["additionalProperties"] = False
        return node

    try:
        root = close(schema)
    except _Unfit:
        return None
    return root | {"$defs": done} if done else root
