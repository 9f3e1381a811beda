"""Following a world's events for as long as it is open, and where the spans go."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tickwork.components import events as ev
from tickwork.components import fold
from tickwork.components.agent import RunState
from tickwork.runtime.config import Tracing
from tickwork.runtime.errors import needing_extra
from tickwork.runtime.log import log

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider as OwnProvider
    from opentelemetry.trace import Tracer, TracerProvider

StateAt = Callable[[str, int], Awaitable[RunState]]  # This returns a run as of one of its events.
QUEUED = 65_536  # This many spans are queued. The SDK's 2,048 would drop most of a wide fan-out's.


def own_provider(settings: Tracing) -> "OwnProvider":
    """Return a provider that exports by OTLP over HTTP.

    What the config leaves out comes from the standard OTEL_ variables.
    """
    with needing_extra("otel", "[tracing]"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    endpoint = settings.endpoint and settings.endpoint.rstrip("/")
    if endpoint and not urlsplit(endpoint).path:
        endpoint += "/v1/traces"
    resource = Resource.create()
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "tickwork"}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else QUEUED
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint), queued))
    return provider


@asynccontextmanager
async def tracing(
    settings: Tracing,
    given: "TracerProvider | None",
    events: AsyncGenerator[ev.Event, None],
    state_at: StateAt,
) -> AsyncIterator[None]:
    """Turn the events into spans.

    Leaving waits for `events` to end, so the engine must have closed by then.
    """
    own = None
    if given is None:
        given = own = own_provider(settings)
    tracer = given.get_tracer("tickwork", version("tickwork"))
    following = asyncio.create_task(_follow(tracer, settings.content, events, state_at))
    await asyncio.sleep(0)  # The task listens only from its first read, so let it begin.
    try:
        yield
    finally:
        await following
        if own:
            await asyncio.to_thread(own.shutdown)


async def _follow(
    tracer: "Tracer", content: bool, events: AsyncGenerator[ev.Event, None], state_at: StateAt
) -> None:
    from tickwork.runtime.tracing.spans import RunSpans

    traces: dict[str, RunSpans] = {}
    # Only running runs have a state here, so that one that waits can leave memory.
    states: dict[str, RunState] = {}
    async for event in events:
        if not event.seq:
            continue
        id = event.run
        try:
            if id not in states or states[id].seq != event.seq - 1:
                states[id] = await state_at(id, event.seq - 1) if event.seq > 1 else RunState(id)
            state = states[id]
            fold.apply(state, event)
            if id not in traces:
                traces[id] = RunSpans(tracer, id, content)
            traces[id].follow(state, event)
        except Exception as error:  # A fault in tracing must not affect any run.
            log().warning("cannot trace an event", run=id, exc_info=error)
            states.pop(id, None)
        if isinstance(event, ev.StatusChanged) and event.status != "running":
            states.pop(id, None)
            if event.status != "waiting" and id in traces:
                traces.pop(id).close()
    for trace in traces.values():
        trace.close()
