"""`/api/embed`, and the older `/api/embeddings`."""

from collections import deque
from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeInt

from modelyard.protocols.embeddings import MAX_INPUTS, vector_length
from modelyard.protocols.encoding import EncodedArray
from modelyard.protocols.ollama.exchange import nanoseconds
from modelyard.protocols.ollama.request import ModelBody
from modelyard.request import RequestContext
from modelyard_adapters.calls import TO_FIT, Embed
from modelyard_adapters.tasks import JSON


def _batch(value: object) -> object:
    if isinstance(value, str):
        return [value] if value else []
    return value


Texts = Annotated[
    tuple[str, ...], Field(max_length=MAX_INPUTS, fail_fast=True), BeforeValidator(_batch)
]


class EmbedBody(ModelBody):
    input: Texts = ()
    truncate: bool = True
    dimensions: NonNegativeInt = 0

    def call(self) -> Embed | None:
        """The call, or None if the request only asks for the model to be loaded or unloaded."""
        return Embed(self.input, TO_FIT if self.truncate else 0) if self.input else None

    def reply(self, vectors: deque[list[float]], context: RequestContext) -> JSON:
        """The reply. Vectors are freed one by one as they are encoded, so no step takes long."""
        reply: JSON = {"model": self.model or context.model, "embeddings": EncodedArray()}
        if not vectors:
            return reply
        while vectors:
            vector = vectors.popleft()[: self.dimensions or None]
            length = vector_length(vector) or 1
            reply["embeddings"].extend([[value / length for value in vector]])
        return reply | {
            "total_duration": nanoseconds(context.elapsed),
            "load_duration": nanoseconds(context.queued),
            "prompt_eval_count": context.usage.prompt_tokens,
        }


class OldEmbedBody(EmbedBody):
    """One text, which is not cut, and whose vector is not scaled to a length of 1."""

    prompt: str = ""

    def call(self) -> Embed | None:
        return Embed([self.prompt]) if self.prompt else None

    def reply(self, vectors: deque[list[float]], context: RequestContext) -> JSON:
        vector = vectors[0] if vectors else []
        vector_length(vector)
        return {"embedding": vector}
