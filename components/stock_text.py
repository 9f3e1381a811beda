"""Text that Tickwork itself puts before a model, from more than one layer."""

# These messages are sent in a chat client's name. The `on_message` hook is not shown them.
CONTINUE = "Continue your last reply from exactly where it ends, without repeating any of it."
GO_ON = (
    "An error interrupted your work on my last message. The tool calls above were made, so do not "
    "repeat them. Do what remains, and then give your whole reply."
)
STOCK_MESSAGES = (CONTINUE, GO_ON)


def page_of_lines(
    text: str, first: int, last: int, total: str, *, more: bool, how: str = ""
) -> str:
    """Return these lines of a file with their note. `how` names the tool that reads on."""
    advice = f" Continue with {how}offset={last + 1}." if more else ""
    gap = "" if text.endswith("\n") else "\n"
    return f"{text}{gap}[Showing lines {first}-{last} of {total}.{advice}]"


def page_of_entry(page: str, handle: str, offset: int, length: int) -> str:
    """Return a part of the entry with this handle and length, after its note."""
    end = min(offset + len(page), length)
    rest = f"go on with offset={end}" if end < length else "this is the end"
    return f"[{handle}: characters {offset} to {end} of {length}; {rest}]\n{page}"
