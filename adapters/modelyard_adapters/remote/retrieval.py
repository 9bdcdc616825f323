"""A server's embeddings route, in OpenAI's shape, and its rerank route, in Cohere's and Jina's."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from modelyard_adapters.calls import Call, Embed, Embeddings, Rerank, Scores
from modelyard_adapters.errors import ContextExceeded, EngineError, InvalidRequest, Unsupported
from modelyard_adapters.fitting import is_overflow, shorten_until_taken
from modelyard_adapters.remote.client import EMBED_SECONDS, Remote
from modelyard_adapters.remote.failures import parsing_reply
from modelyard_adapters.tasks import JSON

_BATCH = 64
"""Inputs to a call. Reading thousands of vectors at once would stall the event loop."""
_OVER_BATCH = re.compile(r"input \((\d+) tokens\) is too large.*batch size: (\d+)")
# A trained model gives one of these a logit outside 0 to 1: far above, or else below.
_PROBE_QUERY = "What is the capital of France?"
_PROBE_DOCUMENTS = ("Paris is the capital of France.", "Preheat the oven, and grease a tin.")


async def fetch_embeddings(
    remote: Remote, path: str, inputs: Sequence[object], /, **fields: object
) -> Embeddings:
    parts = [
        await _fetch_batch(remote, path, inputs[first : first + _BATCH], fields)
        for first in range(0, len(inputs), _BATCH)
    ]
    vectors = [vector for part in parts for vector in part.vectors]
    return Embeddings(vectors, sum(part.tokens for part in parts))


class RemoteReranker:
    """Reranks on a server, and gives scores from 0 to 1.

    A server may give logits or probabilities, depending on its model, and doesn't say which. So a
    known pair of documents is tried once to find out.
    """

    def __init__(self, remote: Remote, path: str) -> None:
        self._remote = remote
        self._path = path
        self._gives_logits: bool | None = None

    async def rerank(self, query: str, documents: Sequence[str], fields: JSON) -> Scores:
        """`fields` are added to each request."""
        scores = await self._fetch_to_fit(query, documents, fields)
        if _has_logits(scores):
            self._gives_logits = True
        elif self._gives_logits is None:
            probe = await self._fetch(_PROBE_QUERY, _PROBE_DOCUMENTS, fields)
            self._gives_logits = self._gives_logits or _has_logits(probe)
        if self._gives_logits:
            return Scores([_sigmoid(logit) for logit in scores.values], scores.tokens)
        return scores

    async def _fetch_to_fit(self, query: str, documents: Sequence[str], fields: JSON) -> Scores:
        """Fetch the scores. If the server finds a document too long, send each one by itself."""
        try:
            return await self._fetch(query, documents, fields)
        except InvalidRequest as error:
            if not is_overflow(error):
                raise
        send = partial(self._fetch_one, fields)
        parts = [await shorten_until_taken(send, query, document) for document in documents]
        return Scores([part.values[0] for part in parts], sum(part.tokens for part in parts))

    async def _fetch_one(self, fields: JSON, query: str, document: str) -> Scores:
        return await self._fetch(query, [document], fields)

    async def _fetch(self, query: str, documents: Sequence[str], fields: JSON) -> Scores:
        body = fields | {"query": query, "documents": documents}
        reply = await _post_batch(self._remote, self._path, body, Rerank)
        with parsing_reply():
            # SGLang gives a bare list with `score`, and Voyage has its results in `data`.
            reply = {"results": reply} if isinstance(reply, list) else reply
            rows = reply.get("results") or reply["data"]
            by_index = {row["index"]: row.get("relevance_score", row.get("score")) for row in rows}
            values = [by_index[index] for index in range(len(documents))]
            tokens = int((reply.get("usage") or {}).get("total_tokens") or 0)
        if not all(isinstance(value, int | float) for value in values):  # NaN comes as null.
            raise EngineError("The engine's scores are not numbers.")
        return Scores(values, tokens)


async def _fetch_batch(
    remote: Remote, path: str, inputs: Sequence[object], fields: JSON
) -> Embeddings:
    reply = await _post_batch(remote, path, {"input": inputs, **fields}, Embed)
    with parsing_reply():
        rows = {row.get("index", at): row["embedding"] for at, row in enumerate(reply["data"])}
        tokens = (reply.get("usage") or {}).get("prompt_tokens", 0)
        return Embeddings([rows[index] for index in range(len(inputs))], tokens)


async def _post_batch(remote: Remote, path: str, body: JSON, call: type[Call[Any]]) -> Any:
    """The reply to some of a call's inputs, which may take minutes."""
    try:
        return await remote.call(path, body, wait=EMBED_SECONDS)
    except Unsupported:
        raise call.refusal() from None
    except EngineError as error:
        if sizes := _OVER_BATCH.search(error.detail or ""):  # a 500, from llama-server
            raise ContextExceeded(int(sizes[1]), int(sizes[2])) from error
        raise


def _has_logits(scores: Scores) -> bool:
    return not all(0 <= value <= 1 for value in scores.values)


def _sigmoid(logit: float) -> float:
    small = math.exp(-abs(logit))  # The plain formula overflows far below zero.
    return (1 if logit >= 0 else small) / (1 + small)
