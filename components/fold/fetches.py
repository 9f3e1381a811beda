"""Noticing that a model has fetched a result again, after that result had left its window."""

import json
import zlib
from typing import Any

from tickwork.blueprints.regions import CONVERSATION
from tickwork.components.context_window import ContextWindow
from tickwork.components.entries import SMALL_RESULT, Entry, ToolCall, id_in

MAX_REMEMBERED = 4000  # An agent remembers this many checksums, two for each of its latest results.


def watch_fetches(window: ContextWindow) -> None:
    """Begin to remember results, since some entries are about to leave for the first time.

    Until then nothing can be fetched again, so an agent that loses nothing is spared the work.
    """
    window.fetches = {}
    # The conversation may have only a pointer to a result that a region owns.
    regions = (region for region in window.regions.values() if region.name != CONVERSATION)
    owned = {entry.id: entry for region in regions for entry in region.entries}
    calls: dict[str, ToolCall] = {}
    for entry in window.conversation.entries:
        if entry.calls:
            calls = {call.id: call for call in entry.calls}
        elif entry.call_id in calls:
            note_fetch(window, calls[entry.call_id], owned.get(entry.id, entry))


def note_fetch(window: ContextWindow, call: ToolCall, result: Entry) -> None:
    """Remember a new result, and mark it as needed if an earlier one like it left too soon.

    Two results are alike if their calls ask for the same thing, or if their contents are the same.
    """
    fetches = window.fetches
    if fetches is None or result.tokens <= SMALL_RESULT or result.is_error:
        return
    arguments = _plain_arguments(call, result)
    asked = call.name + json.dumps(arguments, sort_keys=True)
    content = result.text + "".join(file.digest for file in result.files)
    earlier = {_remember(fetches, asked, result), _remember(fetches, content, result)} - {0}
    if not earlier and call.name == "recall" and arguments.keys() == {"handle"}:
        id = id_in(str(arguments["handle"]))
        earlier = set() if id is None else {id}
    if earlier and (earlier & window.needed or all(_has_left(window, id) for id in earlier)):
        window.needed = window.needed - earlier | {result.id}


def _plain_arguments(call: ToolCall, result: Entry) -> dict[str, Any]:
    """Return a call's arguments without the empty ones, and with one spelling of a file's path."""
    try:
        arguments = {key: value for key, value in json.loads(call.arguments).items() if value}
    except (ValueError, RecursionError):
        return {"unread": call.arguments}
    if result.file and "path" in arguments:
        arguments["path"] = result.file.path
    return arguments


def _remember(fetches: dict[int, int], text: str, result: Entry) -> int:
    """File the result under this text, and return the id that was there before, or 0."""
    # Not `hash`, which differs between processes: this state may be stored.
    checksum = zlib.crc32(text.encode(errors="surrogatepass"))
    earlier = fetches.pop(checksum, 0)
    fetches[checksum] = result.id
    if len(fetches) > MAX_REMEMBERED:
        del fetches[next(iter(fetches))]
    return earlier


def _has_left(window: ContextWindow, id: int) -> bool:
    for region in window.regions.values():
        for entry in region.latest((id,)):
            # A result that has become small has lost its images or PDFs.
            if entry.note not in ("stub", "snipped", "routed") and entry.tokens > SMALL_RESULT:
                return False
    return True
