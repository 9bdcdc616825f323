"""Keep the last requests in memory, and show one."""

from collections import OrderedDict
from collections.abc import Awaitable, Mapping

import orjson

from modelyard.inspector.cache_break import find_break, find_previous
from modelyard.inspector.record import Record, is_heavy, make_record
from modelyard.inspector.tokens import annotate
from modelyard.request import RequestContext
from modelyard.request.transcript import Transcript
from modelyard.routing.catalog import Catalog
from modelyard_adapters.tasks import JSON
from modelyard_adapters.threads import Threads

MAX_BYTES = 128 * 2**20


class Inspector:
    """The observer that keeps a record of each request, within a count and a size."""

    def __init__(self, catalog: Catalog, running: Mapping[str, RequestContext]) -> None:
        self._catalog = catalog
        self._running = running
        self._count = 0
        self._records: OrderedDict[str, Record] = OrderedDict()
        """By id, with the oldest first."""
        self._bytes = 0
        # A reader's slow search must not hold up a request that is ending.
        self._writer, self._reader = Threads("capture", 1), Threads("inspect", 1)

    def resize(self, count: int) -> None:
        self._count = count
        self._evict()

    def open(self, context: RequestContext, headers: Mapping[str, str]) -> None:
        context.transcript = Transcript()

    def observe(self, context: RequestContext) -> Awaitable[None] | None:
        if not _is_captured(context):
            return None
        if is_heavy(context):
            return self._keep_heavy(context)
        self._keep(make_record(context, finished=True))
        return None

    def finished(self) -> list[JSON]:
        """A summary of each request that is kept, with the newest first."""
        return [record.summary for record in reversed(self._records.values())]

    async def show(self, request_id: str) -> JSON | None:
        """All that is known of a kept request, or so far of a running one. It is for orjson."""
        context, record = self._running.get(request_id), self._records.get(request_id)
        if context and _is_captured(context):
            record = await self._reader.run(lambda: make_record(context, finished=False))
        if record is None:
            return None
        shown = await self._reader.run(_describe, record, list(self._records.values()))
        return shown | await annotate(record, self._catalog)

    async def _keep_heavy(self, context: RequestContext) -> None:
        self._keep(await self._writer.run(lambda: make_record(context, finished=True)))

    def _keep(self, record: Record) -> None:
        if same_id := self._records.pop(record.id, None):  # The Python API lets a caller choose it.
            self._bytes -= same_id.size
        self._records[record.id] = record
        self._bytes += record.size
        self._evict()

    def _evict(self) -> None:
        while len(self._records) > self._count or self._bytes > MAX_BYTES:
            self._bytes -= self._records.popitem(last=False)[1].size


def _is_captured(context: RequestContext) -> bool:
    """Whether it is work for a model, and its body was read, which takes a valid key."""
    return bool(context.operation and context.transcript and context.transcript.body is not None)


def _describe(record: Record, kept: list[Record]) -> JSON:
    outline, previous = record.outline, find_previous(record, kept)
    compared = previous and previous.outline
    return {
        **record.summary,
        "request": orjson.Fragment(record.body),
        "prompt": outline.text if outline and outline.is_prompt else None,
        "previous": previous and previous.id,
        "cache_break": find_break(outline, compared) if outline and compared else None,
        **orjson.loads(record.details),
    }
