"""Attention for one token of each of many sequences, in a fixed number of calls, with no copy.

It is flash decoding in plain tensor operations, so that every device runs the same code. The pages
that a step reads are moved to the front of their pool, where they mostly are from the last step.
Each is attended to on its own, by the queries of the sequences that read it, and a sequence's
results are then merged, weighted by their shares of its attention.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from modelyard_adapters.local.runner import BLOCK_SIZE
from modelyard_adapters.transformers.kv_cache import KVCache
from modelyard_adapters.transformers.pages import PagePool
from modelyard_adapters.transformers.tensors import Uploaded

Indexes = NDArray[np.int64]


def can_read_in_place(example: Tensor) -> bool:
    """Whether this suits such keys. Scores need 32 bits, which only CUDA makes of 16-bit keys."""
    return bool(example.dtype == torch.float32 or example.is_cuda)


class PageRun:
    """Pages that lie together in a pool, each with room for the same number of readers."""

    def __init__(self, pages: Indexes, rows: Indexes, visible: NDArray[np.bool_]) -> None:
        """Each entry of these is one row's reading of one page, with the tokens that it sees."""
        self.pages = slice(int(pages.min()), int(pages.max()) + 1)
        order = pages.argsort(kind="stable")
        ranks = np.empty_like(pages)
        ranks[order] = np.arange(len(pages)) - np.searchsorted(pages[order], pages[order])
        count, readers = self.pages.stop - self.pages.start, int(ranks.max()) + 1
        self.size = count * readers
        self.places = (pages - self.pages.start) * readers + ranks
        """Where each entry's result is among this run's."""
        row_at = np.zeros(self.size, np.int64)
        row_at[self.places] = rows
        mask = np.zeros((self.size, BLOCK_SIZE), np.float32)
        mask[self.places] = np.where(visible, 0, -np.inf)
        self._rows = Uploaded(row_at.reshape(count, readers))
        self._mask = Uploaded(mask.reshape(count, 1, readers, 1, BLOCK_SIZE))

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, options: dict[str, Any]
    ) -> tuple[Tensor, Tensor]:
        """For each place and head, the output, and the logarithm of the weight that it stands for.

        `query` is [rows, key heads, query heads for each, width].
        """
        queries = query[self._rows.on(query.device)].transpose(1, 2)
        pages, heads, readers, group, width = queries.shape
        scores = _scores(queries.reshape(pages * heads, -1, width), keys[self.pages].flatten(0, 1))
        scores *= options.get("scaling") or width**-0.5
        if softcap := options.get("softcap"):
            scores = (scores / softcap).tanh() * softcap
        scores = scores.view(pages, heads, readers, group, -1) + self._mask.on(query.device)
        weights = scores.softmax(-1).to(values.dtype).view(pages * heads, -1, BLOCK_SIZE)
        outputs = weights.bmm(values[self.pages].flatten(0, 1))
        outputs = outputs.view(pages, heads, readers, group, -1).transpose(1, 2)
        return outputs.flatten(0, 3), scores.logsumexp(-1).transpose(1, 2).flatten()


class PagedDecode:
    """One step's reading of one pool, for all of its layers. Making it may move pages."""

    def __init__(self, pool: PagePool, caches: Sequence[KVCache]) -> None:
        blocks = [cache.blocks(pool, cache.length + 1) for cache in caches]
        counts = [len(each) for each in blocks]
        rows = np.repeat(np.arange(len(caches)), counts)
        columns = np.arange(len(rows)) - np.searchsorted(rows, rows)

        starts = (np.array([each.start for each in blocks])[rows] + columns) * BLOCK_SIZE
        first = np.array([pool.first_visible(cache.length) for cache in caches])[rows] - starts
        last = np.array([cache.length for cache in caches])[rows] - starts
        offsets = np.arange(BLOCK_SIZE)
        visible = (offsets >= first[:, None]) & (offsets <= last[:, None])

        # Shared pages are a run of their own, so that the others need room for only one reader.
        pages = _page_indexes(pool, caches)
        shared = np.bincount(pages)[pages] > 1
        groups = [entries for entries in (shared, ~shared) if entries.any()]
        end = 0
        for entries in groups:
            distinct = np.unique(pages[entries]).tolist()
            pool.gather(distinct, end)
            end += len(distinct)
            pages = _page_indexes(pool, caches)
        self._runs = [PageRun(pages[each], rows[each], visible[each]) for each in groups]

        places, before = np.empty_like(rows), 0
        for entries, run in zip(groups, self._runs, strict=True):
            places[entries] = before + run.places
            before += run.size
        # A short row is padded with its own first result, so that no row reads another's.
        table = np.repeat(places[columns == 0, None], max(counts), 1)
        padding = np.full(table.shape, -np.inf, np.float32)
        table[rows, columns], padding[rows, columns] = places, 0
        self._table, self._padding = Uploaded(table[:, None]), Uploaded(padding[:, None])
        self._tables_by_head: dict[tuple[int, torch.device], Tensor] = {}

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, options: dict[str, Any]
    ) -> Tensor:
        """`query` and the result are [rows, heads, width]. `options` are transformers' own."""
        rows, heads, width = query.shape
        query = query.view(rows, keys.shape[1], -1, width)
        results = [run.attend(query, keys, values, options) for run in self._runs]
        outputs, sums = (
            results[0] if len(results) == 1 else map(torch.cat, zip(*results, strict=True))
        )

        table = self._table_by_head(heads, query.device)
        sums = sums[table] + self._padding.on(query.device)
        if (sinks := options.get("s_aux")) is None:
            shares = sums.softmax(-1)
        else:
            total = sums.logsumexp(-1).logaddexp(sinks.float())
            shares = (sums - total[..., None]).exp()
        shares = shares.flatten(0, 1).to(outputs.dtype)
        merged = embedding_bag(table.flatten(0, 1), outputs, mode="sum", per_sample_weights=shares)
        return merged.view(rows, heads, -1)

    def _table_by_head(self, heads: int, device: torch.device) -> Tensor:
        """Where the results of each row and head are: [rows, heads, pages]."""
        if (heads, device) not in self._tables_by_head:
            each_head = torch.arange(heads, device=device)[:, None]
            self._tables_by_head[heads, device] = self._table.on(device) * heads + each_head
        return self._tables_by_head[heads, device]


def _page_indexes(pool: PagePool, caches: Sequence[KVCache]) -> Indexes:
    return np.concatenate([cache.page_indexes(pool, cache.length + 1) for cache in caches])


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    if queries.dtype == torch.float32:
        return queries.bmm(keys.mT)
    return torch.bmm(queries, keys.mT, out_dtype=torch.float32)
