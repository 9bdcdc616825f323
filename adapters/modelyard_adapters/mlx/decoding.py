"""Decode passes. Each is queued behind the last where it can be, so the GPU doesn't wait."""

import mlx.core as mx

from modelyard_adapters.local.sequence import Sequence
from modelyard_adapters.mlx.kv_cache import KVCache
from modelyard_adapters.mlx.model import TextModel
from modelyard_adapters.mlx.sampler import PendingToken

# State that no logit depends on piles up unevaluated while a sequence decodes.
EVALUATE_EVERY = 256


class Decoder:
    """Runs the decode passes of a model, one pass ahead of its output where it can."""

    def __init__(self, model: TextModel) -> None:
        self._model = model
        self._pending: dict[Sequence, PendingToken] = {}
        """The tokens that were sampled in the last pass, and have not been waited for."""

    def step(self, cache: KVCache) -> None:
        if cache.sequences[0].draft:
            self._check_draft(cache)
        else:
            self._decode(cache)
        cache.passes += 1
        if cache.passes % EVALUATE_EVERY == 0:
            cache.evaluate()

    def forget(self, sequence: Sequence) -> None:
        self._pending.pop(sequence, None)

    def _decode(self, cache: KVCache) -> None:
        """Feed the sequences their newest tokens, and start sampling the next."""
        sequences = cache.sequences
        if self._can_run_ahead(sequences):
            logits = self._feed_pending(cache)
        else:
            self._deliver(sequences)
            if any(sequence.done for sequence in sequences):
                return
            logits = self._feed_accepted(cache)
        sampled = []
        for index, sequence in enumerate(sequences):
            if sequence.computed == len(sequence.tokens) and not sequence.done:
                self._pending[sequence] = PendingToken(sequence, logits[index])
                sampled += self._pending[sequence].arrays
        mx.async_eval(sampled or logits)
        if not self._can_run_ahead(sequences):
            self._deliver(sequences)

    def _check_draft(self, cache: KVCache) -> None:
        """Feed a lone sequence its draft, and keep as much as the model would have written."""
        (sequence,) = cache.sequences
        samples = []
        # The last pass may have chosen the token that the draft begins by guessing.
        if pending := self._pending.pop(sequence, None):
            samples.append(pending.wait())
            if pending.token.item() != sequence.draft[0]:
                sequence.accept_samples(samples)
                return
        unfed, draws = sequence.tokens[sequence.computed :], sequence.draws()[len(samples) :]
        tokens, before = unfed + sequence.draft, cache.mark()
        logits = self._model.forward(mx.array([tokens]), cache.layers, cache.shifts)[0]
        pairs = zip(logits[-len(draws) :], draws, strict=True)
        chosen = [PendingToken(sequence, row, draw) for row, draw in pairs]
        mx.eval([each.arrays for each in chosen])
        accepted = sequence.accept_samples(samples + [each.wait() for each in chosen])
        sequence.computed += cache.rewind(before, len(tokens), keep=len(unfed) + accepted)

    def _can_run_ahead(self, sequences: list[Sequence]) -> bool:
        return all(sequence in self._pending and _is_midway(sequence) for sequence in sequences)

    def _feed_pending(self, cache: KVCache) -> mx.array:
        tokens = mx.stack([self._pending[sequence].token for sequence in cache.sequences])
        logits = self._model.forward(tokens, cache.layers, cache.shifts)[:, -1]
        mx.async_eval(logits)
        for sequence in cache.sequences:
            token = self._pending.pop(sequence).deliver()
            sequence.computed += 1
            if len(sequence.tokens) < sequence.computed:
                # It was cancelled, and took no token. The prefix cache must know what was fed.
                sequence.tokens.append(token)
        return logits

    def _feed_accepted(self, cache: KVCache) -> mx.array:
        # Padding would cost the other rows more than feeding forced tokens at once saves.
        width = min(len(sequence.tokens) - sequence.computed for sequence in cache.sequences)
        rows = [each.tokens[each.computed : each.computed + width] for each in cache.sequences]
        logits = self._model.forward(mx.array(rows), cache.layers, cache.shifts)[:, -1]
        for sequence in cache.sequences:
            sequence.computed += width
        return logits

    def _deliver(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            if pending := self._pending.pop(sequence, None):
                pending.deliver()


def _is_midway(sequence: Sequence) -> bool:
    """Whether its next pass can be queued before its pending token is read.

    A first token shouldn't wait, a last needs no pass, and a schema may force more tokens to feed.
    """
    first = len(sequence.tokens) == sequence.prefill_end
    last = sequence.output_length >= sequence.max_tokens - 1
    return not first and not last and not sequence.grammar
