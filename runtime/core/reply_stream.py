"""What listeners are told of a reply while it streams. None of it is stored."""

import time
from collections.abc import Callable

from msgspec import Struct

from tickwork.components import events as ev
from tickwork.components.agent import Agent, RunState
from tickwork.components.inference import ProviderError
from tickwork.runtime.core.output_types import DRAFT_GROWTH
from tickwork.runtime.core.streams import Streams


class ReplyStream(Struct):
    """Turns the pieces of one model call into events for listeners."""

    agent: Agent
    streams: Streams
    note: Callable[[RunState, ev.Event], None]
    pieces: list[str]  # These are the pieces of the reply's text so far.
    draft: str = ""  # These are the arguments of `submit_output` so far.
    announced: int = 0  # The draft had this length when it was last announced.

    def on_text(self, text: str) -> None:
        self.pieces.append(text)
        # The name of an edge is for the runtime, and is no part of the agent's reply.
        if self.streams.heard(self.agent.run.id) and not self.agent.cursor.choosing:
            self._announce(ev.TextDelta(text))

    def on_reasoning(self, text: str) -> None:
        if self.streams.heard(self.agent.run.id) and not self.agent.cursor.choosing:
            self._announce(ev.ReasoningDelta(text, public=bool(self.agent.stage.show_reasoning)))

    def on_arguments(self, tool: str, piece: str) -> None:
        if tool != "submit_output":
            return
        self.draft += piece
        if len(self.draft) >= self.announced * DRAFT_GROWTH:
            self.announced = len(self.draft)
            if self.streams.heard(self.agent.run.id):
                self._announce(ev.OutputDraft(self.draft))

    def on_retry(self, error: ProviderError, delay: float) -> None:
        self.draft = ""
        self.announced = 0
        self.pieces.clear()
        self._announce(ev.CallRetried(str(error), delay))

    def _announce(self, event: ev.Event) -> None:
        event.run = self.agent.run.id
        event.agent = self.agent.id
        event.at = time.time()
        self.note(self.agent.run, event)
