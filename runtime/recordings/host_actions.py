"""What a host's systems wrote and attached, done again in a replay at the same point of a tick."""

from collections.abc import Sequence
from contextlib import suppress

from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.components.tools import ToolError
from tickwork.runtime.core.stored_components import codecs_for
from tickwork.runtime.core.tick_loop import TickLoop

# A replay has only the built-in components. A host's own types do not affect any request.
CODECS = codecs_for(())
_KINDS = {kind.__name__: kind for kind in CODECS}

Action = ev.HostWrote | ev.ComponentSet


class HostActions:
    """The recorded actions that have not been repeated yet, each with the text that it wrote."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._due: list[tuple[Action, str]] = []

    def add(self, action: Action, tick: Sequence[ev.Event]) -> None:
        if isinstance(action, ev.HostWrote):
            wanted = (action.agent, action.position.next_id)
            text = ""
            for event in tick:
                if isinstance(event, ev.EntryAdded) and (event.agent, event.entry.id) == wanted:
                    text = event.entry.text
                    break
            self._due.append((action, text))
        elif action.name in _KINDS:
            self._due.append((action, action.data or ""))

    def run(self, tick_loop: TickLoop, *, overdue: bool = False) -> bool:
        """Repeat the actions whose point in the tick has come, and return whether there were any.

        With an edited blueprint that point may never come, so `overdue` repeats all that are left.
        """
        due = self._due
        self._due = []
        for action, text in due:
            agent = self._run.agents.get(action.agent)
            now = agent and (
                not action.position.phase or tick_loop.position(agent) == action.position
            )
            if not (now or overdue):
                self._due.append((action, text))
            elif not agent or agent.ended:
                continue
            elif isinstance(action, ev.HostWrote):
                with suppress(ToolError):
                    tick_loop.write(
                        agent, action.region, text, key=action.key, replace=action.replace
                    )
            elif text:
                tick_loop.attach(agent, CODECS[_KINDS[action.name]].decode(text))
            else:
                tick_loop.detach(agent, _KINDS[action.name])
        return len(self._due) < len(due)
