"""A KV cache as the prefix cache holds it: blocks of keys and values, and checkpoints."""

from collections import defaultdict
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map, tree_map_with_path

from modelyard_adapters.local.prefix_cache import Prefix
from modelyard_adapters.local.sequence import Sequence
from modelyard_adapters.mlx import layers
from modelyard_adapters.mlx.kv_cache import KVCache


@dataclass(frozen=True, eq=False)
class Saved:
    """One block, or one checkpoint."""

    arrays: dict[str, mx.array]
    """They are computed, and share no memory with a larger array."""
    metadata: dict[str, Any]
    """Numbers, strings and None, in lists and dicts."""

    @cached_property
    def size(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


def save_block(cache: KVCache, sequence: Sequence, start: int, end: int) -> Saved:
    """Copy out the keys and values of these tokens.

    Tensors of one shape are stacked, since Metal limits how many buffers a process may have. A
    stack is named for its tensors' places: 0 is the first layer's keys, and 1 its values.
    """
    row, tensors = cache.sequences.index(sequence), list[mx.array]()
    if sequence.images and not cache.holds_one_key_a_token(sequence):
        raise ValueError("the model gives an image more keys than it has tokens")
    for layer in cache.block_layers:
        padding = layer.size() - sequence.computed
        span = slice(padding + start, padding + end)
        tensors += [layer.keys[row, :, span], layer.values[row, :, span]]
    groups = defaultdict(list)
    for place, tensor in enumerate(tensors):
        groups[tensor.shape, tensor.dtype].append(place)
    # A stack of one would still be a slice, and keep all the memory that it was cut from.
    stacks = {
        ",".join(map(str, places)): mx.contiguous(mx.stack([tensors[place] for place in places]))
        for places in groups.values()
    }
    mx.eval(stacks)
    return Saved(stacks, {})


def save_checkpoint(cache: KVCache, sequence: Sequence) -> Saved:
    own = cache.checkpoint_layers
    if len(cache.sequences) > 1:
        own = [layer.extract(cache.sequences.index(sequence)) for layer in own]
    layers.compact(own)
    tree = layers.read(own)
    arrays = {path: leaf for path, leaf in tree_flatten(tree) if isinstance(leaf, mx.array)}
    rest = tree_map(lambda leaf: None if isinstance(leaf, mx.array) else leaf, tree)
    mx.eval(arrays)
    return Saved(arrays, {"layers": rest})


def restore(cache: KVCache, prefix: Prefix) -> None:
    """Fill an empty cache of one sequence."""
    blocks = [cast(Saved, block) for (block,) in prefix.blocks]
    tensors = {}
    for name in blocks[0].arrays:
        for index, place in enumerate(name.split(",")):
            pieces = [block.arrays[name][index : index + 1] for block in blocks]
            tensors[int(place)] = mx.concatenate(pieces, axis=2)[:, :, : prefix.length]
    for index, layer in enumerate(cache.block_layers):
        layer.keys, layer.values = tensors[2 * index], tensors[2 * index + 1]
        layer.offset = prefix.length
    if prefix.checkpoint:
        _restore_checkpoint(cache, cast(Saved, prefix.checkpoint[0]))
    cache.evaluate()


def _restore_checkpoint(cache: KVCache, checkpoint: Saved) -> None:
    tree = tree_map_with_path(
        lambda path, leaf: copy(checkpoint.arrays.get(path, leaf)), checkpoint.metadata["layers"]
    )
    layers.write(cache.checkpoint_layers, tree)
