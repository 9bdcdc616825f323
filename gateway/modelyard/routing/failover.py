"""Work on one of a model's replicas, which moves to another when that one fails."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from time import monotonic
from typing import Any, Self, TypeVar

from modelyard.request import RequestContext
from modelyard.request.shortage import Overloaded, is_shortage
from modelyard.request.timeline import Attempt
from modelyard.routing.lease import Lease
from modelyard.routing.liveness import RequestWatchdog
from modelyard.routing.model import Model
from modelyard.routing.profile import Profile
from modelyard.routing.reclaimer import EVERYTHING
from modelyard.routing.replica import Replica
from modelyard.routing.watchdog import Watchdog
from modelyard_adapters.calls import Call, R
from modelyard_adapters.errors import (
    EngineBusy,
    EngineDown,
    ModelyardError,
    OutOfMemory,
    Unreachable,
)
from modelyard_adapters.events import Text
from modelyard_adapters.tracing import TRACE_HEADERS

T = TypeVar("T")
Stream = AbstractAsyncContextManager[AsyncIterator[T]]
PING = Text("")
"""A chat adapter's sign of life. It ends a silence, but is no output."""
OUTPUTS_PER_TURN = 64
"""How many a request's choices take between them, before other streams get a turn of the loop.

An engine that has run ahead leaves hundreds waiting for each choice.
"""


