"""The client of an engine behind a URL: JSON calls and event streams. It raises none but the
adapters' own errors."""

import asyncio
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Self

import aiohttp
import orjson

from modelyard_adapters.errors import (
    EngineDown,
    InvalidRequest,
    ModelyardError,
    NoAnswer,
    Unreachable,
)
from modelyard_adapters.remote.failures import broke_off, malformed, redact, refusal
from modelyard_adapters.remote.proxy import Proxy
from modelyard_adapters.remote.sse import SSEReader
from modelyard_adapters.remote.transport import HTTP_ERRORS, Form, Transport
from modelyard_adapters.tasks import JSON

PROBE_SECONDS = 5
CALL_SECONDS = 30
EMBED_SECONDS = 600
MAX_BODY_BYTES = 256 << 20
_UNREACHED = "The engine can't be reached."
_TIMED_OUT = "no answer in time"


class Remote:
    """One server. It is sent the key and headers given here, and no header of any client's.

    Each request has a connection of its own unless `keep_alive` is set, because llama-server
    closes its socket after a stream although its headers promise to keep it.

    `host` is the name that the server goes by, and has a certificate for, if `url` has its address.
    """

    def __init__(
        self,
        url: str,
        key: str | None,
        *,
        headers: Mapping[str, str] | None = None,
        proxy: Proxy | None = None,
        keep_alive: bool = False,
        host: str | None = None,
    ) -> None:
        given = dict(headers or {})
        self._secrets = proxy.secrets if proxy else []
        for value in given.values():
            # An upstream may quote a credential without its scheme, such as `Bearer`.
            self._secrets += [value, value.split()[-1]]
        if key:
            given["Authorization"] = f"Bearer {key}"
            self._secrets.append(key)
        sent = {"Accept-Encoding": "identity", "Content-Type": "application/json", **given}
        if "user-agent" not in map(str.lower, given):
            sent["User-Agent"] = "modelyard"
        self._url = url.partition("?")[0]
        self._proxy = proxy
        self._transport = Transport(url, sent, proxy, keep_alive=keep_alive, host=host)

    async def close(self) -> None:
        """Give up the connections. Running requests finish first, and later ones connect anew."""
        await self._transport.close()

    async def call(self, path: str, body: JSON | None = None, *, wait: float = CALL_SECONDS) -> Any:
        """The JSON that a GET gives, or with a body, a POST."""
        return _parse_reply(path, await self.read(path, body, wait=wait))

    async def upload(self, path: str, form: Form) -> Any:
        """The JSON that a form's POST gives, with no time limit: the gateway judges a silence."""
        return _parse_reply(path, await self._read_body(await self._send(path, form)))

    async def read(self, path: str, body: JSON | None = None, *, wait: float) -> bytearray:
        """The bytes that a GET gives, or with a body, a POST."""
        try:
            async with asyncio.timeout(wait):
                return await self._read_body(await self._send(path, body))
        except TimeoutError:
            raise NoAnswer(_UNREACHED, detail=self._describe(path, _TIMED_OUT)) from None

    async def stream(self, path: str, body: JSON, *, pings: bool = False) -> "Events":
        """The events that a POST gives, with no time limit: the gateway judges a silence.

        With `pings`, bytes that complete no event, such as a comment, give an empty one.
        """
        return Events(self._transport, await self._send(path, body), self._secrets, pings)

    def refusal(self, status: int, body: JSON) -> ModelyardError:
        """The error for a failure that a server reports inside an ordinary event."""
        return refusal(status, body, self._secrets)

    async def _send(self, path: str, body: JSON | Form | None) -> aiohttp.ClientResponse:
        """A response with status 200, whose body is yet to be read."""
        try:
            data = body if body is None or isinstance(body, Form) else orjson.dumps(body)
        except orjson.JSONEncodeError as error:
            raise InvalidRequest(f"The request can't be sent as JSON: {error}.") from error
        try:
            response = await self._transport.send(path, data)
        except aiohttp.ClientHttpProxyError as error:
            raise self._proxy_refusal(path, error.status) from None
        except aiohttp.ConnectionTimeoutError as error:
            raise Unreachable(_UNREACHED, detail=self._describe(path, _TIMED_OUT)) from error
        except aiohttp.ClientConnectorError as error:
            raise Unreachable(_UNREACHED, detail=self._describe(path, str(error))) from error
        except HTTP_ERRORS as error:
            raise EngineDown(_UNREACHED, detail=self._describe(path, str(error))) from error
        if response.status != 200:
            raise await self._read_refusal(path, response)
        return response

    async def _read_body(self, response: aiohttp.ClientResponse) -> bytearray:
        body = bytearray()
        try:
            while chunk := await _read_chunk(response):
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise malformed(f"a body of over {MAX_BODY_BYTES} bytes")
        finally:
            await self._transport.release(response)
        return body

    async def _read_refusal(self, path: str, response: aiohttp.ClientResponse) -> ModelyardError:
        if response.status == 407:
            await self._transport.release(response)
            return self._proxy_refusal(path, response.status)
        raw = await self._read_body(response)
        if response.status < 200:
            return malformed(f"status {response.status}")
        try:
            body = _parse(raw)
        except orjson.JSONDecodeError:
            body = raw.decode(errors="replace")
        retry_after = response.headers.get("Retry-After", "").strip()
        return refusal(response.status, body, self._secrets, retry_after)

    def _proxy_refusal(self, path: str, status: int) -> Unreachable:
        problem = f"the proxy refused with status {status}"
        if status == 407:
            problem += "; check the user and password in proxy"
        message = "The proxy refused to connect to the engine."
        return Unreachable(message, detail=self._describe(path, problem))

    def _describe(self, path: str, problem: str) -> str:
        route = f" through the proxy {self._proxy.url}" if self._proxy else ""
        return f"{self._url}{path}{route}: {redact(problem, self._secrets)[:300]}"


