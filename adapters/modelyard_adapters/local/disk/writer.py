"""Copies the prefix cache to the disk, a little at a time, ahead of its evictions.

An eviction needs its memory at once, and may be of gigabytes, which no queue could take.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from modelyard_adapters.local.disk.folder import Folder
from modelyard_adapters.local.disk.format import Address, Contents
from modelyard_adapters.local.prefix_cache import Node
from modelyard_adapters.local.runner import ModelRunner

QUEUE_BYTES = 256 * 2**20
"""No more is copied out of the model's memory while this much is still to be written."""
STEP_BYTES = 64 * 2**20
"""The most that is copied between two steps, unless one file is larger."""
LEAST_BYTES = 2**18
"""What any file counts for against those two, since an empty one takes time as well."""
SETTLE_SECONDS = 30
"""How long a checkpoint must go unused. Most are large, and are superseded within a few turns."""
RETRY_SECONDS = 60
"""How long nothing is written after a write has failed."""
POLL_SECONDS = 0.005


@dataclass(slots=True)
class _Record:
    address: Address
    used: int = 0
    """In nanoseconds since the epoch."""
    wanted: bool = True
    """Whether it is worth a file, and is not known to have one."""


class Writer:
    """Listens to the prefix cache, and writes the nodes that have no file yet.

    Each node that is used has its file touched. If that finds no file, the node is written. The
    methods run on the model's thread, and only `flush` waits for the disk.
    """

    def __init__(self, folder: Folder, runner: ModelRunner, root: Address) -> None:
        self.written_bytes = 0
        self._folder = folder
        self._runner = runner
        self._root = root
        self._thread = ThreadPoolExecutor(1, "disk cache writer")
        self._records: dict[Node, _Record] = {}
        self._to_touch: set[Node] = set()
        self._touching: set[Node] = set()
        self._touched: Future[set[Address]] | None = None
        self._to_write: set[Node] = set()
        self._queue: dict[Future[None], int] = {}
        """The writes that are under way, with their sizes."""
        self._paused_until = 0.0

    def used(self, path: list[Node]) -> None:
        now, address = time.time_ns(), self._root
        for node in path:
            if node not in self._records:
                if not self._gets_file(node):
                    return
                kind = "checkpoint" if node.checkpoint else "block"
                self._records[node] = _Record(address.child(node.tokens, kind))
            record = self._records[node]
            record.used, address = now, record.address
            self._to_touch.add(node)

    def superseded(self, node: Node) -> None:
        self._forget(node)

    def evicted(self, node: Node) -> None:
        record = self._records.get(node)
        if record and record.wanted and self._has_room():
            self._write(node)
        self._forget(node)

    def advance(self, settle: float = SETTLE_SECONDS) -> bool:
        """Do a step's share of the work. Return whether there is more to do now."""
        self._touch()
        settled = time.time_ns() - settle * 1e9
        due = [n for n in self._to_write if not n.checkpoint or self._records[n].used <= settled]
        # A node is of no use without those before it, which were used at least as recently.
        due.sort(key=lambda node: (self._records[node].used, -node.end))
        copied = 0
        while due and copied < STEP_BYTES and self._has_room():
            copied += self._write(due.pop())
        return bool(self._touched or (due and not self._paused))

    def flush(self, seconds: float) -> None:
        """Write all that is left, or the most recently used of it, and stop."""
        deadline = time.monotonic() + seconds
        self._paused_until = 0
        while self.advance(settle=0) or self._queued_bytes():
            if time.monotonic() > deadline:
                late = TimeoutError(f"the disk did not take them within {seconds:g} s")
                self._folder.warn("some prompts were not kept", late)
                break
            time.sleep(POLL_SECONDS)
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _gets_file(self, node: Node) -> bool:
        """Whether a node is written. A short block is not, since no hash could find it again."""
        footprint = self._runner.footprint
        findable = bool(node.checkpoint) or node.end % footprint.block_size == 0
        return findable and footprint.of(node.end) <= self._folder.size

    def _forget(self, node: Node) -> None:
        self._records.pop(node, None)
        for nodes in (self._to_touch, self._touching, self._to_write):
            nodes.discard(node)

    def _touch(self) -> None:
        if self._touched and self._touched.done():
            missing, self._touched = self._touched.result(), None
            for node in self._touching:
                record = self._records[node]
                record.wanted = record.address in missing
                if record.wanted:
                    self._to_write.add(node)
        if self._to_touch and not self._touched:
            self._touching, self._to_touch = self._to_touch - self._to_write, set()
            records = (self._records[node] for node in self._touching)
            times = {record.address: record.used for record in records}
            self._touched = self._thread.submit(self._folder.touch, times)

    @property
    def _paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def _has_room(self) -> bool:
        return not self._paused and self._queued_bytes() < QUEUE_BYTES

    def _queued_bytes(self) -> int:
        self._queue = {write: size for write, size in self._queue.items() if not write.done()}
        return sum(self._queue.values())

    def _write(self, node: Node) -> int:
        """Copy a node into the queue, and return what that counts for."""
        record = self._records[node]
        record.wanted = False
        self._to_write.discard(node)
        parts = {"block": node.block, "checkpoint": node.checkpoint}
        try:
            contents = {part: self._runner.export_state(s) for part, s in parts.items() if s}
            write = self._thread.submit(self._store, record.address, contents, record.used)
        except Exception as error:
            self._fail(error)
            return 0
        size = max(sum(buffer.size for buffer in (*node.block, *node.checkpoint)), LEAST_BYTES)
        self._queue[write] = size
        return size

    def _store(self, address: Address, contents: Contents, used: int) -> None:
        """This alone runs on the writer's thread."""
        try:
            self.written_bytes += self._folder.write(address, contents, used)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._paused_until = time.monotonic() + RETRY_SECONDS
        self._folder.warn("a prompt was not written", error)
