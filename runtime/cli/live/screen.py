"""The live view on a terminal. Its cost depends on the lines shown, not on the agents."""

import time
from collections.abc import Collection, Iterator
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from tickwork.runtime.cli import formatting
from tickwork.runtime.cli.live.tree import Node
from tickwork.runtime.cli.terminal import Styled, joined, line, safe, styled

MAX_ROWS = 16
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


class Screen:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._started = time.monotonic()
        self._drawn = False
        # The time at which the run last stopped waiting and went to work.
        self._began = self._started

    def width(self) -> int:
        return self._console.width - 1

    def draw(self, picture: list[Styled]) -> None:
        if not self._live.is_started:
            self._live.start()
            # Rich hides the cursor, and Ctrl-Z or a kill would leave it hidden.
            self._console.show_cursor()
        self._live.update(Text.from_ansi("\n".join(picture), no_wrap=True), refresh=True)
        self._drawn = True

    def clear(self) -> None:
        """Leave the cursor where the view began, so that ordinary lines can be written there."""
        if self._drawn:
            self._live.update("", refresh=True)
            self._drawn = False

    def close(self) -> None:
        self.clear()
        self._live.stop()

    def picture(self, title: str, roots: Collection[Node]) -> list[Styled]:
        """Return the lines of a tree of the agents at work."""
        width, height = self._console.size
        # Leave room for an echoed ^C. If that wrapped, a line of the tree would stay behind.
        width -= 3
        room = max(min(height - 6, MAX_ROWS), 2)
        table = Table(
            Column("agent", no_wrap=True, width=max(width // 4, 8)),
            Column("stage", no_wrap=True, width=max(min(width // 8, 20), 5), style="cyan"),
            Column("doing", no_wrap=True, ratio=1),
            Column("window", no_wrap=True, width=6, justify="right"),
            Column("tokens", no_wrap=True, width=6, justify="right"),
            box=None,
            pad_edge=False,
            width=width,
            header_style="dim",
        )
        for name, node in rows(roots, room):
            if node is None:
                table.add_row(Text(name, "dim"))
                continue
            share = node.used / node.window if node.window else 0
            table.add_row(
                Text(name),
                Text(safe(node.stage)),
                Text(node.activity),
                Text(f"{share:.0%}" if node.window else "", "yellow" if share > 0.75 else ""),
                formatting.tokens(node.spending.total),
            )
        clock = formatting.duration(time.monotonic() - self._started)
        return self._lines(Group(Text(f"{safe(title)}, {clock}", "bold"), table))

    def status(self, node: Node, draft: list[Styled], running: bool) -> list[Styled]:
        """Return the end of the draft and a status line, for an agent that works alone."""
        width, height = self._console.size
        now = time.monotonic()
        if not running:
            self._began = now
        facts = [safe(node.stage), f"{formatting.tokens(node.spending.total)} tokens"]
        cost = node.spending.total.cost_usd
        if cost:
            facts.append(formatting.dollars(cost))
        if node.window:
            facts.append(f"window {node.used / node.window:.0%}")
        text = Text()
        if running:
            doing = line(node.activity or "working", max(width // 2, 10))
            text.append(f"{SPINNER[int(now * 8) % len(SPINNER)]} {doing} ", "cyan")
            facts.insert(0, formatting.duration(now - self._began))
        text.append(" · ".join(facts), "dim")
        text.truncate(width - 3, overflow="ellipsis")
        above = [styled(), *draft[-max(min(height - 8, MAX_ROWS), 1) :]] if draft else []
        return [*above, styled(), *self._lines(text)]

    def _lines(self, picture: RenderableType) -> list[Styled]:
        return ansi(self._console.render_lines(picture, pad=False))


def ansi(lines: list[list[Segment]]) -> list[Styled]:
    """Convert Rich's lines, without padding at their ends or any escape sequence but a style."""
    for segments in lines:
        while segments and not segments[-1].text.strip():
            segments.pop()
        if segments:
            segments[-1] = segments[-1]._replace(text=segments[-1].text.rstrip())
    return [joined(*map(_styled, segments)) for segments in lines]


def _styled(segment: Segment) -> Styled:
    text, style, _ = segment
    if not style:
        return styled(text)
    marks = {name: True for name in ("bold", "dim", "italic", "underline") if getattr(style, name)}
    number = style.color.number if style.color else None
    colour = None
    if number and number < 16:
        colour = COLOURS[number] if number < 8 else f"bright_{COLOURS[number - 8]}"
    return styled(text, fg=colour, strikethrough=style.strike or None, **marks)


def rows(
    nodes: Collection[Node], room: int, indent: str | None = None
) -> Iterator[tuple[str, Node | None]]:
    """Yield at most `room` rows, for these agents and as many of their descendants as fit.

    `indent` is None for the roots, which have no branch drawn before them.
    """

    def prefix(branch: str) -> str:
        return "" if indent is None else indent + branch

    shown = len(nodes) if len(nodes) <= room else room - 1
    spare = room - len(nodes)
    for index, node in enumerate(islice(nodes, shown), 1):
        last = index == len(nodes)
        yield prefix("└ " if last else "├ ") + node.name, node
        if spare > 0 and node.active:
            deeper = prefix("  " if last else "│ ")
            below = list(rows(node.active, spare, deeper))
            spare -= len(below)
            yield from below
    if shown < len(nodes):
        yield f"{prefix('└ ')}{len(nodes) - shown:,} more", None
