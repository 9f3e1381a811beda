"""One run's exchange with the person at the terminal."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from tickwork.blueprints.source import nearest
from tickwork.components.agent import RunState
from tickwork.components.events import AT_WORK, ROOT, Question
from tickwork.components.inference import ProviderError
from tickwork.runtime.cli.formatting import many
from tickwork.runtime.cli.live import mentions, slash
from tickwork.runtime.cli.live.diffs import Counts, coloured
from tickwork.runtime.cli.live.progress import Progress
from tickwork.runtime.cli.outcome import describe, is_done
from tickwork.runtime.cli.terminal import Styled, echo, joined, line, styled, visible
from tickwork.runtime.errors import Conflict, UsageError
from tickwork.runtime.results import Result
from tickwork.runtime.run import Run, state_of
from tickwork.runtime.threads import in_thread
from tickwork.runtime.tools.files.changes import FileChange, pending_change
from tickwork.runtime.world import World
from tickwork.systems.commands import NO, YES, read_answer
from tickwork.systems.stages.review import REVISE, takes_revision

if TYPE_CHECKING:
    from tickwork.runtime.cli.live.keyboard import Keyboard

WORKING = "Type to steer. Esc stops the reply, and Ctrl-C pauses the run."
WAITING = "Type a message, or /help. Ctrl-D leaves, and `tickwork resume` comes back."
# A second Esc within this many seconds confirms the first.
CONFIRM_WITHIN = 5
# At a checkpoint these words ask for no change, even if they are not among its options.
_VERDICTS = {*YES, *NO, "ok", "okay", "sure", "yep", "nope", "lgtm", "go ahead", "looks good"}
_APPROVALS = {
    "yes": "[y] yes",
    "always-command": "[c] always this command",
    "always": "[a] always {tool}",
    "no": "[n] no, or no: REASON",
}


class Dialogue:
    """Asks the person a run's questions and, with `chat`, sends the run their messages."""

    def __init__(self, run: Run, world: World, progress: Progress, chat: bool) -> None:
        self._world = world
        self._folder = Path()  # The paths after an @ begin here.
        self._run = run
        self._progress = progress
        self._chat = chat
        self._exit = ExitStack()
        self._escaped_at: float | None = None
        self._typing: asyncio.Task[str | None] | None = None

    async def hold(self) -> Result:
        """Return the run's result once it stops and does not wait for this person.

        Ctrl-D raises `EOFError`.
        """
        self._folder = Path((await state_of(self._run)).launch.workdir or ".")
        with self._exit:
            try:
                result = None
                while result is None:
                    result = await self._step()
                return result
            finally:
                await self._stop_typing()
                keyboard = self._progress.keyboard
                if keyboard:
                    self._progress.keyboard = None
                    if keyboard.draft.text.strip():
                        self._progress.show([styled(f"Not sent: {keyboard.draft.text}", dim=True)])

    @property
    def _keyboard(self) -> "Keyboard":
        """The keyboard, which takes over the terminal when it is first used."""
        if not self._progress.keyboard:
            from tickwork.runtime.cli.live.keyboard import Keyboard

            with self._progress.aside():
                self._progress.keyboard = Keyboard(self._folder)
            self._exit.enter_context(self._progress.keyboard.opened())
        return self._progress.keyboard

    async def _step(self) -> Result | None:
        """Deal with the next message, question or change. Return a result only at the end."""
        run = self._run
        progress = self._progress
        if self._typing and self._typing.done():
            typed = self._typing
            self._typing = None
            await self._deliver(typed.result())
        progress.news.clear()
        state = await state_of(run)
        if state.questions and not state.root.paused:
            # If the question came now, the rest of the person's message would become its answer.
            if self._typing and self._keyboard.is_typing():
                await asyncio.wait([self._typing], timeout=0.1)
            elif not (self._typing and self._typing.done()):
                await self._stop_typing()
                await self._ask(state, next(iter(state.questions.values()))[1])
            return None
        steering = self._chat and progress.scrollback and _in_foreground()
        typing = [self._listen(WORKING)] if steering or self._typing else []
        result = await _first(run.result(), progress.news.wait(), *typing)
        if not isinstance(result, Result):
            return None
        if result.status == "waiting" and any(one.kind != "tool" for one in result.questions):
            return None
        if result.status != "waiting" or not self._chat:
            return result
        state = await state_of(run)
        await progress.catch_up(state.seq)
        progress.news.clear()
        state = await state_of(run)
        if state.code in AT_WORK:  # The call's result comes from another process.
            await _first(progress.news.wait(), self._listen(WORKING))
        elif state.status == "waiting" and not state.questions:
            progress.show_reply(state.root.output if is_done(state) else state.root.said)
            if progress.scrollback:
                progress.scrollback.sum_up()
                progress.show([])
            await _first(progress.news.wait(), self._listen(WAITING))
        return None

    def _listen(self, hint: str) -> Awaitable[object]:
        """Wait for a message. The prompt stays when the wait is cancelled."""
        self._keyboard.hint(hint)
        self._typing = self._typing or asyncio.create_task(self._keyboard.message())
        return asyncio.wait([self._typing])

    async def _stop_typing(self) -> None:
        typing = self._typing
        if typing:
            self._typing = None
            typing.cancel()
            (text,) = await asyncio.gather(typing, return_exceptions=True)
            if isinstance(text, str) and text.strip():
                self._progress.show([styled(f"Not sent: {text}", dim=True)])

    async def _deliver(self, text: str | None) -> None:
        try:
            if text is None:
                await self._interrupt()
            elif text.strip():
                self._progress.show([styled(), echo("> ", text)])
                if not await self._obeyed(text):
                    message = await self._with_files(slash.as_text(text))
                    await self._run.send(message.text, message.files)
        except (UsageError, ProviderError) as error:
            self._keyboard.put_back(text or "")
            self._progress.show([styled(str(error), fg="red")])

    async def _obeyed(self, text: str) -> bool:
        """Carry out the line if it is a command, and return whether it was."""
        command = slash.parse(text) if self._chat else None
        if command:
            self._progress.show(await slash.obey(*command, self._world, self._run))
        return command is not None

    async def _with_files(self, text: str) -> mentions.Message:
        message = await in_thread(mentions.with_files, text, self._folder, self._keyboard.pasted)
        self._progress.show(message.receipt())
        return message

    async def _answer(self, question: Question, text: str, revisable: bool) -> None:
        """Answer with an option, or else with the person's own words and the files in them."""
        is_revision = revisable and _is_own_words(question, text)
        if is_revision or question.kind in ("text", "review"):
            message = await self._with_files(text)
            if message.files:
                raise UsageError("an answer cannot hold an image or a PDF. Send it as a message.")
            text = REVISE + message.text.removeprefix(REVISE) if is_revision else message.text
        await self._run.answer(question.id, text)

    async def _interrupt(self) -> None:
        """Interrupt the run. If that would cancel other agents, ask for a second Esc first."""
        working = sum(not child.ended for child in (await state_of(self._run)).root.children)
        before = self._escaped_at
        self._escaped_at = time.monotonic()
        if working and (before is None or self._escaped_at - before > CONFIRM_WITHIN):
            warning = f"Press Esc again to cancel {many(working, 'agent')} at work."
            self._progress.show([styled(warning, fg="yellow")])
        else:
            await self._run.interrupt()

    async def _ask(self, state: RunState, question: Question) -> None:
        run = self._run
        progress = self._progress
        prompt = _prompt(question)

        async def settled_elsewhere() -> bool:
            while question.id in (await state_of(run)).questions:
                await progress.news.wait()
                progress.news.clear()
            return True

        # This waits for the store's commit, so that other processes know the question too.
        await run.info()
        await progress.catch_up(state.seq)
        if question.agent == ROOT:
            progress.show_reply(state.root.cursor.reply.text)
        change = await in_thread(pending_change, question, state.launch.workdir)
        if progress.scrollback and change:
            progress.scrollback.previewed(question.agent)
        if question.document and question.kind != "edit" and progress.scrollback:
            progress.show_reply(question.document)
            question = replace(question, document=None)
        keyboard = self._keyboard
        keyboard.drop_typeahead()
        revisable = takes_revision(state, question)
        progress.show([styled(), *_question(question, change)])
        if revisable:
            progress.show([styled("Choose, or say what to change.", dim=True)])
        with progress.aside():
            while True:
                text = await _first(keyboard.answer(prompt), settled_elsewhere())
                if text is True:
                    return progress.show([styled("(settled elsewhere)", dim=True)])
                if not isinstance(text, str):  # The person pressed Esc.
                    if self._chat:
                        await self._deliver(None)
                    if question.id in (await state_of(run)).questions:
                        continue
                    return None
                progress.show([echo(prompt, text)])
                try:
                    if await self._obeyed(text):
                        continue
                    text = slash.as_text(text)
                    if question.kind == "edit" and text.strip().lower() == "e":
                        with keyboard.lent():
                            edited = await in_thread(click.edit, question.document, extension=".md")
                        text = str(edited or "")
                    return await self._answer(question, text, revisable)
                except Conflict as error:
                    return progress.show([styled(str(error))])
                except (UsageError, ProviderError, click.ClickException) as error:
                    problem = str(error).removeprefix(f"cannot answer {run.id}: ")
                    progress.show([styled(problem, fg="red")])


