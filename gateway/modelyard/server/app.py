"""The aiohttp application: every request is opened here, and passes the same checks."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote
from weakref import WeakSet

from aiohttp import web

from modelyard.config import Config
from modelyard.gateway import Gateway
from modelyard.request import RequestContext
from modelyard.request.errors import ConfigError, MethodNotAllowed, NotFound, QuotaSpent
from modelyard.request.lifecycle import Observer
from modelyard.server.access import Access, Level, require, require_keyless_allowed
from modelyard.server.admin import Admin
from modelyard.server.api import Api
from modelyard.server.console import console_routes
from modelyard.server.keys.keyring import Keyring
from modelyard.server.keys.routes import KeyRoutes
from modelyard.server.limits import Limiter
from modelyard.server.ollama.listing import OllamaListing
from modelyard.server.ollama.work import OllamaWork
from modelyard.server.responses.api import ResponsesApi
from modelyard.server.retrieval import RetrievalRoutes
from modelyard.server.route import HttpContext, Route, json_response
from modelyard.server.speech import SpeechRoutes
from modelyard.server.streaming.writer import StreamEnd
from modelyard.server.usage.recorder import UsageRecorder
from modelyard.server.usage.routes import UsageRoutes
from modelyard.store import Database, DatabaseDown
from modelyard.telemetry import Telemetry
from modelyard.telemetry.request_log import log_request
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.threads import Threads

FIXED_AT_START = {"host", "port", "redis", "database"}
CLIENT_CLOSED_REQUEST = 499

Loop = Callable[[], Awaitable[None]]
"""Work that runs beside the requests, until it is cancelled."""


class App:
    """Builds the parts of the server and their routes, and serves each request."""

    def __init__(self, read_config: Callable[[], Config], config: Config, telemetry: Telemetry):
        self._read_config = read_config
        self._telemetry = telemetry
        location, redis = config.server.database, config.server.redis
        self.database = Database(location.get_secret_value() if location else None, telemetry)
        self.access = Access(config, Keyring(self.database, telemetry))
        self.usage = UsageRecorder(self.database, telemetry)
        self.limiter = Limiter(redis.get_secret_value() if redis else None, telemetry)
        observers: list[Observer] = [
            partial(log_request, telemetry.log),
            self.limiter.settle,
            self.usage.record,
        ]
        self.gateway = Gateway(config, telemetry, observers)
        self.responses = ResponsesApi(self.gateway, self.database)
        # Batches of vectors have threads of their own, so that no body waits behind them.
        self._body_threads, vector_threads = Threads("body", 2), Threads("vectors", 2)
        self.routes = [
            *Api(self.gateway).routes(),
            *self.responses.routes(),
            *RetrievalRoutes(self.gateway, vector_threads).routes(),
            *OllamaWork(self.gateway, vector_threads).routes(),
            *OllamaListing(self.gateway).routes(),
            *SpeechRoutes(self.gateway).routes(),
            *Admin(self.gateway, self.reload).routes(),
            *KeyRoutes(self.gateway, self.access, self.database, self.usage.last_uses).routes(),
            *UsageRoutes(self.usage, self.database).routes(),
            *console_routes(),
        ]
        self._reloading = asyncio.Lock()
        self._handlers: WeakSet[asyncio.Task[Any]] = WeakSet()
        self.web = web.Application()
        for route in (*self.routes, Route("*", "/{path:(?s:.*)}", self._unknown)):
            for method in route.methods:
                self.web.router.add_route(method, route.path, partial(self._handle, route))

    async def start(self) -> None:
        """Learn what the database knows. If it is down, serving begins without that."""
        if self.database.durable:
            with suppress(DatabaseDown):
                await self.database.open()
                await self.access.keyring.refresh()
                await self.usage.refresh()
        self.access.start(self.gateway.config)

    def background(self) -> list[Loop]:
        return [
            self.limiter.renew,
            self.access.keyring.follow,
            self.usage.keep_writing,
            self.usage.follow,
            self.responses.writer.keep_writing,
            self.responses.writer.keep_tidy,
        ]

    async def close(self) -> None:
        """Once the last request has ended, save its usage."""
        await self.usage.close()
        await self.database.close()

    async def reload(self) -> None:
        """Read the config again. A bad one raises `ConfigError`, and the old one stays in force."""
        telemetry = self._telemetry
        try:
            async with self._reloading:  # An earlier reading must not land after a later one.
                config = await asyncio.to_thread(self._read_config)
            _refuse_what_needs_a_restart(self.gateway.config, config)
            if self.access.keyless and not config.keys:
                require_keyless_allowed(config)
        except ConfigError as error:
            telemetry.metrics.reloads.labels("failed").inc()
            telemetry.log.error("config not reloaded", reason=error.message)
            raise
        self.access.apply(config)
        self.gateway.apply(config)
        telemetry.metrics.reloads.labels("ok").inc()
        telemetry.log.info("config reloaded")

    @property
    def is_busy(self) -> bool:
        return not all(handler.done() for handler in self._handlers)

    async def finish_requests(self) -> None:
        """Wait until each request that has arrived by now has had its response written."""
        if handlers := set(self._handlers):
            await asyncio.wait(handlers)

    async def _handle(self, route: Route, request: web.Request) -> web.StreamResponse:
        # aiohttp's task for a request lasts until it has written the response.
        if task := asyncio.current_task():
            self._handlers.add(task)
        response = await self._serve(route, request)
        if not request.content.at_eof():
            await _hang_up(request, response)
        return response

    async def _serve(self, route: Route, request: web.Request) -> web.StreamResponse:
        pattern = None if route.method == "*" else route.path
        context = RequestContext(
            method=request.method, route=pattern, polled=route.polled, metered=route.metered
        )
        server, requests = self.gateway.config.server, self.gateway.requests
        http = HttpContext(request, server, context, requests, self.limiter, self._body_threads)
        if requests.draining:  # so that the client's next request goes elsewhere
            http.headers["Connection"] = "close"
        async with requests.open(context, request.headers):
            try:
                response = await self._respond(route, http)
            except ConnectionError:
                context.cancelled = True
                return web.Response(status=CLIENT_CLOSED_REQUEST)
            except Exception as error:
                response = _error_response(route, requests.record_failure(context, error))
            if not isinstance(response, StreamEnd):
                response.headers.update(http.response_headers())
            context.status = response.status
            return response

    async def _respond(self, route: Route, http: HttpContext) -> web.StreamResponse:
        if (preflight := self._preflight(http)) is not None:
            return preflight
        self._authorize(http, route)
        return await route.handler(http)

    def _preflight(self, http: HttpContext) -> web.Response | None:
        """Check a browser's origin, and answer if it only asks what it may send."""
        request = http.request
        if (origin := request.headers.get("Origin")) is None:
            return None
        self.access.check_origin(origin, request.host)
        http.headers |= {
            "Access-Control-Allow-Origin": quote(origin, safe=":/[]", errors="replace"),
            "Access-Control-Expose-Headers": "*",
            "Vary": "Origin",
        }
        if request.method != "OPTIONS":
            return None
        asked = request.headers.get("Access-Control-Request-Headers", "")
        allowed = {
            "Access-Control-Allow-Methods": "GET, POST, PATCH, DELETE",
            "Access-Control-Allow-Headers": quote(asked, safe=", ", errors="replace"),
            "Access-Control-Max-Age": "600",
        }
        return web.Response(status=204, headers=allowed)

    def _authorize(self, http: HttpContext, route: Route) -> None:
        if route.level is Level.OPEN:
            return
        identity, context = self.access.identify(http.request.headers), http.context
        key = identity.key
        context.key, context.key_id, context.allowed = key.name, identity.id, key.models
        context.low_priority, http.limits = key.priority == "low", key.limits
        http.is_admin = key.admin
        require(key, route.level)
        if route.metered and key.limits:
            self.usage.require_budget(key.name, key.limits)

    async def _unknown(self, http: HttpContext) -> web.StreamResponse:
        methods: set[str] = set()
        for resource in self.web.router.resources():
            match, allowed = await resource.resolve(http.request)
            if match is None:  # Only this handler's own route matches both the path and the method.
                methods |= allowed
        if not methods:
            hint = _hint(http.request.path, [route.path for route in self.routes])
            raise NotFound(f"There is no such route. {hint}".rstrip())
        http.headers["Allow"] = ", ".join(sorted(methods))
        raise MethodNotAllowed(f"This route takes {http.headers['Allow']}.")


