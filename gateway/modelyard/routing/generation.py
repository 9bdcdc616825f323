"""One choice's raw text from a prompt adapter, unbroken by the death of a replica."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import cast

from modelyard.routing.failover import Failover, Stream
from modelyard.routing.replica import Replica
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
from modelyard_adapters.optional import refuse_undeclared


class Generation:
    """Runs the phases of one choice on a prompt adapter, and counts their tokens."""

    def __init__(self, failover: Failover, usage: Usage) -> None:
        self.usage = usage
        self.phases: list[_Phase] = []
        self._failover = failover
        self._context_length = failover.model.config.context_length
        """Set where the config makes the context shorter than the engine's."""

    @property
    def written(self) -> str:
        """The text after the prompt that the engine was left with by the latest phase."""
        return self.phases[-1].text if self.phases else ""

    async def stream(self, job: Job, after: str = "") -> AsyncGenerator[Output, None]:
        """One `Start`, pieces and one `End`, for a reply that is taken to begin with `after`.

        A reply may take several such phases. They share one slot, and one count of tokens.
        """
        usage, context_length = self.usage, self._context_length
        phase = _Phase(_less_tokens(job, usage.completion_tokens), after)
        self.phases.append(phase)
        outputs = self._failover.stream(phase.begin, resumable=True)
        start: Start | None = None
        # Whether this replica's `Start` gave the prompt's counts, so that its `End` may amend them.
        counted = False
        async with aclosing(outputs):
            async for output in outputs:
                if isinstance(output, Piece):
                    if not (output.tokens or output.text):
                        continue  # a sign of life
                    usage.completion_tokens += output.tokens
                    phase.texts.append(output.text)
                    phase.ids += output.ids
                    phase.tokens += output.tokens
                    yield output
                    used = usage.prompt_tokens + usage.completion_tokens
                    if context_length and used >= context_length:
                        truncated = usage.completion_tokens != job.sampling.max_tokens
                        yield End("length", truncated)
                        return
                elif isinstance(output, End):
                    usage.accepted_prediction_tokens += output.accepted_prediction_tokens
                    usage.rejected_prediction_tokens += output.rejected_prediction_tokens
                    if counted and output.cached_tokens:
                        usage.cached_tokens = output.cached_tokens
                    yield output
                elif start:  # Another replica has taken over.
                    counted = False
                else:
                    start, counted = output, not usage.prompt_tokens
                    self._count_prompt(output)
                    yield output

    def check(self, job: Job) -> None:
        """Refuse now what the engine would refuse in a later phase, when the status has left."""
        if profile := self._failover.model.profile:
            refuse_undeclared(job, profile.info)

    async def detokenize(self, ids: Sequence[int]) -> str:
        text: str = await self._failover.call(lambda adapter: adapter.detokenize(ids))
        return text

    def _count_prompt(self, start: Start) -> None:
        if self.usage.prompt_tokens:
            return  # later phases count the reply so far as prompt, which the client did not send
        if self._context_length and start.prompt_tokens >= self._context_length:
            raise ContextExceeded(start.prompt_tokens + 1, self._context_length)
        self.usage.prompt_tokens = start.prompt_tokens
        self.usage.cached_tokens = start.cached_tokens


class _Phase:
    """A job, and what has been generated for it, from which another replica can go on."""

    def __init__(self, job: Job, after: str) -> None:
        self.texts: list[str] = []
        self.ids: list[int] = []
        self.tokens = 0
        self._job = job
        self._after = after

    @property
    def text(self) -> str:
        return self._after + "".join(self.texts)

    async def begin(self, replica: Replica) -> Stream[Output]:
        await replica.give_way()
        adapter = cast(PromptAdapter, replica.adapter)
        has_every_id = len(self.ids) == self.tokens
        if has_every_id and "resume" in replica.info.optional_fields:
            job = await self._resume_from_ids(adapter)
        else:
            job = await self._resume_from_text(adapter)
        if self.texts:
            job = replace(job, score_prompt=False)  # the first replica gave the scores
        refuse_undeclared(job, replica.info)
        return adapter.generate(job)

    async def _resume_from_ids(self, adapter: PromptAdapter) -> Job:
        """The job with the tokens so far, so that the output is as if nothing had failed."""
        job = await _extend_prompt(self._job, self._after, adapter)
        return replace(job, resume=tuple(self.ids)) if self.ids else job

    async def _resume_from_text(self, adapter: PromptAdapter) -> Job:
        """The job with the text so far in its prompt. The seam may be tokenized differently."""
        written = "".join(self.texts)
        job = await _extend_prompt(self._job, self._after + written, adapter)
        if written and (job.schema is not None or job.pattern is not None):
            job = replace(job, begun=job.begun + written)
        return _less_tokens(job, self.tokens)


def _less_tokens(job: Job, spent: int) -> Job:
    """The job, with the tokens that were already generated taken off its limits."""
    if not spent:
        return job
    most, least = job.sampling.max_tokens, job.sampling.min_tokens
    sampling = replace(
        job.sampling,
        max_tokens=None if most is None else max(most - spent, 0),
        min_tokens=least - spent if least and least > spent else None,
    )
    return replace(job, sampling=sampling)


async def _extend_prompt(job: Job, text: str, adapter: PromptAdapter) -> Job:
    """The job, with text that the model wrote added to its prompt."""
    if not text:
        return job
    added: list[Segment] = [text]
    # A model can write a control token's text in plain pieces. Only markers were the real tokens.
    if lookalikes := {*await adapter.find_controls(text)} - {*job.markers}:
        pieces = re.split(f"({'|'.join(map(re.escape, lookalikes))})", text)
        added = [Verbatim(piece) if piece in lookalikes else piece for piece in pieces if piece]
    return replace(job, prompt=replace(job.prompt, segments=(*job.prompt.segments, *added)))
