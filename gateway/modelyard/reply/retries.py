"""Write a choice anew when it breaks a guarantee before the client has been sent any of it."""

from dataclasses import replace

from modelyard.reply.guarantees import InvalidOutput
from modelyard.request import RequestContext
from modelyard.request.events import Emit, HeldEvents, Write
from modelyard_adapters.events import Event, Finish, Usage
from modelyard_adapters.tasks import Sampling, Task

MAX_TRIES = 3
SEED_STRIDE = 0x85EBCA6B  # unlike that between choices, so that a retry repeats no other choice

_OUTPUT_COUNTS = (
    "completion_tokens",
    "reasoning_tokens",
    "accepted_prediction_tokens",
    "rejected_prediction_tokens",
)


async def until_valid(
    write: Write, task: Task, usage: Usage, context: RequestContext, emit: Emit
) -> Finish:
    """Write a choice up to `MAX_TRIES` times, until it keeps its guarantees.

    The tries share one `max_tokens`. `usage` ends as their sum, with the prompt counted once.
    """
    # Limits such as the context and the thinking budget read `usage`, so each try starts from zero.
    discarded = Usage()
    failure: InvalidOutput | None = None
    try:
        for number in range(MAX_TRIES):
            sampling = task.sampling
            if number:
                _move_output(usage, discarded)
                sampling = _resampled(sampling, number, discarded.completion_tokens)
                if sampling.max_tokens == 0:
                    break
                context.retries += 1
            output = _Output(context, emit)
            try:
                finish = await write(replace(task, sampling=sampling), output.take)
            except InvalidOutput as error:
                if output.has_left:
                    raise
                failure = error
                continue
            if failure and finish.reason == "length":
                break  # The earlier tries used up its tokens, so their failure is the cause.
            await output.release()
            return replace(finish, usage=usage)
    finally:
        _move_output(discarded, usage)
    assert failure is not None
    raise failure


class _Output:
    """One try's events. Unless the reply is streamed, they are held until it is found valid."""

    def __init__(self, context: RequestContext, emit: Emit) -> None:
        self.has_left = False
        self._context = context
        self._emit = emit
        self._held = HeldEvents()

    async def take(self, event: Event) -> None:
        if self._context.streamed:
            self.has_left = True
            await self._emit(event)
        else:
            self._context.first_token = self._context.first_token or self._context.elapsed
            self._held.append(event)

    async def release(self) -> None:
        for event in self._held:
            await self._emit(event)


def _resampled(sampling: Sampling, number: int, spent: int) -> Sampling:
    """Sampling that can give another reply. A request that was repeatable stays so."""
    if sampling.temperature == 0 or sampling.top_k == 1:
        seed = sampling.seed or 0
        sampling = replace(sampling, temperature=1.0, top_k=None, seed=seed)
    if sampling.seed is not None:
        sampling = replace(sampling, seed=(sampling.seed + number * SEED_STRIDE) % 2**63)
    if sampling.max_tokens is not None:
        left = max(sampling.max_tokens - spent, 0)
        least = sampling.min_tokens and min(sampling.min_tokens, left)
        sampling = replace(sampling, max_tokens=left, min_tokens=least)
    return sampling


def _move_output(source: Usage, target: Usage) -> None:
    for name in _OUTPUT_COUNTS:
        setattr(target, name, getattr(target, name) + getattr(source, name))
        setattr(source, name, 0)