def _refuse_what_needs_a_restart(old: Config, new: Config) -> None:
    for name in FIXED_AT_START:
        if getattr(new.server, name) != getattr(old.server, name):
            raise ConfigError(f"server.{name} can't change without a restart")
    if old.keys and not new.keys:  # A half-written file looks just like this.
        raise ConfigError(
            "the file has no keys, and going without them takes a restart. The old keys still "
            "hold: to revoke the last one, put another in its place (see `modelyard keygen`)"
        )


async def _hang_up(request: web.Request, response: web.StreamResponse) -> None:
    """Answer a request whose body was not read, and end its connection.

    To keep the connection, aiohttp would read the body to its end, and so inflate it. Now it
    throws the bytes away unparsed until the client closes. To close at once would reset the
    connection, and a client that is still sending would never see the response.
    """
    request.protocol.close()
    response.force_close()
    with suppress(OSError):
        await response.prepare(request)
        await response.write_eof()
        if request.transport and not request.transport.is_closing():
            request.transport.write_eof()


def _hint(path: str, known: Collection[str]) -> str:
    """What is wrong with the path, if it is a known route under a wrong base URL."""
    if f"/v1{path}" in known:
        return "An OpenAI client's base URL ends in /v1."
    if path.startswith("/v1/v1/"):
        return "This client adds /v1 itself, so leave that out of its base URL."
    meant = [route for route in known if route != "/" and path.rstrip("/").endswith(route)]
    return f"Did you mean {max(meant, key=len)}?" if meant else ""


def _error_response(route: Route, error: ModelyardError) -> web.Response:
    response = json_response(route.error(error), error.status)
    if error.retry_after is not None:
        response.headers["Retry-After"] = str(max(math.ceil(error.retry_after), 1))
    if error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, QuotaSpent):  # OpenAI's and Anthropic's SDKs would retry any other 429.
        response.headers["X-Should-Retry"] = "false"
    return response
