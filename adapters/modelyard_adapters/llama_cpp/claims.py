"""Which requests have room in a context that a server's slots share, and which wait for it."""

from dataclasses import dataclass
from itertools import count
from math import inf
from time import monotonic

from modelyard_adapters.contract import Prompt, Segment

_HEADROOM = 1 / 16
"""The part of the context that each request must have to grow into, for another to be let in."""
_MARGIN = 1 / 64
"""The same, for all to run on. The server is always some tokens ahead of what we have read."""
_LINGER_SECONDS = 1.0


@dataclass(eq=False, slots=True)
class Claim:
    """One request's part of the context."""

    rank: int
    """The order of arrival. A lower rank is let in sooner, and gives way later."""
    opening: Segment | None
    """The prompt's first segment. Every phase of one reply begins with this very object."""
    tokens: int = 0
    """The prompt's and the reply's so far."""
    remaining: float = inf
    """How many more tokens it may write."""
    heard: float = 0
    """When the server last sent it something. Infinite while it waits for its own client."""
    not_before: float = 0
    """When it may be let in again, after a failure."""


class Claims:
    """The requests in a shared context. Each is let in, in order, once all have room to grow.

    No request holds room for all that it may write, since most may write the whole context and few
    do. So those that run can outgrow it, and then the latest to arrive gives way.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.running: set[Claim] = set()
        self.waiting: set[Claim] = set()
        self._lingering: dict[Claim, float] = {}
        """The requests that have just hung up, and when their room is free."""
        self._ranks = count()

    def open(self, prompt: Prompt) -> Claim:
        """Add a waiting claim. A reply's next phase keeps the rank of its last one."""
        opening = prompt.segments[0] if prompt.segments else None
        left = next((claim for claim in self._lingerers() if claim.opening is opening), None)
        if left:
            del self._lingering[left]
        claim = Claim(left.rank if left else next(self._ranks), opening)
        self.waiting.add(claim)
        return claim

    def may_run(self, claim: Claim) -> bool:
        if monotonic() < claim.not_before or any(other.rank < claim.rank for other in self.waiting):
            return False
        return self._fit({claim, *self.running, *self._lingerers()}, _HEADROOM)

    def must_give_way(self, claim: Claim) -> bool:
        is_latest = all(other.rank <= claim.rank for other in self.running)
        return is_latest and not self._fit(self.running, _MARGIN)

    def start(self, claim: Claim) -> None:
        self.waiting.remove(claim)
        self.running.add(claim)

    def suspend(self, claim: Claim) -> None:
        self.running.remove(claim)
        self.waiting.add(claim)

    def close(self, claim: Claim, *, linger: bool = False) -> None:
        """Drop a claim. With `linger`, its room stays taken until the server can have noticed."""
        if linger and claim in self.running:
            self._lingering[claim] = monotonic() + _LINGER_SECONDS
        self.running.discard(claim)
        self.waiting.discard(claim)

    def silent_since(self, when: float) -> bool:
        """Whether requests are running, and the server has left them all waiting since then."""
        return bool(self.running) and all(claim.heard < when for claim in self.running)

    def _fit(self, claims: set[Claim], growth: float) -> bool:
        """Whether these fit when each has grown by this share of the context.

        One claim always fits, since the server ends a reply that fills the context alone.
        """
        ahead = self.size * growth
        needed = sum(claim.tokens + min(claim.remaining, ahead) for claim in claims)
        return len(claims) == 1 or needed <= self.size

    def _lingerers(self) -> list[Claim]:
        now = monotonic()
        self._lingering = {claim: end for claim, end in self._lingering.items() if end > now}
        return list(self._lingering)
