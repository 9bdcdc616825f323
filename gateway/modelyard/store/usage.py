"""Sums of usage, by day, key and model."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Table,
    case,
    cast,
    delete,
    func,
    null,
    select,
    union_all,
    update,
)

from modelyard.store.records import COUNTS, DIMENSIONS, Cell, Counts, UsageBatch, UsageQuery
from modelyard.store.tables import (
    LAST_USES,
    REVOKED_KEYS,
    USAGE,
    USAGE_BY_KEY,
    USAGE_BY_MODEL,
    USAGE_BY_MONTH,
    WRITERS,
    upsert,
)

SUMS = (USAGE, USAGE_BY_KEY, USAGE_BY_MODEL, USAGE_BY_MONTH)
WRITER_SECONDS = 90 * 86400
"""How long the record of a gateway process outlives its last write."""
DAY = timedelta(days=1)


class Usage:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, batch: UsageBatch) -> None:
        """Add a batch to the sums. It counts once, however often its gateway sends it."""
        if not self._claim(batch):
            return
        if batch.sums:
            for table in SUMS:
                self._add_sums(table, batch.sums)
        if batch.last_uses:
            self._note_uses(batch.last_uses)

    def forget_before(self, month: date) -> None:
        for table in SUMS:
            self._connection.execute(delete(table).where(table.c.day < month))

    def spending(self, today: date) -> list[tuple[str, int, int]]:
        """Each key's name, with its tokens of this day and of its month."""
        sums = USAGE_BY_KEY.c
        tokens = sums.tokens_in + sums.tokens_out
        query = (
            select(sums["key"], _sum(case((sums.day == today, tokens), else_=0)), _sum(tokens))
            .where(sums.day.between(today.replace(day=1), today))
            .group_by(sums["key"])
        )
        return [(key, day, month) for key, day, month in self._connection.execute(query)]

    def report(self, query: UsageQuery, limit: int) -> Sequence[Sequence[Any]]:
        """Rows of `DIMENSIONS` and `COUNTS`. A dimension that is not grouped by is None."""
        groups = [name for name in Cell._fields if name in query.group_by]
        parts = [
            select(*table.c[*groups, *COUNTS]).where(
                table.c.day.between(first, last),
                *([] if query.key is None else [table.c["key"] == query.key]),
            )
            for table, first, last in _sources(query)
        ]
        rows = union_all(*parts).subquery().c
        dimensions = [rows[name] if name in groups else null().label(name) for name in DIMENSIONS]
        order = [rows[name] for name in groups]
        sums = select(*dimensions, *(_sum(rows[count]) for count in COUNTS))
        return self._connection.execute(sums.group_by(*order).order_by(*order).limit(limit)).all()

    def _claim(self, batch: UsageBatch) -> bool:
        """Note that the batch is written. False if it already was."""
        execute, now = self._connection.execute, time.time()
        if batch.number == 1:
            execute(delete(WRITERS).where(WRITERS.c.time < now - WRITER_SECONDS))
        new = upsert(self._connection, WRITERS).values(id=batch.writer, batch=0, time=now)
        execute(new.on_conflict_do_nothing())
        behind = update(WRITERS).where(WRITERS.c.id == batch.writer, WRITERS.c.batch < batch.number)
        return bool(execute(behind.values(batch=batch.number, time=now)).rowcount)

    def _add_sums(self, table: Table, sums: Mapping[Cell, Counts]) -> None:
        names = [column.name for column in table.primary_key]
        merged: dict[tuple[Any, ...], Counts] = {}
        for cell, counts in sums.items():
            day = cell.day.replace(day=1) if table is USAGE_BY_MONTH else cell.day
            # PostgreSQL would refuse the batch for good, and with it all that follow.
            cell = Cell(day, cell.key.replace("\0", ""), cell.model.replace("\0", ""))
            place = tuple(getattr(cell, name) for name in names)
            merged[place] = merged.get(place, Counts()).plus(counts)
        # All gateways lock rows in one order, so that none deadlocks.
        rows = [
            dict(zip(names, place, strict=True)) | counts._asdict()
            for place, counts in sorted(merged.items())
        ]
        insert = upsert(self._connection, table)
        added = {count: table.c[count] + insert.excluded[count] for count in COUNTS}
        self._connection.execute(
            insert.on_conflict_do_update(index_elements=names, set_=added), rows
        )

    def _note_uses(self, times: Mapping[str, float]) -> None:
        insert = upsert(self._connection, LAST_USES)
        later = insert.on_conflict_do_update(
            index_elements=["key_id"],
            set_={"time": insert.excluded.time},
            where=insert.excluded.time > LAST_USES.c.time,
        )
        rows = [{"key_id": key_id, "time": at} for key_id, at in sorted(times.items())]
        self._connection.execute(later, rows)
        # A request may end after its key was revoked.
        revoked = LAST_USES.c.key_id.in_(select(REVOKED_KEYS))
        self._connection.execute(delete(LAST_USES).where(revoked))


def _sources(query: UsageQuery) -> Iterator[tuple[Table, date, date]]:
    """The coarsest tables that can answer, each with the days to take from it."""
    first, last = query.first, query.last
    whole_months_start = ((first - DAY).replace(day=1) + 31 * DAY).replace(day=1)
    whole_months_end = (last + DAY).replace(day=1)
    if "model" not in query.group_by:
        yield USAGE_BY_KEY, first, last
    elif "key" not in query.group_by and query.key is None:
        yield USAGE_BY_MODEL, first, last
    elif "day" in query.group_by or whole_months_start >= whole_months_end:
        yield USAGE, first, last
    else:
        yield USAGE, first, whole_months_start - DAY
        yield USAGE_BY_MONTH, whole_months_start, whole_months_end - DAY
        yield USAGE, whole_months_end, last


def _sum(column: Any) -> Any:
    """A sum as an integer. PostgreSQL would give a decimal, and both give NULL for no rows."""
    return cast(func.coalesce(func.sum(column), 0), BigInteger)
