"""What OpenAI's chat and text completions have in common."""

import time
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import Field, StrictInt

from modelyard.protocols.base import Exchange, Wire
from modelyard.protocols.constraints import ConstraintFields
from modelyard.request import Request, RequestContext
from modelyard.request.parameters import Parameters
from modelyard_adapters.events import IMPOSSIBLE, Logprob
from modelyard_adapters.tasks import JSON, Chat, Completion

MAX_CHOICES = 128

TopLogprobs = Annotated[int, Field(ge=0, le=20)]
TokenIds = Annotated[
    tuple[Annotated[StrictInt, Field(ge=0, lt=2**31)], ...], Field(min_length=1, fail_fast=True)
]


def batch(value: Any) -> Any:
    """A string or a list of token ids is a batch of one."""
    single = isinstance(value, list) and value and isinstance(value[0], int)
    return [value] if single or isinstance(value, str) else value


class StreamOptions(Wire):
    include_usage: bool | None = None
    include_values: bool | None = None


class Body(ConstraintFields, Parameters):
    """The fields that both bodies have."""

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    prompt_cache_key: str | None = None
    tokenize: bool = False
    include_timings: bool = False


class OpenAIExchange(Exchange):
    """The ids, usage and envelope that both kinds of reply have."""

    trailer = b"data: [DONE]\n\n"
    id_prefix: ClassVar[str]
    chunk_object: ClassVar[str]
    reply_object: ClassVar[str]

    def _accept(
        self,
        body: Body,
        inputs: tuple[Chat | Completion, ...],
        logprobs: int | None,
        context: RequestContext,
    ) -> None:
        self.stream = body.stream
        sampling = body.sampling() | {"logprobs": logprobs}
        field_names = body.constraint.field_names | {"generation_prompt": "add_generation_prompt"}
        self.request = Request(
            body.model,
            inputs,
            sampling,
            body.stop,
            body.n,
            body.prompt_cache_key,
            body.tokenize,
            field_names=field_names,
        )
        self._context = context
        self._id = self.id_prefix + context.id.removeprefix("req_")
        self._created = int(time.time())
        self._timings = body.include_timings
        self._usage_chunk = bool(body.stream_options and body.stream_options.include_usage)

    def end(self) -> Iterable[JSON]:
        return [self._chunk() | {"usage": self._usage()}] if self._usage_chunk else ()

    def _chunk(self, *choices: JSON) -> JSON:
        return {
            "id": self._id,
            "object": self.chunk_object,
            "created": self._created,
            "model": self._context.model,
            "choices": choices,
        }

    def _reply(self, choices: Iterable[JSON], *, truncated: bool) -> JSON:
        reply = self._chunk(*choices)
        reply |= {"object": self.reply_object, "usage": self._usage(), "truncated": truncated}
        if self._context.prompt_ids is not None:
            reply["promptToken"] = self._context.prompt_ids
        return reply

    def _usage(self) -> JSON:
        usage = self._context.usage
        return {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            **({"timings": self._context.timings()} if self._timings else {}),
        }


def finite(entry: Logprob) -> float | None:
    """A token's logprob as JSON can hold it, which has no minus infinity."""
    return None if entry.logprob is None else max(entry.logprob, IMPOSSIBLE)


def logprob(entry: Logprob) -> JSON:
    return _token(entry) | {"top_logprobs": [_token(other) for other in entry.top]}


def _token(entry: Logprob) -> JSON:
    text = entry.token.decode(errors="backslashreplace")
    return {"token": text, "logprob": finite(entry), "bytes": list(entry.token)}
