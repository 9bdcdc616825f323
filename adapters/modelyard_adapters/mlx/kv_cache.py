"""The KV cache of the sequences that share a forward pass, over mlx-lm's or mlx-vlm's classes."""

from typing import Any

import mlx.core as mx

from modelyard_adapters.local.sequence import Sequence
from modelyard_adapters.mlx.layers import (
    Layers,
    arrays,
    cut_to_window,
    flatten,
    is_window,
    read,
    write,
)


class KVCache:
    """The layers of one sequence, or the padded layers of several, with a row for each."""

    def __init__(
        self, sequence: Sequence, layers: Layers, in_blocks: list[bool], shift: int = 0
    ) -> None:
        self.layers = layers
        self._in_blocks = in_blocks
        self.sequences = [sequence]
        self.shifts = [shift]
        """How far each one's images move the positions of later tokens, as in Qwen-VL."""
        self.passes = 0

    @property
    def block_layers(self) -> Layers:
        """Those that hold a key and a value for each token, and so can be cut anywhere."""
        pairs = zip(flatten(self.layers), self._in_blocks, strict=True)
        return [layer for layer, in_blocks in pairs if in_blocks]

    @property
    def checkpoint_layers(self) -> Layers:
        """All the others: sliding windows, recurrent state, and any class that is not known."""
        pairs = zip(flatten(self.layers), self._in_blocks, strict=True)
        return [layer for layer, in_blocks in pairs if not in_blocks]

    def holds_one_key_a_token(self, sequence: Sequence) -> bool:
        """Whether a row can be cut into blocks. Some models give an image's token many keys."""
        row = self.sequences.index(sequence)
        lengths = (mx.array(layer.offset).reshape(-1)[row] for layer in self.block_layers[:1])
        return all(length.item() == sequence.computed for length in lengths)

    def extract(self, sequence: Sequence) -> "KVCache":
        """A cache of one sequence. Its row stays here too, until `filter` drops it."""
        if len(self.sequences) == 1:
            return self
        index = self.sequences.index(sequence)
        layers = [layer.extract(index) for layer in self.layers]
        return KVCache(sequence, layers, self._in_blocks, self.shifts[index])

    def filter(self, sequences: list[Sequence]) -> None:
        """Keep only these sequences, of which there is at least one."""
        indexes = [self.sequences.index(sequence) for sequence in sequences]
        if len(indexes) == 1:
            self.layers = self.extract(sequences[0]).layers
        elif len(indexes) < len(self.sequences):
            for layer in self.layers:
                layer.filter(indexes)
        self.sequences = sequences
        self.shifts = [self.shifts[index] for index in indexes]

    def extend(self, single: "KVCache") -> None:
        """Add the one sequence of another cache."""
        pairs = zip(self.layers, single.layers, strict=True)
        if len(self.sequences) == 1:
            self.layers = [layer.merge([layer, addition]) for layer, addition in pairs]
        else:
            for layer, addition in pairs:
                layer.extend(addition.merge([addition]))
        self.sequences = self.sequences + single.sequences
        self.shifts = self.shifts + single.shifts

    def mark(self) -> Any:
        """What `rewind` needs to come back to this point."""
        return read(self.checkpoint_layers)

    def rewind(self, mark: Any, fed: int, keep: int) -> int:
        """Keep the first of the tokens that one pass has fed since the mark. Return how many.

        A recurrent state can keep only all of them, or none.
        """
        if keep == fed:
            return keep
        if keep and all(map(is_window, self.checkpoint_layers)):
            for layer in self.checkpoint_layers:
                cut_to_window(layer, drop=fed - keep)
        else:
            write(self.checkpoint_layers, mark)
            keep = 0
        for layer in self.block_layers:
            layer.trim(fed - keep)
        return keep

    def evaluate(self) -> None:
        """Compute the state, which is lazy, and give back the buffers that it has outgrown."""
        mx.eval(arrays(self.layers))
        mx.clear_cache()