def _question(question: Question, change: FileChange | None) -> list[Styled]:
    if change:
        (asked,) = describe(replace(question, arguments=None))
        kind = ""
        if change.old is None:
            kind = " (new file)"
        elif not change.diff:
            kind = " (no change)"
        name = styled(f"  {visible(change.path)}{kind}", bold=True)
        lines = [styled(asked, fg="yellow"), joined(name, Counts.of(change.diff).shown())]
        lines += coloured(change.diff)
    else:
        lines = [
            styled(text) if text.startswith("  ") else styled(text, fg="yellow")
            for text in describe(question)
        ]
    if question.kind == "choice":
        for number, option in enumerate(question.options, 1):
            lines.append(styled(f"  {number}. {line(option, 400)}"))
    elif question.kind == "approval":
        offered = (text for option, text in _APPROVALS.items() if option in question.options)
        lines.append(styled("   ".join(offered).format(tool=question.tool), dim=True))
    return lines


def _is_own_words(question: Question, text: str) -> bool:
    """Whether a text is neither one of the question's options nor a slip in choosing one."""
    words = text.strip()
    if len(words) < 2 or words.isdecimal() or words.rstrip(".!").casefold() in _VERDICTS:
        return False
    if " " not in words and nearest(words.casefold(), map(str.casefold, question.options)):
        return False
    for candidate in (words, words.rstrip(".!")):
        with suppress(ValueError):
            read_answer(question, candidate)
            return False
    return True


def _prompt(question: Question) -> str:
    if question.kind == "edit":
        return "e opens your editor, Enter keeps it, or type the new text > "
    hint = "y(es) or n(o) " if question.kind == "confirm" else ""
    return f"{hint}{'(Enter skips) ' if question.optional else ''}> "


def _in_foreground() -> bool:
    """Whether this process may take the terminal. A background job that tried would be stopped."""
    with suppress(OSError, AttributeError):
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return True


async def _first(*rivals: Awaitable[object]) -> object:
    """Return the result of whichever finishes first, and cancel the others."""
    tasks = [asyncio.ensure_future(rival) for rival in rivals]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
