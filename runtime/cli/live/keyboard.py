"""Reading what a person types, with line editing, history and paste."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import has_completions, is_searching
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from tickwork.runtime import home
from tickwork.runtime.cli.live import mentions, slash
from tickwork.runtime.cli.terminal import Styled

# After this many seconds without a key, a question may take the place of an unfinished message.
PAUSE = 1.0
MENU_ROWS = 8


class _Completer(Completer):
    """Completes a command, or the path after an @."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        for name, about in slash.COMMANDS.items():
            if text and name.startswith(text):
                yield Completion(name, -len(text), display_meta=about)
        for mention, replaced, name in mentions.completions(text, self._folder):
            yield Completion(mention, -replaced, name)


class Keyboard:
    """A prompt at the bottom of the terminal, with the live view above it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.loop = asyncio.get_running_loop()
        # The message that the person has begun and not sent.
        self.draft = Document()
        self.pasted: list[str] = []  # These texts were pasted into the latest message or answer.
        self._input = create_input()
        self._output = create_output(sys.stderr)
        if isinstance(self._output, Vt100_Output):
            # Do not ask for the cursor's position, since a late answer would reach the shell.
            self._output.enable_cpr = False
        self._above: list[Styled] = []
        self._prompt = ""
        self._typed_at = 0.0
        self._message = False
        with create_app_session(self._input, self._output):
            self._session: PromptSession[str | None] = PromptSession(
                self._text,
                history=_history(),
                key_bindings=self._keys(),
                multiline=True,
                prompt_continuation="  ",
                erase_when_done=True,
                enable_suspend=True,
                completer=_Completer(folder),
                complete_while_typing=False,
                reserve_space_for_menu=MENU_ROWS,
            )
        # Short timeouts let a lone Esc be told quickly from the start of a key sequence.
        self._session.app.ttimeoutlen = 0.05
        self._session.app.timeoutlen = 0.2
        self._session.default_buffer.on_text_insert += self._on_typing

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Keep the terminal from echoing what is typed between two prompts."""
        with self._input.raw_mode():
            yield

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let another program use the terminal."""
        with self._input.cooked_mode():
            yield

    def draw(self, above: list[Styled]) -> None:
        if above != self._above:
            self._above = above
            self._session.app.invalidate()

    def clear(self) -> None:
        """Erase the prompt, which comes back below whatever is written next."""
        self._above = []
        app = self._session.app
        if app.is_running:
            app.renderer.erase()
            app.invalidate()

    async def message(self) -> str | None:
        """Read a message. Esc returns None and Ctrl-D raises `EOFError`; both keep the draft."""
        text = None
        if not self.draft.text:
            self.pasted = []
        try:
            text = await self._read("> ", self.draft, message=True)
            return text
        finally:
            self.draft = self._session.default_buffer.document if text is None else Document()

    def put_back(self, text: str) -> None:
        """Make a line that was refused the draft again, so that the person can mend it."""
        if text:
            self.draft = Document(text)

    def drop_typeahead(self) -> None:
        """Discard what was typed before a question appeared, since it is no answer to it."""
        clear_typeahead(self._input)
        if sys.platform != "win32":
            import termios

            with suppress(termios.error):
                termios.tcflush(sys.stdin, termios.TCIFLUSH)

    async def answer(self, prompt: str) -> str | None:
        self.hint("")
        return await self._read(prompt, Document(), message=False)

    def hint(self, text: str) -> None:
        self._session.placeholder = [("dim", text)]
        self._session.app.invalidate()

    def is_typing(self) -> bool:
        begun = self._message and bool(self._session.default_buffer.text)
        return begun and time.monotonic() - self._typed_at < PAUSE

    async def _read(self, prompt: str, begun: Document, *, message: bool) -> str | None:
        self._prompt = prompt
        self._message = message
        try:
            with create_app_session(self._input, self._output):
                return await self._session.prompt_async(
                    default=begun, handle_sigint=False, set_exception_handler=False
                )
        except OSError:  # The terminal has hung up.
            raise EOFError from None
        finally:
            self._message = False

    def _text(self) -> StyleAndTextTuples:
        above = to_formatted_text(ANSI("".join(f"{row}\n" for row in self._above)))
        return [*above, ("bold", self._prompt)]

    def _on_typing(self, _: object) -> None:
        self._typed_at = time.monotonic()

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("enter", filter=~is_searching)
        @keys.add("c-j", filter=~is_searching)
        def enter(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            if buffer.complete_state and buffer.complete_state.current_completion:
                buffer.complete_state = None
            elif buffer.document.text_before_cursor.endswith("\\") and not _pasting(event):
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            elif _pasting(event):
                buffer.insert_text("\n")
            else:
                if self._message and buffer.text.strip():
                    with suppress(OSError):
                        buffer.append_to_history()
                event.app.exit(result=buffer.text)

        @keys.add(Keys.BracketedPaste)
        def paste(event: KeyPressEvent) -> None:
            text = event.data.replace("\r\n", "\n").replace("\r", "\n")
            self.pasted.append(text)
            event.current_buffer.insert_text(text)

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("escape", filter=~is_searching)
        def escape(event: KeyPressEvent) -> None:
            # A terminal sends Alt with a key as Esc followed by that key.
            if len(event.app.key_processor.key_buffer) <= 1:
                event.app.exit(result=None)

        @keys.add("tab", filter=~is_searching & ~has_completions)
        def complete(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            found = list(buffer.completer.get_completions(buffer.document, CompleteEvent()))
            if len(found) == 1:
                buffer.apply_completion(found[0])
            else:
                buffer.start_completion(insert_common_part=True)

        @keys.add("escape", filter=has_completions)
        def close_menu(event: KeyPressEvent) -> None:
            event.current_buffer.cancel_completion()

        @keys.add("c-c", filter=~is_searching)
        def control_c(event: KeyPressEvent) -> None:
            if event.current_buffer.text:
                event.current_buffer.reset()
            else:
                signal.raise_signal(signal.SIGINT)

        return keys


def _pasting(event: KeyPressEvent) -> bool:
    """Whether more keys came with this one, as in a paste that the terminal does not mark."""
    return any(press.data for press in event.app.key_processor.input_queue)


def _history() -> History:
    path = home.home() / "history"
    try:
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)
