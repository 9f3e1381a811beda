"""A world's metrics, under the names of the GenAI semantic conventions where those have one."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextvars import Context
from functools import partial
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Histogram, Meter, Observation

from tickwork.components import events as ev
from tickwork.components.agent import Job, RunState
from tickwork.components.inference import ProviderError
from tickwork.components.jobs import Infer, Outcome, RunTool
from tickwork.components.tools import ToolOutput
from tickwork.runtime.monitoring import conventions
from tickwork.runtime.monitoring.conventions import Attributes

Counts = Callable[[], Mapping[str, int]]

# These are the conventions' buckets, and three more for models that think for minutes.
SECONDS = [0.01 * 2**power for power in range(17)]
TOKEN_COUNTERS = {
    "input_tokens": "gen_ai.client.inference.usage.input_tokens",
    "output_tokens": "gen_ai.client.inference.usage.output_tokens",
    "cache_read_tokens": "gen_ai.client.inference.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.client.inference.usage.cache_write.input_tokens",
}
# A meter keeps only the first callback of a gauge, so the worlds that share one share this list.
_measured: "WeakKeyDictionary[Meter, list[Metrics]]" = WeakKeyDictionary()


class Metrics:
    """Measures one world. `runs` counts its runs by status, and `queued` its calls by queue."""

    def __init__(self, meter: Meter, runs: Counts, queued: Counts) -> None:
        self._counts = {"tickwork.status": runs, "tickwork.queue": queued}
        self._started: dict[Job, float] = {}
        self._tokens = {
            field: meter.create_counter(name, "{token}", "Tokens that model calls used.")
            for field, name in TOKEN_COUNTERS.items()
        }
        self._cost = meter.create_counter("tickwork.cost", "{USD}", "What model calls cost.")
        self._stops = meter.create_counter(
            "tickwork.run.stops", "{run}", "Times that a run ended, paused or began to wait."
        )
        self._model_time = _duration(
            meter, "gen_ai.client.inference.duration", "A model call's time, with its retries."
        )
        self._tool_time = _duration(meter, "gen_ai.execute_tool.duration", "A tool call's time.")
        if meter not in _measured:
            _measured[meter] = []
            _add_gauges(meter, _measured[meter])
        self._worlds = _measured[meter]
        self._worlds.append(self)

    def close(self) -> None:
        self._worlds.remove(self)

    def count_stop(self, run: RunState, event: ev.Event) -> None:
        if run.status != "running":
            blueprint = run.root.origin.blueprint
            stop = {"tickwork.status": run.status, "tickwork.code": run.code}
            self._stops.add(1, {"gen_ai.agent.name": blueprint, **stop})

    def job_started(self, job: Job, context: Context) -> None:
        self._started[job] = time.monotonic()

    def job_ended(self, job: Job, outcome: Outcome) -> None:
        seconds = time.monotonic() - self._started.pop(job)
        work = job.work
        attributes: Attributes = {"gen_ai.agent.name": job.agent.origin.blueprint}
        call = job.model_call
        if call:
            of_call = {
                **attributes,
                "gen_ai.operation.name": "chat",
                **conventions.model(call.model.id),
            }
            self._model_time.record(seconds, of_call | _error(outcome))
            self._count_model_call(call, of_call)
        # A name that begins with a colon is that of a seed of the runtime's own.
        if isinstance(work, RunTool) and not work.name.startswith(":"):
            attributes |= {"gen_ai.tool.name": work.name, "gen_ai.tool.type": "function"}
            self._tool_time.record(seconds, attributes | _error(outcome))

    def _count_model_call(self, work: Infer, attributes: Attributes) -> None:
        meter = work.request.meter
        assert meter
        meter.count_attempt()  # A call that was stopped is billed too.
        usage = meter.unanswered + meter.answered
        for field, counter in self._tokens.items():
            tokens = getattr(usage, field)
            if tokens:
                counter.add(tokens, attributes | {"gen_ai.token.modality": "unknown"})
        if usage.cost_usd:
            self._cost.add(usage.cost_usd, attributes)


def _duration(meter: Meter, name: str, description: str) -> Histogram:
    return meter.create_histogram(
        name, "s", description, explicit_bucket_boundaries_advisory=SECONDS
    )


def _error(outcome: Outcome) -> Attributes:
    match outcome:
        case None:
            return {"error.type": "interrupted"}
        case ProviderError():
            return {"error.type": outcome.kind}
        case ToolOutput(is_error=True):
            return {"error.type": "tool_error"}
    return {}


def _add_gauges(meter: Meter, worlds: list[Metrics]) -> None:
    def observe(attribute: str, _: CallbackOptions) -> Iterator[Observation]:
        total = Counter[str]()
        for world in list(worlds):
            total.update(world._counts[attribute]())
        return (Observation(count, {attribute: value}) for value, count in total.items())

    runs = partial(observe, "tickwork.status")
    queued = partial(observe, "tickwork.queue")
    meter.create_observable_gauge("tickwork.runs", [runs], "{run}", "Runs that this process owns.")
    meter.create_observable_gauge(
        "tickwork.calls.queued", [queued], "{call}", "Calls that have not started yet."
    )
