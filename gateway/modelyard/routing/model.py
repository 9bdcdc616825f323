"""A configured model, and the parts that serve it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from modelyard.config import ModelConfig
from modelyard.request import RequestContext
from modelyard.routing.agreement import Agreement, identify
from modelyard.routing.discovery import Discovery
from modelyard.routing.loader import Loader
from modelyard.routing.memory import MemoryBudget
from modelyard.routing.pool import Pool
from modelyard.routing.profile import Profile, discover, usable_context
from modelyard.routing.replica import Replica
from modelyard.schemas import Schemas
from modelyard.telemetry import Telemetry
from modelyard_adapters.contract import ModelInfo
from modelyard_adapters.tasks import JSON


class Model:
    """One model of the config, with its replicas, its loader and its profile."""

    def __init__(
        self, name: str, config: ModelConfig, memory: MemoryBudget, telemetry: Telemetry
    ) -> None:
        reclaimer = memory.reclaimer if config.settings.local else None
        lookups = config.settings.lookups()
        self.name = name
        self.config = config
        self.pool = Pool(config)
        replicas = [
            Discovery(name, label, adapter, lookups[label], self.pool, telemetry)
            if label in lookups
            else Replica(name, label, adapter, reclaimer, telemetry)
            for label, adapter in config.settings.replicas().items()
        ]
        self.pool.add(replicas)
        self.pool.on_membership = self._update_context
        self.loader = Loader(name, config, self.pool, memory, telemetry, self._admit)
        self._log = telemetry.log.bind(model=name)
        self._agreement = Agreement(self.pool)
        self._profiling = asyncio.Lock()
        self.profile: Profile | None = None
        """None until a replica has loaded for the first time."""
        self.schemas = Schemas()

    @property
    def state(self) -> str:
        return self.loader.state

    @asynccontextmanager
    async def use(self, context: RequestContext) -> AsyncIterator[Profile]:
        """Load the model if need be, and keep it loaded for the block."""
        await self.loader.enter(context)
        try:
            if self.profile is None:
                raise self.pool.outage()
            yield self.profile
        finally:
            self.loader.leave()

    def has_changed_since(self, info: ModelInfo) -> bool:
        """Whether the replicas now serve another model than the one that this describes."""
        if self.profile is None or self.profile.info is info:
            return False
        return identify(info, self.config) != identify(self.profile.info, self.config)

    def reconfigure(self, config: ModelConfig) -> None:
        """Go on under a config that has the same engine."""
        self.config = config
        self.pool.configure(config)
        self.loader.configure(config)

    def count_cache_hits(self, context: RequestContext) -> None:
        """Add a finished request's prompt to the counts of the replica that served it."""
        if replica := self.pool.find(context.replica):
            usage = context.usage
            replica.prompt_tokens += usage.prompt_tokens
            replica.cached_tokens += usage.cached_tokens

    def status(self) -> JSON:
        info = self.profile.info if self.profile else None
        return {
            "id": self.name,
            "adapter": self.config.adapter,
            "local": self.config.settings.local,
            "state": self.state,
            "load": self.loader.progress.status(),
            "kind": info and info.kind,
            "context_length": info and info.context_length,
            "memory": self.loader.memory,
            "queued": self.loader.waiting + len(self.pool.queue),
            "replicas": [each.status() for each in (*self.pool.replicas, *self.pool.leaving)],
        }

    async def _admit(self, replica: Replica, found: ModelInfo) -> None:
        """Take the profile from a replica that is about to serve, unless it has another model."""
        await self._agreement.hear(replica, identify(found, self.config))
        self._agreement.require(replica)
        usable, asked = usable_context(found, self.config), self.config.context_length
        if asked and usable != asked:
            self._log.warning(
                "context_length is above the engine's", replica=replica.name, engine_context=usable
            )
        # Of many that load at once, only the first probes the template.
        async with self._profiling:
            shortest = self._shortest_context(found)  # The config has had its say in this.
            found = replace(found, context_length=shortest, context_is_estimate=False)
            profile = await discover(replica.adapter, found, self.config, self.profile)
            self._agreement.require(replica)  # Another model may have been adopted meanwhile.
            self.profile = profile

    def _update_context(self) -> None:
        """Find the context length anew, since the replica with the shortest may have left."""
        if self.profile and (length := self._shortest_context()):
            info = replace(self.profile.info, context_length=length)
            self.profile = replace(self.profile, info=info)

    def _shortest_context(self, *joining: ModelInfo) -> int | None:
        """The shortest context of any replica, since a history that is cut must fit them all."""
        serving = [replica.info for replica in self.pool.replicas if replica.state == "ready"]
        lengths = (usable_context(info, self.config) for info in (*joining, *serving))
        return min(filter(None, lengths), default=None)
