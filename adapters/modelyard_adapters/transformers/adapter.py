"""One replica of a transformers model, on one device."""

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from modelyard_adapters.contract import ModelCard
from modelyard_adapters.local.adapter import LocalAdapter
from modelyard_adapters.local.failures import as_load_failure
from modelyard_adapters.transformers.card import read_transformers_card
from modelyard_adapters.transformers.options import TransformersOptions

if TYPE_CHECKING:
    from modelyard_adapters.local.engine import Engine


class TransformersAdapter(LocalAdapter):
    extra = "transformers"
    modules = ("torch", "transformers", "accelerate", "llguidance")

    def __init__(self, options: TransformersOptions, device: str) -> None:
        super().__init__(options)
        self._options = options
        self._device = device

    def open(self, folder: Path) -> "Engine":
        from modelyard_adapters.transformers.loading import open_engine

        return open_engine(self._options, self._device, folder)

    def card_of(self, folder: Path, size: int) -> ModelCard:
        return read_transformers_card(self._options, folder, size)

    def empty_device_cache(self) -> None:
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
            if torch.backends.mps.is_available():
                torch.mps.empty_cache()

    async def weigh(self) -> int:
        def weigh(stored: int) -> int:
            from modelyard_adapters.transformers.weighing import weigh

            return weigh(self._options, self._device, self.source.fetch(weights=False), stored)

        with as_load_failure():
            return await asyncio.to_thread(weigh, await super().weigh())
