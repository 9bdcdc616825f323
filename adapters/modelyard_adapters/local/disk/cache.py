"""One model's disk cache, as its scheduler sees it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from modelyard_adapters.local.disk.fingerprint import fingerprint, identify_files
from modelyard_adapters.local.disk.folder import Folder
from modelyard_adapters.local.disk.format import Address
from modelyard_adapters.local.disk.reader import Reader, Steps
from modelyard_adapters.local.disk.writer import Writer
from modelyard_adapters.local.options import FLUSH_SECONDS, LocalOptions

if TYPE_CHECKING:
    from modelyard_adapters.local.engine import Engine
    from modelyard_adapters.local.prefix_cache import Prefix
    from modelyard_adapters.local.scheduler import Scheduler
    from modelyard_adapters.local.sequence import Sequence


class DiskCache:
    """The `Store` behind a scheduler's prefix cache.

    Making one attaches it to the scheduler, whose prefix cache must still be empty.
    """

    def __init__(self, scheduler: Scheduler, folder: Folder, fingerprint: bytes) -> None:
        root, cache = Address(fingerprint), scheduler.prefix_cache
        self._folder = folder
        self._reader = Reader(folder, scheduler.runner, root, cache, scheduler.memory)
        self._writer = Writer(folder, scheduler.runner, root)
        self._read_tokens = 0
        cache.listener = self._writer
        scheduler.reuse.store = self

    def load(self, sequence: Sequence) -> Steps[Prefix | None]:
        prefix = yield from self._reader.load(sequence)
        if prefix:
            self._read_tokens += max(prefix.length - sequence.computed, 0)
        return prefix

    def write_behind(self) -> bool:
        return self._writer.advance()

    def close(self) -> None:
        self._reader.close()
        self._writer.flush(FLUSH_SECONDS)

    def statistics(self) -> dict[str, float]:
        taken = self._folder.taken
        return {
            **({} if taken is None else {"disk_cache_bytes": taken}),
            "disk_cache_capacity_bytes": self._folder.size,
            "disk_cache_read_tokens": self._read_tokens,
            "disk_cache_written_bytes": self._writer.written_bytes,
            "disk_cache_errors": self._folder.errors,
        }


def open_with_disk_cache(
    open_engine: Callable[[Path], Engine], model: Path, options: LocalOptions
) -> Engine:
    """Load a model, and give it a disk cache unless there is a reason not to."""
    assert options.disk_cache
    files = identify_files(model)
    engine = open_engine(model)
    scheduler = engine.scheduler
    if not scheduler or not scheduler.capabilities.chunked or options.prefix_cache == 0:
        reason = "it has no prefix cache"
    elif files != identify_files(model):
        reason = "its files changed while it was loading"
    else:
        folder = Folder(Path(options.disk_cache.path), options.disk_cache.size)
        DiskCache(scheduler, folder, fingerprint(files, options, scheduler.runner))
        return engine
    logging.getLogger(__name__).warning("%s has no disk cache: %s", options.model, reason)
    return engine
