"""The routes for embedding and reranking."""

from collections import deque
from functools import partial

from aiohttp import web

from modelyard import calls
from modelyard.gateway import Gateway
from modelyard.protocols.base import decode
from modelyard.protocols.embeddings import EmbeddingsBody
from modelyard.protocols.rerank import PATHS, RerankBody
from modelyard.retrieval.embedding import embed
from modelyard.server.route import HttpContext, Route, json_response
from modelyard_adapters.threads import Threads


class RetrievalRoutes:
    def __init__(self, gateway: Gateway, vector_threads: Threads) -> None:
        self._gateway = gateway
        self._vector_threads = vector_threads

    def routes(self) -> list[Route]:
        return [
            Route("POST", "/v1/embeddings", self._embed, metered=True),
            *(Route("POST", path, self._rerank, metered=True) for path in PATHS),
        ]

    async def _embed(self, http: HttpContext) -> web.StreamResponse:
        http.context.operation = "embeddings"
        body = await http.read(partial(decode, EmbeddingsBody))
        async with http.run():
            embeddings = await embed(self._gateway, body.model, body.call(), http.context)
        vectors, tokens = deque(embeddings.vectors), embeddings.tokens
        del embeddings  # To free millions of floats at once would stall other streams.
        write = partial(body.reply, vectors, tokens, http.context.model)
        is_batch = len(vectors) > 1  # One vector is written sooner than a thread wakes.
        return json_response(await self._vector_threads.run(write) if is_batch else write())

    async def _rerank(self, http: HttpContext) -> web.StreamResponse:
        http.context.operation = "rerank"
        body = await http.read(partial(decode, RerankBody))
        async with http.run():
            scores = await calls.perform(self._gateway, body.model, body.call(), http.context)
        return json_response(body.reply(scores, http.context))
