"""OpenAI's embeddings."""

import base64
import math
import struct
from collections import deque
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from modelyard.protocols.base import Wire
from modelyard.protocols.encoding import EncodedArray
from modelyard.protocols.openai import TokenIds, batch
from modelyard.request.parameters import Truncation
from modelyard_adapters.calls import Embed, InputType
from modelyard_adapters.errors import EngineError, InvalidRequest
from modelyard_adapters.tasks import JSON

MAX_INPUTS = 2048
_MAX_FLOAT32 = 3.4e38
# NVIDIA's word for a document, and Cohere's words.
_INPUT_TYPES = {"passage": "document", "search_document": "document", "search_query": "query"}


class EmbeddingsBody(Wire):
    model: str | None = None
    input: Annotated[
        list[Annotated[str, Field(min_length=1)] | TokenIds],
        Field(min_length=1, max_length=MAX_INPUTS, fail_fast=True),
        BeforeValidator(batch),
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None
    truncate_prompt_tokens: Truncation | None = None
    input_type: Annotated[
        InputType | None, BeforeValidator(lambda name: _INPUT_TYPES.get(str(name), name))
    ] = None

    def call(self) -> Embed:
        return Embed(self.input, self.truncate_prompt_tokens, self.input_type)

    def reply(self, vectors: deque[list[float]], tokens: int, model: str) -> JSON:
        """The reply. Vectors are freed one by one as they are encoded, so no step takes long."""
        data = EncodedArray()
        for index in range(len(vectors)):
            vector = self._encode(vectors.popleft())
            data.extend([{"object": "embedding", "index": index, "embedding": vector}])
        return {
            "object": "list",
            "model": model,
            "data": data,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }

    def _encode(self, vector: list[float]) -> str | tuple[float, ...]:
        vector_length(vector)
        if self.dimensions:
            if self.dimensions > len(vector):
                message = f"dimensions: this model's vectors have only {len(vector)}"
                raise InvalidRequest(message, param="dimensions")
            length = math.hypot(*vector[: self.dimensions]) or 1
            vector = [value / length for value in vector[: self.dimensions]]
        # Both forms go through float32, so that they are equal.
        layout = struct.Struct(f"<{len(vector)}f")
        packed = layout.pack(*vector)
        if self.encoding_format == "base64":
            return base64.b64encode(packed).decode()
        return layout.unpack(packed)


def vector_length(vector: list[float]) -> float:
    """The vector's length. Raises `EngineError` unless it is a list of finite float32 numbers."""
    # llama-server writes NaN as null. A NaN itself fails the comparison.
    with suppress(OverflowError, TypeError):
        if (length := math.hypot(*vector)) < _MAX_FLOAT32:
            return length
    detail = "a vector is malformed, or has NaN or infinity; in half precision, try a wider dtype"
    raise EngineError("The engine's vectors are not lists of numbers.", detail=detail)
