"""aiohttp's client, set up for one engine: its connections, proxy and TLS."""

import asyncio
import io
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp
from aiohttp.http import HttpProcessingError

from modelyard_adapters.remote.proxy import Proxy
from modelyard_adapters.tracing import TRACE_HEADERS

CONNECT_SECONDS = 5
IDLE_SECONDS = 4
"""Most servers drop an idle connection after five seconds; give it up before they do."""
MAX_HEADER_BYTES = 64 << 10
"""The limit of one line of a response's headers. aiohttp allows 128 of them."""

HTTP_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
"""What aiohttp raises. Log their `str`: their `repr` may hold the request's headers and key."""


@dataclass(frozen=True, slots=True)
class Form:
    """A request's body that holds a file, and so is not JSON."""

    fields: tuple[tuple[str, str], ...]
    file_name: str
    media_type: str
    file: bytes = field(repr=False)

    def payload(self) -> aiohttp.Payload:
        """A new body to send. It is used up as it is sent, so each try needs its own."""
        form = aiohttp.FormData(self.fields, quote_fields=False)
        file = io.BytesIO(self.file)
        form.add_field("file", file, filename=self.file_name, content_type=self.media_type)
        return form()


Body = bytes | Form | None


@dataclass(slots=True)
class _Attempt:
    reused_connection: bool = False


class Transport:
    """Sends requests to one server. It opens on first use, and again after `close`."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        proxy: Proxy | None,
        *,
        keep_alive: bool,
        host: str | None,
    ) -> None:
        self._url, _, query = url.partition("?")
        self._query = f"?{query}" if query else ""
        self._keep_alive = keep_alive
        self._proxy_url = proxy.url if proxy else None
        self._uses_tls = url.startswith("https:") or (self._proxy_url or "").startswith("https:")
        self._tls: ssl.SSLContext | None = None
        self._tls_name = urlsplit(f"//{host}").hostname if host else None
        self._headers = {"Host": host, **headers} if host else dict(headers)
        # A proxy reads a plain request itself. Of one under TLS, it reads only the CONNECT.
        self._connect_headers: dict[str, str] | None = None
        if proxy and url.startswith("https:"):
            self._connect_headers = proxy.headers
        elif proxy:
            self._headers |= proxy.headers
        self._pooled: aiohttp.ClientSession | None = None
        self._unpooled: aiohttp.ClientSession | None = None
        self._in_flight = 0
        self._close_when_idle = False

    async def send(self, path: str, data: Body) -> aiohttp.ClientResponse:
        """The response to a GET, or with data, to a POST. The caller must `release` it."""
        self._in_flight += 1
        try:
            if self._uses_tls and not self._tls:
                self._tls = await asyncio.to_thread(ssl.create_default_context)
            if self._keep_alive:
                return await self._send_pooled(path, data)
            return await self._send_unpooled(path, data)
        except BaseException:
            await self._end_request()
            raise

    async def release(self, response: aiohttp.ClientResponse) -> None:
        """End a request. If its response is still arriving, this hangs up."""
        response.release()
        await self._end_request()

    async def close(self) -> None:
        """Close the connections, as soon as no request is running on them."""
        self._close_when_idle = self._in_flight > 0
        if self._close_when_idle:
            return
        sessions = [session for session in (self._pooled, self._unpooled) if session]
        self._pooled = self._unpooled = None
        for session in sessions:
            await session.close()

    async def _end_request(self) -> None:
        self._in_flight -= 1
        if self._close_when_idle:
            await self.close()

    async def _send_pooled(self, path: str, data: Body) -> aiohttp.ClientResponse:
        """Send on an idle connection if there is one. The server may be closing it just then, so
        a request that dies there unanswered is sent once more, on a new connection."""
        self._pooled = self._pooled or _open_pooled()
        attempt = _Attempt()
        try:
            return await self._request(self._pooled, path, data, attempt)
        except aiohttp.ClientConnectionError as dropped:
            if not attempt.reused_connection or _response_had_begun(dropped):
                raise
            try:
                return await self._send_unpooled(path, data)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                # The server is gone, and the first attempt may be what brought it down.
                raise dropped from error

    async def _send_unpooled(self, path: str, data: Body) -> aiohttp.ClientResponse:
        self._unpooled = self._unpooled or _open(aiohttp.TCPConnector(limit=0, force_close=True))
        return await self._request(self._unpooled, path, data)

    async def _request(
        self,
        session: aiohttp.ClientSession,
        path: str,
        data: Body,
        attempt: _Attempt | None = None,
    ) -> aiohttp.ClientResponse:
        trace = TRACE_HEADERS.get()
        headers = {**trace, **self._headers} if trace else self._headers
        payload = data.payload() if isinstance(data, Form) else data
        if isinstance(payload, aiohttp.Payload):
            headers = headers | {"Content-Type": payload.content_type}
        # The headers are not the session's, since aiohttp would show those to the proxy too.
        return await session.request(
            "GET" if data is None else "POST",
            self._url + path + self._query,
            data=payload,
            headers=headers,
            allow_redirects=False,
            ssl=self._tls or True,
            server_hostname=self._tls_name,
            proxy=self._proxy_url,
            proxy_headers=self._connect_headers,
            trace_request_ctx=attempt,
        )


def _open(connector: aiohttp.TCPConnector, *traces: aiohttp.TraceConfig) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,  # Neither proxy variables nor .netrc are read.
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        trace_configs=list(traces),
    )


def _open_pooled() -> aiohttp.ClientSession:
    async def note_reuse(_session: object, context: SimpleNamespace, _params: object) -> None:
        context.trace_request_ctx.reused_connection = True

    trace = aiohttp.TraceConfig()
    trace.on_connection_reuseconn.append(note_reuse)
    return _open(aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS), trace)


def _response_had_begun(error: aiohttp.ClientConnectionError) -> bool:
    """Whether headers had come before the connection closed. aiohttp puts them in `message`."""
    return isinstance(error, aiohttp.ServerDisconnectedError) and not isinstance(error.message, str)
