"""A Jupyter notebook as the text of its cells."""

from pathlib import Path
from typing import Any

import msgspec

from tickwork.runtime.tools.files.textfiles import open_text
from tickwork.runtime.tools.terminal_text import as_displayed

MAX_BYTES = 128 << 20  # A larger notebook is read as plain text.
OUTPUT_CHARACTERS = 3000
INTRODUCTION = (
    "[This notebook is shown as its cells. The file itself is JSON, with each line of a cell as "
    "one quoted string, and that is what grep searches and edit_file changes.]"
)

Lines = str | list[str]


class _Output(msgspec.Struct):
    text: Lines = ""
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
    if path.suffix.lower() != ".ipynb" or path.stat().st_size > MAX_BYTES:
        return None
    with open_text(path) as file:
        try:
            notebook = msgspec.json.decode(file.read(), type=_Notebook)
        except (msgspec.MsgspecError, RecursionError):
            return None
    parts = [INTRODUCTION]
    for number, cell in enumerate(notebook.cells, 1):
        parts.append(f"\n[Cell {number}, {cell.cell_type}]\n{''.join(cell.source).rstrip()}")
        parts += [f"[Output]\n{_output_text(output)}" for output in cell.outputs]
    return "\n".join(parts) + "\n"


def _output_text(output: _Output) -> str:
    plain = output.data.get("text/plain", "")
    if isinstance(plain, list):
        plain = "".join(map(str, plain))
    text = as_displayed("".join(output.text) + "\n".join(output.traceback) + str(plain)).rstrip()
    left_out = len(text) - OUTPUT_CHARACTERS
    if left_out > 0:
        half = OUTPUT_CHARACTERS // 2
        gap = f"[... {left_out} characters left out; grep searches them ...]"
        text = f"{text[:half]}\n{gap}\n{text[-half:]}"
    others = ", ".join(kind for kind in output.data if kind != "text/plain")
    return f"{text}\n[Not shown: {others}]".lstrip() if others else text
