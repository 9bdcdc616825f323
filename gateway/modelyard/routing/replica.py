"""One engine of a model, and its health."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Literal

from modelyard.telemetry import Telemetry
from modelyard_adapters.contract import Adapter, ModelInfo
from modelyard_adapters.errors import EngineDown, ModelyardError
from modelyard_adapters.tasks import JSON

PROBE_INTERVAL = 3.0
FIRST_RETRY = 0.5
LONGEST_RELOAD_WAIT = 60.0

State = Literal["unloaded", "loading", "ready", "down"]
Adopt = Callable[[ModelInfo], Awaitable[None]]


class Replica:
    def __init__(
        self, model: str, index: int, name: str, adapter: Adapter, local: bool, telemetry: Telemetry
    ) -> None:
        self.model = model
        self.index = index
        self.name = name
        self.adapter = adapter
        self.local = local
        self.state: State = "unloaded"
        self.slots = 0
        self.busy = 0
        self.statistics: Mapping[str, float] = {}
        self.failure: ModelyardError | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._metrics = telemetry.metrics
        self._log = telemetry.log.bind(model=model, replica=name)
        self._ejected = asyncio.Event()

    async def keep(self, adopt: Adopt) -> None:
        """Load the engine, and then keep it well until cancelled. `adopt` hears of each load."""
        self._become("loading")
        retry = FIRST_RETRY
        try:
            while True:
                if await self._revive(adopt):
                    retry = FIRST_RETRY
                    await self._watch()
                await asyncio.sleep(retry)
                retry = min(retry * 2, LONGEST_RELOAD_WAIT if self.local else PROBE_INTERVAL)
        finally:
            try:
                await self.adapter.close()
            except Exception as error:
                self._log.warning("replica did not close", reason=as_failure(error).reason)
            self._become("unloaded")

    def eject(self, error: ModelyardError) -> None:
        """It is down only if it can't be revived, so one hiccup doesn't fail a whole queue."""
        if self.state == "ready":
            self._fail(error, "loading")
            self._ejected.set()

    def status(self) -> JSON:
        return {
            "name": self.name,
            "state": self.state,
            "slots": self.slots if self.state == "ready" else 0,
            "busy": self.busy,
            "statistics": dict(self.statistics) if self.state == "ready" else {},
            "failure": self.failure and self.failure.reason,
        }

    async def _revive(self, adopt: Adopt) -> bool:
        try:
            if self.busy:  # loading afresh would cut the streams that still run
                await self.adapter.probe()
            else:
                await self.adapter.close()
                info = await self.adapter.load()
                await adopt(info)
                self.slots = info.slots
        except Exception as error:
            self._metrics.loads[self.model, "failed"] += 1
            self._fail(as_failure(error), "down")
            return False
        self._metrics.loads[self.model, "ok"] += 1
        self._log.info("replica ready", slots=self.slots)
        self.failure = None
        self._ejected.clear()
        self._become("ready")
        return True

    async def _watch(self) -> None:
        """Probe the engine until it is ejected."""
        while self.state == "ready":
            try:
                self.statistics = await self.adapter.probe()
            except Exception as error:
                self.eject(as_failure(error))
            with suppress(TimeoutError):
                async with asyncio.timeout(PROBE_INTERVAL):
                    await self._ejected.wait()

    def _fail(self, error: ModelyardError, state: State) -> None:
        if self.failure is None or self.failure.reason != error.reason:
            self._log.warning("replica down", reason=error.reason)
        self.failure = error
        self._become(state)

    def _become(self, state: State) -> None:
        self.state = state
        self.on_change()


def as_failure(error: Exception) -> ModelyardError:
    """A bug in an adapter, or a template that won't compile, must take down only its own model."""
    if isinstance(error, ModelyardError):
        return error
    return EngineDown("The engine failed.", detail=repr(error))
