"""The nodes of stored responses. Each counts the pages and responses that hold it."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, delete, insert, select, update

from modelyard.store.packing import ROW_BYTES, Node, PackedResponse, item_name, split
from modelyard.store.records import Gone, StoredItem
from modelyard.store.tables import NODE_DATA, NODES

MAX_VALUES = 5000
"""In one statement. Both databases limit them."""

# They are built once, since building one costs more than running it.
_VALUES: Any = bindparam("values", expanding=True)
_AMONG = NODES.c.digest.in_(_VALUES)
_PRESENT = select(NODES.c.digest).where(_AMONG)
_OUTLINE = select(*NODES.c["digest", "name", "size", "children"]).where(_AMONG)
_HOLDERS = select(*NODES.c["digest", "holders", "size", "children"]).where(_AMONG)
_NAMED = (
    select(*NODES.c["digest", "name", "size"])
    .where(NODES.c.name.in_(_VALUES))
    .order_by(NODES.c.created.desc(), NODES.c.digest)
)
_DATA = select(NODE_DATA).where(NODE_DATA.c.digest.in_(_VALUES))
_INSERT, _INSERT_DATA = insert(NODES), insert(NODE_DATA)
_COUNT = (
    update(NODES)
    .where(NODES.c.digest == bindparam("node"))
    .values(holders=NODES.c.holders + bindparam("more"))
)
_DELETES = delete(NODES).where(_AMONG), delete(NODE_DATA).where(NODE_DATA.c.digest.in_(_VALUES))


class Nodes:
    """Reads nodes, and counts their holders. Only the holder of the responses' lock may write."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def items(self, digests: bytes) -> list[StoredItem]:
        """The items of a list, in order. It takes one query for each level of pages."""
        found: dict[bytes, Sequence[Any]] = {}
        level = set(split(digests))
        while level:
            rows = list(self._select(_OUTLINE, level))
            if len(rows) < len(level):
                raise Gone
            found |= {row[0]: row for row in rows}
            level = {child for *_, children in rows if children for child in split(children)}
        return list(_flatten(digests, found))

    def named(self, key_id: str, ids: Iterable[str]) -> dict[str, StoredItem]:
        """The items that have these ids. An id means the first item that was stored with it."""
        names = {each: item_name(key_id, each) for each in ids}
        found = {row[1]: StoredItem(*row) for row in self._select(_NAMED, set(names.values()))}
        return {each: found[name] for each, name in names.items() if name in found}

    def data(self, digests: Sequence[bytes]) -> list[bytes]:
        wanted = set(digests)
        found = dict(self._select(_DATA, wanted))
        if len(found) < len(wanted):
            raise Gone
        return [found[digest] for digest in digests]

    def hold(self, responses: Sequence[PackedResponse]) -> list[int]:
        """Store the nodes that are new, and return the bytes that each response has added."""
        missing = self._missing(responses)
        holders: Counter[bytes] = Counter()
        new: dict[bytes, tuple[str, Node]] = {}
        sizes = []
        for response in responses:
            size, pending = 0, _roots(response)
            while pending:
                holders[digest := pending.pop()] += 1
                if digest in missing and digest not in new:
                    node = response.nodes[digest]
                    new[digest] = response.row.key_id, node
                    size += node.size + ROW_BYTES
                    pending += split(node.children)
            sizes.append(size)
        self._insert(new, holders)
        self._count({digest: more for digest, more in holders.items() if digest not in new})
        return sizes

    def release(self, digests: bytes) -> int:
        """Delete the nodes that nothing else holds, and return the bytes that are freed."""
        freed, level = 0, Counter(split(digests))
        while level:
            dead, below = [], Counter[bytes]()
            for digest, holders, size, children in list(self._select(_HOLDERS, level)):
                if holders <= level[digest]:
                    del level[digest]
                    dead.append(digest)
                    below.update(split(children))
                    freed += size + ROW_BYTES
            self._count({digest: -fewer for digest, fewer in level.items()})
            for statement in _DELETES:
                for values in _batches(dead):
                    self._connection.execute(statement, values)
            level = below
        return freed

    def _missing(self, responses: Sequence[PackedResponse]) -> set[bytes]:
        """The nodes that are not stored yet. Nothing below a stored page can be missing."""
        nodes = {digest: node for each in responses for digest, node in each.nodes.items()}
        missing: set[bytes] = set()
        level = {digest for response in responses for digest in _roots(response)}
        while level:
            level -= {digest for (digest,) in self._select(_PRESENT, level)}
            missing |= level
            level = {child for digest in level for child in split(nodes[digest].children)} - missing
        return missing

    def _insert(self, new: Mapping[bytes, tuple[str, Node]], holders: Mapping[bytes, int]) -> None:
        now = time.time()
        rows = [
            {
                "digest": digest,
                "holders": holders[digest],
                "size": node.size,
                "children": node.children,
                "name": None if node.item_id is None else item_name(key_id, node.item_id),
                "created": now,
            }
            for digest, (key_id, node) in new.items()
        ]
        data = [{"digest": each, "data": node.data} for each, (_, node) in new.items() if node.data]
        self._execute_each(_INSERT, rows)
        self._execute_each(_INSERT_DATA, data)

    def _count(self, changes: Mapping[bytes, int]) -> None:
        self._execute_each(_COUNT, [{"node": node, "more": more} for node, more in changes.items()])

    def _execute_each(self, statement: Executable, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(statement, rows)

    def _select(self, query: Executable, values: Collection[bytes]) -> Iterator[Any]:
        for batch in _batches(values):
            yield from self._connection.execute(query, batch).all()


def _roots(response: PackedResponse) -> list[bytes]:
    return split(response.row.gaps + response.row.items)


def _flatten(digests: bytes, rows: Mapping[bytes, Sequence[Any]]) -> Iterator[StoredItem]:
    for digest in split(digests):
        _, name, size, children = rows[digest]
        if children:
            yield from _flatten(children, rows)
        else:
            yield StoredItem(digest, name, size)


def _batches(values: Collection[bytes]) -> Iterator[dict[str, list[bytes]]]:
    listed = list(values)
    for start in range(0, len(listed), MAX_VALUES):
        yield {"values": listed[start : start + MAX_VALUES]}
