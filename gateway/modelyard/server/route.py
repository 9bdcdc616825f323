"""A route, and what its handler is given."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote

import orjson
from aiohttp import web

from modelyard.config import Limits, Server
from modelyard.errors import BodyTooLarge, ClientTooSlow
from modelyard.protocols.base import openai_error
from modelyard.protocols.body import parse_json
from modelyard.request import Ticket
from modelyard.server.access import Level
from modelyard_adapters.errors import InvalidRequest, ModelyardError
from modelyard_adapters.tasks import JSON


@dataclass(slots=True)
class Visit:
    http: web.Request
    server: Server
    ticket: Ticket = field(default_factory=Ticket)
    limits: Limits | None = None
    headers: dict[str, str] = field(default_factory=dict)
    """For the response, whichever that turns out to be."""

    def labels(self) -> dict[str, str]:
        """The headers that any response has. Each value is ours, or has been quoted."""
        ticket = self.ticket
        # OpenAI's name for the id, and Anthropic's.
        headers = self.headers | {"X-Request-Id": ticket.id, "Request-Id": ticket.id}
        if ticket.model:
            headers["X-Modelyard-Model"] = _header_text(ticket.model)
        if ticket.replica is not None:
            headers["X-Modelyard-Replica"] = str(ticket.replica)
        return headers

    async def json(self) -> JSON:
        return parse_json(await self._body())

    async def _body(self) -> bytes:
        """The limit applies after decompression."""
        limit, content = self.server.max_body, self.http.content
        chunks, size, patience = [], 0, self.server.client_timeout
        try:
            if content.is_eof() and content.total_bytes <= limit:
                return content.read_nowait()  # it came with the headers, as most do
            async with asyncio.timeout(patience):
                while max(size, self.http.content_length or 0) <= limit:
                    chunks.append(await content.readany())
                    size += len(chunks[-1])
                    if content.at_eof() and size <= limit:
                        return b"".join(chunks)
        except TimeoutError:
            raise ClientTooSlow(f"The body took over {patience:g} seconds to arrive.") from None
        except web.RequestPayloadError:
            raise InvalidRequest("The body does not match its encoding headers.") from None
        raise BodyTooLarge(f"The body is over the limit of {limit:,} bytes.")


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    handler: Callable[[Visit], Awaitable[web.StreamResponse]]
    level: Level = Level.KEY
    error: Callable[[ModelyardError], JSON] = openai_error
    quiet: bool = False
    """Polled all day, so a success is logged only at debug level, and is not counted."""


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


@cache
def _header_text(model: str) -> str:
    return quote(model, safe="/:@+")
