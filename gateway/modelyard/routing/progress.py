"""How far a local model's load has come. No engine tells, so this is what shows from outside."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from modelyard_adapters.contract import Adapter
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.settings import Settings
from modelyard_adapters.tasks import JSON

LOOK_INTERVAL = 1.0


class LoadProgress:
    """Times a model's load, and watches its download, for the status to show."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._last_seconds: float | None = None
        """How long the last load took that had nothing to download."""
        self._downloaded: int | None = None
        self._size: int | None = None
        self._has_downloaded = False

    @contextmanager
    def follow(self, settings: Settings, adapter: Adapter) -> Iterator[None]:
        """The block is one load."""
        began = self._began = time.monotonic()
        self._downloaded, self._has_downloaded = None, False
        watching = asyncio.create_task(self._watch_download(settings, adapter, time.time()))
        try:
            yield
            if not self._has_downloaded:
                self._last_seconds = round(time.monotonic() - began, 3)
        finally:
            watching.cancel()
            self._began = None

    def status(self) -> JSON | None:
        if self._began is None:
            return None
        download = {"bytes": self._downloaded, "size": self._size}
        return {
            "seconds": round(time.monotonic() - self._began, 3),
            "last_seconds": self._last_seconds,
            "download": None if self._downloaded is None else download,
        }

    async def _watch_download(self, settings: Settings, adapter: Adapter, since: float) -> None:
        """The disk is watched, since the download itself may run in a child process."""
        while True:
            await asyncio.sleep(LOOK_INTERVAL)
            self._downloaded = await asyncio.to_thread(settings.downloaded_since, since)
            if self._downloaded is not None and not self._has_downloaded:
                self._has_downloaded = True
                with suppress(ModelyardError):
                    self._size = (await adapter.read_card()).size
