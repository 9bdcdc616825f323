"""The cache objects of mlx-lm and mlx-vlm, read and written as plain arrays and numbers.

This goes through their attributes. Their `state` differs between the two libraries, and some
classes can't be rebuilt from it.
"""

from collections import Counter
from copy import copy
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map

from modelyard_adapters.local.runner import Footprint

Layers = list[Any]
"""Cache objects, in the order of the model's layers."""

CACHE_MODULES = ("mlx_lm.models.cache", "mlx_vlm.models.cache")


def flatten(layers: Layers) -> Layers:
    """Every cache object, with those of a `CacheList` taken out of it."""
    return [
        each
        for layer in layers
        for each in (flatten(layer.caches) if _is(layer, "CacheList") else [layer])
    ]


def can_merge(layers: Layers) -> bool:
    return all(hasattr(layer, "merge") for layer in flatten(layers))


def holds_whole_past(layer: Any, tokens: int) -> bool:
    """Whether a layer that has been fed this many tokens has a key and a value for each."""
    return _is(layer, "KVCache") and layer.offset == tokens


def is_window(layer: Any) -> bool:
    return _is(layer, "RotatingKVCache") and layer.keys is not None


def cut_to_window(layer: Any, drop: int = 0) -> None:
    """Cut a sliding layer to its window. It also holds the rest of its last chunk, or spare room.

    Of a chunk that has just been fed, it can `drop` any number of the last tokens but all.
    """

    def cut(tensor: mx.array) -> mx.array:
        tensor = layer._temporal_order(tensor)
        length = tensor.shape[2] - drop
        return layer._trim(length - layer.max_size, tensor[:, :, :length])

    layer.keys, layer.values = cut(layer.keys), cut(layer.values)
    layer.offset -= drop
    layer._idx = layer.keys.shape[2]


def compact(layers: Layers) -> None:
    """Let go of all but windows and states. A slice keeps the whole array that it was cut from."""

    def detach(leaf: Any) -> Any:
        return mx.contiguous(leaf) if isinstance(leaf, mx.array) else leaf

    for layer in filter(is_window, layers):
        cut_to_window(layer)
    write(layers, tree_map(detach, read(layers)))


def read(value: Any) -> Any:
    """Cache objects as nested dicts and lists, which stay as they are when the model goes on."""
    if isinstance(value, mx.array):
        # The two share their memory until one of them is written to.
        return copy(value)
    if isinstance(value, list | tuple):
        return [read(each) for each in value]
    if _is_cache(value):
        return {name: read(each) for name, each in vars(value).items()}
    return value


def write(target: Any, value: Any) -> Any:
    """Put what `read` gave into cache objects of the same classes, and return those."""
    if _is_cache(target):
        attributes = vars(target)
        target.__dict__ = {name: write(attributes.get(name), each) for name, each in value.items()}
        return target
    if isinstance(target, list | tuple) and any(map(_is_cache, target)):
        return [write(*pair) for pair in zip(target, value, strict=True)]
    return value


def arrays(layers: Layers) -> list[mx.array]:
    return [leaf for _, leaf in tree_flatten(read(layers)) if isinstance(leaf, mx.array)]


def size(layers: Layers) -> int:
    return sum(array.nbytes for array in arrays(layers))


def footprint(layers: Layers) -> Footprint:
    """The memory that layers like these take, measured after they have been fed one token.

    A layer without keys is taken not to grow.
    """
    costs, recurrent = Counter[int | None](), 0
    for layer in flatten(layers):
        if isinstance(getattr(layer, "keys", None), mx.array):
            window = getattr(layer, "max_size", None) or getattr(layer, "chunk_size", None)
            costs[window] += size([layer]) // layer.keys.shape[-2]
        else:
            recurrent += size([layer])
    windows = tuple((window, cost) for window, cost in costs.items() if window)
    return Footprint(per_token=costs[None], windows=windows, recurrent=recurrent)


def _is(layer: Any, name: str) -> bool:
    """Whether a layer is of just this class. A subclass may hold more, or hold it differently."""
    return type(layer).__name__ == name and type(layer).__module__ in CACHE_MODULES


def _is_cache(value: Any) -> bool:
    return hasattr(type(value), "state")
