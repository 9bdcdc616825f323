"""The routes of a protocol: each decodes an exchange, and answers it whole or as a stream."""

from collections.abc import Awaitable
from functools import partial
from typing import Generic, TypeVar

from aiohttp import web

from modelyard import pipeline
from modelyard.gateway import Gateway
from modelyard.protocols.base import Exchange
from modelyard.reply.choices import Send, paced
from modelyard.request import Request, RequestContext
from modelyard.server.route import HttpContext, Route, json_response
from modelyard.server.streaming.events import ExchangeStream
from modelyard.window import compaction, truncation
from modelyard_adapters.events import Event

E = TypeVar("E", bound=Exchange)

_GENERATE = {
    "whole": pipeline.generate,
    "truncate": truncation.generate,
    "compact": compaction.generate,
}


class ReplyRoutes(Generic[E]):
    """Serves exchanges of type `E`. A protocol that needs more than a reply overrides a step."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def _protocol_routes(self, *protocols: type[E]) -> list[Route]:
        return [
            Route("POST", path, partial(self._generate, each), error=each.error, metered=True)
            for each in protocols
            for path in each.paths
        ]

    async def _generate(self, protocol: type[E], http: HttpContext) -> web.StreamResponse:
        context = http.context
        context.session = http.request.headers.get("X-Session-Id")
        context.operation = protocol.operation
        return await self._reply(await self._read_exchange(http, protocol), http)

    async def _reply(self, exchange: E, http: HttpContext) -> web.StreamResponse:
        context = http.context
        context.request, context.streamed = exchange.request, exchange.stream
        if exchange.stream:
            return await self._stream(exchange, http)

        async def collect(index: int, event: Event) -> None:
            exchange.add(index, event)

        async with http.run():
            await self._answer(exchange.request, context, collect)
        await self._conclude(exchange, http)
        return json_response(exchange.whole())

    async def _stream(self, exchange: E, http: HttpContext) -> web.StreamResponse:
        stream = ExchangeStream(http, exchange)
        error = await stream.run(partial(self._answer, exchange.request, http.context, stream.send))
        await self._conclude(exchange, http)
        return stream.fail(error) if error else stream.end()

    async def _conclude(self, exchange: E, http: HttpContext) -> None:
        """The step between the end of the model's work and the reply's last bytes."""

    def _answer(self, request: Request, context: RequestContext, send: Send) -> Awaitable[None]:
        if request.sampling.get("logprobs") is not None:
            send = paced(send)
        return _GENERATE[request.history](self._gateway, request, context, send)

    async def _read_exchange(self, http: HttpContext, protocol: type[E]) -> E:
        return await http.read(lambda body: protocol(body, http.context))
