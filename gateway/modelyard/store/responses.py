"""Stored responses, as they are read. To any key but its own, a response does not exist."""

from collections import Counter
from typing import Any

import orjson
from sqlalchemy import Connection, Select, bindparam, select

from modelyard.store import packing
from modelyard.store.nodes import Nodes
from modelyard.store.records import Gone, ResponseQuery, StoredItem
from modelyard.store.response_changes import ResponseChanges
from modelyard.store.tables import RESPONSES
from modelyard_adapters.tasks import JSON


def _one(*columns: str) -> Select[Any]:
    row = RESPONSES.c
    return select(*row[columns]).where(
        row.id == bindparam("id"),
        row.key_id == bindparam("key_id"),
        row.created >= bindparam("since"),
    )


_BODY = _one("body", "gaps")
_ITEMS = _one("items", "inputs", "history_start", "affinity")


class Responses:
    """Reads responses. Each method raises `Gone` for one that is missing, or goes meanwhile."""

    def __init__(self, connection: Connection) -> None:
        self.nodes = Nodes(connection)
        self.changes = ResponseChanges(connection, self.nodes)
        self._connection = connection

    def body(self, query: ResponseQuery) -> bytes:
        body, gaps = self._find(_BODY, query)
        return packing.fill(body, self.nodes.data(packing.split(gaps)))

    def history(self, query: ResponseQuery) -> tuple[list[StoredItem], str]:
        """The items that a next response takes over, and the name that chose the replica."""
        items, _, start, affinity = self._find(_ITEMS, query)
        return self.nodes.items(items)[start:], affinity.decode()

    def input_page(
        self, query: ResponseQuery, *, after: str | None, limit: int, newest_first: bool
    ) -> tuple[list[JSON], bool] | None:
        """The items, each with an id, and whether more follow. None if `after` is not an input."""
        items, inputs, *_ = self._find(_ITEMS, query)
        seen: Counter[bytes] = Counter()
        listed: dict[tuple[bytes, int], bytes] = {}
        for item in self.nodes.items(items)[:inputs]:
            listed[item.name, seen[item.name]] = item.digest
            seen[item.name] += 1
        places = list(reversed(listed) if newest_first else listed)
        if after is not None:
            cursor = packing.item_name(query.key_id, after), packing.repeat_of(after)
            if cursor not in listed:
                return None
            del places[: places.index(cursor) + 1]
        page = []
        data = self.nodes.data([listed[place] for place in places[:limit]])
        for (name, repeat), found in zip(places, map(orjson.loads, data), strict=False):
            page.append(found | {"id": packing.item_id(found, listed[name, repeat], repeat)})
        return page, len(places) > limit

    def _find(self, statement: Select[Any], query: ResponseQuery) -> Any:
        if row := self._connection.execute(statement, query._asdict()).first():
            return row
        raise Gone
