"""Writes responses as they end, many in one transaction, and removes those that are due."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal

from modelyard.server.responses.storage import Storage
from modelyard.store import DatabaseDown
from modelyard.store.packing import PackedResponse
from modelyard.store.records import ResponseBounds
from modelyard.telemetry import Telemetry

if TYPE_CHECKING:
    from modelyard.store.connections import Transaction

Outcome = Literal["stored", "too_large", "failed"]
Batch = dict[asyncio.Future[Outcome], PackedResponse]

BATCH_BYTES = 8 * 2**20
TIDY_SECONDS = 5.0
TIDY_PAUSE_SECONDS = 0.02
"""Between steps, so that other writers of a SQLite file get their turn."""
MAX_DOUBTFUL = 5000


class Writer:
    def __init__(self, storage: Storage, telemetry: Telemetry) -> None:
        self._storage = storage
        self._database = storage.database
        self._telemetry = telemetry
        self._waiting: Batch = {}
        self._has_waiting = asyncio.Event()
        self._turn = asyncio.Lock()
        self._doubtful: deque[str] = deque(maxlen=MAX_DOUBTFUL)
        """Ids to remove. Their clients were told `store: false`, yet a late commit may be made."""

    async def save(self, response: PackedResponse) -> Outcome:
        """Wait until the response is written. Unless this returns `stored`, it is not kept."""
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting[outcome] = response
        self._has_waiting.set()
        try:
            return await outcome
        except asyncio.CancelledError:
            if not self._waiting.pop(outcome, None) and not outcome.cancelled():
                self._doubtful.append(response.row.id)  # It was stored just as the time ran out.
            raise

    async def keep_writing(self) -> None:
        while True:
            await self._has_waiting.wait()
            async with self._turn:
                if batch := self._next_batch():
                    await self._write(batch)
                else:
                    self._has_waiting.clear()

    async def keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            if self._database.is_open:
                with suppress(DatabaseDown):
                    await self.tidy()

    async def tidy(self) -> None:
        """Remove the responses that are too old, are too many, or were stored too late."""
        bounds = self._storage.bounds()
        # An empty write would pass for a sign that a full database has room again.
        untidy = await self._database.read(lambda store: store.responses.changes.is_untidy(bounds))
        if untidy or self._doubtful:
            while await self._tidy_step():  # noqa: ASYNC110
                await asyncio.sleep(TIDY_PAUSE_SECONDS)

    async def _tidy_step(self) -> bool:
        async with self._turn:
            doubtful = set(self._doubtful)
            work = partial(_tidy, doubtful, self._storage.bounds())
            removed_some, evicted = await self._database.write(work)
            left = [each for each in self._doubtful if each not in doubtful]
            self._doubtful = deque(left, MAX_DOUBTFUL)
        self._count_evicted(evicted)
        return removed_some

    def _next_batch(self) -> Batch:
        """Take the next responses to write: the smallest first, so that images delay no others."""
        batch: Batch = {}
        size = 0
        for outcome, response in sorted(self._waiting.items(), key=lambda pair: pair[1].size):
            size += response.size
            if batch and size > BATCH_BYTES:
                break
            batch[outcome] = self._waiting.pop(outcome)
        return batch

    async def _write(self, batch: Batch) -> None:
        kept = None
        try:
            kept, evicted = await self._database.write(partial(_add, batch, self._storage.bounds()))
            self._count_evicted(evicted)
        except DatabaseDown:
            pass
        except Exception as error:  # Later responses are still to be written.
            self._telemetry.log.error("unexpected error", exc_info=error)
        for outcome, response in batch.items():
            if kept is None or outcome.cancelled():
                self._doubtful.append(response.row.id)
            if not outcome.cancelled():
                stored: Outcome = "stored" if response.row.id in (kept or ()) else "too_large"
                outcome.set_result("failed" if kept is None else stored)

    def _count_evicted(self, evicted: int) -> None:
        if evicted:
            self._telemetry.metrics.stored_responses.labels("evicted").inc(evicted)


def _add(batch: Batch, bounds: ResponseBounds, store: Transaction) -> tuple[set[str], int]:
    changes = store.responses.changes
    changes.lock()
    # Requests may have given up during the wait for the lock. If one gives up after this line,
    # its response is stored, and `tidy` removes it.
    wanted = [response for outcome, response in batch.items() if not outcome.done()]
    return changes.add(wanted, bounds), changes.evicted


def _tidy(
    doubtful: Collection[str], bounds: ResponseBounds, store: Transaction
) -> tuple[bool, int]:
    changes = store.responses.changes
    changes.retract(doubtful)
    return changes.tidy(bounds), changes.evicted
