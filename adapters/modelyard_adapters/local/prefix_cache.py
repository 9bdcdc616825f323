"""The KV caches of past sequences, kept for later ones that begin the same way.

They are held as a tree of blocks, so a start that many prompts share is stored once. State that
can't be cut into blocks, such as a recurrent layer's or a sliding window, is held in checkpoints.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Key = NDArray[np.int64]
"""A sequence's tokens, as the cache knows them."""


class Buffer(Protocol):
    """Memory that only its model runner can read. It is compared by identity, and counted once."""

    @property
    def size(self) -> int:
        """In bytes."""


State = tuple[Buffer, ...]
"""What a runner saves as one block, or as one checkpoint."""


@dataclass(frozen=True, slots=True)
class Prefix:
    """The state of a sequence's first `length` tokens. It stays cached, so never change it."""

    length: int
    blocks: list[State]
    """The last may hold more tokens than `length` reaches to."""
    checkpoint: State = ()


@dataclass(eq=False, slots=True)
class Node:
    """One block. A node that ends a prefix early, or has a checkpoint, is short and is a leaf."""

    parent: Node | None
    tokens: bytes
    end: int
    """How many tokens lie on the path from the root to its end."""
    block: State = ()
    checkpoint: State = ()
    children: dict[bytes, Node] = field(default_factory=dict)


class Listener(Protocol):
    """An observer of the cache's nodes. The disk cache is one."""

    def used(self, path: list[Node]) -> None:
        """These were added or used just now. They lead from the first block to the last."""

    def superseded(self, node: Node) -> None:
        """This checkpoint is unlikely to be used again."""

    def evicted(self, node: Node) -> None:
        """This is about to go, and can still be read."""


