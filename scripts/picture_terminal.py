"""Picture a real session of `tickwork run` on a pseudo-terminal, as docs/images/terminal.svg.

The model is a script on loopback. Everything else is real: the file is edited and the test is run.
Run it with the development environment's Python.
"""

import os
import subprocess
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

import tomli_w

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.model_server import Answer, ModelServer, call, script  # noqa: E402
from support.terminal import Terminal  # noqa: E402

TASK = "The cart's total ignores the discount."
FILES = {
    "agent.toml": '[agent]\nname = "pair"\n[stages.work]\nmode = "chat"\n'
    'available_tools = ["grep", "read_file", "edit_file", "shell"]\n',
    "cart.py": "def total(prices, discount=0):\n"
    '    """The price to pay, after a discount in percent."""\n    return sum(prices)\n',
    "test_cart.py": "import unittest\nfrom cart import total\n\n"
    "class Cart(unittest.TestCase):\n    def test_discount(self):\n"
    "        self.assertEqual(total([30, 20], 10), 45)\n",
}
MENDED = "round(sum(prices) * (100 - discount) / 100, 2)"
MODEL = script(
    Answer(
        "I'll find where the total is worked out.",
        [("grep", {"pattern": "discount"}), ("read_file", {"path": "cart.py"})],
    ),
    call("edit_file", path="cart.py", old_str="sum(prices)", new_str=MENDED),
    call("shell", command="python3 -m unittest -q"),
    "`total` took a discount and never used it.\n\n"
    "- It now applies the discount and **rounds to cents**.\n- The test passes.",
)
COLOURS = {"red": "#ff7b72", "green": "#7ee787", "brown": "#e3b341", "cyan": "#79c0ff"}
# pixels
CELL = 8.4
ROW = 18
MARGIN = 16


def session(folder: Path) -> list:
    def start(*args, **options):
        return subprocess.Popen([sys.executable, "-m", "tickwork", *args], cwd=folder, **options)

    for name, text in FILES.items():
        (folder / name).write_text(text)
    os.environ["TICKWORK_HOME"] = str(folder / "home")
    with ModelServer(MODEL) as server:
        lab = server.provider(prices={"input": 3.0, "output": 15.0})
        (folder / "home").mkdir()
        config = {"default_model": "lab/m", "providers": {"lab": lab}}
        (folder / "home/config.toml").write_text(tomli_w.dumps(config))
        terminal = Terminal(start, ["run", "."])
        with terminal.process:
            try:
                terminal.see("Type a message")
                terminal.type(f"{TASK}\r")
                terminal.see(r"always edit_file.*\n>$")
                terminal.type("y\r")
                terminal.see(r"always shell.*\n>$")
                terminal.type("c\r")
                terminal.see(r"(?s)Edited 1 file.*window.*Type a message")
            finally:
                terminal.process.kill()
    return terminal.rows[1 : len(terminal.shown.split("\n"))]


def svg(rows: list) -> str:
    texts = []
    for y, row in enumerate(rows, 1):
        x = 0
        for (colour, bold), cells in groupby(row, lambda cell: (cell.fg, cell.bold)):
            text = "".join(cell.data for cell in cells)
            if text.strip():
                spaced = escape(text.rstrip()).replace(" ", "\N{NO-BREAK SPACE}")
                weight = ' font-weight="bold"' if bold else ""
                texts.append(
                    f'<text x="{MARGIN + x * CELL:.0f}" y="{MARGIN + y * ROW - 4}"{weight} '
                    f'fill="{COLOURS.get(colour, "#e6edf3")}">{spaced}</text>'
                )
            x += len(text)
    width = round(2 * MARGIN + 90 * CELL)
    height = 2 * MARGIN + len(rows) * ROW
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-size="14" '
        'font-family="Menlo, DejaVu Sans Mono, monospace">\n'
        '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>\n'
        + "\n".join(texts)
        + "\n</svg>\n"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        picture = svg(session(Path(scratch)))
    (ROOT / "docs/images/terminal.svg").write_text(picture, encoding="utf-8")
