"""The models by name, across changes of the config."""

import asyncio
from collections.abc import Collection

from modelyard.config import Config
from modelyard.request.errors import ModelNotFound
from modelyard.routing.memory import MemoryBudget
from modelyard.routing.model import Model
from modelyard.telemetry import Telemetry
from modelyard_adapters.errors import InvalidRequest, ModelyardError

ANY_NAME = "*"
LATEST = ":latest"
SHUTDOWN_SECONDS = 5.0
"""How long a shutdown waits for an engine to close. Its step may have hung."""
Allowed = Collection[str] | None


class Catalog:
    """All of a gateway's models, and the names and aliases by which requests find them."""

    def __init__(self, telemetry: Telemetry) -> None:
        self.models: dict[str, Model] = {}
        self.memory = MemoryBudget()
        self._names: dict[str, Model] = {}
        self._telemetry = telemetry
        self._preloads: list[asyncio.Task[ModelyardError | None]] = []
        """The first loads that readiness waits for. Those of a later reload hold up nothing."""
        self._closing: dict[asyncio.Task[None], Model] = {}

    def apply(self, config: Config) -> None:
        """Take up a config. A model whose engine changes finishes its requests, and unloads."""
        self.memory.limit = config.server.memory_budget
        starting = not self.models or self._is_preloading()
        old, self.models, self._preloads = self.models, {}, []
        for name, wanted in config.models.items():
            if name in old and old[name].config.same_engine(wanted):
                model = old.pop(name)
                model.reconfigure(wanted)
            else:
                model = Model(name, wanted, self.memory, self._telemetry)
            if wanted.preload or not wanted.settings.local:
                loading = model.loader.start()
                if wanted.preload and starting:
                    self._preloads.append(loading)
            self.models[name] = model
        self._names = {
            name: model
            for model in self.models.values()
            for name in (model.name, *model.config.aliases)
        }
        for model in old.values():
            self._retire(model, "removed")

    async def close(self) -> None:
        for model in self.models.values():
            self._retire(model, "shutdown")
        while self._closing:
            replicas = [each for model in self._closing.values() for each in model.pool.replicas]
            flush = max((replica.adapter.flush_seconds for replica in replicas), default=0)
            await asyncio.wait(self._closing, timeout=SHUTDOWN_SECONDS + flush)
            for model in self._closing.values():
                model.pool.abandon()

    def readiness(self) -> str:
        """It is `loading` until the first preloads end, then `ready` while any model can answer."""
        if self._is_preloading():
            return "loading"
        models = self.models.values()
        usable = any(
            m.state == "ready" or (m.config.settings.local and m.state != "down") for m in models
        )
        return "ready" if usable else "down"

    def names(self, allowed: Allowed) -> list[str]:
        """The names and aliases that a key may use."""
        usable = (name for name, model in self._names.items() if _may_use(allowed, model))
        return [name for name in usable if name != ANY_NAME]

    def find(self, name: str | None, allowed: Allowed = None) -> Model:
        """The model of this name. One that the key may not use looks as if it didn't exist."""
        model = self._names.get(name or ANY_NAME) or self._find_loosely(name or "")
        if model and _may_use(allowed, model):
            return model
        if name:
            message = f"The model {name[:200]!r} does not exist, or this key may not use it."
            raise ModelNotFound(f"{message} /v1/models lists the models.", param="model")
        usable = [model for model in self.models.values() if _may_use(allowed, model)]
        if len(usable) != 1:
            raise InvalidRequest("model is required. /v1/models lists the models.", param="model")
        return usable[0]

    def route(self, name: str | None, allowed: Allowed) -> list[Model]:
        """The model, and then those of its fallbacks that the key may use."""
        model = self.find(name, allowed)
        fallbacks = (self._names[fallback] for fallback in model.config.fallbacks)
        return [model, *(fallback for fallback in fallbacks if _may_use(allowed, fallback))]

    def _find_loosely(self, name: str) -> Model | None:
        """The model whose name differs only by Ollama's default tag, or else the catch-all one."""
        other = name.removesuffix(LATEST) if name.endswith(LATEST) else name + LATEST
        return self._names.get(other) or self._names.get(ANY_NAME)

    def _is_preloading(self) -> bool:
        return not all(loading.done() for loading in self._preloads)

    def _retire(self, model: Model, reason: str) -> None:
        task = asyncio.create_task(model.loader.close(reason))
        self._closing[task] = model
        task.add_done_callback(self._closing.pop)


def _may_use(allowed: Allowed, model: Model) -> bool:
    """Whether a key's list of models has this one, under any of its names."""
    return allowed is None or any(name in allowed for name in (model.name, *model.config.aliases))
