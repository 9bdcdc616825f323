"""The engine for programs that use asyncio."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, Unpack, overload

import orjson
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from modelyard import calls, pipeline
from modelyard.config import read_config
from modelyard.gateway import Gateway
from modelyard.library import replies
from modelyard.library.arguments import (
    ChatArguments,
    CompletionArguments,
    EmbeddingArguments,
    RerankArguments,
)
from modelyard.library.audio import AsyncAudio, AsyncSpeech
from modelyard.library.stream import AsyncStream, Put, start
from modelyard.protocols.base import Exchange, decode
from modelyard.protocols.body import parse_json
from modelyard.protocols.chat import ChatExchange
from modelyard.protocols.completions import CompletionsExchange
from modelyard.protocols.embeddings import EmbeddingsBody
from modelyard.protocols.encoding import encode_pieces
from modelyard.protocols.rerank import RerankBody
from modelyard.protocols.tokenize import TokensBody
from modelyard.request import RequestContext
from modelyard.retrieval.embedding import embed
from modelyard.telemetry import Telemetry
from modelyard.telemetry.logs import library_log
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.events import Event
from modelyard_adapters.tasks import JSON


class AsyncEngine:
    """Runs models without a server: a config file's, and any in `models`, written as in a file."""

    def __init__(
        self, config: str | PathLike[str] | None = None, *, models: Mapping[str, JSON] | None = None
    ) -> None:
        self._config = read_config(Path(config) if config else None, {"models": dict(models or {})})
        self._telemetry = Telemetry(library_log())
        self._gateway: Gateway | None = None
        self.chat = AsyncChat(AsyncChatCompletions(self))
        self.completions = AsyncCompletions(self)
        self.embeddings = AsyncEmbeddings(self)
        self.audio = AsyncAudio(AsyncSpeech(self._entered, False), AsyncSpeech(self._entered, True))

    async def __aenter__(self) -> Self:
        self._telemetry = Telemetry(self._telemetry.log)
        self._gateway = Gateway(self._config, self._telemetry)
        return self

    async def __aexit__(self, *_: object) -> None:
        gateway, self._gateway = self._gateway, None
        if gateway:
            await gateway.close()

    async def abort(self, request_id: str) -> bool:
        """End a request with the error `request_aborted`. False if it is not running."""
        return bool(self._gateway and self._gateway.requests.abort(request_id))

    async def metrics(self) -> str:
        """What `/metrics` would say, in Prometheus's text format."""
        return self._telemetry.metrics.render().decode()

    async def apply_template(self, **arguments: Unpack[ChatArguments]) -> str:
        """The prompt that `chat.completions.create` would give the model for these arguments."""
        gateway, context = self._entered(), RequestContext(key="python")
        request = ChatExchange(parse_json(_encode(arguments)), context).request
        async with gateway.requests.open(context):
            return await pipeline.apply_template(gateway, request, context)

    async def detokenize(self, tokens: Sequence[int], *, model: str | None = None) -> str:
        gateway, context = self._entered(), RequestContext(key="python")
        body = decode(TokensBody, parse_json(_encode({"tokens": tokens, "model": model})))
        async with gateway.requests.open(context):
            return await pipeline.detokenize(gateway, body.model, body.tokens, context)

    async def rerank(self, **arguments: Unpack[RerankArguments]) -> replies.Ranking:
        """The documents' places and scores, with the most relevant first."""
        context, raw = _context("rerank", arguments), _encode(arguments)
        body = decode(RerankBody, parse_json(raw))
        async with self._run(context, raw) as gateway:
            scores = await calls.perform(gateway, body.model, body.call(), context)
            return replies.Ranking.model_validate(body.reply(scores, context))

    async def finished(self) -> list[JSON]:
        """The requests that `server.capture` has kept, with the newest first."""
        return list(map(dict, self._entered().finished()))

    async def inspect(self, request_id: str) -> JSON:
        """What `GET /admin/requests/{id}` would say."""
        shown: JSON = orjson.loads(orjson.dumps(await self._entered().inspect(request_id)))
        return shown

    def _entered(self) -> Gateway:
        if self._gateway is None:
            raise RuntimeError("An engine works only inside its `with` block.")
        return self._gateway

    @asynccontextmanager
    async def _run(self, context: RequestContext, body: bytes) -> AsyncIterator[Gateway]:
        """The block is a request's work on a model."""
        gateway = self._entered()
        async with gateway.requests.open(context):
            if context.transcript:
                context.transcript.body = body
            with gateway.requests.run(context):
                yield gateway

    async def _create(
        self, protocol: type[Exchange], reply: type[BaseModel], arguments: JSON
    ) -> Any:
        context, raw = _context(protocol.operation, arguments), _encode(arguments)
        exchange = protocol(parse_json(raw), context)
        context.request, context.streamed = exchange.request, exchange.stream

        async def write(put: Put[BaseModel]) -> None:
            async def stream(index: int, event: Event) -> None:
                for chunk in exchange.encode(index, event):
                    put(reply.model_validate(chunk))

            async def collect(index: int, event: Event) -> None:
                exchange.add(index, event)

            send = stream if exchange.stream else collect
            async with self._run(context, raw) as gateway:
                await pipeline.generate(gateway, exchange.request, context, send)
                for chunk in exchange.end() if exchange.stream else [exchange.whole()]:
                    put(reply.model_validate_json(b"".join(encode_pieces(chunk))))

        return await start(write, stream=exchange.stream)


