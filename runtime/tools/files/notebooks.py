"""Reading and editing a Jupyter notebook as the text of its cells."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from tickwork.components.tools import ToolError
from tickwork.runtime.tools.files.characters import line_end, with_line_end
from tickwork.runtime.tools.files.edits import Edit, apply_edits, listed
from tickwork.runtime.tools.files.textfiles import open_text
from tickwork.runtime.tools.terminal_text import as_displayed

MAX_BYTES = 128 << 20  # A larger notebook is read as plain text.
OUTPUT_CHARACTERS = 3000
INTRODUCTION = (
    "[This notebook is shown as its cells, and edit_file changes the text within a cell. The file "
    "itself is JSON, which is what grep searches and write_file needs.]"
)
_INLINE_FILE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}")

Lines = str | list[str]


class _Output(msgspec.Struct):
    text: Lines = ""
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = []
    data: dict[str, Any] = {}  # The output has a form for each of these media types.


class _Cell(msgspec.Struct):
    cell_type: str
    source: Lines = ""
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def notebook_text(path: Path) -> str | None:
    """Return a notebook's cells and their outputs, or None if the file is no notebook."""
    if not _has_suffix(path) or path.stat().st_size > MAX_BYTES:
        return None
    with open_text(path) as file:
        notebook = _parse(path, file.read())
    return _shown(notebook) if notebook else None


def edited_text(path: Path, text: str, edits: Sequence[Edit]) -> tuple[str, str]:
    """Return any file's text with the edits made, and words that say where they were made.

    A notebook's edits are made in its cells, unless they quote text that only its JSON has.
    """
    notebook = _parse(path, text)
    if notebook:
        first = edits[0].old_str
        if first not in text or any(first in "".join(cell.source) for cell in notebook.cells):
            return _edit_cells(text, notebook, edits)
    new, lines = apply_edits(text, edits)
    check_stays_a_notebook(path, text, new)
    count = f"in {len(lines)} places, " if len(lines) > 1 else ""
    return new, f"{count}at {listed(lines)}"


def check_stays_a_notebook(path: Path, old: str, new: str) -> None:
    """Refuse a change after which Jupyter could no longer open the file."""
    if _parse(path, old) and not _parse(path, new):
        raise ToolError(
            f"{path.name} was not changed, because it would no longer be a notebook's JSON. To "
            "change a cell, give edit_file the cell's text as read_file shows it."
        )


def _has_suffix(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def _parse(path: Path, text: str) -> _Notebook | None:
    if not _has_suffix(path):
        return None
    try:  # Outputs may hold NaN, which `json` reads and `msgspec` does not.
        return msgspec.convert(json.loads(text), _Notebook)
    except (ValueError, RecursionError):
        return None


def _edit_cells(text: str, notebook: _Notebook, edits: Sequence[Edit]) -> tuple[str, str]:
    changed = set[int]()
    for edit in edits:
        for index in _cells_to_edit(notebook, edit):
            cell = notebook.cells[index]
            source = apply_edits("".join(cell.source), [edit])[0]
            cell.source = source if isinstance(cell.source, str) else source.splitlines(True)
            changed.add(index)
    document = json.loads(text)
    for index in changed:
        document["cells"][index]["source"] = notebook.cells[index].source
    return _saved_like(text, document), f"in {_numbers(sorted(changed))}"


def _cells_to_edit(notebook: _Notebook, edit: Edit) -> list[int]:
    sources = ["".join(cell.source).replace("\r\n", "\n") for cell in notebook.cells]
    found = [index for index, source in enumerate(sources) if edit.old_str in source]
    if not found:
        apply_edits(_shown(notebook), [edit._replace(replace_all=True)])  # This explains a miss.
        raise ToolError("old_str must lie within one cell, without its heading or its output.")
    if len(found) > 1 and edit.old_str and not edit.replace_all:
        raise ToolError(
            f"old_str is in {_numbers(found)}. Add the lines around it until it matches once, or "
            "set replace_all."
        )
    return found


def _numbers(indexes: Sequence[int]) -> str:
    noun = "cells" if len(indexes) > 1 else "cell"
    return f"{noun} {', '.join(str(index + 1) for index in indexes)}"


def _saved_like(text: str, document: Any) -> str:
    """Write JSON in the layout of this text, so that a diff shows only the edits."""
    indented = re.match(r"\{\r?\n([ \t]*)", text)
    escapes = text.isascii() and re.search(r"(?<!\\)\\u(?!00[01])", text) is not None
    new = json.dumps(document, indent=indented[1] if indented else None, ensure_ascii=escapes)
    return with_line_end(new, line_end(text)) + text[len(text.rstrip()) :]


def _shown(notebook: _Notebook) -> str:
    parts = [INTRODUCTION]
    for number, cell in enumerate(notebook.cells, 1):
        source = "".join(cell.source).rstrip()
        if cell.cell_type == "markdown":
            source = _INLINE_FILE.sub("[not shown]", source)
        parts.append(f"\n[Cell {number}, {cell.cell_type}]\n{source}")
        parts += [f"[Output]\n{_output_text(output)}" for output in cell.outputs]
    return "\n".join(parts) + "\n"


def _output_text(output: _Output) -> str:
    plain = output.data.get("text/plain", "")
    if isinstance(plain, list):
        plain = "".join(map(str, plain))
    error = "\n".join(output.traceback)
    if output.ename and not error:
        error = f"{output.ename}: {output.evalue}"
    text = as_displayed("".join(output.text) + error + str(plain)).rstrip()
    left_out = len(text) - OUTPUT_CHARACTERS
    if left_out > 0:
        half = OUTPUT_CHARACTERS // 2
        gap = f"[... {left_out} characters left out; grep searches them ...]"
        text = f"{text[:half]}\n{gap}\n{text[-half:]}"
    others = ", ".join(kind for kind in output.data if kind != "text/plain")
    return f"{text}\n[Not shown: {others}]".lstrip() if others else text
