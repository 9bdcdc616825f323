"""A streamed reply, as server-sent events."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic

from aiohttp import HttpVersion11, web

from modelyard.protocols.base import Exchange
from modelyard.server.route import Visit
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.events import Event
from modelyard_adapters.tasks import JSON

HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
COMMENT = b": keep-alive\n\n"


class _Response(web.StreamResponse):
    _send_headers_immediately = False  # they leave with the first event, in one write


class EventStream:
    """The headers wait for the first event, so that an early failure keeps its status.

    After `keep_alive` seconds they go out regardless, and a failure is then an event.
    """

    def __init__(self, visit: Visit, exchange: Exchange) -> None:
        self.response = _Response(headers=HEADERS)
        self._visit = visit
        self._transport = visit.http.transport
        self._exchange = exchange
        self._interval = visit.server.keep_alive
        self._loop = asyncio.get_running_loop()
        self._chunked = visit.http.version >= HttpVersion11
        if not self._chunked:
            self.response.force_close()  # nothing else can mark the end
        self._last_write = monotonic()
        self._keeper: asyncio.TimerHandle | asyncio.Task[None]
        self._unsent: list[bytes] = []
        self._flowing = False
        """Whether the headers are out, and the client is keeping up."""

    def __enter__(self) -> None:
        """Keep-alives go out during the block."""
        self._keeper = self._loop.call_later(self._interval, self._start_keeper)

    def __exit__(self, *_: object) -> None:
        self._keeper.cancel()

    async def send(self, index: int, event: Event) -> None:
        """Events that are ready together leave in one write, as soon as the next is not ready."""
        data = self._exchange.write(index, event)
        if self._flowing:
            if not self._unsent:
                self._loop.call_soon(self._flush)
            self._unsent.append(data)
        elif data:
            await self._write(data)

    async def end(self) -> web.StreamResponse:
        return await self._close(self._frame(self._exchange.end()) + self._exchange.trailer)

    async def fail(self, error: ModelyardError) -> web.StreamResponse:
        return await self._close(self._frame(self._exchange.fail(error)))

    def _frame(self, chunks: Iterable[JSON]) -> bytes:
        return b"".join(map(self._exchange.frame, chunks))

    def _take(self) -> bytes:
        data, self._unsent, self._last_write = b"".join(self._unsent), [], monotonic()
        return data

    def _flush(self) -> None:
        """A callback can't await aiohttp's writer, so this goes to the socket itself."""
        transport = self._transport
        if transport is None or transport.is_closing():
            self._flowing = False
        elif data := self._take():
            transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
            self._flowing = not transport.get_write_buffer_size()

    async def _write(self, data: bytes) -> None:
        """Waits for a client that is behind, and raises for one that has gone."""
        if not self.response.prepared:
            await self._prepare()
        await self.response.write(self._take() + data)
        await self._visit.http.writer.drain()
        self._flowing = True

    async def _close(self, data: bytes) -> web.StreamResponse:
        if not self.response.prepared:
            await self._prepare()
        await self.response.write_eof(self._take() + data)
        return self.response

    async def _prepare(self) -> None:
        self._visit.label(self.response)
        await self.response.prepare(self._visit.http)

    def _start_keeper(self) -> None:
        """Only now, since a task costs far more than a timer, and most streams are over sooner."""
        self._keeper = asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        with suppress(ConnectionError):
            while True:
                if (wait := self._last_write + self._interval - monotonic()) > 0:
                    await asyncio.sleep(wait)
                elif self._transport and self._transport.get_write_buffer_size():
                    # A backlog that grew would hide from the daemon that nobody is reading it.
                    await asyncio.sleep(self._interval)
                else:
                    await self._write(self._frame(self._exchange.keep_alive()) or COMMENT)
