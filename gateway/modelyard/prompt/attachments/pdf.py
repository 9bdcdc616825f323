"""Extract a PDF's text in a child process.

A small PDF can take for ever, or inflate to gigabytes. A thread could not be stopped, and it would
hold the GIL against every stream.
"""

import asyncio

import orjson

from modelyard.prompt.attachments.child import reading_child
from modelyard.request.parts import BadAttachment

MAX_PAGES = 500
MAX_MEMORY = 512 * 1024 * 1024
SECONDS = 30


class ReaderFailed(Exception):
    """The child did not start, or ended without an answer."""


async def extract(data: bytes, max_characters: int) -> str:
    """The text of each page, under its number."""
    try:
        async with asyncio.timeout(SECONDS):
            answer = orjson.loads(await _ask_child(data, max_characters))
    except TimeoutError:
        raise BadAttachment(f"takes more than {SECONDS} s to read") from None
    except (OSError, orjson.JSONDecodeError) as error:
        raise ReaderFailed from error
    if "problem" in answer:
        raise BadAttachment(answer["problem"])
    return str(answer["text"])


async def _ask_child(data: bytes, max_characters: int) -> bytes:
    limits = (MAX_PAGES, max_characters, MAX_MEMORY)
    async with reading_child("modelyard.prompt.attachments.pdf_child", data, *limits) as child:
        return await child.read()
