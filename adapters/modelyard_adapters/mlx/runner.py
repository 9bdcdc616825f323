"""The model runner for MLX.

mlx-lm's own `BatchGenerator` can't feed forced tokens, score a prompt, or outlive an error.
"""

from collections.abc import Mapping
from typing import cast
from weakref import WeakSet

import mlx.core as mx

from modelyard_adapters.errors import Unsupported
from modelyard_adapters.local.prefix_cache import Prefix, State
from modelyard_adapters.local.runner import (
    Batch,
    Capabilities,
    Chunk,
    Exported,
    Footprint,
    Memory,
    ModelRunner,
)
from modelyard_adapters.local.sequence import Sequence
from modelyard_adapters.mlx import exporting, layers, memory, saving
from modelyard_adapters.mlx.decoding import Decoder
from modelyard_adapters.mlx.kv_cache import KVCache
from modelyard_adapters.mlx.model import TextModel
from modelyard_adapters.mlx.sampler import Logprobs, PendingToken
from modelyard_adapters.tasks import JSON

GPU_STEP_TOKENS = 48
CPU_STEP_TOKENS = 7
"""On a CPU, a drafted token costs over half as much as a step of its own."""
CPU_PREFILL_CHUNK = 32
GPU_PREFILL_CHUNK = 512
GPU_SOLO_PREFILL_CHUNK = 2048
# Every row is padded to the longest. Past this many tokens, a second pass costs less.
MAX_PADDING = 8192
LEAST_MAX_PADDING = 512
PADDING_SHARE = 0.1


class MlxRunner(ModelRunner):
    """Prefills each sequence alone, and merges the KV caches of those that decode together."""

    def __init__(self, model: TextModel, slots: int) -> None:
        self.model = model
        on_cpu, probe = mx.default_device() == mx.cpu, model.new_layers()
        # Only the shapes are wanted, so this pass is never computed.
        model.forward(mx.array([[0]]), probe, [0])
        self._in_blocks = [layers.holds_whole_past(each, 1) for each in layers.flatten(probe)]
        self.footprint = layers.footprint(probe)
        self.capabilities = Capabilities(
            prefill_chunk=CPU_PREFILL_CHUNK if on_cpu else GPU_PREFILL_CHUNK,
            solo_prefill_chunk=None if on_cpu else GPU_SOLO_PREFILL_CHUNK,
            mixed_batches=False,
            batched_decode=layers.can_merge(probe),
            max_padding=_max_padding(self.footprint, slots),
            rewindable=all(self._in_blocks),
            drafts="alone",
            step_tokens=CPU_STEP_TOKENS if on_cpu else GPU_STEP_TOKENS,
            failure_spoils_cache=True,
        )
        self._caches: dict[Sequence, KVCache] = {}
        """Those that decode together share one. It may still have rows of some that have left."""
        self._decoder = Decoder(model)
        self._saved: WeakSet[saving.Saved] = WeakSet()

    def allocate(self, sequence: Sequence, prefix: Prefix | None = None) -> None:
        if sequence.images and sequence.job.score_prompt:
            raise Unsupported("echo", "a prompt with images can't be scored")
        cache = KVCache(sequence, self.model.new_layers(), self._in_blocks)
        if prefix:
            saving.restore(cache, prefix)
            cache.shifts = [self.model.shift_after(sequence, prefix.length)]
        self._caches[sequence] = cache

    def free(self, sequence: Sequence) -> None:
        self._caches.pop(sequence, None)
        self._decoder.forget(sequence)
        if not self._caches:
            mx.clear_cache()

    def save_block(self, sequence: Sequence, start: int, end: int) -> State:
        block = saving.save_block(self._caches[sequence], sequence, start, end)
        self._saved.add(block)
        return (block,)

    def save_checkpoint(self, sequence: Sequence) -> State:
        checkpoint = saving.save_checkpoint(self._caches[sequence], sequence)
        self._saved.add(checkpoint)
        return (checkpoint,)

    def export_state(self, state: State) -> Exported:
        return exporting.export_state(cast(saving.Saved, state[0]))

    def import_state(self, exported: Exported) -> State:
        saved = exporting.import_state(exported)
        self._saved.add(saved)
        return (saved,)

    def state_format(self) -> JSON:
        return exporting.state_format(self.model)

    def run(self, batch: Batch) -> None:
        for chunk in batch.prefill:
            self._prefill(chunk)
        if batch.decode:
            self._decoder.step(self._shared_cache(batch.decode))

    def memory(self) -> Memory:
        running = sum(layers.size(cache.layers) for cache in set(self._caches.values()))
        saved = sum(each.size for each in self._saved)
        return Memory(used=running + saved, spare=mx.get_cache_memory(), free=memory.free())

    def release_memory(self) -> None:
        memory.release()

    def over_memory_limit(self) -> bool:
        """MLX goes past its limit until the machine swaps, and its CPU build until it crashes."""
        return memory.over_limit()

    def statistics(self) -> Mapping[str, float]:
        return {"device_bytes": mx.get_active_memory(), "peak_device_bytes": mx.get_peak_memory()}

    def _prefill(self, chunk: Chunk) -> None:
        """Feed a chunk. Unless the prompt is scored, its logits are never computed."""
        sequence, start = chunk.sequence, chunk.sequence.computed
        cache = self._caches[sequence]
        if image := sequence.pending_image:
            logits = self.model.forward_image(sequence, image, cache)
            layers.compact(cache.checkpoint_layers)
            cache.evaluate()
            sequence.computed = chunk.end
            # A prompt that ends with its image leaves the decode pass no token.
            if chunk.end == len(sequence.tokens):
                PendingToken(sequence, logits).deliver()
            return
        tokens = mx.array([sequence.tokens[start : chunk.end]])
        logits = self.model.forward(tokens, cache.layers, cache.shifts)[0]
        if positions := sequence.positions_to_score(chunk.end):
            following = mx.array(
                sequence.tokens[positions.start + 1 : positions.stop + 1], mx.uint32
            )
            logits = logits[positions.start - start : positions.stop - start]
            for entry in Logprobs(logits, following, sequence.logprobs or 0):
                sequence.add_prompt_logprob(*entry)
        layers.compact(cache.checkpoint_layers)
        cache.evaluate()
        sequence.computed = chunk.end

    def _shared_cache(self, sequences: list[Sequence]) -> KVCache:
        """A cache of just these sequences, made from the one that has the most rows already."""
        cache = max((self._caches[each] for each in sequences), key=lambda c: len(c.sequences))
        if set(cache.sequences) == set(sequences):
            return cache
        owners = [each for each in cache.sequences if self._caches.get(each) is cache]
        for sequence in owners:
            if sequence not in sequences:
                self._caches[sequence] = cache.extract(sequence)
        cache.filter([sequence for sequence in owners if sequence in sequences])
        for sequence in sequences:
            if self._caches[sequence] is not cache:
                cache.extend(self._caches[sequence].extract(sequence))
                self._caches[sequence] = cache
        return cache


def _max_padding(footprint: Footprint, slots: int) -> int:
    """How far apart a batch's lengths may be. Admission doesn't count padding, so it is capped."""
    affordable = memory.free() * PADDING_SHARE / max((slots - 1) * footprint.per_token, 1)
    return min(max(int(affordable), LEAST_MAX_PADDING), MAX_PADDING)
