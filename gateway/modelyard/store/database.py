"""The database as the event loop sees it: transactions on threads, which may fail or hang."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeVar

from modelyard.request.errors import ConfigError
from modelyard.telemetry import Telemetry
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.threads import Threads

if TYPE_CHECKING:
    from modelyard.store.connections import Connections, Transaction

T = TypeVar("T")
Use = Literal["read", "write"]
THREADS = 4
TIMEOUT = 10.0


class DatabaseDown(ModelyardError):
    status = 503
    code = "database_unavailable"

    def __init__(self, reason: str) -> None:
        super().__init__("The database is not available.", detail=reason, retry_after=5)


class Database:
    """The database at `location`, or without one, SQLite in memory. It is opened on first use."""

    def __init__(self, location: str | None, telemetry: Telemetry) -> None:
        self.durable = location is not None
        self._location = location
        self._telemetry = telemetry
        # A database in memory is a single connection.
        self._threads = Threads("database", THREADS if self.durable else 1)
        self._opening = threading.Lock()
        self._connections: Connections | None = None
        self._down: set[Use] = set()

    @property
    def is_open(self) -> bool:
        return self._connections is not None

    async def open(self) -> None:
        """Migrate it now. Raises `ConfigError` if this release can never use it."""
        await self._run("read", self._connect)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` on a thread. Raises `DatabaseDown`, or a refusal of `work`'s own."""
        return await self._run("read", lambda: self._transact(work, writes=False))

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """As `read`, and all or nothing. One that has timed out may still be committed later."""
        return await self._run("write", lambda: self._transact(work, writes=True))

    async def close(self) -> None:
        if self._connections and self.durable:
            self._connections.close()
        elif self._connections:  # Its one connection may still be in a transaction.
            await self._threads.run(self._connections.close)

    async def _run(self, use: Use, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(TIMEOUT):
                result = await self._threads.run(work)
        except TimeoutError:
            failure = DatabaseDown(f"it gave no answer for {TIMEOUT:g} s")
        except DatabaseDown as error:
            failure = error
        else:
            self._report(use, None)
            return result
        self._report(use, failure)
        raise failure

    def _transact(self, work: Callable[[Transaction], T], *, writes: bool) -> T:
        try:
            connections = self._connect()
        except ConfigError as error:  # It was out of reach at the start, and serving goes on.
            raise DatabaseDown(error.message) from None
        with connections.transaction(writes=writes) as transaction:
            return work(transaction)

    def _connect(self) -> Connections:
        from modelyard.store.connections import Connections

        with self._opening:
            self._connections = self._connections or Connections(self._location)
            return self._connections

    def _report(self, use: Use, failure: DatabaseDown | None) -> None:
        """Log a change of health. Reads and writes are apart, since a full disk stops writes."""
        if failure and use not in self._down:
            self._down.add(use)
            self._telemetry.log.error("database down", use=use, reason=failure.detail)
        elif not failure and use in self._down:
            self._down.remove(use)
            self._telemetry.log.info("database up", use=use)
        self._telemetry.metrics.database_up.labels(use).set(not failure)
