"""Attention for several sequences laid end to end, with no padding.

Every other layer of a transformer treats each token alone, so it runs once for all of them. Here
the sequences that add one token are attended to together, and each longer chunk on its own.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from modelyard_adapters.local.runner import BLOCK_SIZE
from modelyard_adapters.transformers.kv_cache import KVCache, allocate_pages
from modelyard_adapters.transformers.layers import AttentionLayer
from modelyard_adapters.transformers.paged_attention import PagedDecode
from modelyard_adapters.transformers.pages import PagePool
from modelyard_adapters.transformers.tensors import Uploaded


class ChunkReader:
    """Copies out of a pool what a chunk attends to. The copy is cheap beside its many tokens."""

    def __init__(self, pool: PagePool, cache: KVCache, count: int) -> None:
        self.count = count
        self._window = pool.window
        self._pages = Uploaded(cache.page_indexes(pool, cache.length + count))
        first = pool.first_visible(cache.length)
        self._offset, self._length = first % BLOCK_SIZE, cache.length + count - first
        self._rows: dict[tuple[int, torch.device], Tensor] = {}
        self._masks: dict[torch.device, Tensor] = {}

    def read(self, tensor: Tensor) -> Tensor:
        """The keys or values that the chunk attends to, as [1, heads, tokens, width]."""
        _, heads, _, width = tensor.shape
        if (heads, tensor.device) not in self._rows:
            each_head = torch.arange(heads, device=tensor.device)[:, None]
            rows = self._pages.on(tensor.device) * heads + each_head
            self._rows[heads, tensor.device] = rows.flatten()
        pages = tensor.flatten(0, 1).index_select(0, self._rows[heads, tensor.device])
        return pages.view(1, heads, -1, width).narrow(2, self._offset, self._length)

    def mask(self, like: Tensor) -> Tensor | None:
        if self.count == 1:
            return None
        if like.device not in self._masks:
            past = self._length - self.count
            hidden = like.new_full((1, 1, self.count, self._length), torch.finfo(like.dtype).min)
            mask = hidden.triu(past + 1)
            if self._window:
                mask += hidden.tril(past - self._window)
            self._masks[like.device] = mask
        return self._masks[like.device]

    def extend_mask(self, own: Tensor | None, like: Tensor) -> Tensor | None:
        """Add the past to the model's mask of the chunk alone, which may look ahead in an image."""
        if self._length == self.count:
            return own
        causal = self.mask(like)
        if own is None or causal is None:
            return causal
        if own.dtype == torch.bool:
            own = like.new_zeros(own.shape).masked_fill(~own, torch.finfo(like.dtype).min)
        return torch.cat([causal[..., : -self.count], own], dim=-1)


class PoolAccess:
    """Where one pass writes and reads in one pool. It is the same for each of the pool's layers."""

    def __init__(self, pool: PagePool, counts: dict[KVCache, int], decoding: int) -> None:
        allocate_pages(pool, {cache: cache.length + count for cache, count in counts.items()})
        caches = list(counts)
        # This comes first, since it moves pages.
        self.decode = PagedDecode(pool, caches[:decoding]) if decoding else None
        self.chunks = [ChunkReader(pool, cache, counts[cache]) for cache in caches[decoding:]]
        places = [
            (cache.pages[pool][position // BLOCK_SIZE].index, position % BLOCK_SIZE)
            for cache, count in counts.items()
            for position in range(cache.length, cache.length + count)
        ]
        self._pages, self._offsets = map(Uploaded, zip(*places, strict=True))

    def write(self, tensor: Tensor, states: Tensor) -> None:
        """Store new keys or values after each cache's `length`, so a failed pass spoils none."""
        device = tensor.device
        tensor[self._pages.on(device), :, self._offsets.on(device)] = _by_token(states)


class PackedBatch:
    """What one forward pass holds. It travels through the model as a keyword argument."""

    def __init__(
        self,
        layers: Sequence[AttentionLayer],
        counts: dict[KVCache, int],
        *,
        decoding: int,
        eager: bool,
        masked_by_model: bool = False,
    ) -> None:
        """The first `decoding` sequences add one token each, and are read in place.

        The model builds its own mask only for an image's span.
        """
        pools = dict.fromkeys(layer.pool for layer in layers)
        self._accesses = {pool: PoolAccess(pool, counts, decoding) for pool in pools}
        self._layers = iter(layers)
        self._decoding = decoding
        self._eager = eager
        self._masked_by_model = masked_by_model

    def attend(
        self, module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
    ) -> Tensor:
        layer = next(self._layers)
        access = self._accesses[layer.pool]
        keys, values = layer.pool.tensors[layer.keys], layer.pool.tensors[layer.values]
        if layer.writes:
            access.write(keys, key)
            access.write(values, value)
        outputs, start = [], self._decoding
        if access.decode:
            outputs.append(access.decode.attend(_by_token(query)[:start], keys, values, options))
        native = _eager_attention if self._eager else _sdpa
        for chunk in access.chunks:
            queries = _by_token(query)[None, start : start + chunk.count].transpose(1, 2)
            own_mask = (
                chunk.extend_mask(mask, query) if self._masked_by_model else chunk.mask(query)
            )
            past = chunk.read(keys), chunk.read(values)
            outputs.append(native(module, queries, *past, own_mask, **options))
            start += chunk.count
        output = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return output.unflatten(0, (len(query), -1))


def register(native: str) -> str:
    """Make this attention known to transformers, and return its name."""

    def attend(*inputs: Any, packed_batch: PackedBatch, **options: Any) -> tuple[Tensor, None]:
        return packed_batch.attend(*inputs, **options), None

    name = f"modelyard_{native}"
    AttentionInterface.register(name, attend)
    AttentionMaskInterface.register(name, AttentionMaskInterface()[native])
    return name


def _eager_attention(module: Any, *inputs: Tensor | None, **options: Any) -> Tensor:
    """The model's own attention, with its sinks and soft caps. It gives [tokens, heads, width]."""
    attend = sys.modules[type(module).__module__].eager_attention_forward
    return attend(module, *inputs, **options)[0][0]


def _sdpa(
    module: Any, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any
) -> Tensor:
    """The same, through torch's kernels.

    Given a mask, transformers copies the keys and values for each query head that shares them.
    With each key head as a row of the batch, that copy is only a view.
    """
    query = query[0].unflatten(0, (keys.shape[1], -1))
    past = keys.transpose(0, 1), values.transpose(0, 1)
    output, _ = AttentionInterface()["sdpa"](module, query, *past, mask, **options)
    return output.transpose(0, 1).flatten(1, 2).contiguous()


def _by_token(states: Tensor) -> Tensor:
    """From [rows, heads, tokens, width] to [all tokens, heads, width]."""
    return states.transpose(1, 2).flatten(0, 1)
