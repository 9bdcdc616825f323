"""Paged memory for keys and values. Running sequences and the prefix cache share its pages."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from modelyard_adapters.local.runner import BLOCK_SIZE
from modelyard_adapters.transformers import devices
from modelyard_adapters.transformers.tensors import Uploaded


class Page:
    """One block's room in every layer of a pool. It is free again when nothing refers to it."""

    def __init__(self, pool: PagePool, index: int) -> None:
        self.pool = pool
        self.index = index
        """Where it is now. The pool moves its pages."""
        self.size = pool.page_size


class PagePool:
    """The pages of the layers that have one size of window, or none."""

    def __init__(self, window: int | None, device: torch.device) -> None:
        self.window = window
        self.tensors: list[Tensor] = []
        """A layer's keys or its values, each of the shape [pages, heads, tokens, width]."""
        self.capacity = 0
        self.page_size = 0
        self._pages: WeakValueDictionary[int, Page] = WeakValueDictionary()
        self._device = device

    def __len__(self) -> int:
        return len(self._pages)

    @property
    def size(self) -> int:
        """In bytes. After a resize has failed, some tensors are larger than the capacity needs."""
        return sum(tensor.nbytes for tensor in self.tensors)

    def add_tensor(self, example: Tensor) -> int:
        """Add a tensor for states like this one token's, [heads, width]. Return its index."""
        heads, width = example.shape
        self.tensors.append(example.new_empty(0, heads, BLOCK_SIZE, width))
        self.page_size += example.nbytes * BLOCK_SIZE
        return len(self.tensors) - 1

    def first_visible(self, position: int) -> int:
        """The earliest token that the one at this position attends to."""
        return max(position + 1 - self.window, 0) if self.window else 0

    def allocate(self, count: int) -> list[Page]:
        """New pages of zeros. A mask hides an unwritten token only if it is a finite number."""
        if not count:
            return []
        pages = self._take(count)
        indexes = Uploaded([page.index for page in pages])
        for tensor in self.tensors:
            tensor.index_fill_(0, indexes.on(tensor.device), 0)
        return pages

    def copy(self, page: Page) -> Page:
        (copy,) = self._take(1)
        for tensor in self.tensors:
            tensor[copy.index] = tensor[page.index]
        return copy

    def gather(self, indexes: Iterable[int], start: int) -> None:
        """Move these pages, in any order, into one run from `start` on."""
        wanted = set(indexes)
        run = set(range(start, start + len(wanted)))
        outside, holes = sorted(wanted - run), sorted(run - wanted)
        if not outside:
            return
        sources, targets = outside + holes, holes + outside
        self._swap(sources, targets)
        moved = [self._pages.pop(index, None) for index in sources]
        for page, index in zip(moved, targets, strict=True):
            if page:
                page.index, self._pages[index] = index, page

    def shrink(self) -> None:
        """Give up every free page."""
        if len(self) * self.page_size < self.size:
            self.gather(list(self._pages), 0)
            self._resize(len(self))

    def _take(self, count: int) -> list[Page]:
        if (needed := len(self) + count) > self.capacity:
            # Growing copies the pool, so it is done in large steps while memory allows.
            extra = min(needed // 4, devices.free_memory(self._device) // 8 // self.page_size)
            self._resize(needed + extra)
            # torch would keep the old tensors' memory, which is a second copy of the pool.
            devices.release_pooled_memory(self._device)
        taken = set(self._pages)
        free = (index for index in range(self.capacity) if index not in taken)
        pages = [Page(self, index) for index in islice(free, count)]
        self._pages.update((page.index, page) for page in pages)
        return pages

    def _swap(self, sources: list[int], targets: list[int]) -> None:
        """Swap pages in all layers, or if memory runs out, in none: a second swap undoes one."""
        source, target = Uploaded(sources), Uploaded(targets)

        def swap(tensor: Tensor) -> None:
            contents = tensor.index_select(0, source.on(tensor.device))
            tensor.index_copy_(0, target.on(tensor.device), contents)

        with ExitStack() as undo:
            for tensor in self.tensors:
                swap(tensor)
                undo.callback(swap, tensor)
            undo.pop_all()

    def _resize(self, capacity: int) -> None:
        """Reallocate one tensor at a time, so that it needs little more memory than the result."""
        self.capacity = kept = min(capacity, self.capacity)
        for place, old in enumerate(self.tensors):
            if len(old) != capacity:
                self.tensors[place] = old.new_empty(capacity, *old.shape[1:])
                self.tensors[place][:kept] = old[:kept]
        self.capacity = capacity
