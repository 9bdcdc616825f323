"""The adapter that stands in for another, which runs in a child process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import cast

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
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.isolation.connection import Connection
from modelyard_adapters.local.failures import unloadable, unloaded

STALLED_SECONDS = 20.0
"""How long a loaded child may leave a ping unanswered. Its engine's steps don't hold one up."""
LAST_STEP_SECONDS = 2.0
"""How long a child that has state to save may take to end its step first."""


class IsolatedAdapter(PromptAdapter):
    """Forwards every call to `adapter`, in a child that `load` starts and `close` kills.

    `environment` holds the variables that the child gets besides this process's.
    """

    def __init__(
        self, adapter: PromptAdapter, environment: Mapping[str, str] | None = None
    ) -> None:
        self.adapter = adapter
        self.environment = environment or {}
        self.flush_seconds = adapter.flush_seconds
        self._connection: Connection | None = None

    async def load(self) -> ModelInfo:
        await self.close()
        self._connection = connection = self._start()
        try:
            return cast(ModelInfo, await connection.call_unless_frozen("load"))
        except BaseException:
            await connection.close()
            raise

    async def close(self) -> None:
        if not (connection := self._connection):
            return
        try:
            if self.flush_seconds:
                with suppress(ModelyardError, TimeoutError):
                    async with asyncio.timeout(LAST_STEP_SECONDS + self.flush_seconds):
                        await connection.call("close")
        finally:
            await connection.close()

    async def weigh(self) -> int:
        """Weigh in a child of its own, since that may import the engine and no load need follow."""
        connection = self._start()
        try:
            return cast(int, await connection.call_unless_frozen("weigh"))
        finally:
            await connection.close()

    async def read_card(self) -> ModelCard:
        return await self.adapter.read_card()

    async def probe(self) -> Mapping[str, float]:
        return cast(
            Mapping[str, float], await self._child.call_unless_frozen("probe", STALLED_SECONDS)
        )

    async def make_room(self, size: int) -> None:
        await self._child.call("make_room", size)

    async def perform(self, call: Call[R]) -> R:
        return cast(R, await self._child.call("perform", call))

    async def embed(self, inputs: Sequence[str | tuple[int, ...]]) -> Embeddings:
        return await self.perform(Embed(inputs))

    @asynccontextmanager
    async def generate(self, job: Job) -> AsyncIterator[AsyncIterator[Output]]:
        with self._child.open("generate", job) as next_reply:
            await next_reply()  # This raises if the adapter refuses the job.
            yield _until_end(next_reply)

    async def tokenize(self, prompt: Prompt) -> list[int]:
        return cast(list[int], await self._child.call("tokenize", prompt))

    async def detokenize(self, ids: Sequence[int]) -> str:
        return cast(str, await self._child.call("detokenize", ids))

    async def find_controls(self, text: str) -> Collection[str]:
        return cast(Collection[str], await self._child.call("find_controls", text))

    @property
    def _child(self) -> Connection:
        if not self._connection:
            raise unloaded()
        return self._connection

    def _start(self) -> Connection:
        try:
            return Connection(self.adapter, self.environment)
        except OSError as error:
            raise unloadable(f"the engine's process did not start: {error}") from error


async def _until_end(next_reply: Callable[[], Awaitable[Output]]) -> AsyncIterator[Output]:
    while True:
        output = await next_reply()
        yield output
        if isinstance(output, End):
            return
