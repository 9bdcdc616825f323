"""The routes that describe the catalog, and the refusal of those that would change it."""

from datetime import UTC, datetime, timedelta
from functools import partial
from time import monotonic

from aiohttp import web

from modelyard.gateway import Gateway
from modelyard.protocols.base import decode
from modelyard.protocols.ollama.exchange import OllamaExchange
from modelyard.protocols.ollama.models import VERSION
from modelyard.protocols.ollama.request import ModelBody
from modelyard.request.errors import ModelNotFound
from modelyard.routing.model import Model
from modelyard.server.ollama.descriptions import Descriptions
from modelyard.server.ollama.work import json_line
from modelyard.server.route import HttpContext, Route, json_response
from modelyard_adapters.errors import Unsupported

LIST_SECONDS = 4
"""How long a list waits for models' files. Clients give up on one soon, and ask again often."""
SHOW_SECONDS = 30
FOREVER = timedelta(days=100 * 365)
CHANGES = (
    ("POST", "/api/create"),
    ("POST", "/api/copy"),
    ("POST", "/api/push"),
    ("DELETE", "/api/delete"),
    ("POST", "/api/blobs/{digest}"),
)


class OllamaListing:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._descriptions = Descriptions(gateway.telemetry.log)

    def routes(self) -> list[Route]:
        route = partial(Route, error=OllamaExchange.error)
        return [
            route("GET", "/api/version", self._version, polled=True),
            route("GET", "/api/tags", self._tags, polled=True),
            route("GET", "/api/ps", self._running, polled=True),
            route("POST", "/api/show", self._show, polled=True),
            route("POST", "/api/pull", self._pull),
            *(route(method, path, self._refuse) for method, path in CHANGES),
        ]

    async def _version(self, _: HttpContext) -> web.StreamResponse:
        return json_response({"version": VERSION})

    async def _tags(self, http: HttpContext) -> web.StreamResponse:
        """List the models. One that no route here can use is left out, or it would be offered."""
        models = self._named(http)
        await self._descriptions.read(list(models.values()), LIST_SECONDS)
        described = {name: self._descriptions.describe(model) for name, model in models.items()}
        listed = [each.listed(name) for name, each in described.items() if each.capabilities]
        return json_response({"models": listed})

    async def _running(self, http: HttpContext) -> web.StreamResponse:
        named = self._named(http).items()
        models = [model for name, model in named if name == model.name and model.state == "ready"]
        await self._descriptions.read(models, LIST_SECONDS)
        describe = self._descriptions.describe
        listed = [describe(m).running(m.name, m.loader.memory, _expiry(m)) for m in models]
        return json_response({"models": listed})

    async def _show(self, http: HttpContext) -> web.StreamResponse:
        body = await http.read(partial(decode, ModelBody))
        model = self._gateway.catalog.find(body.model, http.context.allowed)
        await self._descriptions.read([model], SHOW_SECONDS)
        name = (body.model or model.name).removesuffix(":latest")
        return json_response(self._descriptions.describe(model).shown(name))

    async def _pull(self, http: HttpContext) -> web.StreamResponse:
        """Succeed if the model is in the config, since many programs pull theirs at each start."""
        body = await http.read(partial(decode, ModelBody))
        try:
            self._gateway.catalog.find(body.model, http.context.allowed)
        except ModelNotFound:
            return await self._refuse(http)
        return json_line({"status": "success"})

    async def _refuse(self, _: HttpContext) -> web.StreamResponse:
        reason = "the models are those under `models` in the gateway's config file"
        raise Unsupported("model", f"{reason}; change that, and reload it")

    def _named(self, http: HttpContext) -> dict[str, Model]:
        catalog = self._gateway.catalog
        return {name: catalog.find(name) for name in catalog.names(http.context.allowed)}


def _expiry(model: Model) -> datetime:
    if not (ttl := model.config.ttl):
        return datetime.now(UTC) + FOREVER
    idle = 0 if model.loader.users else monotonic() - model.loader.last_used
    return datetime.now(UTC) + timedelta(seconds=min(ttl - idle, FOREVER.total_seconds()))
