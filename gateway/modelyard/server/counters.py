"""What each key has used: counted in this process, or in Redis for several gateways."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from limits.aio.storage import MemoryStorage, RedisStorage, Storage

from modelyard.request.errors import ConfigError

WINDOW = 60
LEASE = 30
"""Seconds for which a gateway that died goes on holding its running requests."""

Leases = Mapping[str, set[str]]
"""The ids of running requests, by key."""


@dataclass(frozen=True, slots=True)
class Reading:
    """How much of one limit a key has used."""

    used: int
    reset: float = 1
    """Seconds until it is worth trying again."""


class Counters:
    """Counts each key's running requests, and its requests and tokens in a window.

    A window opens with its first use, and lasts a minute.
    """

    def __init__(self, windows: Storage | None = None) -> None:
        self._windows = windows or MemoryStorage()
        self.running: defaultdict[str, set[str]] = defaultdict(set)

    async def count(self, key: str, unit: str, amount: int) -> Reading:
        name = f"{unit}:{key}"
        windows = self._windows
        used = await (windows.incr(name, WINDOW, amount) if amount else windows.get(name))
        return Reading(used, max(await windows.get_expiry(name) - time.time(), 0))

    async def enter(self, key: str, request_id: str) -> Reading:
        self.running[key].add(request_id)
        return Reading(len(self.running[key]))

    async def leave(self, key: str, request_id: str) -> None:
        self.running[key].discard(request_id)


class RedisCounters(Counters):
    """The same counts, shared through Redis.

    Running requests are leases in a sorted set, scored by when they lapse on Redis's clock.
    """

    def __init__(self, url: str) -> None:
        try:
            from redis.asyncio import BlockingConnectionPool, Redis

            pool = BlockingConnectionPool.from_url(url)
        except ImportError:
            raise ConfigError("server.redis needs an extra: pip install '.[redis]'") from None
        except ValueError as error:
            raise ConfigError(f"server.redis: {error}") from None
        self._redis = Redis.from_pool(pool)
        options: dict[str, Any] = {"connection_pool": pool, "key_prefix": "modelyard"}
        super().__init__(RedisStorage("async+redis://", implementation="redispy", **options))

    async def enter(self, key: str, request_id: str) -> Reading:
        name = _leases(key)
        self.running[key].add(request_id)
        now, _ = await self._redis.time()
        async with self._redis.pipeline() as steps:
            steps.zremrangebyscore(name, 0, now)
            steps.zadd(name, {request_id: now + LEASE})
            steps.expire(name, LEASE)
            steps.zcard(name)
            return Reading((await steps.execute())[-1])

    async def leave(self, key: str, request_id: str) -> None:
        await self._redis.zrem(_leases(key), request_id)
        self.running[key].discard(request_id)

    async def renew(self, running: Leases) -> None:
        """Make this gateway's leases those of its `running` requests, and extend them.

        Redis lacks some if it has restarted or was away, and has too many if it missed their end.
        """
        held = {key: set(ids) for key, ids in running.items() if ids}
        # A lease that has just been given up must stay gone, so only known losses are made good.
        found = await self._extend(held, only_existing=True)
        lost = {key: ids for key in held if (ids := (held[key] - found[key]) & running[key])}
        if lost:
            for key, ids in lost.items():
                self.running[key] |= ids
            await self._extend(lost, only_existing=False)
        ended = [(key, id) for key, ids in self.running.items() for id in ids - running[key]]
        for key, id in ended:
            await self.leave(key, id)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _extend(self, leases: Leases, *, only_existing: bool) -> Leases:
        """Let these leases run for `LEASE` from now. Returns every lease that their keys have."""
        now, _ = await self._redis.time()
        async with self._redis.pipeline() as steps:
            for key, ids in leases.items():
                steps.zadd(_leases(key), dict.fromkeys(ids, now + LEASE), xx=only_existing)
                steps.expire(_leases(key), LEASE)
                steps.zrange(_leases(key), 0, -1)
            listings = (await steps.execute())[2::3]
        return {key: {id.decode() for id in ids} for key, ids in zip(leases, listings, strict=True)}


def _leases(key: str) -> str:
    return f"modelyard:running:{key}"
