"""Text that an argument names: `@FILE`, or `-` for standard input."""

import io

from tickwork.runtime.batch.text_input import label, opened, redecoded
from tickwork.runtime.cli.terminal import note
from tickwork.runtime.errors import UsageError

MAX_TEXT = 64 << 20  # The most characters that an argument may name.


def warn(text: str) -> None:
    note(f"warning: {text}", fg="yellow")


def read(name: str) -> str:
    with opened(name, warn) as file:
        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(newline="")
        text = file.read(MAX_TEXT + 1)
    if len(text) > MAX_TEXT:
        raise UsageError(
            f"{label(name)} is larger than {MAX_TEXT >> 20} MiB. Let the agent read it as a file."
        )
    text = redecoded(text, name, warn)
    # Among other line ends a lone CR is content, as in a diff of a progress bar's output.
    return text.lstrip("\ufeff").replace("\r\n" if "\n" in text else "\r", "\n")


def text_of(value: str) -> str:
    """Return an argument's text. `@FILE` is read, `-` is standard input, and `@@` is one `@`."""
    if value.startswith("@@"):
        return value[1:]
    if value != "-" and not value.startswith("@"):
        return value
    try:
        return read(value.removeprefix("@")).rstrip("\n")
    except UsageError as error:
        advice = ". For text that starts with @, write @@." if " " in value else ""
        raise UsageError(f"{error}{advice}") from None
