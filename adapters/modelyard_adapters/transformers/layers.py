"""What each layer of a model has to remember, as found by watching one forward pass."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import nan
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import LinearAttentionCacheLayerMixin

from modelyard_adapters.transformers.kv_cache import Recurrent
from modelyard_adapters.transformers.pages import PagePool


@dataclass(frozen=True, slots=True)
class AttentionLayer:
    """Where one layer's keys and values are kept."""

    pool: PagePool
    keys: int
    values: int
    """These two index the pool's tensors."""
    writes: bool = True
    """If not, it reads the keys and values of an earlier layer, as in Gemma 4."""


class LayerSurvey:
    """It stands in for attention, and gives each layer that calls it a place in a pool."""

    def __init__(self, config: Any, device: torch.device) -> None:
        self.layers: list[AttentionLayer] = []
        """In the order of their calls."""
        self.pools: dict[int | None, PagePool] = {}
        self._windows = [getattr(layer, "sliding_window", None) for layer in _cache_layers(config)]
        self._context = getattr(config, "max_position_embeddings", None)
        self._device = device
        self._seen_keys: list[Tensor] = []

    def attend(
        self, module: Any, query: Tensor, key: Tensor, value: Tensor, _: Any, **options: Any
    ) -> Tensor:
        seen = zip(self.layers, self._seen_keys, strict=True)
        if source := next((layer for layer, keys in seen if keys is key), None):
            layer = AttentionLayer(source.pool, source.keys, source.values, writes=False)
        else:
            pool = self._pool(options.get("sliding_window") or self._windows[module.layer_idx])
            keys, values = pool.add_tensor(key[0, :, 0]), pool.add_tensor(value[0, :, 0])
            layer = AttentionLayer(pool, keys, values)
        self.layers.append(layer)
        self._seen_keys.append(key)
        rows, heads, tokens, _ = query.shape
        return query.new_zeros(rows, tokens, heads, value.shape[-1])

    def _pool(self, window: int | None) -> PagePool:
        if window and self._context and window >= self._context:
            window = None
        return self.pools.setdefault(window, PagePool(window, self._device))


class RecurrentLayers(DynamicCache):  # type: ignore[misc]
    """The `cache` that a hybrid model is given. It holds a row for each sequence of one pass."""

    token_by_token = False
    """Mamba 1's scan ignores the state that it starts from. Its form for single tokens doesn't."""

    def get_recurrent_states_to_keep(self, layer_idx: int | None = None) -> int:
        """A layer reads this many of its last tokens one at a time."""
        return sys.maxsize if self.token_by_token else 0

    def forgets_past(self, run: Callable[[], Tensor]) -> bool:
        """Whether a pass over several tokens gives numbers even when it starts from NaNs."""
        states = [
            state for each in self._recurrent_layers() for state in each.recurrent_states.values()
        ]
        poisoned = [state.fill_(nan) for state in states if state is not None]
        return bool(poisoned) and not run().isnan().any()

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Keys and values are kept in pages, by the attention that they go on to."""
        return keys, values

    def load(self, rows: Sequence[Recurrent]) -> None:
        """Take a copy of each row's state, since the model changes it in place, and may fail."""
        for place, (states, key) in enumerate(self._places()):
            states[key] = torch.cat([row.tensors[place] for row in rows])

    def unload(self) -> list[Recurrent]:
        columns = []
        for states, key in self._places():
            columns.append(states[key].split(1))
            states[key] = states[key].new_empty(0)
        return [Recurrent(row) for row in zip(*columns, strict=True)]

    def _recurrent_layers(self) -> list[Any]:
        return [each for each in self.layers if isinstance(each, LinearAttentionCacheLayerMixin)]

    def _places(self) -> list[tuple[dict[int, Tensor], int]]:
        layers = self._recurrent_layers()
        tables = [table for each in layers for table in (each.conv_states, each.recurrent_states)]
        return [(table, key) for table in tables for key in table if table[key] is not None]


def is_recurrent(config: Any) -> bool:
    return any(isinstance(layer, LinearAttentionCacheLayerMixin) for layer in _cache_layers(config))


def _cache_layers(config: Any) -> list[Any]:
    return list(DynamicCache(config=config).layers)
