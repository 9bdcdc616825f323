"""Decode an upload in a child process.

FFmpeg reads a client's bytes in C. In a child it can crash, spin or swell without harm to anyone
else. The child waits while its samples go unread, so an hour takes no more memory than a minute.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.util import find_spec

from modelyard.prompt.attachments.child import reading_child
from modelyard.speech.decoder_messages import HEADER
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.speech import SAMPLE_RATE

MAX_SECONDS = 3 * 3600
MAX_MEMORY = 2**30
PATIENCE_SECONDS = 60
"""How long the child may take to give its next samples."""

Read = Callable[[], Awaitable[bytes]]
"""Gives the recording's next samples, or at its end, none."""


@asynccontextmanager
async def decoding(file: bytes) -> AsyncIterator[Read]:
    """Decode the file during the block, which is given a function to read its samples."""
    if not find_spec("av"):
        raise Unsupported("file", "the gateway was installed without the extra `audio`")
    limits = (SAMPLE_RATE, MAX_SECONDS, MAX_MEMORY)
    async with reading_child("modelyard.speech.decoder_child", file, *limits) as child:
        yield partial(_read, child)


async def _read(child: asyncio.StreamReader) -> bytes:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            is_problem, size = HEADER.unpack(await child.readexactly(HEADER.size))
            message = await child.readexactly(size)
    except TimeoutError:
        raise _bad_file("takes too long to decode") from None
    except (EOFError, ConnectionError):
        raise _bad_file("made the decoder fail") from None
    if is_problem:
        raise _bad_file(message.decode())
    return message


def _bad_file(problem: str) -> InvalidRequest:
    return InvalidRequest(f"The file {problem}.", param="file")
