"""Progress on standard error. A terminal gets a transcript and a live view, and a pipe lines."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING

from tickwork.components import events as ev
from tickwork.runtime.cli import formatting
from tickwork.runtime.cli.live.tree import Tree, milestone
from tickwork.runtime.cli.terminal import Aside, Styled, note, styled, write

if TYPE_CHECKING:
    from tickwork.runtime.cli.live.keyboard import Keyboard
    from tickwork.runtime.cli.live.screen import Screen
    from tickwork.runtime.cli.live.scrollback import Scrollback

# The live view is redrawn after this many seconds.
FRAME = 0.125
_STATUS_EVENTS = (ev.StatusChanged, ev.QuestionAsked, ev.QuestionAnswered, ev.AgentEnded)


class Progress:
    """Shows the progress of one run or, if it is given a `title`, of a batch.

    Without a terminal it shows nothing for a batch, which prints its own lines.
    """

    def __init__(self, quiet: bool, title: Callable[[], str] | None = None) -> None:
        # This event is set whenever the run's status or its open questions may have changed.
        self.news = asyncio.Event()
        # While a keyboard is open, the live view is drawn above its prompt.
        self.keyboard: Keyboard | None = None
        self.scrollback: Scrollback | None = None
        self._title = title
        self._since = time.time()
        self._trees: dict[str, Tree] = {}
        self._status: ev.Status = "running"
        self._seq = 0
        self._advanced = asyncio.Event()
        # The latest reply that is on the screen.
        self._said = ""
        self._held = False
        self._screen: Screen | None = None
        if not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            from tickwork.runtime.cli.live import screen

            self._screen = screen.Screen()
            if not title:
                from tickwork.runtime.cli.live import scrollback

                self.scrollback = scrollback.Scrollback(self._screen.width, self._note_shown)
        self.prints_lines = not (quiet or self._screen)

    @asynccontextmanager
    async def following(self, events: AsyncGenerator[ev.Event, None]) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._read(events)), asyncio.create_task(self._draw())]
        for task in tasks:
            task.add_done_callback(_report_failure)
        try:
            with redirect_stdout(Aside(self.say)):
                await asyncio.sleep(0)  # Let the reading task subscribe first.
                yield
        finally:
            for task in tasks:
                task.cancel()
            if self.scrollback:
                self.scrollback.close()
                self.show([])
            if self._screen:
                with suppress(OSError):  # The terminal may have hung up.
                    self._screen.close()
            await asyncio.gather(*tasks, return_exceptions=True)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Take the live view off the screen and hold the scrollback, for a question or a result."""
        held = self._held
        self._held = True
        try:
            with suppress(OSError):
                if self.keyboard:
                    self.keyboard.clear()
                if self._screen:
                    self._screen.clear()
            yield
        finally:
            self._held = held

    def show(self, lines: Sequence[Styled]) -> None:
        """Write these lines, after those that the scrollback has ready."""
        ready = self.scrollback.take() if self.scrollback and not self._held else []
        if ready or lines:
            with self.aside():
                write([*ready, *lines])

    def say(self, text: str) -> None:
        """Show a line of text. Any thread may call this."""
        if self.keyboard:
            self.keyboard.loop.call_soon_threadsafe(self.show, [styled(text)])
        else:
            with self.aside():
                note(text)

    def _note_shown(self, text: str) -> None:
        self._said = text

    def has_shown(self, text: str) -> bool:
        return text.strip() == self._said.strip()

    def show_reply(self, text: str) -> None:
        """Show the agent's words, unless they are the last that were shown."""
        if text.strip() and not self.has_shown(text):
            self._said = text
            if self.scrollback:
                self.scrollback.say(text)
            self.show([] if self.scrollback else [styled(f"\n{text.strip()}")])

    async def reach(self, status: ev.Status) -> None:
        """Wait until the events up to this status are shown, or until no more events come."""
        await self._until(lambda: self._status == status)

    async def catch_up(self, seq: int) -> None:
        """Wait until the run's events up to this number are shown."""
        if not self._title:
            await self._until(lambda: self._seq >= seq)

    async def _until(self, reached: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            while not reached():
                self._advanced.clear()
                await asyncio.wait_for(self._advanced.wait(), 1)

    async def _read(self, events: AsyncGenerator[ev.Event, None]) -> None:
        lines = self.prints_lines and not self._title
        async with aclosing(events):
            async for event in events:
                if lines or self._screen:
                    self._track(event, lines)
                if isinstance(event, _STATUS_EVENTS):
                    self.news.set()
                    if isinstance(event, ev.StatusChanged):
                        self._status = event.status
                elif isinstance(event, ev.MessageDelivered) and event.agent == ev.ROOT:
                    self._said = ""
                if event.seq:
                    self._seq = event.seq
                    self._advanced.set()

    def _track(self, event: ev.Event, lines: bool) -> None:
        tree = self._trees.get(event.run) or self._trees.setdefault(event.run, Tree())
        node = tree.apply(event)
        if self._title:
            tree.root.name = "row " + event.run.rpartition(":")[2]
            if isinstance(event, ev.StatusChanged) and event.status != "running":
                del self._trees[event.run]
        elif event.seq and event.at < self._since:
            if self.scrollback:
                self.scrollback.skip(event, node)
        elif self.scrollback:
            self.scrollback.apply(event, node)
        elif lines:
            text = milestone(event, node)
            if text and self.keyboard:
                self.show([styled(text)])
            elif text:
                note(text)

    async def _draw(self) -> None:
        screen = self._screen
        while screen:
            await asyncio.sleep(FRAME)
            if self._held or not (self._title or self._trees):
                continue
            self.show([])
            roots = [tree.root for tree in self._trees.values()]
            if self._title:
                picture = screen.picture(self._title(), roots)
            else:
                title = (
                    f"run {next(iter(self._trees))}: {formatting.spending(roots[0].spending.total)}"
                )
                if roots[0].active:
                    picture = [styled(), *screen.picture(title, roots)]
                else:
                    draft = self._draft(next(iter(self._trees)))
                    picture = screen.status(roots[0], draft, self._status == "running")
            if self.keyboard:
                self.keyboard.draw(picture)
            else:
                screen.draw(picture)

    def _draft(self, run: str) -> list[Styled]:
        if not self.scrollback:
            return []
        return self.scrollback.running_command(run) or self.scrollback.draft()


def _report_failure(task: asyncio.Task[None]) -> None:
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, OSError):
        note(f"warning: progress is no longer shown, because of {error!r}", fg="yellow")
