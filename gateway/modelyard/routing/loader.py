"""Loads a model when it is needed, and unloads it only when no request is using it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from modelyard.config import ModelConfig
from modelyard.request import RequestContext
from modelyard.request.errors import QueueTimeout, ShuttingDown
from modelyard.routing.memory import MemoryBudget
from modelyard.routing.pool import Pool
from modelyard.routing.progress import LoadProgress
from modelyard.routing.queue import FairQueue
from modelyard.routing.replica import Admit, as_failure
from modelyard.telemetry import Telemetry
from modelyard_adapters.errors import ModelyardError


class Loader:
    """Takes one model between `unloaded` and `ready`, and queues the requests that wait on that."""

    def __init__(
        self,
        name: str,
        config: ModelConfig,
        pool: Pool,
        budget: MemoryBudget,
        telemetry: Telemetry,
        admit: Admit,
    ) -> None:
        self.users = 0
        """How many requests are between `enter` and `leave`."""
        self.waiting = 0
        """How many requests are waiting for a load."""
        self.last_used = monotonic()
        self.progress = LoadProgress()
        self._name = name
        self._config = config
        self._pool = pool
        self._budget = budget
        self._telemetry = telemetry
        self._admit = admit
        self._queue: FairQueue[None] = FairQueue(config.queue_size)
        self._loading: asyncio.Task[ModelyardError | None] | None = None
        """The load, under way or done. None while the model is unloaded."""
        self._unloading: asyncio.Task[None] | None = None
        self._unloaders = 0
        """How many callers are waiting for the unload."""
        self._idle = asyncio.Event()
        self._ttl_timer: asyncio.TimerHandle | None = None
        self._closed = False

    @property
    def state(self) -> str:
        if self._unloading:
            return "unloading"
        if not self._loading:
            return "unloaded"
        if self._pool.slots:
            return "ready"
        return "down" if self._loading.done() and not self._pool.alive() else "loading"

    @property
    def memory(self) -> int:
        """The model's share of the budget, in bytes."""
        return self._budget.tenants.get(self, 0)

    def configure(self, config: ModelConfig) -> None:
        old, self._config = self._config, config
        self._queue.size = config.queue_size
        if config.ttl != old.ttl:
            self._touch()

    def start(self) -> asyncio.Task[ModelyardError | None]:
        """Begin to load, unless that has been done. The task gives the failure, if any."""
        if not self._loading:
            self._loading = asyncio.create_task(self._load())
            self._loading.add_done_callback(self._wake_waiters)
        return self._loading

    async def enter(self, context: RequestContext) -> None:
        """Wait until the model is loaded. It then stays so until `leave` is called."""
        if self._loading and self._loading.done() and not self._unloading:
            self.users += 1
            return
        if self._closed:
            raise ShuttingDown
        began = monotonic()
        self.waiting += 1
        try:
            await self._wait_for_load(context)
        finally:
            self.waiting -= 1
            context.queued += monotonic() - began

    def leave(self) -> None:
        self.users -= 1
        self._touch()

    async def unload(self, reason: str) -> None:
        """Requests that are using the model finish first; new ones wait for its next load.

        If every caller gives up before those requests finish, the model serves on.
        """
        if unloading := self._begin_unload(reason):
            self._unloaders += 1
            try:
                await asyncio.shield(unloading)
            finally:
                self._unloaders -= 1
                self._idle.set()

    async def close(self, reason: str) -> None:
        """Unload for good, once the requests that are already waiting for it have been served."""
        while self.waiting or self._loading:
            await self.unload(reason)
            await asyncio.sleep(0)
        self._closed = True

    async def _wait_for_load(self, context: RequestContext) -> None:
        """Wait out any unload, and then the load.

        All who wait are let in together, which keeps two models from swapping for each request.
        """
        async with self._queue_timeout():
            while self._unloading:
                await self._wait_in_line(context)
        self.users += 1
        try:
            loading = self.start()
            while not loading.done():
                await self._wait_in_line(context)
            if failure := loading.result():
                raise failure
        except BaseException:
            self.leave()
            raise

    async def _wait_in_line(self, context: RequestContext) -> None:
        """Wait for a load or an unload to end. `queue_size` counts only those beyond the slots."""
        place = self._queue.join(context.key, low=context.low_priority, extra=self._pool.slots + 1)
        try:
            await place
        finally:
            self._queue.leave(context.key, place)

    def _wake_waiters(self, _: object) -> None:
        """Wake all who wait, with the keys in turn, since the first to wake get the slots."""
        while place := self._queue.pop():
            place.set_result(None)

    @asynccontextmanager
    async def _queue_timeout(self) -> AsyncIterator[None]:
        seconds = self._config.queue_timeout
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise QueueTimeout(seconds) from None

    async def _load(self) -> ModelyardError | None:
        try:
            await (self._load_local() if self._config.settings.local else self._start_replicas())
        except Exception as error:
            await self._stop()
            return as_failure(error)
        self._touch()
        return None

    async def _load_local(self) -> None:
        self._telemetry.log.info("model loading", model=self._name)
        with self.progress.follow(self._config.settings, self._pool.replicas[0].adapter):
            await self._reserve_memory()
            await self._start_replicas()
            # A preloaded model goes on trying. One on demand gives its memory back.
            if not self._config.preload and not self._pool.slots:
                raise self._pool.outage()

    async def _start_replicas(self) -> None:
        self._pool.start(self._admit)
        await self._pool.wait_until_loaded()

    async def _reserve_memory(self) -> None:
        config, replicas = self._config, self._pool.replicas
        self._limit_memory(self._budget.limit)
        size: int | None = config.memory
        if size is None:
            size = sum(await asyncio.gather(*(replica.adapter.weigh() for replica in replicas)))
        for replica in replicas:
            replica.size = size // len(replicas)
        async with self._queue_timeout():
            await self._budget.reserve(self, size)
        self._limit_memory(self._budget.left_for(self))

    def _limit_memory(self, size: int | None) -> None:
        for replica in self._pool.replicas:
            replica.adapter.limit_memory(size and size // len(self._pool.replicas))

    def _touch(self) -> None:
        """Note a use. Idle time counts from the end of the last request."""
        self.last_used = monotonic()
        if self.users:
            return
        self._idle.set()
        if self._ttl_timer:
            self._ttl_timer.cancel()
        if ttl := self._config.ttl:
            self._ttl_timer = asyncio.get_running_loop().call_later(ttl, self._expire)

    def _expire(self) -> None:
        if self.state == "loading":
            self._touch()
        elif not self.users:
            self._begin_unload("idle")

    def _begin_unload(self, reason: str) -> asyncio.Task[None] | None:
        if self._loading and not self._unloading:
            self._unloading = asyncio.create_task(self._unload(reason))
            self._unloading.add_done_callback(self._wake_waiters)
        return self._unloading

    async def _unload(self, reason: str) -> None:
        while self.users:
            if not self._unloaders:
                self._unloading = None
                return
            self._idle.clear()
            await self._idle.wait()
        if self._loading:
            self._loading.cancel()
            await asyncio.wait([self._loading])
        await self._stop()
        self._unloading = None
        has_loaded = any(replica.slots for replica in self._pool.replicas)
        if self._config.settings.local and has_loaded:
            self._telemetry.metrics.unloads.labels(self._name, reason).inc()
            self._telemetry.log.info("model unloaded", model=self._name, reason=reason)

    async def _stop(self) -> None:
        await self._pool.stop()
        self._budget.release(self)
        self._loading = None