def _context(operation: str, arguments: Mapping[str, Any]) -> RequestContext:
    context = RequestContext(key="python", operation=operation)
    context.id = arguments.get("request_id") or context.id
    return context


def _encode(arguments: Mapping[str, object]) -> bytes:
    try:
        return orjson.dumps(arguments, to_jsonable_python, orjson.OPT_NON_STR_KEYS)
    except TypeError as error:
        raise InvalidRequest(f"An argument can't be written as JSON: {error}") from None


@dataclass(frozen=True)
class AsyncChatCompletions:
    _engine: AsyncEngine

    @overload
    async def create(
        self, *, stream: Literal[False] = False, **arguments: Unpack[ChatArguments]
    ) -> replies.ChatCompletion: ...
    @overload
    async def create(
        self, *, stream: Literal[True], **arguments: Unpack[ChatArguments]
    ) -> AsyncStream[replies.ChatCompletionChunk]: ...
    async def create(self, **arguments: Any) -> Any:
        reply = replies.ChatCompletionChunk if arguments.get("stream") else replies.ChatCompletion
        return await self._engine._create(ChatExchange, reply, arguments)


@dataclass(frozen=True)
class AsyncChat:
    completions: AsyncChatCompletions


@dataclass(frozen=True)
class AsyncCompletions:
    _engine: AsyncEngine

    @overload
    async def create(
        self, *, stream: Literal[False] = False, **arguments: Unpack[CompletionArguments]
    ) -> replies.Completion: ...
    @overload
    async def create(
        self, *, stream: Literal[True], **arguments: Unpack[CompletionArguments]
    ) -> AsyncStream[replies.CompletionChunk]: ...
    async def create(self, **arguments: Any) -> Any:
        reply = replies.CompletionChunk if arguments.get("stream") else replies.Completion
        return await self._engine._create(CompletionsExchange, reply, arguments)


@dataclass(frozen=True)
class AsyncEmbeddings:
    _engine: AsyncEngine

    async def create(self, **arguments: Unpack[EmbeddingArguments]) -> replies.Embeddings:
        context = _context("embeddings", arguments)
        raw = _encode({**arguments, "encoding_format": "float"})
        body = decode(EmbeddingsBody, parse_json(raw))
        async with self._engine._run(context, raw) as gateway:
            made = await embed(gateway, body.model, body.call(), context)

            def write() -> replies.Embeddings:
                reply = body.reply(deque(made.vectors), made.tokens, context.model)
                return replies.Embeddings.model_validate_json(b"".join(encode_pieces(reply)))

            return await asyncio.to_thread(write)
