"""The SDK, set up by the standard variables. Spans leave in batches, on its own thread."""

import asyncio
import threading
import time
from collections.abc import Sequence

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from structlog.typing import FilteringBoundLogger

from modelyard.variables import read_variable

FLUSH_SECONDS = 1.0
"""The most that a shutdown waits for the last spans, and only for a collector that seems well."""


class Export:
    """A provider with its exporter. It is not made the global one, which is a host program's."""

    def __init__(self, log: FilteringBoundLogger) -> None:
        self._collector = _Collector(_otlp_exporter(), log)
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "modelyard"}))
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self.provider.add_span_processor(BatchSpanProcessor(self._collector))

    async def close(self) -> None:
        """Send the last spans. The SDK would wait 30 seconds for a hung collector; this doesn't."""
        patience = FLUSH_SECONDS if self._collector.seems_well else 0
        closing = threading.Thread(target=self.provider.shutdown, name="traces", daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, patience)


class _Collector(SpanExporter):
    """An exporter that knows how its collector is doing, and logs each change."""

    def __init__(self, exporter: SpanExporter, log: FilteringBoundLogger) -> None:
        self._exporter = exporter
        self._log = log
        self._failing = False
        self._sending_since: float | None = None

    @property
    def seems_well(self) -> bool:
        since = self._sending_since
        return not self._failing and (since is None or time.monotonic() - since < FLUSH_SECONDS)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._sending_since = time.monotonic()
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            self._sending_since = None
            self._note(failing=result is SpanExportResult.FAILURE)
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()

    def _note(self, *, failing: bool) -> None:
        if failing and not self._failing:
            self._log.warning("traces are being dropped", reason="the collector did not take them")
        elif self._failing and not failing:
            self._log.info("traces are being exported again")
        self._failing = failing


def _otlp_exporter() -> SpanExporter:
    """The exporter for the chosen protocol. It reads its other settings from the environment."""
    protocol = (
        read_variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        or read_variable("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "http/protobuf"
    )
    match protocol.strip().lower():
        case "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

            return over_http.OTLPSpanExporter()
        case "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

            return over_grpc.OTLPSpanExporter()
    raise ValueError(f"the OTLP protocol is {protocol!r}, but must be http/protobuf or grpc")
