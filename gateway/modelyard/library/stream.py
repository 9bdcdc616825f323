"""A reply's chunks. Closing a stream cancels its request, and so does dropping it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
Put = Callable[[T], None]
Writer = Callable[[Put[T]], Awaitable[None]]
Run = Callable[[Awaitable[Any]], Any]


class AsyncStream(Generic[T]):
    """The chunks of one request.

    The request has a task of its own, so that aborting it never cancels the caller's.
    """

    def __init__(self, write: Writer[T]) -> None:
        self._arrived: asyncio.Queue[T | Exception] = asyncio.Queue()
        self._first: list[T] = []
        self._task = asyncio.create_task(_pump(write, self._arrived))

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if self._first:
            return self._first.pop()
        if self._arrived.empty() and self._task.done():
            raise StopAsyncIteration
        item = await self._arrived.get()
        if isinstance(item, Exception):
            raise item
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __del__(self) -> None:
        if not self._task.done() and not self._task.get_loop().is_closed():
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)


class Stream(Generic[T]):
    """An `AsyncStream` for blocking code. `run` awaits each step on the engine's loop."""

    def __init__(self, stream: AsyncStream[T], run: Run) -> None:
        self._stream = stream
        self._run = run

    def close(self) -> None:
        self._run(self._stream.close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        chunk: T | None = self._run(anext(self._stream, None))
        if chunk is None:
            raise StopIteration
        return chunk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def start(write: Writer[T], *, stream: bool) -> AsyncStream[T] | T:
    """Start a request. Returns its stream, or without `stream`, the one reply that it writes."""
    chunks = AsyncStream(write)
    try:
        if stream:  # Wait for the first chunk, so that an early failure is raised here.
            chunks._first.append(await anext(chunks))
            return chunks
        [whole] = [chunk async for chunk in chunks]
    except BaseException:
        await chunks.close()
        raise
    return whole


async def _pump(write: Writer[T], arrived: asyncio.Queue[T | Exception]) -> None:
    """Run the request, and queue its chunks and then its end.

    This is no method, since the task must not keep an abandoned stream alive.
    """
    try:
        await write(arrived.put_nowait)
    except Exception as error:
        arrived.put_nowait(error)
    finally:
        arrived.put_nowait(StopAsyncIteration())