class PrefixCache:
    """A tree of blocks, from which the least recently used leaves are evicted."""

    def __init__(self, block_size: int, rewindable: bool) -> None:
        """Unless the state is `rewindable`, only a prefix that has a checkpoint can be used."""
        self.block_size = block_size
        self.rewindable = rewindable
        self.size = 0
        self.evictions = 0
        self.listener: Listener | None = None
        self._root = Node(None, b"", 0)
        self._nodes: OrderedDict[Node, None] = OrderedDict()
        """The next to be evicted comes first. A node always comes before its parent."""
        self._holders: Counter[Buffer] = Counter()

    def __len__(self) -> int:
        return len(self._nodes)

    def match(self, key: Key) -> Prefix | None:
        """The longest start of these tokens that a sequence can go on from."""
        node, length = self._closest(key) if self.rewindable else self._last_checkpoint(key)
        if not length:
            return None
        path = self._touch(node)
        return Prefix(length, [each.block for each in path if each.tokens], node.checkpoint)

    def shared_length(self, key: Key) -> int:
        """How many of these tokens an earlier sequence began with, checkpoint or none."""
        return self._closest(key)[1]

    def whole_blocks(self, key: Key) -> list[State]:
        """The blocks that these tokens begin with, checkpoint or none."""
        return [node.block for node in self._path(key)[1:]]

    def insert(self, key: Key, save_block: Callable[[int, int], State]) -> None:
        """Keep these tokens. `save_block` is asked for each range of them that is missing."""
        node = self._insert_blocks(key, save_block)
        rest = key[node.end :].tobytes()
        if self.rewindable and rest and not any(each.startswith(rest) for each in node.children):
            self._add(node, key[node.end :], save_block(node.end, len(key)))

    def insert_checkpoint(
        self, key: Key, save_block: Callable[[int, int], State], save: Callable[[], State]
    ) -> None:
        """Keep these tokens, and the checkpoint at their end."""
        node = self._insert_blocks(key, save_block)
        rest = key[node.end :]
        if existing := node.children.get(rest.tobytes()):
            self._touch(existing)
        else:
            self._add(node, rest, save_block(node.end, len(key)) if len(rest) else (), save())

    def supersede(self, key: Key, wanted: Collection[int]) -> None:
        """Of the checkpoints along these tokens, put all but the wanted first in line to go."""
        for node in self._checkpoints(key):
            if node.end in wanted:
                self._touch(node)
            else:
                self._nodes.move_to_end(node, last=False)
                if self.listener:
                    self.listener.superseded(node)

    def shrink_to(self, size: int) -> None:
        """Evict down to this size: the least recently used first, and a prompt from its end."""
        while self._nodes and (self.size > size or size <= 0):
            node = next(iter(self._nodes))
            if self.listener:
                self.listener.evicted(node)
            self._remove(node)
            self.evictions += 1

    def _path(self, key: Key) -> list[Node]:
        """The root, and the whole blocks that these tokens begin with."""
        path = [self._root]
        for start in range(0, len(key) - self.block_size + 1, self.block_size):
            child = path[-1].children.get(key[start : start + self.block_size].tobytes())
            if not child:
                break
            path.append(child)
        return path

    def _closest(self, key: Key) -> tuple[Node, int]:
        """The node in which these tokens part from all others, and how many come before that."""
        node = self._path(key)[-1]
        best, length = node, node.end
        # Thousands of prompts may part in one block. In sorted order, the closest is a neighbor.
        rest, children = key[node.end : node.end + self.block_size], sorted(node.children)
        place = bisect_left(children, rest.tobytes())
        for tokens in children[max(place - 1, 0) : place + 1]:
            shared = node.end + common_length(np.frombuffer(tokens, np.int64), rest)
            if shared > length:
                best, length = node.children[tokens], shared
        return best, length

    def _checkpoints(self, key: Key) -> Iterator[Node]:
        for node in self._path(key):
            following = key[node.end : node.end + self.block_size].tobytes()
            for tokens, child in node.children.items():
                if child.checkpoint and following.startswith(tokens):
                    yield child

    def _last_checkpoint(self, key: Key) -> tuple[Node, int]:
        node = max(self._checkpoints(key), key=lambda node: node.end, default=self._root)
        return node, node.end

    def _insert_blocks(self, key: Key, save_block: Callable[[int, int], State]) -> Node:
        """Add the whole blocks, and return the last."""
        node = self._path(key)[-1]
        try:
            while (end := node.end + self.block_size) <= len(key):
                node = self._attach(node, key[node.end : end], save_block(node.end, end))
        finally:
            self._touch(node)
        return node

    def _add(self, parent: Node, tokens: Key, block: State, checkpoint: State = ()) -> None:
        self._touch(self._attach(parent, tokens, block, checkpoint))

    def _attach(self, parent: Node, tokens: Key, block: State, checkpoint: State = ()) -> Node:
        node = Node(parent, tokens.tobytes(), parent.end + len(tokens), block, checkpoint)
        for sibling in list(parent.children.values()):
            if not sibling.checkpoint and node.tokens.startswith(sibling.tokens):
                self._remove(sibling)
        parent.children[node.tokens] = node
        self._nodes[node] = None
        for buffer in (*block, *checkpoint):
            if not self._holders[buffer]:
                self.size += buffer.size
            self._holders[buffer] += 1
        return node

    def _remove(self, leaf: Node) -> None:
        assert leaf.parent and not leaf.children
        del leaf.parent.children[leaf.tokens], self._nodes[leaf]
        for buffer in (*leaf.block, *leaf.checkpoint):
            self._holders[buffer] -= 1
            if not self._holders[buffer]:
                del self._holders[buffer]
                self.size -= buffer.size

    def _touch(self, node: Node) -> list[Node]:
        """Mark a node and its ancestors as just used, and return them, the first block first."""
        path = []
        while node.parent:
            self._nodes.move_to_end(node)
            path.append(node)
            node = node.parent
        path.reverse()
        if self.listener:
            self.listener.used(path)
        return path


def common_length(one: Key, other: Key) -> int:
    length = min(len(one), len(other))
    differences = np.flatnonzero(one[:length] != other[:length])
    return int(differences[0]) if differences.size else length
