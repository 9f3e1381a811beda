"""The history that a run starts with, whose user messages pass its `on_message` hook first."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from tickwork.components import events as ev
from tickwork.components.entries import Entry
from tickwork.components.fold import restore
from tickwork.components.text import clean
from tickwork.runtime.errors import UsageError
from tickwork.runtime.loading.programs import Program
from tickwork.runtime.threads import call_function, in_thread
from tickwork.runtime.tools.base import explain
from tickwork.runtime.views.chat_messages import read_history
from tickwork.systems.flow import Halt
from tickwork.systems.stage_hooks import message_verdict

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


def hook_context(
    id: str, started: ev.RunStarted, task: str, inputs: Mapping[str, str], deps: Any
) -> dict[str, Any]:
    """Return what a hook is told of a run that is about to start."""
    workdir = started.launch.workdir
    return {
        "run": id,
        "agent": ev.ROOT,
        "task": task,
        "inputs": dict(inputs),
        "iteration": 0,
        "repeated": False,
        "metadata": MappingProxyType(started.metadata),
        "deps": deps,
        "workdir": Path(workdir) if workdir else None,
    }


async def screened(
    messages: Messages, program: Program, context: Mapping[str, Any]
) -> tuple[Entry, ...]:
    """Return a history's entries. A message that the hook refuses is left out, with its reply."""
    entries = await in_thread(read_history, messages)  # It may have files to parse.
    file = program.plan.blueprint.opening_hook
    heard = messages.heard if isinstance(messages, ContinuedHistory) else ()
    if not (file and entries) or (heard and len(heard) == len(messages)):
        return entries
    kept = list(await in_thread(read_history, heard))
    refused = False
    for entry in entries[len(kept) :]:
        if entry.kind == "user" and entry.note is None:
            text = await _allowed_text(program, file, context, entry)
            refused = text is None
            if text is not None:
                kept.append(entry.reworded(text))
        elif entry.kind == "user" or not refused:
            kept.append(entry)
    return tuple(replace(entry, id=id) for id, entry in enumerate(kept, 1))


async def _allowed_text(
    program: Program, file: str, context: Mapping[str, Any], entry: Entry
) -> str | None:
    """Return a message as the hook leaves it, or None if the hook answers or cancels it."""
    blueprint = program.plan.blueprint
    stage = blueprint.entry
    given = SimpleNamespace(
        **context,
        stage=stage,
        regions=dict.fromkeys(blueprint.layout(stage), ""),
        text=entry.text,
        call_id=f"{context['run']}:history:{entry.id}",
    )
    try:
        async with asyncio.timeout(blueprint.stages[stage].tool_timeout_secs):
            value = await call_function(program.function(file, "on_message"), given)
        returned = msgspec.json.encode(value, enc_hook=to_jsonable_python).decode()
        text, answered = message_verdict(returned, file, entry.text)
    except Halt as halt:
        if halt.status == "cancelled":
            return None
        raise UsageError(f"history: {halt}") from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"history: on_message in {file} failed: {explain(error)}") from error
    return None if answered else clean(text)
