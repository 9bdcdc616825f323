"""Continuous batching, for every in-process back end. It decides; a `ModelRunner` computes."""

import time
from collections import deque

from modelyard_adapters.contract import Piece
from modelyard_adapters.errors import EngineLost, ModelyardError, OutOfMemory
from modelyard_adapters.local.batching import share_budget, split_into_passes
from modelyard_adapters.local.failures import out_of_memory, translate
from modelyard_adapters.local.memory import MemoryManager
from modelyard_adapters.local.prefix_cache import PrefixCache
from modelyard_adapters.local.reuse import PrefixReuse
from modelyard_adapters.local.runner import Batch, Chunk, ModelRunner
from modelyard_adapters.local.sequence import Sequence
from modelyard_adapters.local.speculation import Speculator

HEARTBEAT_SECONDS = 1.0
SMALLEST_CHUNK = 16


class Scheduler:
    """Admits sequences, and divides each step's work among them.

    Any thread may append to `waiting` and read the statistics. All else is for the model's thread.
    """

    def __init__(
        self, runner: ModelRunner, slots: int, cache_limit: int | None, speculation: bool = False
    ) -> None:
        self.runner = runner
        self.capabilities = runner.capabilities
        self.slots = min(slots, self.capabilities.max_sequences or slots)
        self.prefix_cache = PrefixCache(runner.footprint.block_size, self.capabilities.rewindable)
        self.memory = MemoryManager(runner, self.prefix_cache, cache_limit)
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        """Oldest first. Each of these, and no other, has a KV cache in the runner."""
        self.steps = 0
        self.preemptions = 0
        self.reuse = PrefixReuse(runner, self.prefix_cache, self.memory)
        self._speculator = Speculator(self.capabilities, speculation)
        self._short_of_memory: Sequence | None = None
        """A waiting sequence that is not tried again until a running one has finished."""
        self._last_heartbeat = 0.0

    @property
    def idle(self) -> bool:
        return not self.running and not self.waiting

    def step(self) -> None:
        """Prefill a chunk's worth of the prompts, and decode a token of every other sequence."""
        self._retire()
        self._admit()
        if self.running:
            self.steps += 1
        if self.capabilities.mixed_batches:
            self._run(self._schedule_prefill(), self._schedule_decode())
        else:
            # In this order, a prompt that is prefilled now gets its first token in this step.
            self._run(self._schedule_prefill(), [])
            self._run([], self._schedule_decode())
        self._retire()
        self._heartbeat()

    def close(self) -> None:
        if self.reuse.store:
            self._retire()
            self.reuse.store.close()

    def statistics(self) -> dict[str, float]:
        return {
            "running": sum(not sequence.done for sequence in list(self.running)),
            "waiting": sum(not sequence.done for sequence in list(self.waiting)),
            "steps": self.steps,
            "preemptions": self.preemptions,
            "prefix_cache_bytes": self.prefix_cache.size,
            "prefix_cache_entries": len(self.prefix_cache),
            "prefix_cache_evictions": self.prefix_cache.evictions,
            "prefix_cache_capacity_bytes": self.memory.cache_capacity,
            "prefix_cache_capacity_tokens": self.memory.cache_tokens,
            **(self.reuse.store.statistics() if self.reuse.store else {}),
            **self._speculator.statistics(),
            **self.runner.statistics(),
        }

    def _admit(self) -> None:
        while self.waiting and len(self.running) < self.slots:
            sequence = self.waiting[0]
            if not sequence.done and self.running and self._must_wait(sequence):
                self._short_of_memory = sequence
                return
            self.waiting.popleft()
            if not sequence.done:
                self._start(sequence)

    def _must_wait(self, sequence: Sequence) -> bool:
        """Whether it needs memory that others hold. One that could never fit is failed at once."""
        if sequence is self._short_of_memory:
            return True
        fits_now = self.memory.fit_together([*self.running, sequence])
        return not fits_now and self.memory.could_hold(sequence)

    def _start(self, sequence: Sequence) -> None:
        sequence.prefill_end = len(sequence.tokens)
        sequence.computed = sequence.cached = 0
        try:
            if not self.memory.could_hold(sequence):
                raise out_of_memory("the prompt's KV cache is larger than the free memory")
            self.runner.allocate(sequence)
        except Exception as error:
            sequence.fail(translate(error))
        else:
            self.reuse.plan_checkpoints(sequence)
            self.running.append(sequence)

    def _retire(self) -> None:
        for sequence in [sequence for sequence in self.running if sequence.done]:
            self.reuse.save_finished(sequence)
            self._release(sequence)

    def _release(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self.runner.free(sequence)
        self.reuse.forget(sequence)
        self._speculator.forget(sequence)
        self._short_of_memory = None

    def _fail(self, sequence: Sequence, error: ModelyardError) -> None:
        self._release(sequence)
        sequence.fail(error)

    def _requeue(self, sequence: Sequence) -> None:
        """Drop its KV cache. It is prefilled again when it is next admitted."""
        self._release(sequence)
        self.waiting.appendleft(sequence)

    def _schedule_prefill(self) -> list[Chunk]:
        needs = {each: self._prefill_limit(each) - each.computed for each in self._prefilling()}
        if not needs:
            return []
        shares = share_budget(needs, self._prefill_budget())
        # An image can't be split to fit the budget, so a step takes only one.
        postponed = [sequence for sequence in shares if sequence.pending_image][1:]
        chunks = [_chunk(each, share) for each, share in shares.items() if each not in postponed]
        return [chunk for chunk in chunks if not chunk.sequence.done]

    def _prefilling(self) -> list[Sequence]:
        """The sequences to prefill in this step, each advanced past what the cache holds.

        Of several that share a start, the oldest prefills it, and the others wait for that.
        """
        leaders: list[Sequence] = []
        for sequence in [each for each in self.running if not each.done and not _prefilled(each)]:
            if any(self.reuse.waits_for(sequence, leader) for leader in leaders):
                continue
            try:
                self.reuse.restore(sequence)
            except Exception as error:
                self._recover([sequence], translate(error))
                continue
            if not _prefilled(sequence):
                leaders.append(sequence)
        return [each for each in leaders if not self.reuse.is_loading(each)]

    def _prefill_limit(self, sequence: Sequence) -> int:
        """Where its next chunk has to end at the latest."""
        if image := sequence.pending_image:
            return image.end
        limits = [sequence.prefill_end - (0 if self.capabilities.mixed_batches else 1)]
        limits += [span.start for span in sequence.images if span.start > sequence.computed]
        if checkpoint := self.reuse.next_checkpoint(sequence):
            limits.append(checkpoint)
        if sequence.max_chunk:
            limits.append(sequence.computed + sequence.max_chunk)
        return min(limits)

    def _prefill_budget(self) -> int:
        # Scoring holds a chunk's logits, which are far larger than its KV cache.
        solo = len(self.running) == 1 and not self.running[0].job.score_prompt
        if solo and self.capabilities.solo_prefill_chunk:
            return self.capabilities.solo_prefill_chunk
        return self.capabilities.prefill_chunk

    def _schedule_decode(self) -> list[Sequence]:
        sequences = [each for each in self.running if _prefilled(each)]
        for sequence in sequences:
            if sequence.max_tokens == 0:
                sequence.finish_at_limit()
            sequence.accept_forced()
        sequences = [sequence for sequence in sequences if not sequence.done]
        self._speculator.draft(sequences)
        return sequences

    def _run(self, prefill: list[Chunk], decode: list[Sequence]) -> None:
        for chunks, sequences in split_into_passes(prefill, decode, self.capabilities):
            batch = Batch(chunks, sequences, self._heartbeat)
            if not self.memory.reserve(batch):
                self._preempt(self.running[-1], out_of_memory("the KV cache has no room to grow"))
                return
            self._run_pass(batch)

    def _run_pass(self, batch: Batch) -> None:
        sizes = {chunk.sequence: chunk.end - chunk.sequence.computed for chunk in batch.prefill}
        try:
            self.runner.run(batch)
            self._check_memory()
        except Exception as exception:
            error = translate(exception)
        else:
            self._after_pass(batch)
            return
        # Only here has the traceback gone, and with it the failed pass's tensors.
        if not (isinstance(error, OutOfMemory) and self._halve_chunks(batch, sizes)):
            self._recover(batch.sequences, error)

    def _after_pass(self, batch: Batch) -> None:
        for chunk in batch.prefill:
            self.reuse.save_progress(chunk.sequence)
        self._speculator.review(batch.decode)
        # Where a failure costs a whole prefill, a sequence isn't put at that risk again.
        if not self.capabilities.failure_spoils_cache:
            for sequence in batch.sequences:
                sequence.runs_alone = False

    def _check_memory(self) -> None:
        if self.runner.over_memory_limit():
            self._shrink_cache(0)
            if self.runner.over_memory_limit():
                raise MemoryError("the model holds more than its memory limit")

    def _shrink_cache(self, size: int) -> None:
        self.prefix_cache.shrink_to(size)
        self.runner.release_memory()

    def _halve_chunks(self, batch: Batch, sizes: dict[Sequence, int]) -> bool:
        """Have a pass's long chunks try again at half the length. Return whether there were any."""
        large = [
            sequence
            for sequence, size in sizes.items()
            if size > SMALLEST_CHUNK and not sequence.pending_image
        ]
        if not large or not self.capabilities.chunked:
            return False
        for sequence in large:
            sequence.max_chunk = sizes[sequence] // 2
        if self.capabilities.failure_spoils_cache:
            for sequence in reversed(batch.sequences):
                self._requeue(sequence)
        self._shrink_cache(self.prefix_cache.size // 2)
        return True

    def _recover(self, sequences: list[Sequence], error: ModelyardError) -> None:
        """After a failed pass, try each sequence alone, which shows whose fault it was.

        One that has already failed alone is preempted if memory ran out, and otherwise fails.
        """
        for sequence in reversed(sequences):
            if isinstance(error, EngineLost) or not self.capabilities.resumable:
                self._fail(sequence, error)
            elif not sequence.runs_alone:
                sequence.runs_alone = True
                if self.capabilities.failure_spoils_cache:
                    self._requeue(sequence)
            elif isinstance(error, OutOfMemory):
                self._preempt(sequence, error)
            else:
                self._fail(sequence, error)
        if isinstance(error, OutOfMemory):
            self._shrink_cache(0)

    def _preempt(self, sequence: Sequence, error: ModelyardError) -> None:
        """Have a sequence wait for the memory that others hold, or fail if there are none."""
        if len(self.running) == 1:
            self._fail(sequence, error)
            return
        self._requeue(sequence)
        self._short_of_memory = sequence
        self.preemptions += 1

    def _heartbeat(self) -> None:
        """Tell the sequences that get no tokens yet that the model hasn't hung."""
        now = time.monotonic()
        if now - self._last_heartbeat < HEARTBEAT_SECONDS:
            return
        self._last_heartbeat = now
        prefilling = [each for each in self.running if each.computed < each.prefill_end]
        for sequence in [*prefilling, *list(self.waiting)]:
            if not sequence.done:
                sequence.send(Piece("", 0))


def _prefilled(sequence: Sequence) -> bool:
    """Whether at most its last token is left, which is no more than a decode step takes."""
    images_left = any(span.end > sequence.computed for span in sequence.images)
    return sequence.computed >= sequence.prefill_end - 1 and not images_left


def _chunk(sequence: Sequence, share: int) -> Chunk:
    """A sequence's next chunk. A prompt's last also takes the tokens that its schema forces."""
    image = sequence.pending_image
    end = image.end if image else sequence.computed + share
    if end == sequence.prefill_end:
        sequence.accept_forced()
        if not image:
            end = len(sequence.tokens)
    return Chunk(sequence, end)
