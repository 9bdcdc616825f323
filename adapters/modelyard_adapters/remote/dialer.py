"""Connections to one server."""

import asyncio
import ipaddress
import socket
import ssl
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
        self._host, self._port = url.hostname or "", url.port or (443 if self._secure else 80)
        self._numeric = _is_address(self._host)
        self._tls: ssl.SSLContext | None = None
        self._addresses: list[Any] = []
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
        where: dict[str, Any] = {}
        if self._secure:
            self._tls = self._tls or await asyncio.to_thread(ssl.create_default_context)
            where = {"ssl": self._tls, "server_hostname": self._host.rstrip(".")}
        where |= {"host": self._host, "port": self._port} if self._numeric else await self._find()
        return (await asyncio.get_running_loop().create_connection(Connection, **where))[1]

    async def _find(self) -> dict[str, Any]:
        """A name's addresses take turns to go first. Only the family that answers is kept."""
        if not self._addresses or monotonic() > self._stale_at:
            self._stale_at = monotonic() + DNS_SECONDS
            look_up = asyncio.get_running_loop().getaddrinfo
            self._addresses = list(await look_up(self._host, self._port, type=socket.SOCK_STREAM))
        first, *others = self._addresses
        if not others:
            return {"host": first[4][0], "port": self._port}
        self._addresses = [*others, first]
        winner = await start_connection([first, *others], happy_eyeballs_delay=0.25)
        self._addresses = [address for address in self._addresses if address[0] == winner.family]
        return {"sock": winner}


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False
