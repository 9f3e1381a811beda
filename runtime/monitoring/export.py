"""The providers that send spans and metrics by OTLP over HTTP, for a host that brings none.

What the config leaves out comes from the standard OTEL_ variables.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tickwork.runtime.config import Export
from tickwork.runtime.errors import needing_extra

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

QUEUED = 65_536  # This many spans are queued. The SDK's 2,048 would drop most of a wide fan-out's.


def tracer_provider(settings: Export) -> "TracerProvider":
    with needing_extra("otel", "[tracing]"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    exporter = OTLPSpanExporter(_endpoint(settings, "/v1/traces"))
    queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else QUEUED
    provider.add_span_processor(BatchSpanProcessor(exporter, queued))
    return provider


def meter_provider(settings: Export, readers: Sequence["MetricReader"] = ()) -> "MeterProvider":
    """Return a provider that serves these readers, and exports too if the settings say so."""
    with needing_extra("otel", "[metrics]"):
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    if settings.enabled:
        exporter = OTLPMetricExporter(_endpoint(settings, "/v1/metrics"))
        readers = [*readers, PeriodicExportingMetricReader(exporter)]
    return MeterProvider(readers, _resource(), shutdown_on_exit=False)


def _endpoint(settings: Export, usual_path: str) -> str | None:
    endpoint = settings.endpoint and settings.endpoint.rstrip("/")
    if endpoint and not urlsplit(endpoint).path:
        endpoint += usual_path
    return endpoint


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import Resource

    resource = Resource.create()
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "tickwork"}))
    return resource
