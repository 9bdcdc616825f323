"""A streamed reply, as server-sent events unless its protocol frames it otherwise."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from aiohttp import web

from modelyard.protocols.base import Exchange
from modelyard.server.route import HttpContext
from modelyard.server.streaming.writer import ResponseWriter
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.events import Event

T = TypeVar("T")
HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
COMMENT = b": keep-alive\n\n"


class EventStream:
    """A response that is written while a model works, with keep-alives in its silences.

    The headers wait for the first event, so that an early failure keeps its status. After
    `keep_alive` seconds they go out regardless, and a failure is then an event.
    """

    def __init__(self, http: HttpContext, media_type: str = Exchange.media_type) -> None:
        self.writer = ResponseWriter(http, {"Content-Type": media_type, **HEADERS})
        self._http = http

    async def run(self, work: Callable[[], Awaitable[T]]) -> T | ModelyardError:
        """Run the model's work. A failure is raised if it can have its status, else returned."""
        http = self._http
        try:
            async with http.run():
                self._check_in(http.server.keep_alive)
                try:
                    return await work()
                finally:
                    self._timer.cancel()
        except ConnectionError:
            raise  # Nobody is left to tell.
        except Exception as failure:
            error = http.lifecycle.record_failure(http.context, failure)
            if self._fails_in_stream(error):
                return error
            raise error from None

    def _fails_in_stream(self, error: ModelyardError) -> bool:
        return self.writer.begun

    def _keep_alive(self) -> bytes:
        return COMMENT

    def _check_in(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._fill_silence)

    def _fill_silence(self) -> None:
        writer, interval = self.writer, self._http.server.keep_alive
        if (wait := writer.last_write + interval - monotonic()) <= 0:
            wait = interval
            # A backlog that grew would hide from the daemon that nobody is reading it.
            if not writer.transport.get_write_buffer_size():
                writer.put(self._keep_alive())
                writer.flush()  # A failure in this same turn must find the headers gone.
        self._check_in(wait)


class ExchangeStream(EventStream):
    """An exchange's events, in its protocol's chunks."""

    def __init__(self, http: HttpContext, exchange: Exchange) -> None:
        super().__init__(http, exchange.media_type)
        self._exchange = exchange
        self._has_logprobs = exchange.request.sampling.get("logprobs") is not None

    async def send(self, index: int, event: Event) -> None:
        """Send an event. Those that are ready together leave in one write."""
        exchange = self._exchange
        if self._has_logprobs:
            await self.writer.write(exchange.pieces(exchange.encode(index, event)))
        elif self.writer.flowing:
            self.writer.put(exchange.write(index, event))
        else:
            await self.writer.write([exchange.write(index, event)])

    def end(self) -> web.StreamResponse:
        exchange = self._exchange
        return self.writer.close([*exchange.pieces(exchange.end()), exchange.trailer])

    def fail(self, error: ModelyardError) -> web.StreamResponse:
        return self.writer.close(self._exchange.pieces(self._exchange.fail(error)))

    def _fails_in_stream(self, error: ModelyardError) -> bool:
        return self.writer.begun or self._exchange.fails_in_stream(error)

    def _keep_alive(self) -> bytes:
        return b"".join(self._exchange.pieces(self._exchange.keep_alive())) or COMMENT
