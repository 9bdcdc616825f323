"""A response as nodes that are named by their content, so that responses share what they repeat.

A node is an item, a large setting, or a page, which lists other nodes. A response holds its whole
conversation, and so needs no earlier one. Yet it adds only its new items and a few pages, whether
its client sent the history whole, by reference, or as `previous_response_id`.

Digests and names are salted with the key's id, so that keys share nothing.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

import orjson

from modelyard_adapters.tasks import JSON

DIGEST_BYTES = 16
PAGE_LENGTH = 16
ROW_BYTES = 200
"""About what a row and its indexes take, apart from its content."""
SHARED_BYTES = 200
"""A setting this long is a node of its own."""
GAP = b"\0"
"""It stands for a node in a response's body. JSON itself never holds this byte unescaped."""
_REPEAT = re.compile(r"~repeat\d{1,9}\Z")


class Node(NamedTuple):
    """An item or a setting, which has `data`, or a page, which has `children`."""

    data: bytes = b""
    children: bytes = b""
    """A page's digests, joined."""
    item_id: str | None = None

    @property
    def size(self) -> int:
        return len(self.data) + len(self.children)


class Row(NamedTuple):
    """A response's own row, which refers to nodes for all that it may share."""

    id: str
    key_id: str
    body: bytes
    """Its JSON, with gaps."""
    gaps: bytes
    """The digests of the nodes that fill them."""
    items: bytes
    """The digests of its input and then its output, as pages and single items."""
    inputs: int
    """How many of those items are input."""
    history_start: int
    """The first that a next response takes over. A compaction replaces those before it."""
    affinity: bytes

    @property
    def size(self) -> int:
        return ROW_BYTES + sum(map(len, (self.body, self.gaps, self.items, self.affinity)))


@dataclass(frozen=True, slots=True)
class PackedResponse:
    row: Row
    nodes: dict[bytes, Node]
    """Every node that it needs, stored already or not, by digest."""
    size: int
    """The bytes that it would take if it shared nothing."""


class Packer:
    """Gathers the nodes of one response."""

    def __init__(self, key_id: str) -> None:
        self._key_id = key_id
        self._nodes: dict[bytes, Node] = {}
        self._gaps: list[bytes] = []

    def item(self, item: JSON) -> bytes:
        """Add an item, and return its digest."""
        data = orjson.dumps(item)
        digest = _digest(self._key_id, "item", data)
        self._nodes[digest] = Node(data, item_id=item_id(item, digest))
        return digest

    def shared(self, data: bytes) -> orjson.Fragment:
        """What stands for this JSON in the body. Call it in the order of the body."""
        if len(data) < SHARED_BYTES:
            return orjson.Fragment(data)
        digest = _digest(self._key_id, "item", data)
        if digest not in self._nodes:
            digest = _digest(self._key_id, "text", data)
            self._nodes[digest] = Node(data)
        self._gaps.append(digest)
        return orjson.Fragment(GAP)

    def finish(
        self, body: JSON, items: Sequence[bytes], inputs: int, history_start: int, affinity: str
    ) -> PackedResponse:
        row = Row(
            body["id"],
            self._key_id,
            orjson.dumps(body),
            b"".join(self._gaps),
            self._paginate(items),
            inputs,
            history_start,
            affinity.encode(errors="replace"),
        )
        size = row.size + sum(node.size + ROW_BYTES for node in self._nodes.values())
        return PackedResponse(row, self._nodes, size)

    def _paginate(self, digests: Sequence[bytes]) -> bytes:
        """Put digests into pages, and those pages into pages. Returns the top level.

        Only full pages are made, so a list that grows keeps all the pages that it had.
        """
        paged = len(digests) - len(digests) % PAGE_LENGTH
        pages = []
        for start in range(0, paged, PAGE_LENGTH):
            children = b"".join(digests[start : start + PAGE_LENGTH])
            pages.append(_digest(self._key_id, "page", children))
            self._nodes[pages[-1]] = Node(children=children)
        return (self._paginate(pages) if pages else b"") + b"".join(digests[paged:])


def split(digests: bytes) -> list[bytes]:
    return [digests[at : at + DIGEST_BYTES] for at in range(0, len(digests), DIGEST_BYTES)]


def fill(body: bytes, nodes: Iterable[bytes]) -> bytes:
    """A stored body, with its gaps filled by these nodes' data."""
    first, *rest = body.split(GAP)
    return b"".join((first, *(piece for pair in zip(nodes, rest, strict=True) for piece in pair)))


def item_id(item: JSON, digest: bytes, repeat: int = 0) -> str:
    """An item's own id, or one made from its content. In a list, each repeat of one is numbered."""
    own = item.get("id")
    first = _REPEAT.sub("", own) if own and isinstance(own, str) else f"item_{digest.hex()}"
    return f"{first}~repeat{repeat}" if repeat else first


def item_name(key_id: str, item_id: str) -> bytes:
    """What an item is looked up by. Unlike a client's id, it is short and any database takes it."""
    return _digest(key_id, "name", _REPEAT.sub("", item_id).encode(errors="replace"))


def repeat_of(item_id: str) -> int:
    match = _REPEAT.search(item_id)
    return int(match[0].removeprefix("~repeat")) if match else 0


def _digest(key_id: str, kind: str, data: bytes) -> bytes:
    hashed = sha256(f"{key_id} {kind} ".encode())
    hashed.update(data)
    return hashed.digest()[:DIGEST_BYTES]
