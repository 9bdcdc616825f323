"""Have local engines shrink their caches, when another one needs the memory."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from modelyard_adapters.contract import Adapter

WAIT_SECONDS = 2.0
"""How long a load or a request waits for room. An engine answers between two of its steps."""
GIVE_UP_SECONDS = 60.0
"""How long a slow engine may go on making room, since that still helps a load under way."""
EVERYTHING = sys.maxsize


class Occupant(Protocol):
    """A local replica, which takes about `size` bytes once it is loaded."""

    adapter: Adapter
    size: int


class Reclaimer:
    """Knows the local replicas that are loaded, and asks them to give back their caches' memory.

    It counts nothing and unloads nothing, which is for `MemoryBudget` to do.
    """

    def __init__(self) -> None:
        self._loaded: dict[Occupant, set[asyncio.Task[None]]] = {}
        """Each with the calls to make room that it has yet to answer."""
        self._loading: set[Occupant] = set()

    @asynccontextmanager
    async def enter(self, occupant: Occupant) -> AsyncIterator[None]:
        """The block loads a replica. Loads that overlap need room for all of them at once."""
        self._loading.add(occupant)
        try:
            await self.reclaim(sum(other.size for other in self._loading), occupant)
            yield
            self._loaded[occupant] = set()
        finally:
            self._loading.remove(occupant)

    def leave(self, occupant: Occupant) -> None:
        for call in self._loaded.pop(occupant, ()):
            call.cancel()

    async def reclaim(self, size: int, occupant: Occupant) -> None:
        """Ask all the other replicas to free this many bytes. It never fails, nor waits long."""
        calls = [self._ask(other, size) for other in self._loaded if other is not occupant]
        if calls:
            await asyncio.wait(calls, timeout=WAIT_SECONDS)

    def _ask(self, occupant: Occupant, size: int) -> asyncio.Task[None]:
        unanswered = self._loaded[occupant]
        call = asyncio.create_task(_make_room(occupant.adapter, size))
        unanswered.add(call)
        call.add_done_callback(unanswered.discard)
        return call


async def _make_room(adapter: Adapter, size: int) -> None:
    with suppress(Exception):  # If the engine is unwell, its probe will say so.
        async with asyncio.timeout(GIVE_UP_SECONDS):
            await adapter.make_room(size)
