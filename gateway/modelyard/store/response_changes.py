"""Storing responses and removing them, within their bounds of age and size.

Room is taken from the key that holds the most, its oldest responses first. So a key can push
another's responses out only while that other holds more than it does.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from modelyard.store.nodes import Nodes
from modelyard.store.packing import PackedResponse
from modelyard.store.records import Gone, ResponseBounds, ResponseQuery
from modelyard.store.tables import RESPONSE_OWNERS as OWNERS
from modelyard.store.tables import RESPONSES, REVOKED_KEYS

LOCK = int.from_bytes(b"myrdresp")
STEP_RESPONSES = 100
STEP_BYTES = 8 * 2**20
"""About the most that is removed at once, so that no reply waits long for its turn."""

_ROW = RESPONSES.c
_LOCK = select(func.pg_advisory_xact_lock(LOCK))
_INSERT = insert(RESPONSES)
_TOTAL = select(func.coalesce(func.sum(OWNERS.c.size), 0))
_CHARGE = (
    update(OWNERS)
    .where(OWNERS.c.key_id == bindparam("owner"))
    .values(size=OWNERS.c.size + bindparam("more"))
)


class ResponseChanges:
    def __init__(self, connection: Connection, nodes: Nodes) -> None:
        self.evicted = 0
        self._connection = connection
        self._nodes = nodes
        self._is_locked = connection.dialect.name == "sqlite"  # It has one writer at a time.

    def lock(self) -> None:
        """Wait until no other transaction changes responses. Each change begins with this."""
        if not self._is_locked:
            self._connection.execute(_LOCK)
            self._is_locked = True

    def add(self, responses: Iterable[PackedResponse], bounds: ResponseBounds) -> set[str]:
        """Store responses, and evict others for room. Returns the ids of those that are kept."""
        self.lock()
        total = self._total()
        fitting = [each for each in responses if self._could_stay(each, total, bounds.resting_size)]
        if not fitting:
            return set()
        rows, added, now = [], Counter[str](), time.time()
        for response, node_bytes in zip(fitting, self._nodes.hold(fitting), strict=True):
            row = response.row
            rows.append(row._asdict() | {"created": now, "size": row.size, "added": node_bytes})
            added[row.key_id] += row.size + node_bytes
        self._connection.execute(_INSERT, rows)
        for key_id, size in added.items():
            self._charge(key_id, size)
        kept = {response.row.id for response in fitting}
        # What was over the bound before, because that was lowered, is left to `tidy`.
        allowed = max(bounds.size, total)
        if total + added.total() > allowed:
            while evicted := self._evict(allowed):
                kept -= evicted
        return kept

    def delete(self, query: ResponseQuery) -> None:
        self.lock()
        own = (_ROW.id == query.id) & (_ROW.key_id == query.key_id) & (_ROW.created >= query.since)
        if not self._remove(self._oldest(own)):
            raise Gone

    def retract(self, ids: Collection[str]) -> None:
        """Remove those of these responses that exist."""
        self.lock()
        while ids and self._remove(self._oldest(_ROW.id.in_(ids))):
            pass

    def is_untidy(self, bounds: ResponseBounds) -> bool:
        """Whether `tidy` has work. This only reads, and needs no lock."""
        return bool(self._due(bounds)) or self._total() > bounds.resting_size

    def tidy(self, bounds: ResponseBounds) -> bool:
        """Remove some that have aged out, have lost their key, or are too many. False if none."""
        self.lock()
        return bool(self._remove(self._due(bounds)) or self._evict(bounds.resting_size))

    def _could_stay(self, response: PackedResponse, total: int, allowed: int) -> bool:
        """Whether the response would fit as its key's only one. If not, nothing is evicted."""
        key_id, size = response.row.key_id, response.size
        if total + size <= allowed:
            return True
        others = (held for owner, held in self._owners() if owner != key_id)
        return size + sum(min(held, size) for held in others) <= allowed

    def _evict(self, allowed: int) -> set[str]:
        """Remove some responses, as a step towards `allowed` bytes in all. Returns their ids."""
        owners = self._owners()
        excess = sum(size for _, size in owners) - allowed
        if excess <= 0:
            return set()
        (key_id, most), (_, next_most), *_ = [*owners, ("", 0)]
        goal = min(excess, max(most - next_most, allowed // 100), STEP_BYTES)
        evicted = self._remove(self._oldest(_ROW.key_id == key_id, goal))
        self.evicted += len(evicted)
        return evicted

    def _due(self, bounds: ResponseBounds) -> list[Any]:
        """Some responses that have aged out, or else some of a revoked key."""
        if aged := self._oldest(_ROW.created < bounds.since):
            return aged
        revoked = select(OWNERS.c.key_id).where(OWNERS.c.key_id.in_(select(REVOKED_KEYS)))
        key_id = self._connection.scalar(revoked.where(OWNERS.c.size > 0).limit(1))
        return self._oldest(_ROW.key_id == key_id) if key_id else []

    def _oldest(self, condition: ColumnElement[bool], goal: int = STEP_BYTES) -> list[Any]:
        """The oldest matching rows, up to about `goal` bytes.

        Removing them may free less, since later responses can hold some of their nodes.
        """
        query = select(*_ROW["id", "key_id", "size", "added", "gaps", "items"]).where(condition)
        rows = []
        for row in self._connection.execute(query.order_by("created").limit(STEP_RESPONSES)).all():
            rows.append(row)
            if (goal := goal - row.size - row.added) <= 0:
                break
        return rows

    def _remove(self, rows: Sequence[Any]) -> set[str]:
        by_key = defaultdict(list)
        for row in rows:
            by_key[row.key_id].append(row)
        for key_id, own in by_key.items():
            freed = self._nodes.release(b"".join(row.gaps + row.items for row in own))
            self._charge(key_id, -freed - sum(row.size for row in own))
        if ids := {row.id for row in rows}:
            self._connection.execute(delete(RESPONSES).where(_ROW.id.in_(ids)))
        return ids

    def _charge(self, key_id: str, size: int) -> None:
        if not self._connection.execute(_CHARGE, {"owner": key_id, "more": size}).rowcount:
            self._connection.execute(insert(OWNERS).values(key_id=key_id, size=size))

    def _total(self) -> int:
        return int(self._connection.execute(_TOTAL).scalar_one())

    def _owners(self) -> list[tuple[str, int]]:
        """Each key that has responses, with their bytes. The largest is first."""
        query = select(OWNERS).where(OWNERS.c.size > 0).order_by(OWNERS.c.size.desc())
        return [(key_id, size) for key_id, size in self._connection.execute(query)]
