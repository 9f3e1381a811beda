"""The outcomes of a run's jobs and hooks, rebuilt from the events that they caused."""

from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.agent import Agent
from tickwork.components.inference import ProviderError, Reply
from tickwork.components.jobs import TURN, Hooked, Outcome, ScriptStep
from tickwork.components.tools import ToolOutput

Hook = Callable[[Any], Any]


def outcome_of(
    event: ev.Event, agent: Agent, tick: Sequence[ev.Event]
) -> tuple[str | int, Outcome] | None:
    """Return the key and outcome of the job that may have caused an event.

    The event must not have been applied to `agent` yet.
    """
    match event:
        case ev.ModelReplied(entry=entry):
            reply = Reply(entry.text, entry.calls, entry.reasoning, event.usage, event.stop)
            verdict = event.verdict
            return TURN, Hooked(reply, verdict, tokens=event.withheld) if verdict else reply
        case ev.ModelFailed():
            error = ProviderError(event.message, event.kind, limit=event.window)  # type: ignore[arg-type]
            call = agent.cursor.call
            if call and event.factor:
                sent = round(event.factor * call.estimate)
                error.sent = sent if sent / call.estimate == event.factor else None
            return TURN, error
        case ev.JobFinished(output=output, usage=usage) if usage:
            stop: Any = "length" if output.cut_off else "end"
            if output.is_error:
                stop = "refusal"
            return event.key, Reply(output.text, usage=usage, stop=stop)
        case ev.JobFinished():
            return event.key, event.output
        case ev.SharedRead():
            return event.key, _with_all_entries(event, agent)
        case ev.CallWaiting():
            return event.index, ToolOutput("", waits=event.waiting)
        case ev.ToolAsked():
            return event.index, ToolOutput("", asks=event.request)
        case ev.ToolFinished(entry=entry) if event.code != "abandoned":
            content = _written(event, tick) if event.wrote else None
            output = ToolOutput(entry.text, entry.is_error, entry.file, content, entry.taint)
            output = replace(output, files=entry.files, versions=event.versions)
            return event.index, replace(output, is_data=event.is_data)
        case ev.ScriptStepped() if agent.cursor.round.script:
            calls = tuple(made.call for made in event.calls)
            step = ScriptStep(event.taken, calls, event.ending)
            return agent.cursor.round.script.started.index, step
    return None


def _with_all_entries(read: ev.SharedRead, agent: Agent) -> ev.SharedRead:
    """Return a read with the entries that it left out, since an earlier event had their text."""
    whole = []
    for news in read.news:
        given = {entry.version: entry for entry in news.entries}
        kept = ChainMap(given, agent.run.shared.get(news.region, {}))
        entries = tuple(kept[version] for version in (*news.shown, *news.known))
        whole.append(replace(news, entries=entries))
    return ev.SharedRead(read.key, tuple(whole))


def _written(finished: ev.ToolFinished, tick: Sequence[ev.Event]) -> str:
    """Return a written file's new text. The journal has it only if file tracking kept it."""
    for event in tick:
        if (
            isinstance(event, ev.Archived | ev.EntryAdded)
            and (event.agent, event.entry.file) == (finished.agent, finished.entry.file)
            and event.entry.kind == "text"
        ):
            return event.entry.text
    return "[The recording does not hold this file's text, since no region kept it.]" * 4


def _next_value(values: deque[Any], default: object, context: object) -> Any:
    value = values.popleft()
    return default if value is None else value


def _contents(agent: Agent, region: str) -> tuple[int, ...]:
    return agent.window.next_id, *(entry.id for entry in agent.window[region].entries)


class RecordedHooks:
    """Stand-ins for the hooks of custom regions, which say what the real ones said."""

    def __init__(self) -> None:
        self._returned: defaultdict[tuple[str, str, str], deque[Any]] = defaultdict(deque)
        self._renders: dict[tuple[str, str, tuple[int, ...]], deque[ev.RegionRendered]] = {}

    def add(self, event: ev.Event, agent: Agent) -> None:
        if isinstance(event, ev.HookReturned):
            self._returned[agent.id, event.region, event.point].append(event.value)
        elif isinstance(event, ev.RegionRendered):
            # A render is recorded only if it changed. The region's contents tell which call it was.
            key = (agent.id, event.region, _contents(agent, event.region))
            self._renders.setdefault(key, deque()).append(event)

    def get(self, agent: Agent, region: str, point: str) -> Hook | None:
        if point != "render":
            values = self._returned.get((agent.id, region, point))
            default = () if point == "on_overflow" else None
            return partial(_next_value, values, default) if values else None
        changes = self._renders.get((agent.id, region, _contents(agent, region)))
        event = changes.popleft() if changes else agent.window[region].rendered
        if event is None:
            return None
        messages = [{"role": entry.kind, "content": entry.text} for entry in event.messages]
        return lambda _: {"system": event.text, "messages": messages}
