"""Runs jobs on a server whose slots may share one context, as they do by default.

Such a server offers each slot the whole context. When the running requests fill it between them,
it fails them all. Here they take turns instead, and one that has to stop goes on later.
"""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from math import inf
from time import monotonic

from modelyard_adapters.contract import End, Job, Output, Piece, Prompt, Start
from modelyard_adapters.errors import ContextExceeded, EngineBusy, ModelyardError
from modelyard_adapters.llama_cpp.claims import Claim, Claims
from modelyard_adapters.llama_cpp.continuation import Request, rest_of

_OVERFLOW = "Context size has been exceeded"
_MOST_OVERFLOWS = 5
_POLL_SECONDS = 0.02
_RETRY_SECONDS = 0.5
_IMAGE_TOKENS = 1024
"""A guess, which stands until the server has read the prompt."""

Tokenize = Callable[[Prompt], Awaitable[list[int]]]


class _Reply:
    """What one job has given so far, which its claim keeps count of."""

    def __init__(self, job: Job, claim: Claim) -> None:
        self.claim = claim
        self.pieces: list[Piece] = []
        self.overflows = 0
        """How many the server has reported since the last token."""
        self.is_counted = False
        """Whether the claim has the server's count of the prompt, and not an upper bound."""
        self._job = job
        self._started = False
        self.set_prompt_tokens(_most_text_tokens(job))
        if job.sampling.max_tokens is not None:
            claim.remaining = job.sampling.max_tokens

    def rest(self) -> Job:
        return rest_of(self._job, self.pieces) if self.pieces else self._job

    def set_prompt_tokens(self, text_tokens: int) -> None:
        self.claim.tokens = text_tokens + _IMAGE_TOKENS * len(self._job.prompt.images)

    def record(self, output: Start | Piece) -> Output:
        """The output to pass on. A `Start` after the first is only a sign of life."""
        if isinstance(output, Start):
            self.claim.tokens, self.is_counted = output.prompt_tokens, True
            if self._started:
                return Piece("", 0)
            self._started = True
        elif output.tokens or output.text:
            self.claim.tokens += output.tokens
            self.claim.remaining -= output.tokens
            self.pieces.append(replace(output, logprobs=()) if output.logprobs else output)
            self.overflows = 0
        return output


class SharedContext:
    """Counts every request's tokens, and has them take turns once it knows that they must."""

    def __init__(self, context_length: int, request: Request, tokenize: Tokenize) -> None:
        self._context_length = context_length
        self._request = request
        self._tokenize = tokenize
        self._claims = Claims(context_length)
        self._is_shared = False

    def assume_shared(self, size: int) -> None:
        """Take the context to be shared. It may be larger than one slot is allowed to use."""
        self._is_shared = True
        self._claims.size = max(size, self._context_length)

    def statistics(self) -> dict[str, float]:
        if not self._is_shared:
            return {}
        return {
            "shared_context_tokens": sum(claim.tokens for claim in self._claims.running),
            "shared_context_waiting": len(self._claims.waiting),
        }

    async def run(self, job: Job) -> AsyncGenerator[Output]:
        """The job's outputs, as one stream however often it is stopped."""
        claim = self._claims.open(job.prompt)
        try:
            reply = _Reply(job, claim)
            while True:
                while not await self._try_to_start(reply):
                    if await self._hears_from_server():
                        yield Piece("", 0)
                try:
                    async with self._request(reply.rest()) as outputs:
                        async for output in outputs:
                            if isinstance(output, End):
                                self._claims.close(claim)
                                yield output
                                return
                            # This output is dropped, so a reply never stops after its end token.
                            if self._is_shared and self._claims.must_give_way(claim):
                                break
                            claim.heard = inf
                            yield reply.record(output)
                            claim.heard = monotonic()
                except EngineBusy as error:
                    self._note_overflow(reply, error)
                self._claims.suspend(claim)
        except ModelyardError as error:
            self._claims.close(claim)
            if not (isinstance(error, ContextExceeded) and reply.pieces):
                raise
            yield End("length", truncated=True)
        finally:
            self._claims.close(claim, linger=self._is_shared)

    async def _try_to_start(self, reply: _Reply) -> bool:
        """Start the reply if there is room, and return whether there was.

        Counting its prompt takes a round trip, so that is done only if the upper bound won't fit.
        """
        claim = reply.claim
        if self._is_shared and not self._claims.may_run(claim) and not reply.is_counted:
            await self._count_prompt(reply)
        if self._is_shared and not self._claims.may_run(claim):
            return False
        self._claims.start(claim)
        return True

    async def _count_prompt(self, reply: _Reply) -> None:
        job = reply.rest()
        segments = (*job.prompt.segments, *filter(None, [job.suffix]))
        tokens = len(await self._tokenize(replace(job.prompt, segments=segments)))
        if tokens >= self._context_length:  # It would hold up all behind it, only to be refused.
            raise ContextExceeded(tokens, self._context_length)
        reply.set_prompt_tokens(tokens)
        reply.is_counted = True

    async def _hears_from_server(self) -> bool:
        """Wait a moment, and return whether the server is still sending tokens to anyone.

        Only then may a waiting request give a sign of life, which would otherwise hide a hung
        server.
        """
        began = monotonic()
        await asyncio.sleep(_POLL_SECONDS)
        return not self._claims.silent_since(began)

    def _note_overflow(self, reply: _Reply, error: EngineBusy) -> None:
        """Get ready to send the request again, or raise if that is no use."""
        reply.overflows += 1
        if _OVERFLOW not in error.reason or reply.overflows == _MOST_OVERFLOWS:
            raise error
        if not self._is_shared:
            self._is_shared = True
            logging.getLogger(__name__).warning(
                "a llama-server's slots share one context of %d tokens; requests will take turns",
                self._context_length,
            )
        # A second overflow comes of clients that we can't count, and that may be retrying too.
        pause = random.uniform(0, _RETRY_SECONDS * (2 ** (reply.overflows - 1) - 1))
        reply.claim.not_before = monotonic() + pause


def _most_text_tokens(job: Job) -> int:
    """The most tokens that a job's text can have, apart from BOS: one for each of its bytes."""
    text = job.prompt.text + (job.suffix or "")
    size = len(text if text.isascii() else text.encode(errors="replace"))
    return size + sum(isinstance(segment, int) for segment in job.prompt.segments)
