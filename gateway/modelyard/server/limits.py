"""Each key's requests and tokens a minute, and its concurrent requests."""

import asyncio
import math
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TypeVar

from modelyard.config import Limits
from modelyard.request import RequestContext
from modelyard.request.errors import RateLimited
from modelyard.server.counters import Counters, Reading, RedisCounters
from modelyard.telemetry import Telemetry

T = TypeVar("T")
REDIS_TIMEOUT = 1.0
REDIS_INTERVAL = 2.0


class Limiter:
    """Admits each request within its key's limits, and charges it when it ends.

    With Redis, everything is counted locally as well, so that the limits hold when Redis goes away.
    """

    def __init__(self, redis_url: str | None, telemetry: Telemetry) -> None:
        self._local = Counters()
        self._shared = RedisCounters(redis_url) if redis_url else None
        self._shared_up = True
        self._admitted: dict[str, Limits] = {}
        self._telemetry = telemetry

    async def admit(
        self, limits: Limits, context: RequestContext, headers: MutableMapping[str, str]
    ) -> None:
        """Count a request in, or raise `RateLimited`. What is left is written to `headers`."""
        self._admitted[context.id] = limits
        readings = await self._on_both(lambda counters: _arrive(counters, limits, context))
        if limits.concurrent:
            # A Redis that has just restarted knows of fewer requests than this gateway alone runs.
            here = len(self._local.running[context.key])
            readings["concurrent"] = Reading(max(readings["concurrent"].used, here))
        self._judge(limits, readings, context.key, headers)

    def settle(self, context: RequestContext) -> Awaitable[None] | None:
        """The observer that counts a finished request out, and charges its tokens."""
        if limits := self._admitted.pop(context.id, None):
            return self._on_both(lambda counters: _depart(counters, limits, context))
        return None

    async def renew(self) -> None:
        """Renew this gateway's leases until cancelled, which also notices Redis coming back."""
        if (shared := self._shared) is None:
            return
        try:
            while True:
                await self._try(shared.renew(self._local.running))
                await asyncio.sleep(REDIS_INTERVAL)
        finally:
            await shared.close()

    async def _on_both(self, step: Callable[[Counters], Awaitable[T]]) -> T:
        """Run a step on the local counters and on Redis. Redis's result counts, if it answers."""
        local = await step(self._local)
        if self._shared and self._shared_up:
            return await self._try(step(self._shared)) or local
        return local

    async def _try(self, work: Awaitable[T]) -> T | None:
        """Await work on Redis, and note whether Redis is up. Returns None if it failed."""
        try:
            async with asyncio.timeout(REDIS_TIMEOUT):
                result, failure = await work, None
        except Exception as error:  # whatever is wrong with Redis, serving goes on
            result, failure = None, repr(error)
        if failure and self._shared_up:
            self._telemetry.log.warning("redis down, limits are local", reason=failure)
        elif not failure and not self._shared_up:
            self._telemetry.log.info("redis up, limits are shared")
        self._shared_up = not failure
        self._telemetry.metrics.redis_up.labels("limits").set(self._shared_up)
        return result

    def _judge(
        self,
        limits: Limits,
        readings: dict[str, Reading],
        key: str,
        headers: MutableMapping[str, str],
    ) -> None:
        """Write the rate-limit headers, and raise for the spent limit that resets last."""
        spent = []
        for name, reading in readings.items():
            limit = getattr(limits, name)
            if (unit := name.removesuffix("_per_minute")) != name:
                headers[f"x-ratelimit-limit-{unit}"] = str(limit)
                headers[f"x-ratelimit-remaining-{unit}"] = str(max(limit - reading.used, 0))
                headers[f"x-ratelimit-reset-{unit}"] = f"{math.ceil(reading.reset)}s"
            if _is_spent(limits, name, reading):
                spent.append((reading.reset, name, limit))
        if spent:
            reset, name, limit = max(spent)
            self._telemetry.metrics.refusals.labels(key, name).inc()
            raise RateLimited(name, limit, reset)


def _is_spent(limits: Limits, name: str, reading: Reading) -> bool:
    limit: int = getattr(limits, name)
    if name == "tokens_per_minute":
        return reading.used >= limit  # this request will need at least one more
    return reading.used > limit  # this request is already counted


async def _arrive(
    counters: Counters, limits: Limits, context: RequestContext
) -> dict[str, Reading]:
    readings = {}
    if limits.concurrent:
        readings["concurrent"] = await counters.enter(context.key, context.id)
    if limits.tokens_per_minute:
        readings["tokens_per_minute"] = await counters.count(context.key, "tokens", 0)
    if limits.requests_per_minute:
        # A client that retries on another limit's refusal must not use up its minute as well.
        cost = 0 if any(_is_spent(limits, *entry) for entry in readings.items()) else 1
        readings["requests_per_minute"] = await counters.count(context.key, "requests", cost)
    return readings


async def _depart(counters: Counters, limits: Limits, context: RequestContext) -> None:
    if limits.concurrent:
        await counters.leave(context.key, context.id)
    usage = context.usage
    if limits.tokens_per_minute and (tokens := usage.prompt_tokens + usage.completion_tokens):
        await counters.count(context.key, "tokens", tokens)
