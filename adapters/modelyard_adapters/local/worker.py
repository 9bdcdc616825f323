"""The one thread that owns a model."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.local.failures import translate, unloaded

if TYPE_CHECKING:
    from modelyard_adapters.local.engine import Engine
    from modelyard_adapters.local.sequence import Sequence

T = TypeVar("T")
TRIM_SECONDS = 1.0
"""How often the prefix cache is fitted to the free memory, in use or idle."""
WRITE_SECONDS = 0.005
"""How often an idle model hands more of that cache to the disk, while there is more."""


class Worker:
    """Steps an engine's scheduler while it has sequences, and runs calls between the steps."""

    def __init__(self, release: Callable[[], None]) -> None:
        """`release` runs last on the thread, when nothing refers to the engine any more."""
        self.engine: Engine | None = None
        self.alive = True
        self.stopped: Future[None] = Future()
        """Done when the thread has ended. It is marked as running, so no waiter can cancel it."""
        self.stopped.set_running_or_notify_cancel()
        self._release = release
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        # All that someone is waiting for, so that `stop` can fail it without the thread's help.
        self._sequences: set[Sequence] = set()
        self._calls: set[Future[Any]] = set()
        self._last_trim = time.monotonic()
        threading.Thread(target=self._run, name="model", daemon=True).start()

    async def load(self, make: Callable[[], Engine]) -> None:
        def load() -> None:
            self.engine = make()

        await self.call(load)

    async def call(self, function: Callable[[], T]) -> T:
        """Run a function on the thread, between two steps."""
        future: Future[T] = Future()

        def run() -> None:
            if future.done():
                return
            # The call may be cancelled or failed while it runs.
            with suppress(InvalidStateError):
                try:
                    result = function()
                except Exception as error:
                    future.set_exception(translate(error) if self.engine else error)
                else:
                    future.set_result(result)

        self._calls.add(future)
        try:
            if not self.alive:
                raise unloaded()
            self._inbox.put(run)
            return await asyncio.wrap_future(future)
        finally:
            self._calls.discard(future)

    def submit(self, sequence: Sequence) -> None:
        """Queue a sequence. The caller must `abort` it in the end, however it went."""
        self._sequences.add(sequence)
        engine = self.engine
        if not self.alive or not engine or not engine.scheduler:
            raise unloaded()
        engine.scheduler.waiting.append(sequence)
        self._wake()

    def abort(self, sequence: Sequence) -> None:
        sequence.done = True
        self._sequences.discard(sequence)

    def stop(self) -> None:
        """Fail all sequences and calls now. The thread ends when its step or call returns."""
        self.alive = False
        for sequence in self._sequences.copy():
            sequence.fail(unloaded())
        for future in self._calls.copy():
            with suppress(InvalidStateError):
                future.set_exception(unloaded())
        self._wake()

    def _wake(self) -> None:
        self._inbox.put(lambda: None)

    def _run(self) -> None:
        try:
            while self.alive:
                self._turn()
            if self.engine and self.engine.scheduler:
                self.engine.scheduler.close()
        finally:
            self.stop()
            self.engine = None
            # A call that never ran may refer to the engine.
            self._inbox = SimpleQueue()
            try:
                self._release()
            finally:
                self.stopped.set_result(None)

    def _turn(self) -> None:
        scheduler = self.engine.scheduler if self.engine else None
        if scheduler is None:
            self._inbox.get()()
            return
        if time.monotonic() - self._last_trim >= TRIM_SECONDS:
            scheduler.memory.trim(scheduler.idle)
            self._last_trim = time.monotonic()
        writing = scheduler.reuse.store and scheduler.reuse.store.write_behind()
        if scheduler.idle:
            with suppress(Empty):
                self._inbox.get(timeout=WRITE_SECONDS if writing else TRIM_SECONDS)()
            return
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()
        if self.alive:
            scheduler.step()


async def in_thread(function: Callable[[], T]) -> T:
    """Run something that needs neither the event loop nor the model's thread."""
    try:
        return await asyncio.to_thread(function)
    except ModelyardError:
        raise
    except Exception as error:
        raise translate(error) from error
