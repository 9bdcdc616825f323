"""A route, and what its handler is given."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar
from urllib.parse import quote

from aiohttp import web

from modelyard.config import Limits, Server
from modelyard.protocols.base import openai_error
from modelyard.protocols.body import is_heavy, parse_json
from modelyard.protocols.encoding import Bytes, encode_pieces
from modelyard.request import RequestContext
from modelyard.request.errors import BodyTooLarge, ClientTooSlow
from modelyard.request.lifecycle import Lifecycle
from modelyard.server.access import Level
from modelyard.server.limits import Limiter
from modelyard_adapters.errors import InvalidRequest, ModelyardError
from modelyard_adapters.tasks import JSON
from modelyard_adapters.threads import Threads

T = TypeVar("T")
BYTES_PER_TURN = 1024 * 1024
"""How much of a body is read or written before other streams get a turn of the event loop."""


@dataclass(slots=True)
class HttpContext:
    """What a handler is given: its request, and the means to read it and to run it."""

    request: web.Request
    server: Server
    context: RequestContext
    lifecycle: Lifecycle
    limiter: Limiter
    body_threads: Threads
    limits: Limits | None = None
    is_admin: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    """Headers for the response, be that a reply or an error."""
    body_size: int = 0
    is_heavy: bool = False
    """Whether work on the body takes so long that it belongs on a thread."""

    async def read(self, decoder: Callable[[JSON], T]) -> T:
        """Read the body as JSON, and decode it."""
        raw = await self.body()
        if transcript := self.context.transcript:
            transcript.body = raw
        self.weigh(raw)
        return await self.compute(lambda: decoder(parse_json(raw)))

    async def compute(self, work: Callable[[], T]) -> T:
        """Do work on the body. A heavy one takes a thread, so that other streams flow meanwhile."""
        return await self.body_threads.run(work) if self.is_heavy else work()

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """The block is the request's work on a model, if its key's limits let it in."""
        with self.lifecycle.run(self.context):
            if self.limits:
                await self.limiter.admit(self.limits, self.context, self.headers)
            yield

    def weigh(self, raw: bytes) -> None:
        """Count these bytes as part of the body."""
        self.body_size += len(raw)
        self.is_heavy = self.is_heavy or is_heavy(raw)

    def response_headers(self) -> dict[str, str]:
        """The headers that any response has. Each value is ours, or has been quoted."""
        context = self.context
        # OpenAI's name for the id, and Anthropic's.
        headers = self.headers | {"X-Request-Id": context.id, "Request-Id": context.id}
        if context.model:
            headers["X-Modelyard-Model"] = _header_text(context.model)
        if context.replica is not None:
            headers["X-Modelyard-Replica"] = str(context.replica)
        return headers

    async def body(self) -> bytes:
        """The body's bytes. `max_body` bounds them after decompression."""
        limit, content = self.server.max_body, self.request.content
        chunks, size, timeout = [], 0, self.server.client_timeout
        try:
            if content.is_eof() and content.total_bytes <= limit:
                return content.read_nowait()  # it came with the headers, as most do
            async with asyncio.timeout(timeout):
                while max(size, self.request.content_length or 0) <= limit:
                    chunks.append(await content.readany())
                    size += len(chunks[-1])
                    if content.at_eof() and size <= limit:
                        return b"".join(chunks)
                    if size > BYTES_PER_TURN:  # A compressed body is inflated without any wait.
                        await asyncio.sleep(0)
        except TimeoutError:
            raise ClientTooSlow(f"The body took over {timeout:g} seconds to arrive.") from None
        except web.RequestPayloadError:
            raise InvalidRequest("The body does not match its encoding headers.") from None
        raise BodyTooLarge(f"The body is over the limit of {limit:,} bytes.")


@dataclass(frozen=True, slots=True)
class Route:
    """A method and path, with its handler, the key that it needs, and the format of its errors."""

    method: str
    path: str
    handler: Callable[[HttpContext], Awaitable[web.StreamResponse]]
    level: Level = Level.KEY
    error: Callable[[ModelyardError], JSON] = openai_error
    polled: bool = False
    """Whether it is asked all day. If so a success is not counted, and logged at debug level."""
    metered: bool = False
    """Whether it spends tokens. If so it needs some of the key's budget and counts as usage, and
    its handler sets the context's `operation`."""

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that it answers. A GET takes HEAD too, which uptime checks use."""
        return ("GET", "HEAD") if self.method == "GET" else (self.method,)


def json_response(body: object, status: int = 200) -> web.Response:
    """A response of JSON. A large one is sent in pieces, so that other streams flow meanwhile."""
    pieces = encode_pieces(body)
    size = sum(map(len, pieces))
    if size <= BYTES_PER_TURN:
        return web.Response(body=b"".join(pieces), status=status, content_type="application/json")
    headers = {"Content-Type": "application/json", "Content-Length": str(size)}
    return web.Response(body=_in_turns(pieces), status=status, headers=headers)


async def _in_turns(pieces: list[Bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        for start in range(0, len(piece), BYTES_PER_TURN):
            yield bytes(piece[start : start + BYTES_PER_TURN])
            await asyncio.sleep(0)


@cache
def _header_text(model: str) -> str:
    return quote(model, safe="/:@+")
