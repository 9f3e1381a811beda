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


def saved(cells, **layout):
    return json.dumps({"cells": cells, "metadata": {"by": "Zo\u00eb"}, "nbformat": 4}, **layout)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", [{"indent": 1, "ensure_ascii": False}, {"indent": 2}, {}])
@pytest.mark.parametrize(
    ("old", "new", "source"),
    [
        ("a = 1", 'a = "x"\nb = 2', ['a = "x"\n', "b = 2\n", 'plot("a")']),
        ('1\nplot("a")', "2", ["a = 2"]),
    ],
)
async def test_an_edit_of_a_cells_text_changes_only_that(call, work, layout, end, old, new, source):
    path = work / "a.ipynb"
    path.write_text(saved(CELLS, **layout) + "\n", "utf-8", newline=end)
    result = await call("edit_file", path="a.ipynb", old_str=old, new_str=new)
    assert result.text == "Edited a.ipynb in cell 2."
    cells = [CELLS[0], CELLS[1] | {"source": source}, *CELLS[2:]]
    assert path.read_bytes() == f"{saved(cells, **layout)}\n".replace("\n", end).encode()


async def test_text_that_only_the_json_has_is_edited_there(call, work):
    (work / "a.ipynb").write_text(saved(CELLS))
    await call("edit_file", path="a.ipynb", old_str='"markdown"', new_str='"raw"')
    assert "[Cell 1, raw]" in (await call("read_file", path="a.ipynb")).text


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("write_file", {"content": "[Cell 1, code]\na = 2"}, "no longer be a notebook"),
        ("edit_file", {"old_str": '"markdown"', "new_str": "raw"}, "no longer be a notebook"),
        ("edit_file", {"old_str": " = ", "new_str": "="}, "is in cells 2, 5."),
        ("edit_file", {"old_str": "Sales\n\n[Cell 2", "new_str": ""}, "within one cell"),
        ("edit_file", {"old_str": "last  = 5", "new_str": ""}, "only in white space"),
    ],
)
async def test_a_change_that_is_unclear_or_would_break_it_is_refused(
    call, work, tool, arguments, advice
):
    (work / "a.ipynb").write_text(saved(CELLS))
    result = await call(tool, path="a.ipynb", **arguments)
    assert result.is_error and advice in result.text
    assert (work / "a.ipynb").read_text() == saved(CELLS)


async def test_nan_a_pasted_image_and_an_error_without_a_traceback(call, work):
    outputs = [{"data": {"application/json": [float("nan")]}}, {"ename": "Stop", "evalue": "now"}]
    cells = [
        {"cell_type": "markdown", "source": f"![a](data:image/png;base64,{'iVBO' * 9000}) Fig. 1"},
        {"cell_type": "code", "source": "go()", "outputs": outputs},
    ]
    (work / "a.ipynb").write_text(saved(cells))
    text = (await call("read_file", path="a.ipynb")).text
    assert "base64,[not shown]) Fig. 1\n" in text and text.endswith("[Output]\nStop: now\n")
