"""The routes that give a model work. With nothing to work on, they load or unload it."""

import asyncio
from collections import deque
from dataclasses import replace
from functools import partial

from aiohttp import web

from modelyard.gateway import Gateway
from modelyard.protocols.base import decode
from modelyard.protocols.ollama.embed import EmbedBody, OldEmbedBody
from modelyard.protocols.ollama.exchange import ChatExchange, GenerateExchange, OllamaExchange
from modelyard.reply.choices import Send
from modelyard.request import Request, RequestContext
from modelyard.request.errors import Forbidden
from modelyard.retrieval.embedding import embed
from modelyard.routing.model import Model
from modelyard.routing.profile import Capability
from modelyard.server.replies import ReplyRoutes
from modelyard.server.route import HttpContext, Route, json_response
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON, Chat, Completion
from modelyard_adapters.threads import Threads


def json_line(body: JSON) -> web.Response:
    """A reply that a client can read whole, or as a stream of one line."""
    return web.Response(body=OllamaExchange.frame(body), content_type="application/json")


class OllamaWork(ReplyRoutes[OllamaExchange]):
    def __init__(self, gateway: Gateway, vector_threads: Threads) -> None:
        super().__init__(gateway)
        self._vector_threads = vector_threads

    def routes(self) -> list[Route]:
        route = partial(Route, "POST", error=OllamaExchange.error, metered=True)
        return [
            *self._protocol_routes(ChatExchange, GenerateExchange),
            route("/api/embed", partial(self._embed, EmbedBody)),
            route("/api/embeddings", partial(self._embed, OldEmbedBody)),
        ]

    async def _embed(self, shape: type[EmbedBody], http: HttpContext) -> web.StreamResponse:
        context = http.context
        context.operation = "embeddings"
        body = await http.read(partial(decode, shape))
        vectors: deque[list[float]] = deque()
        if call := body.call():
            async with http.run():
                vectors += (await embed(self._gateway, body.model, call, context)).vectors
            if body.unloads:
                await self._unload_after_use(http)
        else:
            await self._load_or_unload(body.model, body.unloads, http)
        return json_response(await self._vector_threads.run(body.reply, vectors, context))

    async def _reply(self, exchange: OllamaExchange, http: HttpContext) -> web.StreamResponse:
        if exchange.request.inputs:
            return await super()._reply(exchange, http)
        await self._load_or_unload(exchange.request.model, exchange.unloads, http)
        return json_line(exchange.acknowledge())

    async def _answer(self, request: Request, context: RequestContext, send: Send) -> None:
        """A model that has no template goes on with the text of `/api/generate`, as in Ollama."""
        try:
            await super()._answer(request, context, send)
        except InvalidRequest:
            model = self._gateway.catalog.models.get(context.model)
            is_generate = context.operation == GenerateExchange.operation
            if not (is_generate and _lacks_template(model) and (raw := _as_raw(request))):
                raise
            await super()._answer(raw, context, send)

    async def _conclude(self, exchange: OllamaExchange, http: HttpContext) -> None:
        if exchange.unloads:
            await self._unload_after_use(http)

    async def _load_or_unload(self, name: str | None, unloads: bool, http: HttpContext) -> None:
        context = http.context
        model = self._gateway.catalog.find(name, context.allowed)
        context.assign(model.name)
        if not unloads:
            async with http.run(), model.use(context):
                await model.pool.any_ready()
        elif model.config.settings.local:
            if not http.is_admin:
                raise Forbidden("Others share the model, so only an admin key may unload it.")
            await asyncio.shield(model.loader.unload("admin"))

    async def _unload_after_use(self, http: HttpContext) -> None:
        """Unload the model for an admin, unless other requests are using it."""
        model = self._gateway.catalog.models.get(http.context.model)
        if http.is_admin and model and model.config.settings.local and not model.loader.users:
            await asyncio.shield(model.loader.unload("admin"))


def _lacks_template(model: Model | None) -> bool:
    profile = model.profile if model else None
    if not (profile and profile.can(Capability.TAKE_PROMPTS)):
        return False
    return not profile.chat_format.has_template


def _as_raw(request: Request) -> Request | None:
    """The request with its chat as one text. None if it has no chat, or that has an image."""
    chat = request.inputs[0]
    if not isinstance(chat, Chat) or not all(isinstance(m.content, str) for m in chat.messages):
        return None
    text = "".join(
        f"{m.content}\n\n" if m.role == "system" else f"{m.content}" for m in chat.messages
    )
    return replace(request, inputs=(Completion(text, schema=chat.schema),), history="whole")
