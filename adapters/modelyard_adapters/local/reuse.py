"""When a sequence's state goes into the prefix cache, and when a sequence takes state from it."""

import logging
from collections.abc import Generator
from functools import partial
from typing import Protocol

from modelyard_adapters.local.memory import MemoryManager
from modelyard_adapters.local.prefix_cache import Prefix, PrefixCache, common_length
from modelyard_adapters.local.runner import ModelRunner
from modelyard_adapters.local.sequence import Sequence

# The next turn may rewrite a prompt's last few tokens, such as those that open the thinking.
UNSETTLED_TAIL = 16
# A checkpoint costs a forward pass, so it has to save at least this many tokens.
CHECKPOINT_SPACING = 16


Load = Generator[None, None, Prefix | None]
"""It yields until it has its prefix, and is resumed once in each step."""


class Store(Protocol):
    """A larger and slower cache behind the prefix cache."""

    def load(self, sequence: Sequence) -> Load:
        """Fetch more of a sequence's start than it has, if there is more."""

    def write_behind(self) -> bool:
        """Take a little of the prefix cache. Return whether there is more to take now."""

    def close(self) -> None:
        """Take the rest, within a bounded time."""

    def statistics(self) -> dict[str, float]: ...


class PrefixReuse:
    """Restores sequences from the prefix cache or its `store`, and saves their state there."""

    def __init__(self, runner: ModelRunner, cache: PrefixCache, memory: MemoryManager) -> None:
        self._runner = runner
        self._cache = cache
        self._memory = memory
        self.store: Store | None = None
        self._loads: dict[Sequence, Load | None] = {}
        """None for a sequence that has had all that the store holds for it."""

    def plan_checkpoints(self, sequence: Sequence) -> None:
        """Choose where a new sequence's state is saved, if blocks alone can't restore it."""
        sequence.checkpoints = set()
        if self._cache.rewindable:
            return
        # Where this prompt parts from an earlier one, the next is likely to part as well.
        fork = self._cache.shared_length(sequence.prompt_key)
        hinted = sequence.hinted_checkpoints or (sequence.prompt_length - UNSETTLED_TAIL,)
        images = (span.end for span in sequence.images[-1:])
        for position in (*hinted, *images, fork):
            self._add_checkpoint(sequence, position)

    def waits_for(self, sequence: Sequence, leader: Sequence) -> bool:
        """Whether `leader` is about to cache more of their shared start than `sequence` has."""
        if sequence.job.score_prompt:
            return False
        shared = common_length(sequence.prompt_key[:-1], leader.prompt_key)
        reached = max(sequence.computed, leader.computed)
        if shared - reached >= CHECKPOINT_SPACING:
            self._add_checkpoint(leader, shared)
        return any(reached < position <= shared for position in leader.checkpoints)

    def restore(self, sequence: Sequence) -> None:
        """Skip what the cache holds, even if it came after the sequence's prefill began."""
        if sequence.job.score_prompt:
            return
        # The last token is always computed, since it gives the logits.
        key = sequence.cache_key(sequence.prefill_end - 1)
        prefix = self._cache.match(key)
        if prefix and (length := sequence.outside_images(prefix.length)) < prefix.length:
            prefix = self._cache.match(key[:length])
        if self._skip(sequence, prefix):
            self.forget(sequence)
        if self.store and self._skip(sequence, self._load(self.store, sequence)):
            self._save(sequence)

    def is_loading(self, sequence: Sequence) -> bool:
        """Whether its prefill has to wait for the store."""
        return self._loads.get(sequence) is not None

    def forget(self, sequence: Sequence) -> None:
        self._loads.pop(sequence, None)

    def next_checkpoint(self, sequence: Sequence) -> int | None:
        """Where its prefill has to pause, so that its state can be saved."""
        if self._cache.rewindable:
            return None
        return min(
            (each for each in sequence.checkpoints if each > sequence.computed), default=None
        )

    def save_progress(self, sequence: Sequence) -> None:
        """Save a chunk as soon as it is prefilled, since others may be waiting for it."""
        if self._cache.rewindable or sequence.computed in sequence.checkpoints:
            self._save(sequence)

    def save_finished(self, sequence: Sequence) -> None:
        if not self._cache.rewindable:
            # A long conversation would otherwise crowd others out with its old checkpoints.
            self._cache.supersede(sequence.cache_key(sequence.computed), sequence.checkpoints)
        self._save(sequence)

    def _skip(self, sequence: Sequence, prefix: Prefix | None) -> bool:
        """Go on from a prefix if that is further, and return whether it was."""
        if not prefix or prefix.length <= sequence.computed:
            return False
        if not self._runner.capabilities.shares_blocks:
            self._memory.reserve_bytes(self._runner.footprint.of(prefix.length))
        self._runner.allocate(sequence, prefix)
        sequence.cached += prefix.length - sequence.computed
        sequence.computed = prefix.length
        sequence.checkpoints -= set(range(prefix.length, prefix.length + CHECKPOINT_SPACING))
        sequence.checkpoints.add(prefix.length)
        return True

    def _load(self, store: Store, sequence: Sequence) -> Prefix | None:
        """Take a sequence's load a step further. Return its prefix, if that step was the last."""
        if sequence not in self._loads:
            self._loads[sequence] = store.load(sequence)
        try:
            if load := self._loads[sequence]:
                next(load)
        except StopIteration as end:
            self._loads[sequence] = None
            prefix: Prefix | None = end.value
            return prefix
        return None

    def _add_checkpoint(self, sequence: Sequence, position: int) -> None:
        """Plan a checkpoint here, or earlier where an image or the cache's capacity requires."""
        position = min(position, sequence.prompt_length - 1, self._memory.cache_tokens)
        position = sequence.outside_images(position)
        earlier = [each for each in sequence.checkpoints if each <= position]
        if position - max(earlier, default=0) >= CHECKPOINT_SPACING:
            sequence.checkpoints.add(position)

    def _save(self, sequence: Sequence) -> None:
        room = self._memory.cache_room()
        length = min(sequence.computed, self._memory.tokens_within(room))
        if not length:
            return
        key, save_block = sequence.cache_key(length), partial(self._runner.save_block, sequence)
        try:
            if self._cache.rewindable:
                self._cache.insert(key, save_block)
            elif length == sequence.computed:
                save_checkpoint = partial(self._runner.save_checkpoint, sequence)
                self._cache.insert_checkpoint(key, save_block, save_checkpoint)
        except Exception as error:
            # It may need memory that isn't there. That costs a later hit, and no request.
            logging.getLogger(__name__).warning("a prompt was not cached: %s", str(error))
        self._cache.shrink_to(room)
