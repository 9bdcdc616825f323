"""Embedding and reranking on an upstream."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from modelyard_adapters.calls import TO_FIT, Embed, Embeddings, Rerank, Scores
from modelyard_adapters.errors import EngineError, ModelyardError
from modelyard_adapters.fitting import Embedder, embed_with_tokenizer, embed_without_tokenizer
from modelyard_adapters.openai.vendors import Vendor
from modelyard_adapters.remote.client import Remote
from modelyard_adapters.remote.failures import PARSE_ERRORS
from modelyard_adapters.remote.retrieval import RemoteReranker, fetch_embeddings
from modelyard_adapters.tasks import JSON

TOKENIZING_VENDORS = ("llama.cpp", "vllm", "sglang")
"""Those that have `/tokenize` at their root. Each serves models with tokenizers of their own."""


class NoTokenizer(Exception):
    """The route is switched off, or a proxy passes on only `/v1`."""


class Retrieval:
    """One loaded model of an upstream. `open_root` makes a client for the URL without `/v1`."""

    def __init__(
        self,
        remote: Remote,
        open_root: Callable[[], Remote],
        vendor: Vendor,
        fields: JSON,
        context_length: int | None,
    ) -> None:
        self._remote = remote
        self._open_root = open_root
        self._vendor = vendor
        self._fields = fields
        """The model's name, and its `extra_body`."""
        self._context_length = context_length
        self._reranker = RemoteReranker(remote, "/rerank")

    async def embed(self, call: Embed) -> Embeddings:
        fields = self._fields | {"encoding_format": "float"}
        if call.input_type:
            fields["input_type"] = call.input_type
        embed: Embedder = partial(fetch_embeddings, self._remote, "/embeddings", **fields)
        if self._vendor in TOKENIZING_VENDORS:
            root, counted = self._open_root(), call
            if call.truncate == TO_FIT and self._context_length:
                counted = replace(call, truncate=self._context_length)
            try:
                return await embed_with_tokenizer(counted, embed, partial(self._tokenize, root))
            except NoTokenizer:
                pass
            finally:
                await root.close()
        return await embed_without_tokenizer(call, embed)

    async def rerank(self, call: Rerank) -> Scores:
        fields = dict(self._fields)
        if call.max_tokens_per_doc:
            fields["max_tokens_per_doc"] = call.max_tokens_per_doc
        return await self._reranker.rerank(call.query, call.documents, fields)

    async def _tokenize(self, root: Remote, text: str) -> list[int]:
        body: JSON = {"prompt": text}
        if self._vendor == "llama.cpp":
            body = {"content": text, "add_special": True}
        try:
            reply = await root.call("/tokenize", body | {"model": self._fields["model"]})
            return list(reply["tokens"])
        except (EngineError, *PARSE_ERRORS) as error:
            if isinstance(error, ModelyardError) and error.retryable:
                raise
            raise NoTokenizer from error
