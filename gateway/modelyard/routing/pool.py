"""A model's replicas, and the queue for their slots."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from itertools import count
from time import monotonic

from modelyard.config import ModelConfig
from modelyard.request import RequestContext
from modelyard.request.errors import QueueTimeout
from modelyard.routing.affinity import is_crowded, preference
from modelyard.routing.queue import FairQueue
from modelyard.routing.replica import Admit, Replica
from modelyard_adapters.errors import EngineBusy, EngineDown

REST_SECONDS = 1.0
"""How long a replica that says it is busy is left alone, unless it names a time."""
LONGEST_REST = 30.0


class Pool:
    """Hands out the slots of one model's replicas.

    A freed slot goes straight to the queue, so whenever one is free, nobody is waiting.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.replicas: list[Replica] = []
        self.leaving: list[Replica] = []
        """Those that have been dismissed, and may still be running requests."""
        self.queue: FairQueue[Replica] = FairQueue(config.queue_size)
        self.on_membership: Callable[[], None] = lambda: None
        """Called when a replica has been dismissed or recalled."""
        self._changed = asyncio.Event()
        self._resting: dict[Replica, float] = {}
        """When each replica that has said it is busy may be asked again."""
        self._supervisors: list[asyncio.Task[None]] = []
        self._stopping: list[asyncio.Task[None]] = []
        self.configure(config)

    def configure(self, config: ModelConfig) -> None:
        self.queue.size = config.queue_size
        self._queue_timeout = config.queue_timeout
        self._silence = config.silence_allowed
        for replica in self.replicas:
            replica.silence = self._silence

    def add(self, replicas: Sequence[Replica], replacing: Replica | None = None) -> None:
        """Add replicas, and give each the lowest index that is free."""
        self.replicas = [replica for replica in self.replicas if replica is not replacing]
        taken = {replica.index for replica in (*self.replicas, *self.leaving)}
        free = (index for index in count() if index not in taken)
        for replica in replicas:
            replica.index, replica.silence = next(free), self._silence
            replica.on_change = self._on_change
        self.replicas += replicas
        self._on_change()

    def dismiss(self, replica: Replica) -> None:
        """Send a replica no new requests. Those that it has go on."""
        replica.is_leaving = True
        self.replicas.remove(replica)
        self.leaving.append(replica)
        self.on_membership()
        self._on_change()

    def recall(self, replica: Replica) -> None:
        """Undo `dismiss`."""
        replica.is_leaving = False
        self.leaving.remove(replica)
        self.replicas.append(replica)
        self.on_membership()
        self._on_change()

    def start(self, admit: Admit) -> None:
        """Load every replica, and keep it well until `stop`."""
        self._supervisors = [asyncio.create_task(r.supervise(admit)) for r in self.replicas]

    async def stop(self) -> None:
        """Close every replica."""
        # Each is cancelled just once, since a second cancel would interrupt its adapter's close.
        while self._supervisors:
            self._stopping.append(supervisor := self._supervisors.pop())
            supervisor.cancel()
        if self._stopping:
            await asyncio.wait(self._stopping)
        self._stopping = []

    def abandon(self) -> None:
        """Stop waiting for the replicas that are closing."""
        for supervisor in self._stopping:
            supervisor.cancel()

    @property
    def slots(self) -> int:
        return sum(replica.slots for replica in self.replicas if replica.state == "ready")

    def find(self, index: int | None) -> Replica | None:
        return next((replica for replica in self.replicas if replica.index == index), None)

    def alive(self, avoid: Collection[Replica] = ()) -> list[Replica]:
        """The replicas that serve, or soon will."""
        return [r for r in self.replicas if r.state in ("ready", "loading") and r not in avoid]

    async def wait_for_change(self) -> None:
        """Wait for any replica's state to change."""
        self._changed.clear()
        await self._changed.wait()

    async def wait_until_loaded(self) -> None:
        """Wait until one replica is ready, or all have failed."""
        while not self.slots and any(replica.state != "down" for replica in self.replicas):
            await self.wait_for_change()

    async def any_ready(self, avoid: Collection[Replica] = ()) -> Replica:
        """A replica for a question that needs no slot; if possible, not one of `avoid`."""
        await self.wait_until_loaded()
        if ready := [replica for replica in self.replicas if replica.state == "ready"]:
            return min(ready, key=lambda replica: (replica in avoid, replica in self._resting))
        raise self.outage()

    def take(self, conversation: str | None, avoid: Collection[Replica] = ()) -> Replica | None:
        """A free slot: on the conversation's own replica, unless that is full or crowded."""
        free = [r for r in self.alive(avoid) if self._has_room(r)]
        if not free:
            return None
        if conversation is None or len(free) == 1:
            replica = min(free, key=lambda replica: replica.busy / replica.slots)
        else:
            fullness = sum(r.busy for r in free) / sum(r.slots for r in free)
            uncrowded = (r for r in free if not is_crowded(r.busy, fullness * r.slots))
            replica = max(uncrowded, key=lambda replica: preference(conversation, replica.name))
        replica.busy += 1
        return replica

    async def wait(self, context: RequestContext, *, urgent: bool) -> Replica:
        """Queue for the next slot that comes free.

        An `urgent` request has lost its replica. It goes first, and waits out a local engine's
        reload, however long that takes. One that has a fallback waits for no replica's rest.
        """
        if not self.alive():
            raise self.outage()
        if (rest := self._shortest_rest()) > (0 if context.can_fall_back else self._queue_timeout):
            raise EngineBusy("The engine has no room now.", retry_after=rest)
        place = self.queue.join(context.key, low=context.low_priority, urgent=urgent)
        try:
            await asyncio.wait([place], timeout=self._queue_timeout)
            while not place.done():
                reloading = any(r.local and r.state == "loading" for r in self.replicas)
                if not (urgent and reloading):
                    raise QueueTimeout(self._queue_timeout)
                await asyncio.wait([place], timeout=self._queue_timeout)
            return place.result()
        except BaseException:
            self.queue.leave(context.key, place)
            if place.done() and not place.exception():
                self.release(place.result())  # it was handed over as the wait ended
            raise

    def release(self, replica: Replica) -> None:
        replica.busy -= 1
        self._hand_over(replica)

    def rest(self, replica: Replica, seconds: float | None) -> None:
        """Send a busy replica nothing for a while, or the whole queue would fail against it."""
        seconds = min(seconds or REST_SECONDS, LONGEST_REST)
        if (until := monotonic() + seconds) > self._resting.get(replica, 0):
            self._resting[replica] = until
            asyncio.get_running_loop().call_later(seconds, self._end_rest, replica, until)

    def outage(self) -> EngineDown:
        """The error for a request that finds no replica."""
        failures = [replica.failure for replica in self.replicas if replica.failure]
        detail = "; ".join(failure.reason for failure in failures)
        return EngineDown("The model's engine is not available.", detail=detail, retry_after=1)

    def _has_room(self, replica: Replica) -> bool:
        is_open = replica.state == "ready" and not replica.is_leaving
        return is_open and replica not in self._resting and replica.busy < replica.slots

    def _shortest_rest(self) -> float:
        """The seconds until some replica may be asked."""
        now = monotonic()
        return min(self._resting.get(replica, now) for replica in self.alive()) - now

    def _end_rest(self, replica: Replica, until: float) -> None:
        if self._resting.get(replica) == until:  # Otherwise a later refusal has made it longer.
            del self._resting[replica]
            self._hand_over(replica)

    def _hand_over(self, replica: Replica) -> None:
        while self._has_room(replica):
            if (place := self.queue.pop()) is None:
                return
            replica.busy += 1
            place.set_result(replica)

    def _on_change(self) -> None:
        self._changed.set()
        if not self.queue:
            return
        for replica in self.replicas:
            self._hand_over(replica)
        while not self.alive() and (place := self.queue.pop()):
            place.set_exception(self.outage())
