"""What a client is shown of a run, from one thing that it does until the agent waits again."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tickwork.components import events as ev
from tickwork.components.agent import RunState
from tickwork.components.fold import apply
from tickwork.runtime.views.turn_events import TurnView


@dataclass
class ClientReply:
    """The reply that a client gets. `read` collects its text, and `finish` says how it ended."""

    # The text of each model call that wrote any.
    texts: list[str] = field(default_factory=list)
    output: str = ""
    questions: list[ev.Question] = field(default_factory=list)
    error: str | None = None
    code: ev.Code = ""  # This is the code of the run that gave the error.
    finished: bool = False
    stopped: bool = False
    # True if the client was given text from a model call that then failed.
    voided: bool = False
    # True if the latest delta is the first of a new text.
    begins: bool = False
    # This text is put before the question, for a client that takes only text.
    preface: str = ""
    # This is the model's latest reply to the client's request, even from before an approval.
    last_reply: ev.ModelReplied | None = None
    _writing: bool = False

    @property
    def final(self) -> str:
        """The whole answer for a client that takes only text: the output, or else a question."""
        if not self.questions:
            return self.output
        return "\n\n".join(filter(None, [self.preface, in_words(self.questions[0])]))

    @property
    def streamed(self) -> str:
        """All the text that a streaming client was given, followed by the first open question."""
        return "\n\n".join([*self.texts, *map(in_words, self.questions[:1])])

    def read(self, events: Iterable[ev.Event]) -> Iterator[ev.Event]:
        for event in events:
            match event:
                case ev.TextDelta(text=""):
                    continue
                case ev.TextDelta():
                    self.begins = not self._writing
                    self._writing = True
                    if self.begins:
                        self.texts.append("")
                    self.texts[-1] += event.text
                case ev.CallRetried() | ev.ModelFailed() if self._writing:
                    self.voided = True
                    self._writing = False
                case ev.ModelReplied():
                    self.last_reply = event
                    self._writing = False
                case ev.MessageAnswered():
                    self._writing = False
                case ev.Interrupted():
                    self.stopped = True
            yield event

    def finish(self, run: RunState) -> Iterator[ev.Event]:
        """Note the run's status, and yield its output as a delta if that has not streamed."""
        root = run.root
        self.finished = True
        if run.status in ("failed", "stuck", "paused", "running") or run.code in ev.AT_WORK:
            why = root.error or run.reason or "its process stopped"
            self.error = f"run {run.id} is {run.status}: {why}"
            self.code = run.code
        elif run.status == "cancelled":
            self.stopped = True
        elif run.questions:
            self.questions = [question for _, question in run.questions.values()]
        elif self.stopped:
            self.output = "".join(self.texts[-1:])
        else:
            self.output = root.output if root.ended else root.said
            self._writing = False
            if self.output.strip() != "".join(self.texts[-1:]).strip():
                yield from self.read([ev.TextDelta(self.output, run=run.id, agent=root.id)])


def in_words(question: ev.Question) -> str:
    """Write a question as Markdown, for a client that has no form for it."""
    parts = [question.prompt, question.document or ""]
    if question.arguments:
        # The block is indented, so that no argument can end it and pose as other text.
        shown = json.dumps(question.arguments, indent=2, ensure_ascii=False)
        parts.append("\n".join(f"    {line}" for line in shown.splitlines()))
    if question.options:
        parts.append(f"Answer with one of: {', '.join(question.options)}.")
    return "\n\n".join(filter(None, parts))


def call_id_of(run: RunState, question: ev.Question, *, in_scripts: bool = True) -> str | None:
    """Return the id of the root agent's tool call that an open approval is for.

    Pass `in_scripts=False` for a client that is not shown the calls of scripts.
    """
    key = run.questions[question.id][0] if question.id in run.questions else ""
    if question.agent != ev.ROOT or not key.startswith("approval:"):
        return None
    cursor = run.root.cursor
    index = int(key.partition(":")[2])
    if cursor.in_script(index) and not in_scripts:
        return None
    return cursor.tool_call(index).id


@dataclass
class Exchange:
    """A task, a message or an answer, and the reply to it."""

    cause: ev.AgentSpawned | ev.MessageSent | ev.QuestionAnswered
    reply: ClientReply = field(default_factory=ClientReply)
    events: list[ev.Event] = field(default_factory=list)


def exchanges(history: list[ev.Event]) -> list[Exchange]:
    """Split a stored run into the exchanges that a client saw while it followed the run."""
    run = RunState(history[0].run)
    view = TurnView(ev.ROOT)
    found = list[Exchange]()
    waits = True
    for event in history:
        apply(run, event)
        match event:
            case ev.AgentSpawned(agent=ev.ROOT) | ev.MessageSent(agent=ev.ROOT) if waits:
                found.append(Exchange(event))
            case ev.QuestionAnswered() if waits:
                found.append(Exchange(event))
            case _ if waits:
                continue
        last = found[-1]
        waits = False
        last.events += last.reply.read(view.events_for(event))
        settled = isinstance(event, ev.StatusChanged) and run.status not in ("running", "paused")
        if settled and run.code not in ev.AT_WORK:
            last.events += last.reply.finish(run)
            waits = True
    return found
