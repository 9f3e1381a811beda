"""Noticing that a model has fetched a result again, after that result had left its window."""

import re
import zlib

from tickwork.components.context_window import ContextWindow
from tickwork.components.entries import SMALL_RESULT, Entry, ToolCall

MAX_REMEMBERED = 2000  # An agent remembers this many of its latest calls.
# This matches the arguments of a `recall` that reads an entry from its start, without their spaces.
_FIRST_PAGE = re.compile(r'\{(?:"offset":0,)?"handle":"[hH]?(\d{1,18})"(?:,"offset":0)?\}')


def note_fetch(window: ContextWindow, call: ToolCall, result: Entry) -> None:
    """Remember the call of a new result, and mark the result as needed if it had left too soon."""
    if result.tokens <= SMALL_RESULT or result.is_error:
        return
    arguments = call.arguments.replace(" ", "")
    # Not `hash`, which differs between processes: this state may be stored.
    fingerprint = zlib.crc32(f"{call.name}{arguments}".encode(errors="surrogatepass"))
    earlier = window.fetches.pop(fingerprint, None)
    window.fetches[fingerprint] = result.id
    if len(window.fetches) > MAX_REMEMBERED:
        del window.fetches[next(iter(window.fetches))]
    if earlier is None and call.name == "recall":
        first_page = _FIRST_PAGE.fullmatch(arguments)
        earlier = int(first_page[1]) if first_page else None
    if earlier is None:
        return
    if earlier in window.needed or _has_left(window, earlier):
        window.needed = window.needed - {earlier} | {result.id}


def _has_left(window: ContextWindow, id: int) -> bool:
    for region in window.regions.values():
        for entry in region.latest((id,)):
            if entry.note not in ("stub", "snipped", "routed"):
                return False
    return True
