"""Replies that take more than one request, each of which goes on where the last stopped."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from itertools import groupby

from modelyard_adapters.contract import End, Job, Output, Piece, Segment, Start, Verbatim
from modelyard_adapters.errors import ContextExceeded
from modelyard_adapters.remote.sampling import discouraged

Request = Callable[[Job], AbstractAsyncContextManager[AsyncIterator[Output]]]
"""Sends a job to the server."""


def rest_of(job: Job, pieces: Sequence[Piece]) -> Job:
    """The job that goes on after these pieces, with their tokens taken off its limits."""
    spent = sum(piece.tokens for piece in pieces)
    most, least = job.sampling.max_tokens, job.sampling.min_tokens
    ids = [id for piece in pieces for id in piece.ids]
    # The server names only the last token of a character, and takes no ids beside images.
    written = ids if len(ids) == spent and not job.prompt.images else _as_text(pieces, job.markers)
    return replace(
        job,
        prompt=replace(job.prompt, segments=(*job.prompt.segments, *written)),
        sampling=replace(
            job.sampling,
            max_tokens=None if most is None else most - spent,
            min_tokens=least - spent if least and least > spent else None,
        ),
        begun=job.begun + "".join(piece.text for piece in pieces),
    )


def _as_text(pieces: Sequence[Piece], markers: Collection[str]) -> Iterator[Segment]:
    """The pieces as segments of a prompt, in which only the markers count as control tokens."""
    for are_markers, run in groupby(pieces, lambda piece: piece.text in markers):
        text = "".join(piece.text for piece in run)
        yield text if are_markers else Verbatim(text)


async def with_min_tokens(
    least: int, job: Job, end_tokens: Collection[int], request: Request
) -> AsyncGenerator[Output]:
    """The job's outputs, none of whose first `least` tokens ends it.

    The server has no `min_tokens`. So one request may not end early, and a second writes the rest.
    """
    most = job.sampling.max_tokens
    is_all = most is not None and most <= least
    first = discouraged(job, {*end_tokens, *(job.sampling.stop_token_ids or ())})
    if not is_all:
        first = replace(first, sampling=replace(first.sampling, max_tokens=least))
    pieces: list[Piece] = []
    async with request(first) as outputs:
        async for output in outputs:
            if isinstance(output, Start):
                yield output
            elif isinstance(output, Piece):
                pieces.append(output)
                yield output
            elif is_all or output != End("length"):
                yield output
                return
    try:
        async with request(rest_of(job, pieces)) as outputs:
            async for output in outputs:
                if not isinstance(output, Start):
                    yield output
    except ContextExceeded:
        yield End("length", truncated=True)
