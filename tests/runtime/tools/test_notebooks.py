"""A Jupyter notebook is read as its cells."""

import json

import pytest

PLOT = {"image/png": "iVBOR" * 9000, "text/plain": ["<Figure>"]}
CELLS = [
    {"cell_type": "markdown", "source": "# Sales"},
    {"cell_type": "code", "source": ["a = 1\n", 'plot("a")'], "outputs": [{"data": PLOT}]},
    {"cell_type": "code", "source": ["1 / 0"], "outputs": [{"traceback": ["\x1b[31mZero\x1b[0m"]}]},
    {"cell_type": "code", "source": ["train()"], "outputs": [{"text": ["epoch\n"] * 9000}]},
    {"cell_type": "code", "source": ["last = 5"], "outputs": []},
]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("read_file", {"path": "a.ipynb"}), ("read_files", {"paths": ["a.ipynb"]})],
)
async def test_cells_are_shown_with_their_text_outputs_and_no_base64(call, work, tool, arguments):
    (work / "a.ipynb").write_text(json.dumps({"cells": CELLS, "nbformat": 4}, indent=1))
    text = (await call(tool, **arguments)).text
    assert "[Cell 1, markdown]\n# Sales\n" in text and text.endswith("[Cell 5, code]\nlast = 5\n")
    assert 'a = 1\nplot("a")\n[Output]\n<Figure>\n[Not shown: image/png]\n' in text
    assert "[Output]\nZero\n" in text and "50999 characters left out" in text and len(text) < 4000


@pytest.mark.parametrize("text", ["<<<<<<< a conflict", '{"cells": 3}', "[]"])
async def test_a_damaged_notebook_is_read_as_it_is(call, work, text):
    (work / "a.ipynb").write_text(text)
    assert (await call("read_file", path="a.ipynb")).text == text
