"""A response of unknown length, written straight to the client's socket.

Under load, all that one turn of the loop has brought should leave in one write. That takes a
callback, which can't await aiohttp's own writer.
"""

import asyncio
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from functools import lru_cache, partial
from time import monotonic, time

from aiohttp import HttpVersion11, web

from modelyard.protocols.encoding import Bytes
from modelyard.server.route import BYTES_PER_TURN, HttpContext


class ResponseWriter:
    """Writes one response's headers and chunks. The headers leave with the first data."""

    def __init__(self, http: HttpContext, headers: dict[str, str]) -> None:
        if (transport := http.request.transport) is None:
            raise ConnectionResetError
        self.transport = transport
        self.last_write = monotonic()
        self.begun = False
        self.flowing = False
        """Whether the headers are out, and the client is keeping up."""
        self._http = http
        self._headers = headers
        self._chunked = http.request.version >= HttpVersion11
        self._persists = self._chunked and http.request.keep_alive
        self._call_soon = asyncio.get_running_loop().call_soon
        self._unsent: list[Bytes] = []

    def put(self, data: bytes) -> None:
        """Send it when this turn of the loop ends."""
        if not self._unsent:
            self._call_soon(self.flush)
        self._unsent.append(data)

    async def write(self, data: list[Bytes], end: bytes = b"") -> None:
        """Send it now. Waits for a client that is behind, and raises for one that has gone."""
        if self.transport.is_closing():
            raise ConnectionResetError
        self._unsent += data
        self.flush(end)
        if self.begun and not self.flowing:
            # All who wait for it share one future, which cancelling any of them would cancel.
            await asyncio.shield(self._http.request.writer.drain())

    def close(self, data: list[Bytes]) -> web.StreamResponse:
        """The handler's result, which ends the response with this data."""
        if self.transport.is_closing():
            raise ConnectionResetError
        last_chunk = b"0\r\n\r\n" if self._chunked else b""
        return StreamEnd(partial(self.write, data, last_chunk), self._persists)

    def flush(self, end: bytes = b"") -> None:
        """Send what has been put, now."""
        pieces, self._unsent = self._unsent, []
        size = sum(map(len, pieces))
        if self.transport.is_closing():
            self.flowing = False
        elif size or end:
            head = b"" if self.begun else self._begin()
            if size and self._chunked:
                head, end = b"%b%x\r\n" % (head, size), b"\r\n" + end
            if size <= BYTES_PER_TURN:
                self.transport.write(b"".join((head, *pieces, end)))
            else:  # uvloop sends them without a copy.
                self.transport.writelines(filter(None, (head, *pieces, end)))
            self.last_write, self.flowing = monotonic(), not self.transport.get_write_buffer_size()

    def _begin(self) -> bytes:
        self.begun = True
        headers = self._headers | self._http.response_headers() | {"Date": _date(int(time()))}
        if self._chunked:
            headers["Transfer-Encoding"] = "chunked"
        if not self._persists:
            headers["Connection"] = "close"
        lines = "\r\n".join(map(": ".join, headers.items()))
        return f"HTTP/1.1 200 OK\r\n{lines}\r\n\r\n".encode()


class StreamEnd(web.StreamResponse):
    """The last bytes of a stream, which aiohttp writes once the handler has returned.

    So a client that sees the end finds its request finished: logged, counted, and off its limits.
    """

    def __init__(self, write_end: Callable[[], Awaitable[None]], persists: bool) -> None:
        super().__init__()
        self._write_end = write_end
        self._persists = persists

    @property
    def keep_alive(self) -> bool:
        return self._persists

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        await self._write_end()


@lru_cache(1)
def _date(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)
