"""OpenAI's text completions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Annotated

from pydantic import BeforeValidator, Field

from modelyard.protocols.base import decode
from modelyard.protocols.encoding import EncodedArray
from modelyard.protocols.openai import (
    Body,
    OpenAIExchange,
    TokenIds,
    TopLogprobs,
    batch,
    finite,
)
from modelyard.request import RequestContext
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.events import Event, Finish, Logprob, Text
from modelyard_adapters.tasks import JSON, Completion

MAX_COMPLETIONS = 1024
CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class CompletionsBody(Body):
    prompt: Annotated[
        list[str | TokenIds],
        Field(min_length=1, max_length=MAX_COMPLETIONS, fail_fast=True),
        BeforeValidator(batch),
    ]
    suffix: str | None = None
    echo: bool = False
    logprobs: Annotated[
        TopLogprobs | None, BeforeValidator(lambda value: None if value is False else value)
    ] = None
    best_of: int = 1


@dataclass(slots=True)
class _Written:
    """One choice of a reply that isn't streamed."""

    text: list[str] = field(default_factory=list)
    logprobs: dict[str, EncodedArray] = field(default_factory=lambda: defaultdict(EncodedArray))
    reason: str | None = None
    truncated: bool = False


class CompletionsExchange(OpenAIExchange):
    paths = ("/v1/completions", "/completions")
    field_names = MappingProxyType({"messages": "prompt"})
    operation = "text_completion"
    id_prefix = "cmpl-"
    chunk_object = reply_object = "text_completion"

    def __init__(self, body: JSON, context: RequestContext) -> None:
        wire = decode(CompletionsBody, body)
        if wire.best_of > wire.n:
            raise Unsupported("best_of", "ask for n choices with logprobs, and pick among them")
        if wire.n * len(wire.prompt) > MAX_COMPLETIONS:
            message = f"n: prompts times n may be at most {MAX_COMPLETIONS}"
            raise InvalidRequest(message, param="n")
        schema, pattern = wire.constraint.schema, wire.constraint.pattern
        inputs = tuple(
            Completion(prompt, wire.suffix or None, wire.echo, schema, pattern)
            for prompt in wire.prompt
        )
        self._accept(wire, inputs, wire.logprobs, context)
        self._wants_logprobs = wire.logprobs is not None
        self._offsets: Counter[int] = Counter()
        self._written: defaultdict[int, _Written] = defaultdict(_Written)

    def encode(self, index: int, event: Event) -> Iterator[JSON]:
        if isinstance(event, Text):
            yield self._chunk(self._choice(index, event))
        elif isinstance(event, Finish):
            chunk = self._chunk(self._choice(index, Text(""), event.reason))
            yield chunk | {"truncated": True} if event.truncated else chunk

    def add(self, index: int, event: Event) -> None:
        written = self._written[index]
        if isinstance(event, Text):
            written.text.append(event.text)
            if event.logprobs:
                for name, values in self._logprobs(index, event.logprobs).items():
                    written.logprobs[name].extend(values)
        elif isinstance(event, Finish):
            written.reason, written.truncated = event.reason, event.truncated

    def whole(self) -> JSON:
        truncated = any(written.truncated for written in self._written.values())
        return self._reply(map(self._reply_choice, sorted(self._written)), truncated=truncated)

    def _reply_choice(self, index: int) -> JSON:
        written = self._written[index]
        choice = self._choice(index, Text("".join(written.text)), written.reason)
        if self._wants_logprobs:
            choice["logprobs"] |= written.logprobs
        return choice

    def _choice(self, index: int, text: Text, reason: str | None = None) -> JSON:
        logprobs = self._logprobs(index, text.logprobs) if self._wants_logprobs else None
        return {"index": index, "text": text.text, "logprobs": logprobs, "finish_reason": reason}

    def _logprobs(self, index: int, entries: Sequence[Logprob]) -> JSON:
        offsets = []
        for entry in entries:
            offsets.append(self._offsets[index])
            # Offsets count characters, and a token may hold only a part of one.
            self._offsets[index] += len(entry.token.translate(None, CONTINUATION_BYTES))
        return {
            "tokens": [_token_text(entry) for entry in entries],
            "token_logprobs": [finite(entry) for entry in entries],
            "top_logprobs": [_top_logprobs(entry) for entry in entries],
            "text_offset": offsets,
        }


def _top_logprobs(entry: Logprob) -> JSON | None:
    """The likeliest tokens at one place. As at OpenAI, the chosen token is always among them."""
    if entry.logprob is None:
        return None
    return {_token_text(other): finite(other) for other in (*entry.top, entry)}


def _token_text(entry: Logprob) -> str:
    return entry.token.decode(errors="backslashreplace")
