"""The one reader of what was said to an agent and by it.

`Reader` turns an agent's events into the items below. `Run.messages`, a `Turn`, the protocols, the
console and the terminal each format those items, so they agree on what counts as speech. The
runtime's own notices to the model are not speech, and neither is the model's choice of an edge.
"""

import json
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from tickwork.components import events as ev
from tickwork.components.entries import Entry

SUBMIT = "submit_output"


class UserMessage(Struct):
    """A task, a message, or an imported history's note. One that no window holds has the id 0."""

    entry: Entry


class ReplyPiece(Struct):
    """More text of the reply that the model is writing."""

    text: str


class ReasoningPiece(Struct):
    """More of what the model thinks before it replies. It is no part of the reply."""

    text: str


class PiecesDiscarded(Struct):
    """The model call failed, so the pieces of its reply count for nothing."""


class ModelReply(Struct):
    """The reply of one model call, with the tool calls that it makes."""

    entry: Entry
    # The end of the text that came in no piece. Pieces do not reach other processes, and a
    # provider need not send any.
    unstreamed: str = ""


class ReplyRewritten(Struct):
    """A hook changed an earlier reply. This entry replaces the one with the same id."""

    entry: Entry


class ToolResult(Struct):
    """The result of the call at this index in the latest reply."""

    entry: Entry
    index: int = 0


class HookReply(Struct):
    """An `on_message` hook answered the message with this turn id."""

    text: str
    turn: str


class FunctionReply(Struct):
    """What a function stage returned is the agent's reply, since no model spoke after it."""

    text: str


class Output(Struct):
    """The agent has an output that differs from its last words."""

    text: str


class StageChange(Struct):
    """The agent entered a stage after its first."""

    stage: str


class Stopped(Struct):
    """The user stopped the agent, and it now waits for a message."""


Item = (
    UserMessage
    | ReplyPiece
    | ReasoningPiece
    | PiecesDiscarded
    | ModelReply
    | ReplyRewritten
    | ToolResult
    | HookReply
    | FunctionReply
    | Output
    | StageChange
    | Stopped
)


