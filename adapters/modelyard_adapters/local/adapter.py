"""The event loop's side of an in-process model."""

from __future__ import annotations

import asyncio
import gc
from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from modelyard_adapters.calls import Call, Embed, Embeddings, R
from modelyard_adapters.contract import (
    End,
    Job,
    ModelCard,
    ModelInfo,
    Output,
    Prompt,
    PromptAdapter,
)
from modelyard_adapters.errors import ModelyardError, Unsupported
from modelyard_adapters.host import trim_heap
from modelyard_adapters.local.card import read_card
from modelyard_adapters.local.failures import as_load_failure, unloadable, unloaded
from modelyard_adapters.local.hub import ModelSource
from modelyard_adapters.local.options import FLUSH_SECONDS, LocalOptions
from modelyard_adapters.local.worker import Worker, in_thread

if TYPE_CHECKING:
    from modelyard_adapters.local.engine import Engine


def require(extra: str, *modules: str) -> None:
    """Fail with the install line unless these are installed."""
    for module in modules:
        if not find_spec(module):
            line = f"pip install '.[{extra}]'"
            raise unloadable(f"{module} is not installed; in Modelyard's clone, run: {line}")


class LocalAdapter(PromptAdapter):
    """The base of the in-process adapters. It hands all work on the model to a `Worker`."""

    extra: ClassVar[str]
    modules: ClassVar[tuple[str, ...]]
    """What the extra installs. It is looked for before anything is downloaded."""

    def __init__(self, settings: LocalOptions) -> None:
        self.source = ModelSource(settings)
        self.flush_seconds = FLUSH_SECONDS if settings.disk_cache else 0
        self._settings = settings
        self._worker: Worker | None = None
        self._closing: Worker | None = None
        """A closed worker whose thread has not been seen to end, and so may hold the model."""

    @abstractmethod
    def open(self, folder: Path) -> Engine:
        """Import the engine's libraries and load the model. It runs on the model's thread."""

    def card_of(self, folder: Path, size: int) -> ModelCard:
        """Judge the model by its small files, without importing the engine."""
        return read_card(folder, size, "text")

    def empty_device_cache(self) -> None:
        """Have the device give back what the engine held. It runs on the model's thread."""

    async def load(self) -> ModelInfo:
        await self.close()
        if self._closing and not self._closing.stopped.done():
            raise unloadable(
                "its thread is still inside a step that has not returned, and holds the model's "
                "memory; with `isolated: true`, a model that hangs is killed and replaced"
            )
        self._closing = None
        require(self.extra, *self.modules)
        self._worker = worker = Worker(self._release)
        with as_load_failure():
            await worker.load(self._fetch_and_open)
        await asyncio.to_thread(trim_heap)
        return self.engine.info

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if not worker:
            return
        loaded = worker.engine is not None
        worker.stop()
        # A load can't be interrupted, and may take an hour. It is dropped when it ends.
        if loaded:
            self._closing = worker
            await asyncio.wrap_future(worker.stopped)
            if self._closing is worker:
                self._closing = None

    async def probe(self) -> Mapping[str, float]:
        return self.engine.statistics()

    async def weigh(self) -> int:
        require(self.extra, *self.modules)
        return await asyncio.to_thread(self.source.size)

    async def read_card(self) -> ModelCard:
        return await asyncio.to_thread(lambda: self.card_of(*self.source.peek()))

    async def make_room(self, size: int) -> None:
        if scheduler := self.engine.scheduler:
            await self.worker.call(partial(scheduler.memory.make_room, size))

    @asynccontextmanager
    async def generate(self, job: Job) -> AsyncIterator[AsyncIterator[Output]]:
        loop = asyncio.get_running_loop()
        outputs: asyncio.Queue[Output | ModelyardError] = asyncio.Queue()

        def send(output: Output | ModelyardError) -> None:
            with suppress(RuntimeError):  # The loop has closed, and nobody listens.
                loop.call_soon_threadsafe(outputs.put_nowait, output)

        worker = self.worker
        if job.resume and "resume" not in self.engine.info.optional_fields:
            raise Unsupported("resume", "this model can't go on from the middle of a reply")
        sequence = await in_thread(lambda: self.engine.inputs.new_sequence(job, send))
        if sequence.grammar and sequence.grammar.complete:
            sequence.finish(End("stop"))
        elif sequence.max_tokens == 0 and not job.score_prompt:
            sequence.finish_at_limit()
        try:
            if not sequence.done:
                worker.submit(sequence)
            yield until_end(outputs)
        finally:
            worker.abort(sequence)

    async def perform(self, call: Call[R]) -> R:
        performer = self.engine.performer
        if not (performer and isinstance(call, performer.takes)):
            raise call.refusal()
        result: R = await performer.perform(call, self.worker)
        return result

    async def embed(self, inputs: Sequence[str | tuple[int, ...]]) -> Embeddings:
        return await self.perform(Embed(inputs))

    async def tokenize(self, prompt: Prompt) -> list[int]:
        tokens, _ = await in_thread(lambda: self.engine.inputs.encode(prompt))
        return tokens

    async def detokenize(self, ids: Sequence[int]) -> str:
        return await in_thread(lambda: self.engine.inputs.tokenizer.decode(ids))

    async def find_controls(self, text: str) -> Collection[str]:
        return self.engine.inputs.tokenizer.find_controls(text)

    @property
    def worker(self) -> Worker:
        if not self._worker or not self._worker.alive:
            raise unloaded()
        return self._worker

    @property
    def engine(self) -> Engine:
        if not (engine := self.worker.engine):
            raise unloaded()
        return engine

    def _fetch_and_open(self) -> Engine:
        folder = self.source.fetch()
        if not self._settings.disk_cache:
            return self.open(folder)
        from modelyard_adapters.local.disk.cache import open_with_disk_cache

        return open_with_disk_cache(self.open, folder, self._settings)

    def _release(self) -> None:
        gc.collect()
        self.empty_device_cache()
        trim_heap()


async def until_end(outputs: asyncio.Queue[Output | ModelyardError]) -> AsyncIterator[Output]:
    while True:
        output = await outputs.get()
        if isinstance(output, ModelyardError):
            raise output
        yield output
        if isinstance(output, End):
            return
