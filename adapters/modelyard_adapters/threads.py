"""Threads for one kind of slow work, so that it can't fill the pool that all other work shares."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Threads:
    """A small pool of threads, which start when first needed and end when this object is freed.

    Work whose caller is cancelled is dropped if it is still waiting. If it has begun, it keeps its
    thread until it ends, so `count` also bounds the memory that such work takes.
    """

    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, name)

    def run(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._pool, function, *arguments)
