"""Clients that are behind in reading: those that have stopped are dropped, and a drain waits."""

import asyncio
import fcntl
import socket
import struct
import sys
import termios
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic

from aiohttp import web

_SO_NWRITE = 0x1024
"""macOS's socket option for the bytes in the send buffer. Python has no name for it."""
_LOOKS = 10
"""How often a backlog must be seen to stand still. Twice could be chance."""
_DRAIN_POLL_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class _Backlog:
    size: int
    since: float


class Readers:
    """Watches how much of its response each of the server's clients has yet to read."""

    def __init__(self, server: web.Server) -> None:
        self._server = server
        self._behind: dict[asyncio.Transport, _Backlog] = {}

    async def drop_stalled(self, patience: Callable[[], float]) -> None:
        """Until cancelled, drop each client that reads nothing for `patience()` seconds."""
        while True:
            await asyncio.sleep(patience() / _LOOKS)
            now, before = monotonic(), self._behind
            behind = {t for t in self._transports() if t.get_write_buffer_size()}
            self._behind = {}
            for transport in behind:
                backlog, size = before.get(transport), _unread(transport)
                if backlog is None or backlog.size != size:
                    backlog = _Backlog(size, now)
                if now - backlog.since < patience():
                    self._behind[transport] = backlog
                else:
                    transport.abort()

    async def catch_up(self) -> None:
        """Wait until each client that is behind now has had all that was written to it."""
        behind = list(self._transports())
        # The kernel gives no event for an empty send buffer.
        while behind := list(filter(_unread, behind)):  # noqa: ASYNC110
            await asyncio.sleep(_DRAIN_POLL_SECONDS)

    def _transports(self) -> Iterator[asyncio.Transport]:
        # aiohttp forgets a transport when it closes it, which may be long before it is read out.
        yield from self._behind
        yield from filter(None, (connection.transport for connection in self._server.connections))


def _unread(transport: asyncio.Transport) -> int:
    """The bytes that have been written, and that the client's machine has not yet taken.

    The kernel holds megabytes, and takes more only when a third of them have gone. So the
    transport's own buffer can stand still for minutes while the client reads on.
    """
    buffered = transport.get_write_buffer_size()
    if transport.is_closing() and not buffered:
        return 0
    connection = transport.get_extra_info("socket")
    if sys.platform == "darwin":
        return buffered + int(connection.getsockopt(socket.SOL_SOCKET, _SO_NWRITE))
    (in_kernel,) = struct.unpack("i", fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4)))
    return buffered + int(in_kernel)
