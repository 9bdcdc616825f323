"""When an engine was last heard from, which tells a frozen one from a busy one."""

from collections.abc import Callable, Mapping
from math import inf
from time import monotonic

from modelyard.request.shortage import is_shortage
from modelyard.routing.watchdog import Watchdog
from modelyard_adapters.contract import Adapter
from modelyard_adapters.errors import EngineDown, EngineLost, NoAnswer

FROZEN_SECONDS = 4.0
"""How long after one failed probe another must fail, with no output between them."""
LOST_SECONDS = 15.0
"""The same for a local engine. It gets longer, since the cure is to kill it."""


class Liveness:
    """Probes one engine, and finds it frozen if probes fail for a while with no output between."""

    def __init__(self, local: bool) -> None:
        self.last_output = -inf
        """When any request last heard from the engine."""
        self.on_freeze: set[Callable[[], None]] = set()
        """One for each running request. They are called at each probe that finds it frozen."""
        self._local = local
        self._failing_since = inf

    def reset(self) -> None:
        """Forget the probes that have failed."""
        self._failing_since = inf

    async def probe(self, adapter: Adapter, seconds: float) -> Mapping[str, float]:
        """The engine's statistics, or `EngineDown` if it is not well."""
        began = monotonic()
        statistics: Mapping[str, float] = {}
        try:
            with Watchdog(seconds):
                statistics = await adapter.probe()
        except EngineDown as error:
            # A server whose threads are all taken leaves a probe waiting, but goes on writing.
            is_busy = isinstance(error, NoAnswer) and self.last_output > began
            if not is_busy:
                self._note_miss(error)
                raise
        self.reset()
        return statistics

    def _note_miss(self, error: EngineDown) -> None:
        if is_shortage(error):
            self.reset()
            return
        now = monotonic()
        self._failing_since = min(self._failing_since, now)
        quiet = now - max(self._failing_since, self.last_output)
        if self._local and quiet > LOST_SECONDS:
            raise EngineLost("The engine froze.", detail=f"it is frozen: {error.reason}")
        if not self._local and quiet > FROZEN_SECONDS:
            for move in self.on_freeze:
                move()
