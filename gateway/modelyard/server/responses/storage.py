"""Stored responses' access to the database, with its bounds, its queues and its deadline."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from modelyard.config import Server
from modelyard.store import Database, DatabaseDown
from modelyard.store.records import Gone, ResponseBounds, ResponseQuery

if TYPE_CHECKING:
    from modelyard.store.responses import Responses

T = TypeVar("T")
PATIENCE = 1.0
"""The seconds for which a request waits for the database."""
DEFAULT_SIZE = 2**30
DEFAULT_SIZE_IN_MEMORY = 64 * 2**20
AT_ONCE = 2
"""Reads and deletions. They leave the database's other threads to new responses and keys."""
_ID = re.compile(r"resp_[0-9a-f]{24}")


class Storage:
    def __init__(self, database: Database, settings: Callable[[], Server]) -> None:
        self.database = database
        self._settings = settings
        self._queue = asyncio.Semaphore(AT_ONCE)
        self._own_queues: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @property
    def is_on(self) -> bool:
        settings = self._settings()
        return settings.response_retention > 0 and settings.response_storage != 0

    def bounds(self) -> ResponseBounds:
        settings = self._settings()
        default = DEFAULT_SIZE if self.database.durable else DEFAULT_SIZE_IN_MEMORY
        size = default if settings.response_storage is None else settings.response_storage
        return ResponseBounds(time.time() - settings.response_retention, size)

    def query(self, key_id: str, response_id: str) -> ResponseQuery:
        """The query for a key's response. Raises `Gone` if there can be no such response."""
        if not (self.is_on and _ID.fullmatch(response_id)):
            raise Gone
        return ResponseQuery(response_id, key_id, self.bounds().since)

    async def read(self, key_id: str, work: Callable[[Responses], T]) -> T:
        async with self._turn(key_id):
            return await self.database.read(lambda store: work(store.responses))

    async def delete(self, query: ResponseQuery) -> None:
        async with self._turn(query.key_id):
            await self.database.write(lambda store: store.responses.changes.delete(query))

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """The block raises `DatabaseDown` if it takes too long."""
        if not self.database.is_open and not self.database.durable:
            await self.database.open()  # That is no outage, though the imports may take a second.
        try:
            async with asyncio.timeout(PATIENCE):
                yield
        except TimeoutError:
            raise DatabaseDown(f"it gave no answer for {PATIENCE:g} s") from None

    @asynccontextmanager
    async def _turn(self, key_id: str) -> AsyncIterator[None]:
        """Wait for a turn at the database, within the deadline.

        A key's requests first queue among themselves, so that a flood delays only that key.
        """
        own = self._own_queues.setdefault(key_id, asyncio.Semaphore(AT_ONCE))
        async with self.deadline(), own, self._queue:
            yield
