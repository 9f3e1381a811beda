"""What was said in one turn, as the events that a `Turn` and the protocols give to a client."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from tickwork.components import events as ev
from tickwork.components.entries import ToolCall
from tickwork.runtime.views import said

# A user interface needs these events of other agents too.
_SHARED = (
    ev.QuestionAsked,
    ev.QuestionAnswered,
    ev.CallWaiting,
    ev.AgentSpawned,
    ev.AgentContinued,
    ev.AgentEnded,
    ev.StatusChanged,
)


class TurnView:
    """Picks one turn's events out of its run's, and adds those that a user interface would lack.

    Without a turn's id, it follows the agent from the first event that it is given.
    """

    def __init__(self, agent: str, turn: str = "") -> None:
        self._agent = agent
        self._turn = turn
        self._begun = not turn
        self._reader = said.Reader()

    def events_for(self, event: ev.Event) -> Iterator[ev.Event]:
        """Yield what a client is given for the run's next event."""
        if isinstance(event, ev.MessageDelivered | ev.MessageAnswered | ev.TurnEnded):
            self._begun = self._begun or self._is_ours(event.turn)
        if event.agent != self._agent:
            if self._begun and isinstance(event, _SHARED):
                yield event
            return
        items = list(self._reader.read(event))
        if not self._begun:
            return
        for item in items:
            text = self._unstreamed_text(item)
            if text:
                yield _beside(event, ev.TextDelta(text))
        if not isinstance(event, ev.TurnEnded) or self._is_ours(event.turn):
            yield event
        if isinstance(event, ev.ModelReplied):
            for call in event.entry.calls:
                yield _beside(event, _tool_called(call))
        elif isinstance(event, ev.ScriptStepped):
            for made in event.calls:
                yield _beside(event, _tool_called(made.call, in_script=True))

    def _is_ours(self, turn: str) -> bool:
        return self._turn in ("", turn)

    def _unstreamed_text(self, item: said.Item) -> str:
        match item:
            case said.ModelReply():
                return item.unstreamed
            case said.FunctionReply():
                return item.text
            case said.HookReply() if self._is_ours(item.turn):
                return item.text
        return ""


def _tool_called(call: ToolCall, *, in_script: bool = False) -> ev.ToolCalled:
    arguments = {}
    with suppress(msgspec.MsgspecError, RecursionError):
        arguments = msgspec.json.decode(call.arguments)
    return ev.ToolCalled(call.id, call.name, arguments, in_script)


def _beside(stored: ev.Event, added: ev.Event) -> ev.Event:
    """Give an added event the run, the agent and the time of a stored one."""
    added.run = stored.run
    added.agent = stored.agent
    added.at = stored.at
    return added
