"""One run's events become spans: agent, stage, model call and tool call."""

from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, field

from opentelemetry.trace import (
    INVALID_SPAN,
    Span,
    SpanKind,
    StatusCode,
    Tracer,
    get_current_span,
    set_span_in_context,
)

from tickwork.components import events as ev
from tickwork.components.agent import Agent, Job, RunState
from tickwork.components.entries import ToolCall
from tickwork.runtime.config import Tracing
from tickwork.runtime.monitoring import conventions
from tickwork.runtime.monitoring.conventions import Attributes

# Among the indices of tool calls, these are the keys of a model call and of a stage's function.
TURN = -1
FUNCTION = -2
_CALL_KEYS: dict[str | int, int] = {"turn": TURN, "function": FUNCTION}
# These events show an agent at work. The others can come while its caller is not known yet.
_WORK = (
    ev.StageEntered,
    ev.MessageDelivered,
    ev.ModelCalled,
    ev.ToolStarted,
    ev.ToolFinished,
    ev.Billed,
)


@dataclass(slots=True)
class _Open:
    """One agent's open spans."""

    agent: Span
    since: float  # This is the time of the agent's last event that could have set work going.
    replied: float = 0.0  # This is the time of the latest reply in these spans.
    stage: Span | None = None
    calls: dict[int, Span] = field(default_factory=dict)


def _ns(at: float) -> int:
    return int(at * 1e9)


def _shows_work(event: ev.Event) -> bool:
    match event:
        case ev.JobStarted():
            return event.key == "function"
        case ev.JobFinished():
            return event.usage is not None
    return isinstance(event, _WORK)


