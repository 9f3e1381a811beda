"""The server's metrics, in the form that Prometheus scrapes."""

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.responses import Response

from tickwork.runtime.config import Export
from tickwork.runtime.monitoring.export import meter_provider


class Prometheus:
    """A provider of metrics for the server's world, and what it has measured so far."""

    def __init__(self, settings: Export) -> None:
        self._registry = CollectorRegistry()
        reader = PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        self.provider = meter_provider(settings, [reader])

    def scrape(self, accept: str) -> Response:
        encode, media_type = choose_encoder(accept)
        return Response(encode(self._registry), media_type=media_type)
