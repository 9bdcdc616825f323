"""Work that has one result and no stream, such as embedding. `Adapter.perform` does it.

A new kind of call is a subclass of `Call` and its result. Both must pickle, to reach an isolated
engine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, Protocol, TypeVar

from modelyard_adapters.errors import Unsupported
from modelyard_adapters.events import Usage

Kind = Literal["text", "vision", "embedding", "rerank", "transcription"]
"""What a model is for. The first two generate, and each of the others takes one kind of call."""
GENERATING_KINDS: frozenset[Kind] = frozenset({"text", "vision"})
InputType = Literal["query", "document"]
TO_FIT = -1
CHARACTERS_PER_SILENCE = 2**16


class Result(Protocol):
    @property
    def usage(self) -> Usage: ...


R = TypeVar("R", bound=Result)


class Call(Generic[R]):
    """Work that a model of one kind does in one go. `R` is the type of its result."""

    __slots__ = ()

    kind: ClassVar[Kind]
    """The kind of model that takes it."""
    product: ClassVar[str]
    """What it makes, in the plural."""

    @property
    def silences(self) -> float:
        """How many `silence` timeouts it may take, since an engine says nothing until it ends."""
        return 1

    @classmethod
    def refusal(cls) -> Unsupported:
        """The error of an adapter whose model doesn't take this call."""
        return Unsupported("model", f"this model makes no {cls.product}")


@dataclass(frozen=True, slots=True)
class Embeddings:
    vectors: list[list[float]]
    tokens: int

    @property
    def usage(self) -> Usage:
        return Usage(prompt_tokens=self.tokens)


@dataclass(frozen=True, slots=True)
class Embed(Call[Embeddings]):
    """A request for one vector for each input, which is a text or its token ids."""

    kind = "embedding"
    product = "embeddings"

    inputs: Sequence[str | tuple[int, ...]]
    truncate: int | None = None
    """Cut each input to this many tokens, or with `TO_FIT`, to as many as the model takes."""
    input_type: InputType | None = None
    """Optional. Which of the model's own prompts goes before each text."""

    @property
    def silences(self) -> float:
        return sum(map(len, self.inputs)) / CHARACTERS_PER_SILENCE


@dataclass(frozen=True, slots=True)
class Scores:
    values: list[float]
    """One for each document, in their order, from 0 to 1."""
    tokens: int

    @property
    def usage(self) -> Usage:
        return Usage(prompt_tokens=self.tokens)


@dataclass(frozen=True, slots=True)
class Rerank(Call[Scores]):
    """A request for the relevance of each document to the query.

    A query and a document that don't fit together are cut, the longer one first.
    """

    kind = "rerank"
    product = "relevance scores"

    query: str
    documents: Sequence[str]
    max_tokens_per_doc: int | None = None

    @property
    def silences(self) -> float:
        return sum(len(self.query) + len(text) for text in self.documents) / CHARACTERS_PER_SILENCE
