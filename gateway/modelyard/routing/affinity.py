"""Choose the replica that holds a conversation's prefix, in a way that all gateways agree on."""

import zlib
from hashlib import blake2b
from itertools import takewhile
from math import sqrt

from modelyard_adapters.tasks import Chat, Completion

COMPLETION_OPENING = 256
CROWD = 8
"""Fewer requests than this never crowd a replica, however idle the others are."""
CROWD_DEVIATIONS = 2.5
"""Chance alone then crowds a replica for about one request in a hundred."""


def opening(input: Chat | Completion) -> str:
    """A name that every turn of one conversation shares, and other conversations don't."""
    if isinstance(input, Completion):
        return str(input.prompt[:COMPLETION_OPENING])
    # The system prompt alone would pile all of an application's conversations on one replica.
    first_user = next((i for i, m in enumerate(input.messages) if m.role == "user"), 0)
    turn = takewhile(lambda message: message.role != "assistant", input.messages[first_user:])
    checksum = 0
    for message in (*input.messages[:first_user], *turn):
        checksum = zlib.crc32(str(message.content).encode(), checksum)
    return str(checksum)


def preference(conversation: str, replica: str) -> bytes:
    """A replica's rank for a conversation, where the highest wins.

    This is rendezvous hashing, so the loss of a replica moves only its own conversations.
    """
    text = f"{replica}\n{conversation}"
    return blake2b(text.encode(errors="replace"), digest_size=8).digest()


def is_crowded(busy: int, share: float) -> bool:
    """Whether a replica is so far over its share of the requests that a new one should pass it by.

    That costs a cached prefix, so it allows for chance: a count of requests that arrive at random
    has its square root as its standard deviation.
    """
    return busy >= max(CROWD, share + CROWD_DEVIATIONS * sqrt(share))
