"""`/completion`: a job as its request, and its events as outputs."""

from collections.abc import AsyncGenerator, Callable

from modelyard_adapters.contract import End, Job, Output, Piece, Start
from modelyard_adapters.errors import ContextExceeded
from modelyard_adapters.events import Logprob
from modelyard_adapters.remote.client import Events
from modelyard_adapters.remote.failures import broke_off, malformed, parsing_reply
from modelyard_adapters.remote.sampling import llama_seed, read_logprob, unscored_drafts
from modelyard_adapters.tasks import JSON, PENALTY_WINDOW, Sampling

_INT32_MAX = 2**31 - 1
_TINY = 1e-6
# The server's own order has temperature last; other engines apply it before top_p and min_p.
# It can't change which tokens top_k keeps, and is cheaper after it.
_SAMPLERS = (
    *("penalties", "dry", "top_n_sigma", "top_k", "temperature"),
    *("typ_p", "top_p", "min_p", "xtc"),
)
# Otherwise the last event repeats the whole prompt.
_LAST_EVENT = ("content", "stop", "stop_type", "truncated", "tokens_predicted", "tokens_evaluated")
_SAME_NAME = (
    *("temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty"),
    *("ignore_eos", "mirostat", "mirostat_tau", "mirostat_eta"),
)


def write_request(job: Job) -> JSON:
    """The request's body, without its prompt and schema."""
    sampling = job.sampling
    body: JSON = {
        "stream": True,
        "cache_prompt": True,
        "return_progress": True,
        "response_fields": _LAST_EVENT,
        "samplers": _SAMPLERS,
    }
    for name in _SAME_NAME:
        if (value := getattr(sampling, name)) is not None:
            body[name] = value
    # Dividing by less overflows the server's floats, and it then samples what a grammar forbids.
    if sampling.temperature and sampling.temperature < _TINY:
        body["temperature"] = 0
    if sampling.repeat_penalty is not None:
        body["repeat_penalty"] = min(max(sampling.repeat_penalty, _TINY), 1 / _TINY)
    if sampling.max_tokens is not None:
        body["n_predict"] = min(sampling.max_tokens, _INT32_MAX)
    if sampling.top_k is not None:
        body["top_k"] = min(sampling.top_k, _INT32_MAX)
    if sampling.seed is not None:
        body["seed"] = llama_seed(sampling.seed)
    if sampling.logprobs is not None:
        body["n_probs"] = max(sampling.logprobs, 1)
    if sampling.logit_bias:
        body["logit_bias"] = list(sampling.logit_bias.items())
    if sampling.presence_penalty or sampling.frequency_penalty or sampling.repeat_penalty:
        body["repeat_last_n"] = PENALTY_WINDOW
    if job.markers:
        body["preserved_tokens"] = list(job.markers)
    if delimiters := job.prompt.delimiters:
        # Some builds save a hybrid model's state at each user turn. The others ignore the field.
        body["message_delimiters"] = [{"role": r, "delimiter": text} for r, text in delimiters]
    return body


async def read_outputs(
    events: Events, sampling: Sampling, min_prompt_tokens: int, on_end: Callable[[], None]
) -> AsyncGenerator[Output]:
    """A stream's events, as outputs. `on_end` is called if it is the server that ends them.

    If the server read fewer than `min_prompt_tokens`, it cut the prompt, as `/infill` does to fit
    one batch, and that is an error.
    """
    started = False
    counted = 0
    stop_tokens = frozenset(sampling.stop_token_ids or ())
    with parsing_reply():
        async for event in events:
            progress = event.get("prompt_progress")
            if not started:
                started = True
                prompt_tokens = event["tokens_evaluated"]
                if prompt_tokens < min_prompt_tokens:
                    raise ContextExceeded(min_prompt_tokens, prompt_tokens)
                yield Start(prompt_tokens, progress["cache"] if progress else 0)
                if sampling.max_tokens == 0:  # the server would make one all the same
                    yield End("length")
                    return
            if progress:  # its `tokens_predicted` is left over from the slot's last request
                yield Piece("", 0)
                continue
            # Only the last token of a character has an event, so count by the running total.
            text, total = event.get("content", ""), event["tokens_predicted"]
            if not isinstance(text, str):
                raise malformed("content that is no text")
            ids = tuple(event.get("tokens", ()))
            if ids and ids[-1] in stop_tokens:  # The server has no stop tokens, so we hang up.
                yield Piece("", total - counted)
                yield End("stop")
                return
            if text or total > counted:
                logprobs = () if sampling.logprobs is None else _logprobs(event, sampling.logprobs)
                yield Piece(text, total - counted, logprobs, ids)
                counted = total
            if event["stop"]:
                on_end()
                yield _end(event, sampling)
                return
    raise broke_off()


def _logprobs(event: JSON, alternatives: int) -> tuple[Logprob, ...]:
    if not event["content"]:
        return ()
    entries = event.get("completion_probabilities")
    # A drafted token comes with no entry, or with a probability of 1 and no alternatives.
    if not entries or not all(entry.get("top_logprobs") for entry in entries):
        raise unscored_drafts()
    return tuple(read_logprob(entry, alternatives) for entry in entries)


def _end(event: JSON, sampling: Sampling) -> End:
    if event["stop_type"] in ("eos", "word"):
        return End("stop")
    reached_max_tokens = event["tokens_predicted"] == sampling.max_tokens
    return End("length", truncated=bool(event.get("truncated")) and not reached_max_tokens)
