"""One engine of a model, and its health."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import nullcontext, suppress
from typing import Literal

from modelyard.request.shortage import Overloaded, is_shortage
from modelyard.routing.liveness import Liveness
from modelyard.routing.reclaimer import Reclaimer
from modelyard.routing.trial import run_trial
from modelyard.routing.watchdog import EngineSilent
from modelyard.telemetry import Telemetry
from modelyard_adapters.contract import Adapter, ModelInfo
from modelyard_adapters.errors import (
    EngineBusy,
    EngineDown,
    EngineError,
    EngineLost,
    ModelyardError,
)
from modelyard_adapters.tasks import JSON

PROBE_INTERVAL = 3.0
FIRST_RETRY = 0.5
LONGEST_RELOAD_WAIT = 60.0
LOST_CLOSE_SECONDS = 30.0
"""How long a lost engine may take to close. One that hangs in process never will."""
FAILURES_BEFORE_TRIAL = 3

State = Literal["unloaded", "loading", "ready", "down"]
"""An ejected replica is `loading` again, and `down` once a try to bring it back has failed."""
Admit = Callable[["Replica", ModelInfo], Awaitable[None]]
"""The model's check of a replica that is about to serve. It raises to keep the replica out."""


class Replica:
    """One engine, with the loop that loads it, probes it and brings it back after a failure."""

    index: int
    """Its number in logs and headers, which the pool gives it."""
    silence: float
    """How many seconds its engine may send nothing, which the pool sets from the config."""

    def __init__(
        self,
        model: str,
        name: str,
        adapter: Adapter,
        reclaimer: Reclaimer | None,
        telemetry: Telemetry,
    ) -> None:
        """Only a local replica has a `reclaimer`."""
        self.model = model
        self.name = name
        self.adapter = adapter
        self.reclaimer = reclaimer
        self.local = reclaimer is not None
        self.size = 0
        """About how many bytes it takes, if it is local."""
        self.state: State = "unloaded"
        self.is_leaving = False
        """Whether it only finishes the requests that it has."""
        self.info = ModelInfo(slots=0)
        self.epoch = 0
        """How many times it has begun to load."""
        self.busy = 0
        self.liveness = Liveness(self.local)
        self.spare_work: set[asyncio.Task[None]] = set()
        """Tasks on idle slots, which `busy` doesn't count."""
        self.statistics: Mapping[str, float] = {}
        self.prompt_tokens = 0
        """This and `cached_tokens` count the requests that have ended since it last loaded."""
        self.cached_tokens = 0
        self.failure: ModelyardError | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._metrics = telemetry.metrics
        self._log = telemetry.log.bind(model=model, replica=name)
        self._lost = False
        """Whether a local engine has to be loaded anew, even under running requests."""
        self._failures_in_a_row = 0
        self._check_now = asyncio.Event()

    @property
    def slots(self) -> int:
        return self.info.slots

    async def supervise(self, admit: Admit) -> None:
        """Load the engine, and bring it back after each failure, until cancelled."""
        self._become("loading")
        delay = FIRST_RETRY
        try:
            while True:
                if await self._bring_up(admit):
                    delay = FIRST_RETRY
                    await self._watch()
                await asyncio.sleep(delay)
                # Loading a local model is costly. Probing it, or a remote one, is not.
                is_costly = self.local and not self.busy
                delay = min(delay * 2, LONGEST_RELOAD_WAIT if is_costly else PROBE_INTERVAL)
        finally:
            try:
                await self._close()
            finally:
                self._become("unloaded")

    def eject(self, error: ModelyardError) -> None:
        """Send it no more requests, until it has been brought back."""
        newly_lost = self._is_loss(error) and not self._lost
        if newly_lost:
            self._lost = True
        if self.state == "ready" or newly_lost:
            self._fail(error, "loading")
            self._check_now.set()

    def do_in_spare_time(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Run work that no request waits for, until `give_way` cancels it."""
        task = asyncio.create_task(work)
        self.spare_work.add(task)
        task.add_done_callback(self.spare_work.discard)
        return task

    async def give_way(self) -> None:
        """Cancel the spare-time work, and wait until it has left the adapter."""
        for task in self.spare_work:
            if not task.cancelling():  # A second cancel would interrupt its leaving.
                task.cancel()
        if self.spare_work:
            await asyncio.wait(self.spare_work)

    def note_success(self) -> None:
        self._failures_in_a_row = 0

    def note_failure(self, error: ModelyardError, epoch: int) -> None:
        """Judge the engine by the error of a request that began in this `epoch`."""
        if epoch != self.epoch:
            return  # the engine that failed has already been replaced
        if not isinstance(error, EngineError) or isinstance(error, EngineBusy):
            return
        if self.state == "ready":  # so one death counts once, however many streams it breaks
            self._failures_in_a_row += 1
        if isinstance(error, EngineDown):
            self.eject(error)
        elif self._failures_in_a_row >= FAILURES_BEFORE_TRIAL:
            self._check_now.set()

    def status(self) -> JSON:
        state = "leaving" if self.is_leaving else self.state
        return {
            "name": self.name,
            "index": self.index,
            "state": state,
            "slots": self.slots if state == "ready" else 0,
            "busy": self.busy,
            "prompt_tokens": self.prompt_tokens,
            "cached_tokens": self.cached_tokens,
            "statistics": dict(self.statistics) if state == "ready" else {},
            "failure": self.failure and self.failure.reason,
        }

    async def _bring_up(self, admit: Admit) -> bool:
        """Load the engine anew, unless that would cut streams which may still be running on it."""
        reload = self._lost or not self.busy
        try:
            if reload:
                info = await self._load()
            else:
                info = self.info
                await self._probe()
            await self._run_trial_if_due(info)
            await admit(self, info)
        except Exception as error:
            self._metrics.loads.labels(self.model, "failed").inc()
            failure = as_failure(error)
            if not reload and (self._lost or self._is_loss(failure)):
                self.eject(failure)  # the next try is a new load, which its streams wait for
            else:
                self._fail(failure, "down")
            return False
        self._metrics.loads.labels(self.model, "ok").inc()
        cache = {} if info.cache_tokens is None else {"cache_tokens": info.cache_tokens}
        self._log.info("replica ready", slots=info.slots, **cache)
        self.info, self.failure, self._lost = info, None, False
        self._become("ready")
        return True

    async def _watch(self) -> None:
        """Probe the engine until it is ejected."""
        while self.state == "ready":
            self._check_now.clear()
            try:
                await self._probe()
                await self._run_trial_if_due(self.info)
            except Exception as error:
                if not is_shortage(error):
                    self.eject(as_failure(error))
            with suppress(TimeoutError):
                async with asyncio.timeout(PROBE_INTERVAL):
                    await self._check_now.wait()

    async def _load(self) -> ModelInfo:
        self.epoch += 1
        self.prompt_tokens = self.cached_tokens = 0
        self.liveness.reset()
        await self._close()
        async with self.reclaimer.enter(self) if self.reclaimer else nullcontext():
            return await self.adapter.load()

    async def _probe(self) -> None:
        self.statistics = await self.liveness.probe(self.adapter, max(self.silence, PROBE_INTERVAL))

    async def _run_trial_if_due(self, info: ModelInfo) -> None:
        if self._failures_in_a_row >= FAILURES_BEFORE_TRIAL:
            with self.liveness.check(self.silence):
                await run_trial(self.adapter, info)
            self._failures_in_a_row = 0

    async def _close(self) -> None:
        """Close the engine. That waits for a step under way, since only then is the memory free."""
        if self.reclaimer:
            self.reclaimer.leave(self)
        seconds = min(self.silence, LOST_CLOSE_SECONDS) if self._lost else self.silence
        try:
            async with asyncio.timeout(seconds):
                await self.give_way()
                await self.adapter.close()
        except Exception as error:
            self._log.warning("replica did not close", reason=as_failure(error).reason)

    def _is_loss(self, error: ModelyardError) -> bool:
        """Whether a local engine has died or hung."""
        return self.local and isinstance(error, EngineSilent | EngineLost)

    def _fail(self, error: ModelyardError, state: State) -> None:
        if self.failure is None or self.failure.reason != error.reason:
            self._log.warning("replica down", reason=error.reason)
        self.failure = error
        self._become(state)

    def _become(self, state: State) -> None:
        self.state = state
        self.on_change()


def as_failure(error: Exception) -> ModelyardError:
    """Any exception as a replica's failure, so that a bug takes down only its own model."""
    if is_shortage(error):
        return Overloaded()
    if isinstance(error, ModelyardError):
        return error
    return EngineDown("The engine failed.", detail=repr(error))
