"""Connections to one server."""

import asyncio
import socket
import ssl
from collections import deque
from time import monotonic
from typing import Any
from urllib.parse import SplitResult

from aiohappyeyeballs import start_connection

from modelyard_adapters.remote.connection import Connection

CONNECT_SECONDS = 5
DNS_SECONDS = 10
IDLE_SECONDS = 4
"""Most servers drop an idle connection after five seconds; give it up before they do."""


class Dialer:
    def __init__(self, url: SplitResult) -> None:
        self._secure = url.scheme == "https"
        self._host, self._port = url.hostname, url.port or (443 if self._secure else 80)
        self._tls: ssl.SSLContext | None = None
        self._addresses: deque[Any] = deque()
        self._stale_at = 0.0
        self._idle: dict[Connection, asyncio.TimerHandle] = {}

    async def connect(self) -> Connection:
        """Raises `OSError`."""
        while self._idle:
            connection, expiry = self._idle.popitem()
            expiry.cancel()
            if connection.reusable:
                return connection
        async with asyncio.timeout(CONNECT_SECONDS):
            return await self._dial()

    def keep(self, connection: Connection) -> None:
        """Offer a connection to the next request."""
        expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._drop, connection)
        self._idle[connection] = expiry

    def close(self) -> None:
        self._stale_at = 0
        for connection in list(self._idle):
            self._drop(connection)

    def _drop(self, connection: Connection) -> None:
        self._idle.pop(connection).cancel()
        connection.close()

    async def _dial(self) -> Connection:
        loop = asyncio.get_running_loop()
        if not self._addresses or monotonic() > self._stale_at:
            self._stale_at = monotonic() + DNS_SECONDS
            found = await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            self._addresses = deque(found)
        where: dict[str, Any] = {}
        if self._secure:
            self._tls = self._tls or await asyncio.to_thread(ssl.create_default_context)
            where = {"ssl": self._tls, "server_hostname": self._host}
        if len(self._addresses) == 1:
            where["host"], where["port"] = self._addresses[0][4][0], self._port
        else:
            where["sock"] = await self._race()
        return (await loop.create_connection(Connection, **where))[1]

    async def _race(self) -> socket.socket:
        """A name's addresses take turns to go first. Only the family that answers is kept."""
        addresses = list(self._addresses)
        self._addresses.rotate(-1)
        winner = await start_connection(addresses, happy_eyeballs_delay=0.25)
        self._addresses = deque(a for a in self._addresses if a[0] == winner.family)
        return winner
