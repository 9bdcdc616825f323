"""Cohere's and Jina's reranking."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from modelyard.protocols.base import Wire
from modelyard.request import RequestContext
from modelyard.request.parameters import Count
from modelyard_adapters.calls import Rerank, Scores
from modelyard_adapters.tasks import JSON

PATHS = ("/v1/rerank", "/v2/rerank", "/rerank")
MAX_DOCUMENTS = 2048


def _text(value: object) -> object:
    if isinstance(value, dict) and "text" not in value:
        raise ValueError("this should be a string, or an object with a text")
    return value["text"] if isinstance(value, dict) else value


class RerankBody(Wire):
    model: str | None = None
    query: Annotated[str, Field(min_length=1), BeforeValidator(_text)]
    documents: Annotated[
        list[Annotated[str, BeforeValidator(_text)]],
        Field(min_length=1, max_length=MAX_DOCUMENTS, fail_fast=True),
    ]
    top_n: Count = 0
    """0, which vLLM's clients send, is all of them."""
    return_documents: bool = False
    max_tokens_per_doc: Count = 0
    rank_fields: Annotated[list[Literal["text"]], Field(fail_fast=True)] | None = None
    """Cohere can rank by a document's other fields. To ignore that would change the order."""

    def call(self) -> Rerank:
        return Rerank(self.query, self.documents, self.max_tokens_per_doc or None)

    def reply(self, scores: Scores, context: RequestContext) -> JSON:
        """The documents with the best first. Those with equal scores keep their order."""
        ranked = sorted(enumerate(scores.values), key=lambda pair: -pair[1])[: self.top_n or None]
        results: list[JSON] = [{"index": at, "relevance_score": score} for at, score in ranked]
        if self.return_documents:
            for result in results:
                result["document"] = {"text": self.documents[result["index"]]}
        return {
            "id": context.id,
            "model": context.model,
            "results": results,
            "usage": {"prompt_tokens": scores.tokens, "total_tokens": scores.tokens},  # Jina's
            "meta": {"tokens": {"input_tokens": scores.tokens}},  # Cohere's
        }