class Events:
    """A response's JSON events, up to `[DONE]` or its end. Leaving `async with` hangs up."""

    def __init__(
        self,
        transport: Transport,
        response: aiohttp.ClientResponse,
        secrets: Sequence[str],
        pings: bool,
    ) -> None:
        self._transport = transport
        self._response = response
        self._secrets = secrets
        self._reader = SSEReader()
        self._pings = pings
        self._arrived: deque[bytes] = deque()

    @property
    def caught_up(self) -> bool:
        """Whether every event that has been read has been given out."""
        return not self._arrived

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.release(self._response)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> JSON:
        while not self._arrived:
            if not (chunk := await _read_chunk(self._response)):
                raise StopAsyncIteration
            self._arrived.extend(self._reader.feed(chunk))
            if self._pings and not self._arrived:
                return {}
        data = self._arrived.popleft()
        if data == b"[DONE]":
            raise StopAsyncIteration
        try:
            event: JSON = orjson.loads(data)
            failed = event.get("error")
        except (orjson.JSONDecodeError, AttributeError) as error:
            raise malformed("an event that is no JSON object") from error
        if failed:
            raise refusal(200, event, self._secrets)
        return event


def _parse(body: bytearray) -> Any:
    return orjson.loads(body.removeprefix(BOM_UTF8))


def _parse_reply(path: str, body: bytearray) -> Any:
    try:
        return _parse(body)
    except orjson.JSONDecodeError as error:
        raise malformed(f"{path} gave no JSON") from error


async def _read_chunk(response: aiohttp.ClientResponse) -> bytes:
    """The next part of a body, decompressed, or at its end, nothing."""
    try:
        return await response.content.readany()
    # aiohttp hangs up on a chunk that it can't parse, and the next read is a RuntimeError.
    except (*HTTP_ERRORS, RuntimeError) as error:
        raise broke_off(str(error)) from error
