"""The open traces of a world's runs, and which span is current in each job."""

from collections.abc import Callable
from contextvars import Context

from opentelemetry.context import attach
from opentelemetry.trace import Tracer, set_span_in_context

from tickwork.components import events as ev
from tickwork.components.agent import Job, RunState
from tickwork.components.jobs import Outcome
from tickwork.runtime.config import Tracing
from tickwork.runtime.log import log
from tickwork.runtime.monitoring.spans import RunSpans


class Traces:
    """Follows events as they are recorded, so that a call's span is open before the call starts.

    `caller_of` returns the context variables of whoever a run is working for.
    """

    def __init__(
        self, tracer: Tracer, settings: Tracing, caller_of: Callable[[str], Context]
    ) -> None:
        self._tracer = tracer
        self._settings = settings
        self._caller_of = caller_of
        self._runs: dict[str, RunSpans] = {}

    def follow(self, run: RunState, event: ev.Event) -> None:
        try:
            if run.id not in self._runs:
                self._runs[run.id] = RunSpans(self._tracer, run, self._settings, self._caller_of)
            self._runs[run.id].follow(run, event)
            if isinstance(event, ev.StatusChanged) and _ends_trace(run):
                self._runs.pop(run.id).close()
        except Exception as error:  # A fault in tracing must not affect any run.
            log().warning("cannot trace an event", run=run.id, exc_info=error)

    def job_started(self, job: Job, context: Context) -> None:
        spans = self._runs.get(job.agent.run.id)
        span = spans.span_of(job) if spans else None
        if span:
            # The context ends with the job, so nothing needs to be detached.
            context.run(lambda: attach(set_span_in_context(span)))

    def job_ended(self, job: Job, outcome: Outcome) -> None:
        """Do nothing, since the event that records the outcome ends the span."""

    def close(self, keep: Callable[[str], bool] = lambda _: False) -> None:
        """End the open spans of every run but those to keep."""
        for id in [id for id in self._runs if not keep(id)]:
            self._runs.pop(id).close()


def _ends_trace(run: RunState) -> bool:
    """Whether the run has stopped. A wait for an answer is part of its work, unlike a chat's."""
    if run.status == "waiting":
        return not (run.questions or run.waits)
    return run.status != "running"
