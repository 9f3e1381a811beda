"""The history that a run starts with, whose user messages pass its `on_message` hook first."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.entries import Entry
from tickwork.components.fold import restore
from tickwork.runtime.core.screening import allowed_text, message_hook
from tickwork.runtime.errors import UsageError
from tickwork.runtime.loading.programs import Program
from tickwork.runtime.threads import in_thread
from tickwork.runtime.views.chat_messages import read_history

Messages = Sequence[Mapping[str, Any]]

LEFT_OUT = "[A file was left out here, because it cannot be read.]"


class ContinuedHistory(list[Mapping[str, Any]]):
    """The history of a run that goes on with a client's conversation.

    It begins with messages that an earlier run has `heard`, which the hook has seen already.
    """

    def __init__(self, heard: Messages, unheard: Messages, system_message: str) -> None:
        super().__init__([*heard, *unheard])
        self.heard = heard
        self.system_message = system_message
        # These summaries stand for the first `summarised` entries.
        self.summaries: list[Entry] = []
        self.summarised = 0

    def keep_summaries_of(self, events: Sequence[ev.Event]) -> None:
        """Reuse what the earlier run wrote to make its own history fit for its first model call.

        Otherwise each run of a long conversation would pay to summarise all of it again.
        """
        calls = (index for index, event in enumerate(events) if isinstance(event, ev.ModelCalled))
        # A run that made no model call passes on only the summaries that it was given.
        spawn = next(event.seq for event in events if isinstance(event, ev.AgentSpawned))
        root = restore(events[0].run, events[: next(calls, spawn)]).root
        entries = root.window.conversation.entries
        if any(entry.note == "summary" for entry in entries):
            count = len(root.origin.history)
            kept = (entry.id for entry in entries if entry.id <= count)
            self.summarised = min(kept, default=count + 1) - 1
            self.summaries = [entry for entry in entries if entry.note in ("summary", "person")]


async def screened(
    messages: Messages, program: Program, context: Mapping[str, Any]
) -> tuple[Entry, ...]:
    """Return a history's entries. A message that the hook refuses is left out, with its reply."""
    entries = await in_thread(read_history, messages)  # It may have files to parse.
    file = message_hook(program.plan.blueprint)
    heard = messages.heard if isinstance(messages, ContinuedHistory) else ()
    if not (file and entries) or (heard and len(heard) == len(messages)):
        return entries
    kept = list(await in_thread(read_history, heard))
    refused = False
    for entry in entries[len(kept) :]:
        if entry.kind == "user" and entry.note is None:
            call_id = f"{context['run']}:history:{entry.id}"
            try:
                text = await allowed_text(
                    program, file, {**context, "call_id": call_id}, entry.text
                )
            except UsageError as error:
                raise UsageError(f"history: {error}") from error
            refused = text is None
            if text is not None:
                kept.append(entry.reworded(text))
        elif entry.kind == "user" or not refused:
            kept.append(entry)
    return tuple(replace(entry, id=id) for id, entry in enumerate(kept, 1))
