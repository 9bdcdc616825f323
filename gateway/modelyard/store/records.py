"""What goes into the database and comes out of it, as plain values."""

from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from modelyard_adapters.tasks import JSON

DIMENSIONS = ("key", "model", "day")
COUNTS = ("requests", "errors", "tokens_in", "tokens_cached", "tokens_out")


@dataclass(frozen=True, slots=True)
class StoredKey:
    id: str
    """It outlasts a rotation. A later key of the same name has another."""
    name: str
    sha256: str
    settings: JSON
    """Its other fields, as in the config file."""
    created: float
    previous_sha256: str | None = None
    previous_expires: float | None = None


class Counts(NamedTuple):
    """What some requests add up to."""

    requests: int = 0
    errors: int = 0
    tokens_in: int = 0
    tokens_cached: int = 0
    tokens_out: int = 0

    @property
    def tokens(self) -> int:
        """What a budget is charged. `tokens_in` includes the cached ones."""
        return self.tokens_in + self.tokens_out

    def plus(self, other: "Counts") -> "Counts":
        return Counts(*map(int.__add__, self, other))


class Cell(NamedTuple):
    """What usage is summed by."""

    day: date
    key: str
    model: str
    """It is empty for a request that was refused before a model took it."""


@dataclass(slots=True)
class UsageBatch:
    """What one gateway process has counted since its last batch."""

    writer: str
    number: int = 1
    sums: dict[Cell, Counts] = field(default_factory=dict)
    last_uses: dict[str, float] = field(default_factory=dict)
    """By key id."""


@dataclass(frozen=True, slots=True)
class UsageQuery:
    group_by: frozenset[str]
    first: date
    last: date
    key: str | None = None


class Gone(Exception):
    """A stored response is not there, or has gone while it was being read."""


class ResponseQuery(NamedTuple):
    """Names one key's stored response."""

    id: str
    key_id: str
    since: float
    """An older one has aged out, even if it has yet to be removed."""


class StoredItem(NamedTuple):
    digest: bytes
    name: bytes
    size: int


@dataclass(frozen=True, slots=True)
class ResponseBounds:
    """The time of the oldest response that is kept, and the bytes that all may take."""

    since: float
    size: int

    @property
    def resting_size(self) -> int:
        """The size that tidying brings them down to, so that few replies wait for room."""
        return self.size * 9 // 10
