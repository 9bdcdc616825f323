"""The adapter for one vLLM or SGLang server."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from modelyard_adapters.calls import Call, Embeddings, Kind, R, Rerank
from modelyard_adapters.contract import Job, ModelCard, ModelInfo, Output, Prompt, PromptAdapter
from modelyard_adapters.errors import ContextExceeded, EngineDown, EngineError, InvalidRequest
from modelyard_adapters.remote.failures import (
    expecting,
    is_not_found,
    parsing_reply,
    probing,
    restarted,
)
from modelyard_adapters.remote.retrieval import RemoteReranker, fetch_embeddings
from modelyard_adapters.remote.settings import DEFAULT_SLOTS
from modelyard_adapters.spellings import find_fill_tokens, with_controls_broken
from modelyard_adapters.token_server.api import Api, Served
from modelyard_adapters.token_server.discovery import check_tokenizer, find_model
from modelyard_adapters.token_server.reply import Reply
from modelyard_adapters.token_server.settings import TokenServerSettings

if TYPE_CHECKING:
    from modelyard_adapters.token_server.files import ModelFiles

_SHORT_PROMPT = 1000
"""Fewer characters are tokenized sooner than a thread would wake."""


class TokenServer(PromptAdapter):
    """Tokenizes prompts here, and has an `Api` run them on the server."""

    _api: Api
    _files: ModelFiles
    _served: Served
    _reranker: RemoteReranker
    _identity: object

    def __init__(self, url: str, settings: TokenServerSettings, api: type[Api]) -> None:
        self._remote = settings.remote(url.removesuffix("/v1"), keep_alive=url.startswith("https:"))
        self._settings = settings
        self._api_class = api

    async def load(self) -> ModelInfo:
        settings, name = self._settings, self._api_class.name
        with expecting(name, f"the root of a {name} server"):
            listed = await find_model(self._remote, self._api_class, settings.lora)
            api = self._api_class(self._remote, listed["id"], settings.lora)
            identity, served = await api.identify(listed), await api.describe(listed)
            files = await self._read_files(served)
            await check_tokenizer(self._remote, api, files, settings.model or served.source)
        self._api, self._files, self._served, self._identity = api, files, served, identity
        self._reranker = RemoteReranker(self._remote, "/v1/rerank")
        return ModelInfo(
            slots=settings.slots or served.slots or DEFAULT_SLOTS,
            context_length=served.context_length,
            kind=self._find_kind(),
            templates=files.templates,
            special_tokens=files.tokenizer.special_tokens,
            optional_fields=frozenset({"pattern", "min_tokens", "stop_token_ids"}),
        )

    async def close(self) -> None:
        await self._remote.close()

    async def probe(self) -> Mapping[str, float]:
        """Read the list of models, which unlike `/health` checks the key, and shows a new model."""
        with probing():
            listed = await find_model(self._remote, self._api_class, self._settings.lora)
            identity = await self._api.identify(listed)
        if identity != self._identity:
            raise restarted()
        return {}

    async def read_card(self) -> ModelCard:
        fill_tokens = find_fill_tokens(self._files.tokenizer.controls.__contains__)
        return ModelCard(architecture=self._files.architecture, fills_in=fill_tokens is not None)

    def generate(self, job: Job) -> AbstractAsyncContextManager[AsyncIterator[Output]]:
        return aclosing(self._generate(job))

    async def tokenize(self, prompt: Prompt) -> list[int]:
        tokenizer, segments = self._files.tokenizer, prompt.segments
        if prompt.images:  # The server turns the ids back into text, for the model's processor.
            segments = tuple(map(with_controls_broken, segments))
        if len(segments) + len(prompt.text) < _SHORT_PROMPT:
            ids = tokenizer.encode(segments)
        else:
            ids = await self._settings.shared.threads.run(tokenizer.encode, segments)
        return ids if self._served.generates else ids + tokenizer.closing

    async def detokenize(self, ids: Sequence[int]) -> str:
        return await self._settings.shared.threads.run(self._files.tokenizer.decode, ids)

    async def find_controls(self, text: str) -> Collection[str]:
        return self._files.tokenizer.find_controls(text)

    async def perform(self, call: Call[R]) -> R:
        if not isinstance(call, Rerank):
            return await super().perform(call)
        documents = call.documents
        if most := call.max_tokens_per_doc:
            documents = await self._settings.shared.threads.run(self._cut, documents, most)
        fields = {"model": self._api.model}
        return cast(R, await self._reranker.rerank(call.query, documents, fields))

    async def embed(self, inputs: Sequence[str | tuple[int, ...]]) -> Embeddings:
        if self._served.generates:
            return await super().embed(inputs)
        for item in inputs:
            if not isinstance(item, str):
                self._files.tokenizer.check(item, "input")
        return await fetch_embeddings(self._remote, "/v1/embeddings", inputs, model=self._api.model)

    async def _generate(self, job: Job) -> AsyncGenerator[Output]:
        files, asked = self._files, job.sampling
        asked.refuse("mirostat", reason="only llama.cpp has it")
        files.tokenizer.check(asked.logit_bias or (), "logit_bias")
        files.tokenizer.check(asked.stop_token_ids or (), "stop_token_ids")
        if job.suffix is not None:
            job = self._fill_in(job, job.suffix)
        if not (ids := await self.tokenize(job.prompt)):
            raise InvalidRequest("The prompt is empty.", param="prompt")
        if (room := self._served.context_length - len(ids)) < 1:
            raise ContextExceeded(len(ids), self._served.context_length - 1)
        reply = Reply(job, ids, room, self._api, files, self._settings.shared)
        try:
            with parsing_reply():
                async with aclosing(reply.outputs()) as outputs:
                    async for output in outputs:
                        yield output
        except EngineError as error:
            if is_not_found(error):  # It no longer has a model of this name.
                raise restarted() from error
            raise

    def _cut(self, texts: Sequence[str], most: int) -> list[str]:
        tokenizer = self._files.tokenizer
        encoded = ((text, tokenizer.encode_plain(text)) for text in texts)
        return [text if len(ids) <= most else tokenizer.decode(ids[:most]) for text, ids in encoded]

    def _fill_in(self, job: Job, suffix: str) -> Job:
        """The job as a fill-in-the-middle prompt, which any control token ends.

        Families end a middle in many ways: with a file separator, padding or the next prefix.
        """
        tokenizer = self._files.tokenizer
        prompt = Prompt(tokenizer.fill_in_prompt(job.prompt.segments, suffix))
        stop_tokens = (*(job.sampling.stop_token_ids or ()), *tokenizer.writable_controls)
        return replace(
            job, prompt=prompt, sampling=replace(job.sampling, stop_token_ids=stop_tokens)
        )

    async def _read_files(self, served: Served) -> ModelFiles:
        try:
            return await self._settings.shared.files(self._settings.model or served.source)
        except EngineDown as error:
            if not self._settings.model:
                error.detail = (
                    f"{error.reason}; that is what the server loaded, so set model to a hub id "
                    "or a folder that has its tokenizer"
                )
            raise

    def _find_kind(self) -> Kind:
        if not self._served.generates:
            return "rerank" if self._files.classifies else "embedding"
        sees = self._files.has_vision if self._served.sees is None else self._served.sees
        return "vision" if sees else "text"
