"""Keep out a replica that serves another model, since it would change everybody's prompts."""

import asyncio
from contextlib import suppress
from weakref import WeakKeyDictionary

from modelyard.config import ModelConfig
from modelyard.routing.pool import Pool
from modelyard.routing.replica import Replica
from modelyard_adapters.contract import ModelInfo
from modelyard_adapters.errors import EngineDown

VOTE_SECONDS = 1.0
"""How long the first replica to load waits for the others to say what they serve."""

Identity = dict[str, object]
"""What tells one model from another, by the names that an operator is given for a difference."""


def identify(info: ModelInfo, config: ModelConfig) -> Identity:
    """A model's identity, less what the config overrides, on which replicas need not agree."""
    return {
        "chat template": None if config.template or config.roles else info.templates,
        "set of special tokens": info.special_tokens,
        "kind": config.kind or info.kind,
    }


class Agreement:
    """Decides by a vote of the replicas which model they are meant to serve."""

    def __init__(self, pool: Pool) -> None:
        self._identity: Identity = {}
        """That of the present model. It is empty until a replica has loaded."""
        self._pool = pool
        self._claims: WeakKeyDictionary[Replica, Identity] = WeakKeyDictionary()

    async def hear(self, replica: Replica, identity: Identity) -> None:
        """Note what a replica serves.

        The first to load waits briefly for the others, so that a stray one can't win by being
        quick.
        """
        self._claims[replica] = identity
        with suppress(TimeoutError):
            async with asyncio.timeout(VOTE_SECONDS):
                while not self._identity and self._pool.alive(avoid=self._claims):
                    await self._pool.wait_for_change()

    def require(self, replica: Replica) -> None:
        """Raise `EngineDown` unless the replica serves the present model.

        Once no living replica does, the commonest model takes its place, and in a tie the one that
        is listed first. A replica that has only just been ejected still counts as living.
        """
        living = set(self._pool.alive())
        claims = {
            other: self._claims[other]
            for other in (*self._pool.replicas, replica)  # It may be leaving.
            if other in self._claims and (other in living or other is replica)
        }
        votes = list(claims.values())
        if self._identity not in votes:
            self._identity = max(votes, key=votes.count)
        if differences := [k for k, v in claims[replica].items() if v != self._identity[k]]:
            holder = next(other for other in claims if claims[other] == self._identity)
            detail = (
                f"it serves another model than {holder.name}, with a different "
                f"{' and '.join(differences)}; it is kept out while that model has a replica"
            )
            raise EngineDown("The engine serves another model.", detail=detail)
