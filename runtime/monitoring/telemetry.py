"""Connects an engine to OpenTelemetry for as long as its world is open."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, NoReturn

from tickwork.components import events as ev
from tickwork.runtime.core.engine import Engine
from tickwork.runtime.monitoring import export
from tickwork.runtime.monitoring.health import queued_calls

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

SWEEP_SECONDS = 5.0  # The spans of runs that have moved to other processes end this often.


@asynccontextmanager
async def tracing(engine: Engine, provider: "TracerProvider | None") -> AsyncIterator[None]:
    """Send spans to the host's provider, or else to the collector in the config."""
    own = None
    if provider is None:
        provider = own = export.tracer_provider(engine.config.tracing)
    from tickwork.runtime.monitoring.traces import Traces

    def caller_of(id: str) -> Context:
        active = engine.active(id)
        return active.context if active else Context()

    async def sweep() -> NoReturn:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            traces.close(keep=engine.streams.owns)

    tracer = provider.get_tracer("tickwork", version("tickwork"))
    traces = Traces(tracer, engine.config.tracing, caller_of)
    engine.tick_loop.watch(ev.STORED, traces.follow)
    engine.executor.observers.append(traces)
    sweeping = asyncio.create_task(sweep(), context=Context())
    try:
        yield
    finally:
        sweeping.cancel()
        traces.close()
        if own:
            await asyncio.to_thread(own.shutdown)


@asynccontextmanager
async def measuring(engine: Engine, provider: "MeterProvider | None") -> AsyncIterator[None]:
    """Send metrics to the host's provider, or else to the collector in the config."""
    own = None
    if provider is None:
        provider = own = export.meter_provider(engine.config.metrics)
    from tickwork.runtime.monitoring.metrics import Metrics

    meter = provider.get_meter("tickwork", version("tickwork"))
    metrics = Metrics(meter, engine.count_runs, partial(queued_calls, engine))
    engine.tick_loop.watch([ev.StatusChanged], metrics.count_stop)
    engine.executor.observers.append(metrics)
    try:
        yield
    finally:
        metrics.close()
        if own:
            await asyncio.to_thread(own.shutdown)
