"""The running state that the HTTP server and the Python API share."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from modelyard.config import Config
from modelyard.prompt.attachments.reader import AttachmentReader
from modelyard.read_ahead import ReadAhead
from modelyard.request import RequestContext
from modelyard.request.errors import NotFound
from modelyard.request.lifecycle import Lifecycle, Observer
from modelyard.routing.catalog import Catalog
from modelyard.telemetry import Telemetry
from modelyard.tracing import start_tracing
from modelyard_adapters.tasks import JSON

if TYPE_CHECKING:
    from modelyard.inspector import Inspector


class Gateway:
    """The config, the models and the running requests of one gateway."""

    def __init__(
        self, config: Config, telemetry: Telemetry, observers: Sequence[Observer] = ()
    ) -> None:
        """`observers` are the caller's own, which follow those that every gateway has."""
        self.telemetry = telemetry
        self.catalog = Catalog(telemetry)
        self.attachments = AttachmentReader()
        read_ahead = ReadAhead(self.catalog, lambda: self.requests.running.values(), telemetry)
        observers = [telemetry.metrics.record, self._count_hits, read_ahead.observe, *observers]
        self.requests = Lifecycle(observers, telemetry.log)
        self._tracer = start_tracing(telemetry.log)
        self._inspector: Inspector | None = None
        self.apply(config)
        telemetry.metrics.watch(self.status)

    def apply(self, config: Config) -> None:
        """Take up a new config, while requests go on running."""
        self.config = config
        self.telemetry.metrics.expect(config)
        self.catalog.apply(config)
        self._capture(config.server.capture)
        self.requests.followers = [each for each in (self._tracer, self._inspector) if each]

    async def close(self) -> None:
        """Cut what is still running, and unload every model."""
        self.requests.shut_down()
        await self.catalog.close()
        if self._tracer:
            await self._tracer.close()

    def finished(self) -> list[JSON]:
        """The captured requests, with the newest first."""
        return self._inspector.finished() if self._inspector else []

    async def inspect(self, request_id: str) -> JSON:
        if not self._inspector:
            raise NotFound("Requests are not kept. To keep the last 100, set server.capture: 100.")
        if (shown := await self._inspector.show(request_id)) is None:
            raise NotFound("No request with this id is running or has been kept.")
        return shown

    def status(self) -> JSON:
        in_flight = Counter(context.model for context in self.requests.running.values())
        models = self.catalog.models.values()
        return {
            "models": [model.status() | {"in_flight": in_flight[model.name]} for model in models],
            "memory_budget": self.catalog.memory.limit,
            "draining": self.requests.draining,
        }

    def _count_hits(self, context: RequestContext) -> None:
        if model := self.catalog.models.get(context.model):
            model.count_cache_hits(context)

    def _capture(self, count: int) -> None:
        """Keep the last `count` requests. With none to keep, the inspector is not imported."""
        if count and not self._inspector:
            from modelyard.inspector import Inspector

            self._inspector = Inspector(self.catalog, self.requests.running)
        if self._inspector:
            self._inspector.resize(count)
        if not count:
            self._inspector = None
