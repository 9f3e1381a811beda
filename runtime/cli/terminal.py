"""The two output streams. Whatever goes to either stays text, and cannot drive a terminal."""

import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NewType

import click

# Text whose only escape sequences are the colours that Tickwork gave it.
Styled = NewType("Styled", str)

# This matches direction overrides, lone surrogates, and control characters other than tabs and
# line ends.
_UNSAFE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]|\r(?!\n)")
ROOM_FOR_TEXT = 36  # A table gives up spare columns until its last one is this wide.


def prepare_streams() -> None:
    """Write UTF-8 to files and pipes in any locale, and let no character make a write fail."""
    for name in ("stdin", "stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115
        elif name != "stdin" and isinstance(stream, io.TextIOWrapper):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


class Aside(io.TextIOBase):
    """Stands in for `sys.stdout` during a run, so that a tool's `print` cannot spoil the result."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.result = sys.stdout
        self._show = show
        self._begun = ""

    def write(self, text: str) -> int:
        whole, newline, self._begun = (self._begun + text).rpartition("\n")
        if newline:
            self._show(whole)
        return len(text)

    def fileno(self) -> int:
        return sys.stderr.fileno()


def safe(text: str) -> str:
    """Return the text with its control characters spelt out, such as `\\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def visible(text: str) -> str:
    """Spell out every character that cannot be seen, in a text that a person is to approve."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def line(text: str, width: int = 200) -> str:
    """Return the start of a text on one line, with its control characters spelt out."""
    flat = safe(" ".join(text[: 8 * width].split()))
    return flat if len(flat) <= width else flat[: width - 1] + "…"


def out(text: str = "", **style: Any) -> None:
    """Write a line of the result. `style` is as for `click.style`, and shows only on a terminal."""
    click.echo(styled(text, **style), getattr(sys.stdout, "result", None))


def note(text: str = "", **style: Any) -> None:
    """Write a line to standard error."""
    write([styled(text, **style)])


def write(lines: Sequence[Styled]) -> None:
    """Write to standard error. If that has been closed, discard the output and go on."""
    try:
        click.echo("".join(f"{text}\n" for text in lines), err=True, nl=False)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def styled(text: str = "", **style: Any) -> Styled:
    if not style or os.environ.get("NO_COLOR"):
        return Styled(safe(text))
    return Styled(click.style(safe(text), **style))


def echo(prompt: str, text: str) -> Styled:
    """Return what a person typed, as it stays on the screen."""
    return styled(prompt + text.replace("\n", "\n  "), bold=True)


def joined(*parts: Styled) -> Styled:
    return Styled("".join(parts))


def out_json(value: object) -> None:
    """Write one line of JSON, which holds every character exactly."""
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    out(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    right: Sequence[str] = (),
    spare: Sequence[str] = (),
) -> None:
    """Write a table in aligned columns.

    To fit a terminal, leave out `spare` columns in their order, and then cut the last column.
    """
    cells = [[safe(re.sub(r"\s", " ", cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty():
        from shutil import get_terminal_size

        from rich.cells import set_cell_size

        room = get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1])
        for name in spare:
            if room < min(widths[-1], ROOM_FOR_TEXT):
                index = cells[0].index(name)
                room += widths.pop(index) + 2
                for row in cells:
                    del row[index]
        for row in cells:
            if _width(row[-1]) > max(room, 20):
                row[-1] = set_cell_size(row[-1], max(room, 20) - 1) + "…"
    for row in cells:
        padded = []
        for name, cell, width in zip(cells[0], row, widths, strict=True):
            gap = " " * (width - _width(cell))
            padded.append(gap + cell if name in right else cell + gap)
        style = {"bold": True} if row is cells[0] else {}
        out("  ".join(padded).rstrip(), **style)
