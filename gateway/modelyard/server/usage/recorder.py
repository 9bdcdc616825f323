"""Counts each finished request in memory, and writes the sums in batches."""

import asyncio
import secrets
import time
from contextlib import suppress
from datetime import date, timedelta

from modelyard.config import Limits
from modelyard.request import RequestContext
from modelyard.request.errors import QuotaSpent
from modelyard.server.usage import budgets
from modelyard.server.usage.budgets import Spending
from modelyard.store import Database, DatabaseDown
from modelyard.store.records import Cell, Counts, UsageBatch
from modelyard.telemetry import Telemetry

FLUSH_SECONDS = 0.5
REFRESH_SECONDS = 2.0
"""How often other gateways' spending is read."""
SHUTDOWN_SECONDS = 5.0
MAX_WAITING = 50_000
"""The most sums that wait for the database. Each is one key's use of one model on one day."""
MAX_TOKENS = 2**31 - 1
"""A request's count beyond this is an engine's mistake. It could overflow a sum in the database,
which would then refuse that batch for good, and with it all that follow."""


class UsageRecorder:
    """Keeps the usage that is yet to be written, and the spending that budgets are judged by."""

    def __init__(self, database: Database, telemetry: Telemetry) -> None:
        self.spending = Spending(budgets.today())
        self._database = database
        self._telemetry = telemetry
        self._counting = UsageBatch(writer=secrets.token_hex(16))
        self._sending: UsageBatch | None = None
        """The batch on its way. It is sent again, unchanged, until the database confirms it."""
        self._syncing = asyncio.Lock()
        self._oldest_month: date | None = None
        telemetry.metrics.usage_waiting.set_function(self._waiting_requests)

    def record(self, context: RequestContext) -> None:
        """The observer that counts a finished request."""
        if not context.key_id:
            return
        self._counting.last_uses[context.key_id] = time.time()
        if not context.metered:
            return
        usage, sums = context.usage, self._counting.sums
        cell = Cell(budgets.today(), context.key, context.model)
        tokens = usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens
        counts = Counts(1, int(context.error is not None), *map(_credible, tokens))
        self.spending.charge(cell.key, cell.day, counts.tokens)
        if cell in sums or len(sums) < MAX_WAITING:
            sums[cell] = sums.get(cell, Counts()).plus(counts)
        else:
            self._telemetry.metrics.usage_drops.inc()

    def require_budget(self, key: str, limits: Limits) -> None:
        if not (limits.tokens_per_day or limits.tokens_per_month):
            return
        for budget in self.spending.budgets(key, limits):
            if budget.remaining == 0:
                self._telemetry.metrics.refusals.labels(key, budget.name).inc()
                raise QuotaSpent(budget.name, budget.limit, budget.resets)

    async def last_uses(self) -> dict[str, float]:
        """When each key was last used, by its id."""
        await self.flush()
        return await self._database.read(lambda store: store.keys.last_uses())

    async def flush(self) -> None:
        """Write all that has been counted. What the database doesn't take goes on waiting."""
        with suppress(DatabaseDown):
            async with self._syncing:
                await self._write_all()

    async def refresh(self) -> None:
        """Take up what all gateways have spent."""
        async with self._syncing:
            # Afterwards, the database has all that was counted here but for the newest batch.
            await self._write_all()
            day = budgets.today()
            totals = await self._database.read(lambda store: store.usage.spending(day))
            self.spending = Spending(day, totals)
            for cell, counts in self._counting.sums.items():
                self.spending.charge(cell.key, cell.day, counts.tokens)

    async def keep_writing(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            await self.flush()

    async def follow(self) -> None:
        while self._database.durable:
            await asyncio.sleep(REFRESH_SECONDS)
            with suppress(DatabaseDown):
                await self.refresh()

    async def close(self) -> None:
        if not self._database.durable:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                await self.flush()
        if requests := self._waiting_requests():
            self._telemetry.log.error("usage not saved", requests=requests)

    async def _write_all(self) -> None:
        if self._sending:
            await self._write(self._sending)
        if (batch := self._counting).last_uses:
            self._sending, self._counting = batch, UsageBatch(batch.writer, batch.number + 1)
            await self._write(batch)
            await self._bound_memory()

    async def _write(self, batch: UsageBatch) -> None:
        await self._database.write(lambda store: store.usage.add(batch))
        self._sending = None

    async def _bound_memory(self) -> None:
        """Forget all but this month and the one before, if the database is in memory."""
        oldest = (budgets.today().replace(day=1) - timedelta(days=1)).replace(day=1)
        if not self._database.durable and oldest != self._oldest_month:
            await self._database.write(lambda store: store.usage.forget_before(oldest))
            self._oldest_month = oldest

    def _waiting_requests(self) -> int:
        batches = filter(None, (self._sending, self._counting))
        return sum(counts.requests for batch in batches for counts in batch.sums.values())


def _credible(tokens: int) -> int:
    return int(tokens) if 0 <= tokens <= MAX_TOKENS else 0
