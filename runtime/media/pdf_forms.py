"""What has been filled in on a PDF's page. Importing this module needs pypdf."""

from typing import Any

from pypdf import PageObject
from pypdf.generic import ArrayObject, DictionaryObject, NullObject, StreamObject

MAX_PARENTS = 20  # In a damaged file, a field may be its own parent.


def filled_in(page: PageObject) -> list[str]:
    """Return a line for each field that has a value, and for each text typed onto the page."""
    lines = []
    for annotation in _items(page.annotations):
        if not isinstance(annotation, DictionaryObject):
            continue
        if annotation.get("/Subtype") == "/FreeText" and "/Contents" in annotation:
            lines.append(f"[Typed on the page] {_text(annotation['/Contents'])}")
        elif annotation.get("/Subtype") == "/Widget":
            lines.append(_field_line(annotation))
    # Each button of a group has the group's value, which is given once.
    return list(dict.fromkeys(filter(None, lines)))


def _field_line(widget: DictionaryObject) -> str:
    """Return a field's label and value. A field inherits what it lacks from its parents."""
    field: dict[str, Any] = {}
    names = []
    node: Any = widget
    for _ in range(MAX_PARENTS):
        if not isinstance(node, DictionaryObject):
            break
        entries: dict[str, Any] = {key: value.get_object() for key, value in node.items()}
        field = entries | field
        if "/T" in entries:
            names.append(_text(entries["/T"]))
        node = entries.get("/Parent")
    value = _value(field)
    if not value.strip():
        return ""
    label = _text(field.get("/TU")) or ".".join(reversed(names))
    return f"[Form field] {label}: {value}"


def _value(field: dict[str, Any]) -> str:
    value = field.get("/V")
    kind = field.get("/FT")
    options = _items(field.get("/Opt"))
    if kind == "/Sig":
        return "signed" if isinstance(value, DictionaryObject) else ""
    if kind == "/Btn" and isinstance(value, str):
        state = value.lstrip("/")
        if state in ("Off", ""):
            return "not selected"
        # A group of buttons that lists its options is given the position of the chosen one.
        by_position = {str(index): _text(option) for index, option in enumerate(options)}
        return f"selected ({by_position.get(state, state)})"
    # An option of a list may be a pair of the code that is stored and the text that is shown.
    pairs = (pair for pair in map(_items, options) if len(pair) == 2)
    shown = {_text(code): _text(text) for code, text in pairs}
    chosen = _items(value) if isinstance(value, ArrayObject) else [value]
    return ", ".join(shown.get(text, text) for text in map(_text, chosen))


def _items(array: Any) -> list[Any]:
    return [item.get_object() for item in array] if isinstance(array, ArrayObject) else []


def _text(value: Any) -> str:
    if value is None or isinstance(value, NullObject):
        return ""
    if isinstance(value, StreamObject):
        return "[a long text, which is not shown]"
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
