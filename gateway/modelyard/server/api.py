"""The basic routes for clients: completions and messages, tokens, the models, and health."""

import time
from functools import partial

from aiohttp import web

from modelyard import pipeline
from modelyard.gateway import Gateway
from modelyard.protocols.base import Exchange, decode
from modelyard.protocols.chat import ChatExchange
from modelyard.protocols.completions import CompletionsExchange
from modelyard.protocols.messages import MessagesExchange
from modelyard.protocols.tokenize import TokensBody, tokenize_request
from modelyard.routing.model import Model
from modelyard.routing.profile import Capability
from modelyard.server.access import Level
from modelyard.server.replies import ReplyRoutes
from modelyard.server.route import HttpContext, Route, json_response
from modelyard_adapters.tasks import JSON


class Api(ReplyRoutes[Exchange]):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__(gateway)
        self._created = int(time.time())

    def routes(self) -> list[Route]:
        return [
            *self._protocol_routes(ChatExchange, CompletionsExchange, MessagesExchange),
            Route("POST", "/v1/messages/count_tokens", self._count, error=MessagesExchange.error),
            Route("POST", "/tokenize", self._tokenize),
            Route("POST", "/detokenize", self._detokenize),
            Route("POST", "/apply-template", self._apply_template),
            Route("GET", "/v1/models", self._list_models, polled=True),
            Route("GET", "/v1/models/{id:.+}", self._show_model, polled=True),
            Route("GET", "/health", self._health, Level.OPEN, polled=True),
            Route("GET", "/ready", self._ready, Level.OPEN, polled=True),
        ]

    async def _tokenize(self, http: HttpContext) -> web.StreamResponse:
        request = await http.read(tokenize_request)
        async with http.run():
            ids = await pipeline.tokenize(self._gateway, request, http.context)
        return json_response({"tokens": ids, "count": len(ids)})

    async def _detokenize(self, http: HttpContext) -> web.StreamResponse:
        body = await http.read(partial(decode, TokensBody))
        async with http.run():
            text = await pipeline.detokenize(self._gateway, body.model, body.tokens, http.context)
        return json_response({"prompt": text, "content": text})  # vLLM's name, and llama-server's

    async def _apply_template(self, http: HttpContext) -> web.StreamResponse:
        request = (await self._read_exchange(http, ChatExchange)).request
        async with http.run():
            prompt = await pipeline.apply_template(self._gateway, request, http.context)
        return json_response({"prompt": prompt})

    async def _count(self, http: HttpContext) -> web.StreamResponse:
        request = (await self._read_exchange(http, MessagesExchange)).request
        async with http.run():
            ids = await pipeline.tokenize(self._gateway, request, http.context)
        return json_response({"input_tokens": len(ids)})

    async def _list_models(self, http: HttpContext) -> web.StreamResponse:
        catalog = self._gateway.catalog
        names = catalog.names(http.context.allowed)
        models = [self._describe(name, catalog.find(name)) for name in names]
        return json_response({"object": "list", "data": models})

    async def _show_model(self, http: HttpContext) -> web.StreamResponse:
        name = http.request.match_info["id"]
        return json_response(
            self._describe(name, self._gateway.catalog.find(name, http.context.allowed))
        )

    async def _health(self, _: HttpContext) -> web.StreamResponse:
        return json_response({"status": "ok"})

    async def _ready(self, _: HttpContext) -> web.StreamResponse:
        status = (
            "draining" if self._gateway.requests.draining else self._gateway.catalog.readiness()
        )
        return json_response({"status": status}, 200 if status == "ready" else 503)

    def _describe(self, name: str, model: Model) -> JSON:
        """A model's entry. What only a load can discover is null until then."""
        known = model.profile.info if model.profile else model.config
        return {
            "id": name,
            "object": "model",
            "created": self._created,
            "owned_by": "modelyard",
            "kind": known.kind,
            "context_length": known.context_length,
            "takes_images": model.profile and model.profile.can(Capability.SEE),
        }