class Failover:
    """Runs one choice or call on a replica, and on another if that one fails.

    It holds a slot from when it first needs one to the end of its `with` block.
    """

    def __init__(
        self,
        model: Model,
        context: RequestContext,
        conversation: str | None = None,
        profile: Profile | None = None,
    ) -> None:
        """`profile` is that of the model which the work was prepared for. No other may do it."""
        self.model = model
        self.context = context
        self._lease = Lease(model.pool, context, conversation)
        self._profile = profile
        self._attempt: Attempt | None = None
        self._failed: list[Replica] = []
        self._attempts_left = model.config.attempts
        self._has_made_room = False
        self._is_pinned = False
        """Whether it has given output that no other try could go on from."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if self._lease.replica and not raised:
            self._lease.replica.note_success()
        self._end_attempt(raised)
        self._lease.release()

    async def stream(
        self, begin: Callable[[Replica], Awaitable[Stream[T]]], *, resumable: bool
    ) -> AsyncGenerator[T, None]:
        """The outputs of the stream that `begin` opens on a replica, and then on the next.

        A stream is `resumable` if `begin` goes on from where the last one broke off, or takes back
        all that it gave. Otherwise it can move only before its first output.
        """
        share = left = max(OUTPUTS_PER_TURN // max(len(self.context.usages), 1), 1)
        while True:
            replica = await self.take_slot()
            epoch, liveness = replica.epoch, replica.liveness
            is_first = True
            try:
                with self._watch(replica) as watchdog:
                    async with await begin(replica) as outputs:
                        async for output in outputs:
                            if not resumable and output != PING:
                                self._is_pinned = True
                            if not is_first:  # A hung engine may still acknowledge new requests.
                                liveness.last_output = monotonic()
                            is_first = False
                            watchdog.pause()
                            yield output
                            if not (left := left - 1):
                                left = share
                                await asyncio.sleep(0)
                            watchdog.restart()
                return
            except ModelyardError as error:
                if not await self._recover(replica, error, epoch):
                    raise

    async def call(
        self, ask: Callable[[Any], Awaitable[T]], *, needs_slot: bool = False, patience: float = 1
    ) -> T:
        """One result from an adapter. A small question, such as a text's tokens, needs no slot.

        It may take `patience` times as long as the engine may be silent.
        """
        while True:
            if needs_slot:
                replica = await self.take_slot()
            else:
                replica = await self.model.pool.any_ready(avoid=self._failed)
            epoch = replica.epoch
            try:
                with self._watch(replica, patience):
                    result = await ask(replica.adapter)
            except ModelyardError as error:
                if not await self._recover(replica, error, epoch):
                    raise
            else:
                if needs_slot:  # A small question may be answered without the engine.
                    replica.liveness.last_output = monotonic()
                return result

    def perform(self, call: Call[R]) -> Awaitable[R]:
        patience = max(call.silences, 1)
        return self.call(lambda adapter: adapter.perform(call), needs_slot=True, patience=patience)

    async def take_slot(self) -> Replica:
        """The replica on which a slot is held, after a wait for one if there is none yet."""
        replica = await self._lease.acquire(self._failed)
        if self._profile and self.model.has_changed_since(self._profile.info):
            # Its prompt is in the old model's template, and its text so far is the old model's.
            raise EngineDown("The model was replaced during the request.", retry_after=1)
        self._begin_attempt(replica)
        return replica

    def _begin_attempt(self, replica: Replica) -> None:
        """Record a new attempt, unless one is under way. A reply's phases are all one attempt."""
        if self._attempt:
            return
        context = self.context
        self._attempt = Attempt(self.model.name, replica.index, context.elapsed)
        context.attempts.append(self._attempt)
        if context.trace:
            TRACE_HEADERS.set(context.trace.headers(self._attempt))

    def _end_attempt(self, raised: BaseException | None) -> None:
        if self._attempt:
            self._attempt.end(self.context.elapsed, raised)
            self._attempt = None
            if self.context.trace:
                TRACE_HEADERS.set(None)

    @contextmanager
    def _watch(self, replica: Replica, patience: float = 1) -> Iterator[Watchdog]:
        """The block fails if the engine is silent for too long, or sooner if it is frozen."""

        def move() -> None:
            # With nowhere to go, its best hope is that the engine comes round.
            if self._has_alternative(replica):
                watchdog.give_up()

        silence, queue_timeout = replica.silence * patience, self.model.config.queue_timeout
        with RequestWatchdog(replica.liveness, silence, queue_timeout) as watchdog:
            replica.liveness.on_freeze.add(move)
            try:
                yield watchdog
            finally:
                replica.liveness.on_freeze.remove(move)

    def _has_alternative(self, replica: Replica) -> bool:
        others = self.model.pool.alive(avoid=[replica, *self._failed])
        can_move = self._attempts_left > 1 and not self._is_pinned
        return self.context.can_fall_back or (can_move and any(r.state == "ready" for r in others))

    async def _recover(self, replica: Replica, error: ModelyardError, epoch: int) -> bool:
        """Deal with a failure. False if there is no point in another try."""
        self._begin_attempt(replica)  # A small question is on record only if it fails.
        self._end_attempt(error)
        if is_shortage(error):
            raise Overloaded from None  # No replica is to blame, and none would do better.
        if isinstance(error, OutOfMemory) and replica.reclaimer and not self._has_made_room:
            self._has_made_room = True
            await replica.reclaimer.reclaim(EVERYTHING, replica)
            if not self._is_pinned:
                return True
        if isinstance(error, EngineBusy):
            self.model.pool.rest(replica, error.retry_after)
        replica.note_failure(error, epoch)
        return error.retryable and not self._is_pinned and self._move_on(replica, error)

    def _move_on(self, replica: Replica, error: ModelyardError) -> bool:
        """Leave a replica that has failed. False if there is nowhere to go."""
        if self._costs_an_attempt(replica, error):
            self._attempts_left -= 1
        self._lease.release()
        self._failed.append(replica)
        if not self._attempts_left:
            return False

        restarts = replica.local and isinstance(error, EngineDown) and replica.state != "down"
        if not (restarts or self.model.pool.alive(avoid=self._failed)):
            return False
        midstream = self.context.first_token is not None
        self.context.failovers.append((self.model.name, "stream" if midstream else "replica"))
        return True

    def _costs_an_attempt(self, replica: Replica, error: ModelyardError) -> bool:
        """Whether a failure counts towards the model's `attempts`.

        They are limited because the request itself may be what killed the engine.
        """
        if isinstance(error, EngineBusy):
            return replica in self._failed  # It broke nothing, but must not ask for ever.
        if replica.is_leaving:
            return False  # It was stopped on purpose. A rolling update may cut one stream often.
        # A remote engine that was never reached is not its doing, but a local one would be
        # restarted for ever.
        return replica.local or not isinstance(error, Unreachable)
