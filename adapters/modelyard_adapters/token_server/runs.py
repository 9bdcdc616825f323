"""One request to a server, and what it streams, in neither server's words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from modelyard_adapters.tasks import JSON, Image, Sampling

if TYPE_CHECKING:
    from modelyard_adapters.token_server.files import ModelFiles

_COLDEST = 1e-4
_LEAST_TOP_P = 1e-9


@dataclass(frozen=True, slots=True)
class Run:
    """One request for tokens, which may be only a part of a job."""

    ids: list[int]
    images: tuple[Image, ...]
    sampling: Sampling
    max_tokens: int
    """At least 1, and no more than the context has room for."""
    grammar: str
    """Empty if the text is free."""
    files: ModelFiles


@dataclass(frozen=True, slots=True)
class Score:
    """A token's log probability, and those of the likeliest tokens in its place."""

    token: int
    logprob: float | None
    top: Iterable[tuple[int, float | None]] = ()


@dataclass(slots=True)
class Step:
    """The tokens that are new since the last step. One that has none is a sign of life."""

    ids: Sequence[int]
    scores: Sequence[Score] = ()
    """One for each token, if the run asks for log probabilities."""
    finish: Literal["stop", "length"] | None = None
    prompt_tokens: int = 0
    """If the server tells. Images make it more than the ids that were sent."""
    cached_tokens: int = 0


def write_sampling(run: Run) -> JSON:
    """The fields that both servers spell alike, within the bounds that they take."""
    sampling, vocabulary_size = run.sampling, run.files.tokenizer.size
    temperature, top_p, top_k = sampling.temperature, sampling.top_p, sampling.top_k
    biases = sampling.logit_bias or {}
    fields = {
        "temperature": 0 if temperature is not None and temperature < _COLDEST else temperature,
        "top_p": None if top_p is None else max(top_p, _LEAST_TOP_P),
        "top_k": top_k if top_k is None or 0 < top_k < vocabulary_size else -1,
        "min_p": sampling.min_p,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "repetition_penalty": sampling.repeat_penalty,
        "logit_bias": {str(token): bias for token, bias in biases.items()} or None,
        "ignore_eos": sampling.ignore_eos,
        "stop_token_ids": sampling.stop_token_ids or None,
    }
    return {name: value for name, value in fields.items() if value is not None}
