"""When an engine was last heard from, which tells a frozen one from a busy one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import inf
from time import monotonic

from modelyard.request.errors import QueueTimeout
from modelyard.request.shortage import is_shortage
from modelyard.routing.watchdog import Watchdog
from modelyard_adapters.contract import Adapter
from modelyard_adapters.errors import EngineBusy, EngineDown, EngineLost, NoAnswer

FROZEN_SECONDS = 4.0
"""How long after one failed probe another must fail, with no output between them."""
LOST_SECONDS = 15.0
"""The same for a local engine. It gets longer, since the cure is to kill it."""
RECHECK_SECONDS = 0.25
"""How often a request that has waited for `silence` checks that its engine still serves others."""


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
        statistics: Mapping[str, float] = {}
        try:
            with self.check(seconds):
                statistics = await adapter.probe()
        except EngineDown as error:
            self._note_miss(error)
            raise
        self.reset()
        return statistics

    @contextmanager
    def check(self, seconds: float) -> Iterator[None]:
        """The block is a probe or a trial, which the engine has this long to answer.

        An engine whose threads or slots are all taken leaves it waiting. It passes all the same if
        it has written to a request meanwhile.
        """
        began = monotonic()
        try:
            with Watchdog(seconds):
                yield
        except NoAnswer:
            if self.last_output <= began:
                raise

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


class RequestWatchdog(Watchdog):
    """A watchdog that blames the engine only if it is silent to every request.

    While the engine writes to others, this request is taken to be in the engine's own queue. It may
    wait there for `queue_timeout` after its `silence`, and no longer, since it may have been lost.
    """

    def __init__(self, liveness: Liveness, silence: float, queue_timeout: float) -> None:
        super().__init__(silence)
        self._liveness = liveness
        self._queue_timeout = queue_timeout

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, raised, traceback)
        # An adapter has time limits of its own, which a busy engine can exceed too.
        since = self._waiting_since
        if isinstance(raised, NoAnswer) and since and self._liveness.last_output > since:
            raise EngineBusy("The engine has no room now.", detail=raised.reason) from raised

    def _on_silence(self, since: float) -> None:
        last_output = self._liveness.last_output
        if monotonic() - last_output >= self._silence:
            super()._on_silence(since)
        elif last_output - since >= self._silence + self._queue_timeout:
            detail = "it waited inside the engine; slots may be more than the engine runs at once"
            self.throw(QueueTimeout(self._queue_timeout, detail))
        else:
            self._set_timer(RECHECK_SECONDS)
