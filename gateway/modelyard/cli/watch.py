"""`--watch`: notices that the config file has changed."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

POLL_SECONDS = 1.0


class FileWatch:
    """Polls the bytes that a path leads to, and so sees every way of changing them.

    File events would miss a write on a network mount, and name another file for a symlink's swap,
    which is how Kubernetes updates a ConfigMap.
    """

    def __init__(self, path: Path) -> None:
        """Make it before the config is first read, or a change in between would be missed."""
        self._path = path
        self._reported = self._read()

    async def follow(self, on_change: Callable[[], Awaitable[None]]) -> None:
        """Report each change, once two readings agree, since the file may be half written."""
        previous = self._reported
        while True:
            await asyncio.sleep(POLL_SECONDS)
            content = await asyncio.to_thread(self._read)
            if content == previous and content != self._reported:
                self._reported = content
                await on_change()
            previous = content

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except OSError:
            return None  # The reload will say why.
