"""How running sequences, the prefix cache and other programs share a device's memory."""

from bisect import bisect_right

from modelyard_adapters.local.prefix_cache import PrefixCache, common_length
from modelyard_adapters.local.runner import Batch, ModelRunner
from modelyard_adapters.local.sequence import Sequence

# These are shares of the memory that the weights and other programs leave.
CACHE_SHARE = 0.5
"""The most that the prefix cache takes, unless its size is set."""
PLANNED_SHARE = 0.85
"""The most that admission plans for, and the cache may fill. Activations need the rest."""
LAST_SHARE = 0.95
"""The most that sequences take once they are running."""

PLANNED_OUTPUT = 512
"""How long a reply is taken to be. Most requests allow for far more than they write."""
LONGEST_PREFIX = 2**24


class MemoryManager:
    """Sizes the prefix cache, and tells the scheduler what else fits."""

    def __init__(self, runner: ModelRunner, cache: PrefixCache, cache_limit: int | None) -> None:
        self._runner = runner
        self._cache = cache
        self._cache_limit = cache_limit if runner.capabilities.chunked else 0
        self.cache_capacity = 0
        """In bytes. It follows the device's free memory."""
        self.cache_tokens = 0
        """The longest prefix that the cache can hold."""
        self.trim()

    def trim(self, idle: bool = True) -> None:
        """Fit the cache to the memory that there is now, which other programs may have taken."""
        memory = self._runner.memory()
        if self._cache_limit is None:
            self.cache_capacity = int(memory.total * CACHE_SHARE)
        else:
            self.cache_capacity = min(self._cache_limit, int(memory.total * PLANNED_SHARE))
        self.cache_tokens = self.tokens_within(self.cache_capacity)
        self._cache.shrink_to(self.cache_capacity)
        memory = self._runner.memory()
        # A busy model would take its scratch memory again at once, and a release is slow.
        unneeded = memory.spare + (memory.scratch if idle else 0)
        if unneeded > min(memory.used // 2, memory.free):
            self._runner.release_memory()

    def make_room(self, size: int) -> None:
        """Leave this many bytes free for another model, as far as the cache can give them."""
        if self._runner.memory().free * PLANNED_SHARE < size:
            self._evict_down_to(self._runner.memory().total - int(size / PLANNED_SHARE))
            self._runner.release_memory()

    def cache_room(self) -> int:
        """How many bytes the cache may hold now. If its blocks are copies, sequences come first."""
        if self._runner.capabilities.shares_blocks:
            return self.cache_capacity
        memory = self._runner.memory()
        left = int(memory.total * PLANNED_SHARE) - (memory.used - self._cache.size)
        return max(min(self.cache_capacity, left), 0)

    def tokens_within(self, size: int) -> int:
        """The longest KV cache that takes no more bytes than these."""
        if not size:
            return 0
        return bisect_right(range(LONGEST_PREFIX + 1), size, key=self._runner.footprint.of) - 1

    def could_hold(self, sequence: Sequence) -> bool:
        """Whether its prompt fits with nothing beside it."""
        need = self._runner.footprint.of(len(sequence.tokens))
        return need <= self._runner.memory().total * LAST_SHARE

    def fit_together(self, sequences: list[Sequence]) -> bool:
        """Whether all of them can run to a likely end, if the cache makes way."""
        room = self._runner.memory().total * PLANNED_SHARE
        need = sum(self._runner.footprint.of(_planned_length(each)) for each in sequences)
        return need <= room or need - self._shared_bytes(sequences) <= room

    def reserve(self, batch: Batch) -> bool:
        """Evict what a pass needs the room of. Return whether it then fits."""
        footprint = self._runner.footprint
        growth = sum(
            footprint.of(chunk.end + len(chunk.sequence.draft))
            - footprint.of(chunk.sequence.computed)
            for chunk in batch.chunks
        )
        return self.reserve_bytes(growth)

    def reserve_bytes(self, growth: int) -> bool:
        if not growth:
            return True
        total = self._runner.memory().total
        return (
            self._evict_down_to(int(total * PLANNED_SHARE) - growth) + growth <= total * LAST_SHARE
        )

    def _evict_down_to(self, target: int) -> int:
        """Return the memory in use. A block that a sequence still reads frees none when it goes."""
        while (used := self._runner.memory().used) > target and len(self._cache):
            self._cache.shrink_to(self._cache.size - (used - target))
        return used

    def _shared_bytes(self, sequences: list[Sequence]) -> int:
        """What they save by holding the starts that they share only once."""
        if not self._runner.capabilities.shares_blocks:
            return 0
        footprint, tokens = self._runner.footprint, 0
        for index, sequence in enumerate(sequences[1:], 1):
            shared = max(
                common_length(sequence.prompt_key, o.prompt_key) for o in sequences[:index]
            )
            shared = min(shared, self.cache_tokens)
            tokens += shared - shared % footprint.block_size
        return tokens * footprint.per_token


def _planned_length(sequence: Sequence) -> int:
    return len(sequence.tokens) + min(sequence.max_tokens - sequence.output_length, PLANNED_OUTPUT)
