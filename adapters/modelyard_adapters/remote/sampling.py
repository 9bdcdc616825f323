"""The seeds, biases and log probabilities that several servers treat alike."""

from collections.abc import Collection
from dataclasses import replace

from modelyard_adapters.contract import Job
from modelyard_adapters.errors import Unsupported
from modelyard_adapters.events import Logprob
from modelyard_adapters.tasks import JSON

_LAST_RESORT = -10_000.0
"""A bias, and not a ban: a finished grammar allows only the end, and a server dies without it."""


def discouraged(job: Job, tokens: Collection[int]) -> Job:
    """The job, with these tokens chosen only where no other is allowed."""
    biases = {**(job.sampling.logit_bias or {}), **dict.fromkeys(tokens, _LAST_RESORT)}
    return replace(job, sampling=replace(job.sampling, logit_bias=biases))


def llama_seed(seed: int) -> int:
    """A seed in llama-server's range: 32 bits, less the highest, which means a random one."""
    return seed % (2**32 - 1)


def read_logprob(entry: JSON, alternatives: int = 0) -> Logprob:
    token = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode()
    top = (entry.get("top_logprobs") or ())[:alternatives]
    return Logprob(token, entry["logprob"], tuple(map(read_logprob, top)))


def unscored_drafts() -> Unsupported:
    """The error for log probabilities that llama-server has left out, or made up."""
    return Unsupported(
        "logprobs",
        "this llama-server gives none for the tokens that it drafts; "
        "turn its speculation off, or run a newer build",
    )
