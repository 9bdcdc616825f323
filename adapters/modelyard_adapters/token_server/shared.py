"""What a model's replicas share, so that 32 of them read one tokenizer and write one grammar."""

from __future__ import annotations

import asyncio
from copy import copy
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from modelyard_adapters.errors import EngineDown
from modelyard_adapters.gbnf.grammars import Grammars
from modelyard_adapters.threads import Threads

if TYPE_CHECKING:
    from modelyard_adapters.token_server.files import ModelFiles

HUB_REST = 15.0
"""Seconds between tries at a download. Replicas ask far more often, and the hub has a quota."""
_KEPT_MODELS = 2
"""In a rollout, the old replicas and the new ones."""


class SharedState:
    """The tokenizer, grammars and threads of one model. Its settings hand them to each replica."""

    def __init__(self) -> None:
        self.grammars = Grammars(counts_escapes=False)
        self.threads = Threads("tokenizer", 4)
        self._reading = asyncio.Lock()
        self._kept: dict[str, tuple[Path, list[int], ModelFiles]] = {}
        """By source: the folder, its files' modification times, and what was read from them."""
        self._refusals: dict[str, tuple[float, EngineDown]] = {}
        """By source: when a failed download may be tried again, and its error."""

    def __eq__(self, other: object) -> bool:
        """All are equal, so that a reload finds no change in the settings that hold one."""
        return isinstance(other, SharedState)

    async def files(self, source: str) -> ModelFiles:
        """A hub model is fetched once. A folder is read again if its files have changed."""
        async with self._reading:
            return await self.threads.run(self._read, source)

    def _read(self, source: str) -> ModelFiles:
        from modelyard_adapters.token_server import files

        kept = self._kept.pop(source, None)
        folder = kept[0] if kept else self._fetch(source)
        stamp = files.stamp(folder)
        found = kept[2] if kept and kept[1] == stamp else files.read(folder)
        self._kept[source] = folder, stamp, found
        for oldest in list(self._kept)[:-_KEPT_MODELS]:
            del self._kept[oldest]
        return found

    def _fetch(self, source: str) -> Path:
        from modelyard_adapters.token_server import files

        until, refusal = self._refusals.get(source, (0, None))
        if refusal and monotonic() < until:
            raise copy(refusal)
        try:
            return files.fetch(source)
        except EngineDown as error:
            if not Path(source).is_absolute():
                self._refusals[source] = monotonic() + HUB_REST, copy(error)
            raise
