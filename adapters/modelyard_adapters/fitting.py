"""Fits the inputs of a call to a model: its special tokens, and the length that it takes."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self, TypeVar

from modelyard_adapters.calls import TO_FIT, Embed, Embeddings
from modelyard_adapters.errors import ContextExceeded, InvalidRequest, Unsupported

T = TypeVar("T")
Cuttable = TypeVar("Cuttable", str, list[int])
Input = str | tuple[int, ...]
Embedder = Callable[[Sequence[Input]], Awaitable[Embeddings]]
Tokenize = Callable[[str], Awaitable[list[int]]]

_BLIND_CUT = 2 / 3
"""What is kept of a text that an engine finds too long without saying by how much."""
_MARGIN = 0.98


@dataclass(frozen=True, slots=True)
class Framing:
    """The special tokens that a tokenizer puts before and after every text."""

    opening: Sequence[int]
    closing: Sequence[int]

    @classmethod
    async def learn(cls, tokenize: Tokenize) -> Self:
        try:
            alone = await tokenize("")
        except InvalidRequest:  # It refuses a prompt without tokens, so it adds none.
            return cls((), ())
        return cls.shared_by(alone, await tokenize("a"))

    @classmethod
    def shared_by(cls, first: list[int], second: list[int]) -> Self:
        """The framing that the ids of two different texts have in common."""
        opening = common_prefix(first, second)
        rests = (ids[len(opening) :][::-1] for ids in (first, second))
        return cls(opening, common_prefix(*rests)[::-1])

    def __len__(self) -> int:
        return len(self.opening) + len(self.closing)

    def check(self, ids: Sequence[int]) -> None:
        """Refuse ids that this tokenizer can't have made."""
        ends = [*ids[: len(self.opening)], *ids[len(ids) - len(self.closing) :]]
        if ends != (wanted := [*self.opening, *self.closing]):
            message = f"input has token ids without {wanted}, which this model puts around a text."
            raise InvalidRequest(message, param="input")

    def cut(self, ids: Sequence[int], limit: int) -> tuple[int, ...]:
        """The start of an input, with its closing tokens."""
        if len(ids) <= limit:
            return tuple(ids)
        if limit <= len(self):
            message = f"truncate_prompt_tokens: this model's special tokens alone are {len(self)}"
            raise InvalidRequest(message, param="truncate_prompt_tokens")
        return (*ids[: limit - len(self.closing)], *self.closing)


def check_token_ids(ids: Collection[int], size: int, param: str) -> None:
    """Refuse ids that lie outside a vocabulary of this size."""
    for token in (min(ids), max(ids)) if ids else ():
        if not 0 <= token < size:
            message = f"{param} holds the token id {token}; ids run from 0 to {size - 1}."
            raise InvalidRequest(message, param=param)


def cut_pair(query: Cuttable, document: Cuttable, room: int) -> tuple[Cuttable, Cuttable]:
    """Cut the two until together they fit in `room`. The shorter one keeps up to half of it."""
    if len(query) <= len(document):
        query = query[: room // 2]
        return query, document[: room - len(query)]
    document = document[: room // 2]
    return query[: room - len(document)], document


async def embed_with_tokenizer(call: Embed, embed: Embedder, tokenize: Tokenize) -> Embeddings:
    """Check the call's token ids, and cut its inputs to the token, for an engine that won't."""
    given_ids = [input for input in call.inputs if not isinstance(input, str)]
    if not (given_ids or call.truncate):
        return await embed(call.inputs)
    framing = await Framing.learn(tokenize)
    for ids in given_ids:
        framing.check(ids)

    if not call.truncate:
        return await embed(call.inputs)
    inputs, blind_cut = call.inputs, _MARGIN
    if call.truncate != TO_FIT:
        inputs = await _cut_all(inputs, call.truncate, framing, tokenize)
    while True:
        try:
            return await embed(inputs)
        except InvalidRequest as error:
            if not is_overflow(error):
                raise
            # An engine may take less than its context: most often, a token or a few less.
            inputs = [await _as_ids(input, tokenize) for input in inputs]
            longest = max(map(len, inputs))
            if isinstance(error, ContextExceeded):
                limit = min(error.limit, longest - 1)
            else:
                limit, blind_cut = int(longest * blind_cut), _BLIND_CUT
            if limit <= len(framing):
                raise
            inputs = await _cut_all(inputs, limit, framing, tokenize)


async def embed_without_tokenizer(call: Embed, embed: Embedder) -> Embeddings:
    """Embed on an engine whose tokens can't be counted, by shortening what it refuses."""
    if call.truncate not in (None, TO_FIT):
        reason = f"this model's engine does not share its tokenizer; {TO_FIT} cuts an input to fit"
        raise Unsupported("truncate_prompt_tokens", reason)
    try:
        return await embed(call.inputs)
    except InvalidRequest as error:
        if not (call.truncate and is_overflow(error)):
            raise
    parts = [
        await shorten_until_taken(lambda _, text: embed([text]), "", input)
        if isinstance(input, str)
        else await embed([input])
        for input in call.inputs
    ]
    return Embeddings([part.vectors[0] for part in parts], sum(part.tokens for part in parts))


async def shorten_until_taken(send: Callable[[str, str], Awaitable[T]], query: str, text: str) -> T:
    """Send the two, and after each refusal of their length, fewer of their characters."""
    while True:
        try:
            return await send(query, text)
        except InvalidRequest as error:
            if not is_overflow(error):
                raise
            share = _BLIND_CUT
            if isinstance(error, ContextExceeded) and 0 < error.limit <= error.tokens:
                share = _MARGIN * error.limit / error.tokens
            if (room := int((len(query) + len(text)) * share)) < 2:
                raise
            query, text = cut_pair(query, text, room)


def common_prefix(first: list[int], second: list[int]) -> list[int]:
    pairs = zip(first, second, strict=False)
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def is_overflow(error: InvalidRequest) -> bool:
    return error.code == ContextExceeded.code


async def _cut_all(
    inputs: Sequence[Input], limit: int, framing: Framing, tokenize: Tokenize
) -> Sequence[Input]:
    """Cut each input to `limit` tokens. All become ids or none does: some engines take no mix."""
    # A token has at least one byte, so short texts are known to fit.
    if all(isinstance(i, str) and len(i.encode()) + len(framing) < limit for i in inputs):
        return inputs
    return [framing.cut(await _as_ids(input, tokenize), limit) for input in inputs]


async def _as_ids(input: Input, tokenize: Tokenize) -> tuple[int, ...]:
    return tuple(await tokenize(input)) if isinstance(input, str) else input
