"""A request's hold on one slot of a model."""

from collections.abc import Collection
from time import monotonic

from modelyard.request import RequestContext
from modelyard.routing.pool import Pool
from modelyard.routing.replica import Replica


class Lease:
    """Takes a slot when it is first asked for, queueing if need be, and holds it until released."""

    def __init__(self, pool: Pool, context: RequestContext, conversation: str | None) -> None:
        self.replica: Replica | None = None
        """Where the slot is, while one is held."""
        self._pool = pool
        self._context = context
        self._conversation = conversation

    async def acquire(self, failed: Collection[Replica]) -> Replica:
        """The replica whose slot is held. A new slot is on one that has not failed, if possible."""
        if self.replica is None:
            pool, conversation = self._pool, self._conversation
            free = pool.take(conversation, avoid=failed) or pool.take(conversation)
            self.replica = free or await self._queue(urgent=bool(failed))
            self._context.replica = self.replica.index
        return self.replica

    def release(self) -> None:
        if self.replica:
            self._pool.release(self.replica)
            self.replica = None

    async def _queue(self, urgent: bool) -> Replica:
        context, began = self._context, monotonic()
        try:
            return await self._pool.wait(context, urgent=urgent)
        finally:
            if context.first_token is None:
                # Several choices wait at once, so their waits can add up to more than has passed.
                context.queued = min(context.queued + monotonic() - began, context.elapsed)