class Reader:
    """Reads one agent's events in order. It may begin at any message that the agent reads."""

    def __init__(self) -> None:
        # The agent's last words, joined where the output limit cut them into several replies.
        self.words = ""
        # The model's replies that those words came from.
        self._word_replies: list[Entry] = []
        self._cut_off = False
        self._submission: str | None = None
        # The latest reply that called `submit_output`.
        self._submitting_reply: Entry | None = None
        self._last_reply: Entry | None = None
        self._last_shown = ""
        self._pieces: list[str] = []
        # The whole text of a message that was too large for the window.
        self._archived: Entry | None = None
        self._last_move = ev.Moved("seeding")
        self._function_spoke_last = False
        self._has_entered_a_stage = False
        self._stopping = False

    @property
    def _output(self) -> str:
        return self.words if self._submission is None else self._submission

    def read(self, event: ev.Event) -> Iterator[Item]:
        """Yield the items that the agent's next event adds."""
        match event:
            case ev.TextDelta():
                self._pieces.append(event.text)
                yield ReplyPiece(event.text)
            case ev.ReasoningDelta():
                yield ReasoningPiece(event.text)
            case ev.CallRetried() | ev.ModelFailed():
                self._pieces = []
                yield PiecesDiscarded()
            case ev.ModelCalled():
                self._pieces = []
            case ev.ModelReplied() if not self._last_move.choosing:
                yield self._model_replied(event)
            case ev.ReplyEdited() if self._last_reply:
                yield self._reply_edited(self._last_reply, event.text)
            case ev.ToolFinished(in_script=False):
                yield ToolResult(event.entry, event.index)
            case ev.AgentSpawned():
                yield from map(_imported, event.history)
                if event.task and not event.task_is_message:
                    yield UserMessage(Entry(0, "user", event.task, files=event.files))
            case ev.Archived():
                self._archived = event.entry
            case ev.MessageDelivered():
                yield self._message_delivered(event)
            case ev.MessageAnswered():
                if event.opens:
                    self._begin_turn(event.text)
                yield UserMessage(Entry(0, "user", event.message))
                yield HookReply(event.text, event.turn)
            case ev.OutputSet():
                yield from self._output_set(event)
            case ev.StageEntered():
                self._last_move = ev.Moved("seeding")
                self._cut_off = False
                if self._has_entered_a_stage:
                    yield StageChange(event.stage)
                self._has_entered_a_stage = True
            case ev.Interrupted():
                self._stopping = True
            case ev.TurnRetried():
                self._stopping = False
            case ev.Moved():
                yield from self._moved(event)
            case ev.TurnEnded() if event.text == self._output:
                yield from self._function_reply()
            case ev.AgentEnded(status="complete"):
                yield from self._new_output(self._output)
                yield from self._function_reply()

    def _begin_turn(self, words: str = "") -> None:
        self.words = words
        self._last_shown = words
        self._word_replies = []
        self._cut_off = False
        self._submission = None
        self._submitting_reply = None
        self._function_spoke_last = False

    def _message_delivered(self, event: ev.MessageDelivered) -> UserMessage:
        if event.opens:
            self._begin_turn()
        if self._archived and self._archived.id == event.entry.id:
            return UserMessage(self._archived)
        return UserMessage(event.entry)

    def _model_replied(self, event: ev.ModelReplied) -> ModelReply:
        entry = event.entry
        if entry.text:
            earlier = self._word_replies if self._cut_off else []
            self._set_word_replies([*earlier, entry])
        self._cut_off = event.stop == "length" and bool(entry.text) and not entry.calls
        self._function_spoke_last = False
        self._set_last_reply(entry)
        streamed = "".join(self._pieces)
        self._pieces = []
        if not entry.text.startswith(streamed):
            return ModelReply(entry)
        return ModelReply(entry, unstreamed=entry.text.removeprefix(streamed))

    def _reply_edited(self, old: Entry, text: str) -> ReplyRewritten:
        new = old.reworded(text)
        earlier = self._word_replies[:-1] if old.text else []
        self._set_word_replies([*earlier, new])
        self._set_last_reply(new)
        return ReplyRewritten(new)

    def _set_word_replies(self, replies: list[Entry]) -> None:
        self._word_replies = replies
        self.words = "".join(reply.text for reply in replies)
        self._last_shown = self.words

    def _set_last_reply(self, reply: Entry) -> None:
        self._last_reply = reply
        if any(call.name == SUBMIT for call in reply.calls):
            self._submitting_reply = reply

    def _output_set(self, event: ev.OutputSet) -> Iterator[Item]:
        step = self._last_move.step
        if step == "leaving":
            # Only `on_stage_exit` and `on_completion` change the output at this step.
            if event.text != self._output:
                yield from self._rewrite_output(event.text)
        elif step != "reviewing" and not event.submitted and event.text != self._output:
            # A function or a fan-out made this text, so no reply of the model holds it.
            self._word_replies = []
            self._submitting_reply = None
        if event.replaces:
            self._submission = None
            self._function_spoke_last = True
        if event.submitted:
            self._submission = event.text
        else:
            self.words = event.text
        yield from self._new_output(event.text)

    def _rewrite_output(self, text: str) -> Iterator[ReplyRewritten]:
        """Put a hook's text in each place where the model gave the output that it replaces."""
        rewritten: dict[int, Entry] = {}
        submitting = self._submitting_reply
        if self._word_replies and (not submitting or self._output.strip() in self.words):
            *beginnings, last = self._word_replies
            rewritten = {reply.id: reply.reworded("") for reply in beginnings}
            rewritten[last.id] = last.reworded(text)
            self._set_word_replies([rewritten[last.id]])
        if submitting:
            submitting = rewritten.get(submitting.id, submitting)
            rewritten[submitting.id] = _with_submission(submitting, text)
        return map(ReplyRewritten, rewritten.values())

    def _new_output(self, text: str) -> Iterator[Output]:
        if text and text != self._last_shown:
            self._last_shown = text
            yield Output(text)

    def _moved(self, event: ev.Moved) -> Iterator[Item]:
        self._last_move = event
        if event.step != "listening":
            return
        # An agent that listens with a target has finished its work, and waits for a follow-up.
        if event.target:
            yield from self._function_reply()
        if self._stopping:
            self._stopping = False
            yield Stopped()

    def _function_reply(self) -> Iterator[FunctionReply]:
        if self._function_spoke_last and self._output:
            yield FunctionReply(self._output)
        self._function_spoke_last = False


def _imported(entry: Entry) -> Item:
    """Return the item for an entry of the history that an agent was started with."""
    if entry.kind == "assistant":
        return ModelReply(entry)
    if entry.kind == "result":
        return ToolResult(entry)
    return UserMessage(entry)


def _with_submission(reply: Entry, text: str) -> Entry:
    """Return the reply as if its calls of `submit_output` had submitted this text."""
    arguments = json.dumps({"content": text}, ensure_ascii=False)
    calls = list(reply.calls)
    for index, call in enumerate(calls):
        if call.name == SUBMIT:
            calls[index] = replace(call, arguments=arguments)
    return replace(reply, calls=tuple(calls))
