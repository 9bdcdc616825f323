"""The routes that create a response, with the stored items that it refers to, and store it."""

import asyncio
from functools import partial
from weakref import WeakKeyDictionary

from aiohttp import web

from modelyard import pipeline
from modelyard.gateway import Gateway
from modelyard.protocols.encoding import encode_pieces
from modelyard.protocols.responses import CompactExchange, ResponsesExchange
from modelyard.protocols.responses.items import without_logprobs
from modelyard.protocols.responses.references import References
from modelyard.request import RequestContext
from modelyard.server.replies import ReplyRoutes
from modelyard.server.responses import history
from modelyard.server.responses.routes import ResponseRoutes
from modelyard.server.responses.storage import Storage
from modelyard.server.responses.writer import Outcome, Writer
from modelyard.server.route import HttpContext, Route, json_response
from modelyard.store import Database, DatabaseDown
from modelyard.store.packing import PackedResponse, Packer
from modelyard.window import truncation
from modelyard_adapters.tasks import JSON

_SHARED_SETTINGS = ("instructions", "text", "tools")
"""Those that may be long, and that a client sends again with each turn."""


class ResponsesApi(ReplyRoutes[ResponsesExchange]):
    """Answers the Responses API, and stores each response before its client sees it end."""

    def __init__(self, gateway: Gateway, database: Database) -> None:
        super().__init__(gateway)
        self._storage = Storage(database, lambda: gateway.config.server)
        self.writer = Writer(self._storage, gateway.telemetry)
        self._saves: WeakKeyDictionary[ResponsesExchange, asyncio.Task[None]] = WeakKeyDictionary()

    def routes(self) -> list[Route]:
        return [
            *self._protocol_routes(ResponsesExchange, CompactExchange),
            Route("POST", "/v1/responses/input_tokens", self._count, error=ResponsesExchange.error),
            *ResponseRoutes(self._storage).routes(),
        ]

    async def _count(self, http: HttpContext) -> web.StreamResponse:
        request = (await self._read_exchange(http, ResponsesExchange)).request
        tokenize = truncation.tokenize if request.history == "truncate" else pipeline.tokenize
        async with http.run():
            ids = await tokenize(self._gateway, request, http.context)
        return json_response({"object": "response.input_tokens", "input_tokens": len(ids)})

    async def _read_exchange(
        self, http: HttpContext, protocol: type[ResponsesExchange]
    ) -> ResponsesExchange:
        exchange = await self._read_with_history(http, protocol)
        exchange.stored = exchange.asks_to_store and self._storage.is_on
        return exchange

    async def _read_with_history(
        self, http: HttpContext, protocol: type[ResponsesExchange]
    ) -> ResponsesExchange:
        """Decode the body. If it refers to stored items, they are fetched and put in first."""
        context = http.context

        def decode_if_whole(body: JSON) -> ResponsesExchange | tuple[JSON, References]:
            references = References.find(body)
            return (body, references) if references else protocol(body, context)

        read = await http.read(decode_if_whole)
        if isinstance(read, ResponsesExchange):
            return read
        body, references = read
        room = http.server.max_body - http.body_size
        stored = await history.load(self._storage, context.key_id, references, room)
        context.earlier_affinity = stored.affinity
        http.weigh(stored.raw)

        def decode() -> ResponsesExchange:
            expanded, earlier = stored.expand(body)
            return protocol(expanded, context, earlier)

        return await http.compute(decode)

    async def _stream(self, exchange: ResponsesExchange, http: HttpContext) -> web.StreamResponse:
        try:
            return await super()._stream(exchange, http)
        except (asyncio.CancelledError, ConnectionError):
            # A user who has pressed "stop" may go on from the part that came.
            if exchange not in self._saves:
                exchange.break_off(None)
                self._begin_saving(exchange, http)
            raise

    async def _conclude(self, exchange: ResponsesExchange, http: HttpContext) -> None:
        if error := http.context.error:
            exchange.break_off(error)
        if saving := self._begin_saving(exchange, http):
            await asyncio.shield(saving)

    def _begin_saving(
        self, exchange: ResponsesExchange, http: HttpContext
    ) -> asyncio.Task[None] | None:
        # Without any work by a model, a key could fill the database at no cost.
        exchange.stored = exchange.stored and exchange.has_reply
        if not exchange.stored:
            return None
        self._saves[exchange] = saving = asyncio.create_task(self._save(exchange, http))
        return saving

    async def _save(self, exchange: ResponsesExchange, http: HttpContext) -> None:
        outcome: Outcome
        http.is_heavy |= exchange.request.sampling.get("logprobs") is not None
        try:
            async with self._storage.deadline():
                packed = await http.compute(partial(_pack, exchange, http.context))
                outcome = await self.writer.save(packed)
        except DatabaseDown:
            outcome = "failed"
        exchange.stored = outcome == "stored"
        self._gateway.telemetry.metrics.stored_responses.labels(outcome).inc()


def _pack(exchange: ResponsesExchange, context: RequestContext) -> PackedResponse:
    """The finished response, as the nodes and the row that the store keeps."""
    packer, body = Packer(context.key_id), exchange.whole()
    inputs, output = exchange.input_items, body["output"]
    items = [packer.item(item) for item in (*inputs, *map(without_logprobs, output))]
    for name, value in body.items():
        if name == "output":
            body[name] = [packer.shared(b"".join(encode_pieces(item))) for item in output]
        elif name in _SHARED_SETTINGS:
            body[name] = packer.shared(b"".join(encode_pieces(value)))
    is_summary = exchange.request.history == "compact" and output
    affinity = context.affinity or context.earlier_affinity or ""
    return packer.finish(body, items, len(inputs), len(inputs) if is_summary else 0, affinity)