class RunSpans:
    """The spans of a run or of one of its turns, which are children of the caller's span."""

    def __init__(
        self, tracer: Tracer, run: RunState, settings: Tracing, caller_of: Callable[[str], Context]
    ) -> None:
        self._tracer = tracer
        self._run = run.id
        self._content = settings.content
        self._caller_of = caller_of
        self._caller: Span | None = None
        self._shared = conventions.metadata(run.metadata, settings.metadata)
        self._shared["gen_ai.conversation.id"] = run.id
        self._open: dict[str, _Open] = {}
        self._last = 0.0
        self._version = ""  # A new run learns this only after its first spans have begun.

    def span_of(self, job: Job) -> Span | None:
        """Return the span of the job's call, or else that of its stage."""
        spans = self._open.get(job.agent.id)
        if spans is None:
            return None
        key = job.key if isinstance(job.key, int) else _CALL_KEYS.get(job.key)
        return spans.stage if key is None else spans.calls.get(key, spans.stage)

    def follow(self, state: RunState, event: ev.Event) -> None:
        """Take in an event that the run has just been changed by."""
        agent = state.agents.get(event.agent)
        at = event.at
        self._last = at
        self._version = state.version
        if agent is None:
            return
        if isinstance(event, ev.MessageDelivered) and event.turn:
            self._begin_turn(agent, at)
        is_new = agent.id not in self._open
        if is_new and (agent.ended or not _shows_work(event)):
            return
        spans = self._of(agent, at)
        match event:
            case ev.StageEntered() if not is_new:
                self._enter(agent, spans, at)
            case ev.ModelCalled():
                self._call_model(agent, spans, event)
            case ev.ModelReplied() if span := spans.calls.pop(TURN, None):
                self._end_model_call(span, event)
                spans.replied = at
            case ev.ModelFailed() if span := spans.calls.pop(TURN, None):
                self._end(span, at, event.kind, event.message)
            case ev.JobStarted(key="function"):
                name = f"function {agent.cursor.stage}"
                self._end(spans.calls.pop(FUNCTION, None), at, "interrupted")
                spans.calls[FUNCTION] = self._start(name, spans.stage, at, {})
            case ev.JobFinished(key="function", output=output):
                failure = "function_error" if output.is_error else None
                self._end(spans.calls.pop(FUNCTION, None), at, failure, output.text)
            case ev.JobFinished() if event.usage:
                span = self._chat(spans, event.model, spans.since, {"tickwork.purpose": "summary"})
                span.set_attributes(conventions.usage(event.usage))
                self._end(span, at)
                # `since` is left as it is, for the summaries that began together with this one.
                return
            case ev.Billed() if event.usage.calls:
                purpose: Attributes = {"tickwork.purpose": event.tool or "unanswered"}
                span = self._chat(spans, event.model, spans.since, purpose)
                span.set_attributes(conventions.usage(event.usage))
                self._end(span, at)
                return
            case ev.ToolStarted():
                self._end(spans.calls.pop(event.index, None), at, "interrupted")
                call = agent.cursor.tool_call(event.index)
                spans.calls[event.index] = self._tool(agent, spans, call, at, ran=True)
            case ev.ToolAsked():
                self._end(spans.calls.pop(event.index, None), at)
            case ev.ToolFinished():
                self._end_tool_call(agent, spans, event)
            case ev.EntriesRemoved() | ev.EntriesReplaced() if event.tokens and spans.stage:
                attributes = {"tickwork.region": event.region, "tickwork.reason": event.reason}
                spans.stage.add_event("tickwork.eviction", attributes, _ns(at))
            case ev.AgentEnded():
                spans.agent.set_attribute("tickwork.status", event.status)
                failure = event.status if event.status in ("failed", "stuck") else None
                self._finish(agent.id, at, failure, event.error)
        spans.since = at

    def close(self) -> None:
        for id in list(self._open):
            self._finish(id, self._last)

    def _begin_turn(self, agent: Agent, at: float) -> None:
        """End the spans of the turn before, which are still open if this one had to queue."""
        spans = self._open.get(agent.id)
        if spans and not agent.parent and (spans.replied or self._caller_now() is not self._caller):
            self._finish(agent.id, at)

    def _caller_now(self) -> Span:
        return self._caller_of(self._run).copy().run(get_current_span)

    def _of(self, agent: Agent, at: float) -> _Open:
        """Return the agent's open spans.

        An agent of a resumed run gets new ones at its next event.
        """
        if agent.id not in self._open:
            above = self._of(agent.parent, at) if agent.parent else None
            name = agent.origin.blueprint
            attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": name,
                "tickwork.agent": agent.id,
            }
            if above:
                parent = above.stage or above.agent
            else:
                parent = self._caller = self._caller_now()
            span = self._start(f"invoke_agent {name}", parent, at, attributes)
            self._open[agent.id] = _Open(span, at)
            if agent.cursor.stage:
                self._enter(agent, self._open[agent.id], at)
        return self._open[agent.id]

    def _enter(self, agent: Agent, spans: _Open, at: float) -> None:
        self._leave(spans, at)
        name = agent.cursor.stage
        spans.stage = self._start(f"stage {name}", spans.agent, at, {"tickwork.stage": name})

    def _leave(self, spans: _Open, at: float) -> None:
        while spans.calls:
            self._end(spans.calls.popitem()[1], at, "interrupted")
        self._end(spans.stage, at)

    def _finish(self, id: str, at: float, error: str | None = None, why: str | None = None) -> None:
        spans = self._open.pop(id)
        if id == ev.ROOT and self._version:
            spans.agent.set_attribute("gen_ai.agent.version", self._version)
        self._leave(spans, at)
        self._end(spans.agent, at, error, why)

    def _chat(self, spans: _Open, model: str, at: float, more: Attributes) -> Span:
        attributes = {"gen_ai.operation.name": "chat", **conventions.model(model)}
        spans.agent.set_attribute("gen_ai.provider.name", attributes["gen_ai.provider.name"])
        name = f"chat {attributes['gen_ai.request.model']}"
        return self._start(name, spans.stage, at, attributes | more, SpanKind.CLIENT)

    def _call_model(self, agent: Agent, spans: _Open, event: ev.ModelCalled) -> None:
        self._end(spans.calls.pop(TURN, None), event.at, "interrupted")
        attributes: Attributes = {
            "gen_ai.request.max_tokens": event.max_output_tokens,
            "tickwork.step": agent.replies + 1,
        }
        if self._content:
            prompt = agent.window.prompt
            texts = (block.text for block in prompt.system)
            attributes["gen_ai.system_instructions"] = conventions.instructions(texts)
            attributes["gen_ai.input.messages"] = conventions.messages(prompt.messages)
        spans.calls[TURN] = self._chat(spans, event.model, event.at, attributes)

    def _end_model_call(self, span: Span, event: ev.ModelReplied) -> None:
        reason = conventions.finish_reason(event.entry, event.stop)
        span.set_attributes(conventions.usage(event.usage))
        span.set_attribute("gen_ai.response.finish_reasons", [reason])
        if self._content:
            said = conventions.messages([event.entry], finish_reason=reason)
            span.set_attribute("gen_ai.output.messages", said)
        self._end(span, event.at)

    def _tool(self, agent: Agent, spans: _Open, call: ToolCall, at: float, *, ran: bool) -> Span:
        """Start a call's span, which for a script's call is inside the span of `run_code`."""
        script = agent.cursor.round.script
        parent = spans.calls.get(script.started.index) if script else None
        # A name that the model made up is its own text, and so is content.
        is_a_tool = ran or call.name in agent.window.prompt.defined
        name = call.name if is_a_tool else "_OTHER"
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
            **({"gen_ai.tool.call.arguments": call.arguments} if self._content else {}),
        }
        return self._start(f"execute_tool {name}", parent or spans.stage, at, attributes)

    def _end_tool_call(self, agent: Agent, spans: _Open, event: ev.ToolFinished) -> None:
        result = event.entry
        # The engine's own tools, and calls that were refused, have no start of their own.
        span = spans.calls.pop(event.index, None)
        if span is None and event.in_script:
            call = ToolCall(result.call_id, result.tool, "")
            span = self._tool(agent, spans, call, event.at, ran=not result.is_error)
        elif span is None:
            call = agent.cursor.tool_call(event.index)
            span = self._tool(
                agent, spans, call, spans.replied or event.at, ran=not result.is_error
            )
        if self._content and not result.is_error:
            span.set_attribute("gen_ai.tool.call.result", result.text)
        self._end(span, event.at, "tool_error" if result.is_error else None, result.text)

    def _start(
        self,
        name: str,
        parent: Span | None,
        at: float,
        attributes: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        context = set_span_in_context(parent or INVALID_SPAN)
        attributes = self._shared | attributes
        return self._tracer.start_span(name, context, kind, attributes, start_time=_ns(at))

    def _end(
        self, span: Span | None, at: float, error: str | None = None, why: str | None = None
    ) -> None:
        if span is None:
            return
        if error:
            span.set_attribute("error.type", error)
            # An error may quote the run's text, so it counts as content.
            span.set_status(StatusCode.ERROR, why if self._content else None)
        span.end(_ns(at))
