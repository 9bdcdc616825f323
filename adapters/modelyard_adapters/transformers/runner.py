"""The model runner for models that batch: one forward pass over every sequence's next tokens."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from weakref import WeakSet

import torch
from torch import Tensor

from modelyard_adapters.errors import InvalidRequest, OutOfMemory
from modelyard_adapters.local.failures import translate
from modelyard_adapters.local.prefix_cache import Buffer, Prefix, State
from modelyard_adapters.local.runner import (
    BLOCK_SIZE,
    Batch,
    Capabilities,
    Chunk,
    Exported,
    Footprint,
    Memory,
    ModelRunner,
)
from modelyard_adapters.local.sampling import Draw
from modelyard_adapters.local.sequence import Sequence
from modelyard_adapters.tasks import JSON
from modelyard_adapters.transformers import devices, exporting
from modelyard_adapters.transformers.kv_cache import KVCache, Recurrent
from modelyard_adapters.transformers.packing import ModelInput, PackedModel
from modelyard_adapters.transformers.sampler import (
    Sampler,
    add_prompt_logprobs,
    read_samples,
    score_prompt,
)
from modelyard_adapters.transformers.tensors import download, upload

CPU_PREFILL_CHUNK = 256
GPU_PREFILL_CHUNK = 1024


class PackedRunner(ModelRunner):
    """Holds each sequence's paged KV cache, and runs a batch as one pass of a `PackedModel`."""

    def __init__(self, model: PackedModel) -> None:
        self.model = model
        costs = {pool.window: pool.page_size // BLOCK_SIZE for pool in model.pools}
        self.footprint = Footprint(
            per_token=costs.get(None, 0),
            windows=tuple((window, cost) for window, cost in costs.items() if window),
            recurrent=model.initial_state.size,
        )
        self.capabilities = Capabilities(
            prefill_chunk=CPU_PREFILL_CHUNK if model.device.type == "cpu" else GPU_PREFILL_CHUNK,
            mixed_batches=not self.footprint.recurrent,
            rewindable=not self.footprint.recurrent and not self.footprint.windows,
            shares_blocks=True,
            drafts="batched",
        )
        self._sampler = Sampler()
        self._caches: dict[Sequence, KVCache] = {}
        self._saved_states: WeakSet[Buffer] = WeakSet()

    def allocate(self, sequence: Sequence, prefix: Prefix | None = None) -> None:
        if sequence.images and self.model.image_token not in sequence.tokens:
            raise InvalidRequest("The prompt has no place for its images.", param="messages")
        cache = self.model.new_cache()
        if prefix:
            cache.restore(prefix)
            for span in sequence.images_within(prefix.length):
                tokens = sequence.tokens[span.start : span.end]
                cache.shift += self.model.place_image(tokens, span.outline)[1]
        self._caches[sequence] = cache

    def free(self, sequence: Sequence) -> None:
        self._caches.pop(sequence, None)

    def save_block(self, sequence: Sequence, start: int, end: int) -> State:
        return self._caches[sequence].block(start)

    def save_checkpoint(self, sequence: Sequence) -> State:
        checkpoint = self._caches[sequence].checkpoint()
        self._saved_states.add(checkpoint[0])
        return checkpoint

    def export_state(self, state: State) -> Exported:
        return exporting.export_state(self.model, state)

    def import_state(self, exported: Exported) -> State:
        state = exporting.import_state(self.model, exported)
        self._saved_states.update(each for each in state if isinstance(each, Recurrent))
        return state

    def state_format(self) -> JSON:
        return exporting.state_format(self.model)

    def run(self, batch: Batch) -> None:
        """Run the pass. No sequence's cache advances until all of it has succeeded."""
        # The model attends to the leading one-token inputs together.
        pairs = sorted(((c, self._input(c)) for c in batch.chunks), key=lambda p: len(p[1].tokens))
        inputs = {chunk.sequence: each for chunk, each in pairs}
        logits = self._forward(inputs)
        kept = self._deliver([chunk for chunk, _ in pairs], inputs, logits)
        for sequence, each in inputs.items():
            each.commit(len(each.tokens) - len(sequence.draft) + kept.get(sequence, 0))
            sequence.computed = each.cache.length

    def memory(self) -> Memory:
        pools, states = self.model.pools, len(self._caches) + len(self._saved_states)
        used = sum(len(pool) * pool.page_size for pool in pools)
        spare = sum(pool.size for pool in pools) - used
        # The layers may be spread over several devices. The first of them to fill up is the limit.
        sizes = Counter[torch.device]()
        for tensor in (tensor for pool in pools for tensor in pool.tensors):
            sizes[tensor.device] += tensor.shape[1] * tensor.shape[3]
        shares = {device: size / sizes.total() for device, size in sizes.items()}
        shares = shares or {self.model.device: 1}
        return Memory(
            used=used + states * self.footprint.recurrent,
            spare=spare,
            scratch=sum(map(devices.pooled_memory, shares)),
            free=min(int(devices.free_memory(device) / share) for device, share in shares.items()),
        )

    def release_memory(self) -> None:
        devices.release_pooled_memory(self.model.device)
        for pool in self.model.pools:
            try:
                pool.shrink()
            except Exception as error:
                # Shrinking needs room for one tensor, which a full device may not have yet.
                if not isinstance(translate(error), OutOfMemory):
                    raise
        devices.release_pooled_memory(self.model.device)

    def statistics(self) -> Mapping[str, float]:
        if self.model.device.type != "cuda":
            return {}
        return {"device_bytes": torch.cuda.memory_reserved(self.model.device)}

    def _input(self, chunk: Chunk) -> ModelInput:
        sequence = chunk.sequence
        tokens = sequence.tokens[sequence.computed : chunk.end] + sequence.draft
        scored = sequence.positions_to_score(chunk.end)
        logits_to_keep = (chunk.end - scored.start if scored else 1) + len(sequence.draft)
        return ModelInput(self._caches[sequence], tokens, logits_to_keep)

    def _forward(self, inputs: dict[Sequence, ModelInput]) -> Tensor:
        sequence, first = next(iter(inputs.items()))
        if image := sequence.pending_image:
            return self.model.forward_image(first, image)
        return self.model.forward(list(inputs.values()))

    def _deliver(
        self, chunks: list[Chunk], inputs: dict[Sequence, ModelInput], logits: Tensor
    ) -> dict[Sequence, int]:
        """Score and sample, with one wait for the device. Return how much of each draft held."""
        scores: dict[Sequence, Tensor] = {}
        draws: dict[Sequence, list[Draw]] = {}
        rows, end = list[int](), 0
        for chunk in chunks:
            sequence = chunk.sequence
            start, end = end, end + inputs[sequence].logits_to_keep
            if positions := sequence.positions_to_score(chunk.end):
                scores[sequence] = score_prompt(sequence, positions, logits[start:end])
            if chunk.end == len(sequence.tokens) and sequence.max_tokens:
                draws[sequence] = sequence.draws()
                rows += range(end - len(draws[sequence]), end)
        tables = list(scores.values())
        if rows:
            wanted = logits if len(rows) == end else logits[upload(rows, logits.device)]
            tables.append(
                self._sampler.sample(wanted, [d for each in draws.values() for d in each])
            )
        results = download(tables)
        sampled = iter(results.pop() if rows else ())
        for sequence, result in zip(scores, results, strict=True):
            add_prompt_logprobs(sequence, result)
        return {
            sequence: sequence.accept_samples(read_samples(list(islice(sampled, len(own))), own))
            for sequence, own in draws.items()
        }
