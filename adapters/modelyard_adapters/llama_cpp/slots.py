"""Keep a reply's phases, or a read ahead and its request, on the slot that has the prompt cached.

The server takes a few steps to notice that we have hung up. A request that comes before then gets
another slot, where the whole prompt is computed again.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from modelyard_adapters.contract import Prompt
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.remote.client import Remote
from modelyard_adapters.remote.failures import PARSE_ERRORS

_SECONDS = 1.0
_POLLS = 8
_PAUSE = 0.005


class Slots:
    """The streams that are open on one server, and the prompts of those that were just left."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._open = 0
        self._left: dict[str, float] = {}
        """When each was left, by the text that a prompt which goes on from it will begin with."""

    @contextmanager
    def hold(self, prompt: Prompt) -> Iterator[asyncio.Event]:
        """Count a stream as open during the block, which sets the event if the server ends it."""
        ended = asyncio.Event()
        self._open += 1
        try:
            yield ended
        finally:
            self._open -= 1
            if not ended.is_set():
                self._left[_opening(prompt)] = monotonic()

    async def wait_for(self, prompt: Prompt) -> None:
        """Wait until the slot that this prompt has just left is free.

        A stream doesn't name its slot, so that is when no more are busy than we have streams. The
        wait is bounded, since the server may have other clients.
        """
        if not self._left:
            return
        now, text = monotonic(), _opening(prompt)
        self._left = {key: when for key, when in self._left.items() if now - when < _SECONDS}
        if (begun := next(filter(text.startswith, self._left), None)) is None:
            return
        left = self._left.pop(begun)
        with suppress(ModelyardError, *PARSE_ERRORS):
            for _ in range(_POLLS):
                if (seconds := left + _SECONDS - monotonic()) <= 0:
                    return
                if await self.busy(wait=seconds) <= self._open:
                    return
                await asyncio.sleep(_PAUSE)

    async def busy(self, wait: float) -> int:
        """How many slots are at work. The server answers between two of its steps."""
        return sum(slot["is_processing"] for slot in await self._remote.call("/slots", wait=wait))


def _opening(prompt: Prompt) -> str:
    """The first segment. A later phase may cut back those that were added to it."""
    return "".join(map(str, prompt.segments[:1]))
