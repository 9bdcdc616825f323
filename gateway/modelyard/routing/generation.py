"""One choice's raw text from a prompt adapter, unbroken by the death of a replica."""

import re
from collections.abc import AsyncGenerator, Collection, Sequence
from dataclasses import replace
from time import monotonic

from modelyard.routing.lease import Lease
from modelyard_adapters.contract import (
    End,
    Job,
    Output,
    Piece,
    PromptAdapter,
    Segment,
    Start,
    Verbatim,
)
from modelyard_adapters.errors import ContextExceeded
from modelyard_adapters.events import Usage


class Generation:
    def __init__(self, lease: Lease, usage: Usage) -> None:
        self.usage = usage
        self._lease = lease
        self._context_length = lease.model.config.context_length
        """Set where the config makes the context shorter than the engine's."""

    async def stream(self, job: Job, after: str = "") -> AsyncGenerator[Output, None]:
        """One `Start`, pieces and one `End`, for a reply that is taken to begin with `after`.

        A reply may take several such phases. They share one slot, and one `max_tokens`.
        """
        usage, limit, context = self.usage, job.sampling.max_tokens, self._context_length
        written: list[str] = []
        started = False
        while True:  # again after a failure that the attempt lets pass
            with await self._lease.attempt() as attempt:
                rest = await self._remainder(job, after, "".join(written), attempt.adapter)
                async with attempt.adapter.generate(rest) as outputs:
                    async for output in outputs:
                        attempt.waiting_since = None
                        if isinstance(output, Piece) and (output.tokens or output.text):
                            usage.completion_tokens += output.tokens
                            written.append(output.text)
                            yield output
                            if context and usage.prompt_tokens + usage.completion_tokens >= context:
                                yield End("length", truncated=usage.completion_tokens != limit)
                                return
                        elif isinstance(output, End):
                            yield output
                        elif isinstance(output, Start) and not started:
                            started = True
                            self._admit(output)
                            yield output
                        attempt.waiting_since = monotonic()
                return

    async def detokenize(self, ids: Sequence[int]) -> str:
        return await self._lease.consult(lambda adapter: adapter.detokenize(ids))

    def _admit(self, start: Start) -> None:
        if self.usage.prompt_tokens:
            return  # later phases count the reply so far as prompt, which the client did not send
        if self._context_length and start.prompt_tokens >= self._context_length:
            raise ContextExceeded(start.prompt_tokens + 1, self._context_length)
        self.usage.prompt_tokens = start.prompt_tokens
        self.usage.cached_tokens = start.cached_tokens

    async def _remainder(self, job: Job, after: str, written: str, adapter: PromptAdapter) -> Job:
        """What is left of the job, given the tokens spent and the text already written."""
        spent, sampling = self.usage.completion_tokens, job.sampling
        if spent and sampling.max_tokens is not None:
            sampling = replace(sampling, max_tokens=max(sampling.max_tokens - spent, 0))
            job = replace(job, sampling=sampling)
        if not (text := after + written):
            return job
        # The model can spell a control token in plain pieces; only markers were the real thing.
        spelled = {*await adapter.find_controls(text)} - {*job.markers}
        segments = (*job.prompt.segments, *(_verbatim(text, spelled) if spelled else [text]))
        begun = job.begun + written if job.schema is not None else ""
        prompt = replace(job.prompt, segments=segments)
        return replace(job, prompt=prompt, begun=begun, score_prompt=False)


def _verbatim(text: str, controls: Collection[str]) -> list[Segment]:
    pieces = re.split(f"({'|'.join(map(re.escape, controls))})", text)
    return [Verbatim(piece) if n % 2 else piece for n, piece in enumerate(pieces) if piece]
