"""The parent's end of one child process: it sends calls, and hands each its replies."""

import asyncio
import itertools
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from modelyard_adapters.contract import PromptAdapter
from modelyard_adapters.errors import EngineDown, EngineLost, ModelyardError
from modelyard_adapters.isolation.messages import PING, Call, Cancel, encode, receive
from modelyard_adapters.process import Process

PING_INTERVAL = 1.0
FROZEN_SECONDS = 120.0
"""Long enough for a native library that holds the GIL while it is read from a slow disk."""
# The child imports from this process's path and no other, so both run the same code.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from modelyard_adapters.isolation.child import main; main(int(sys.argv[1]))"
)
_GONE = object()
"""Put in each call's queue when the child is gone."""


class Connection:
    """One child process. Making one starts the child, and sends it the adapter.

    Neither side waits for the other to read. So large messages can't deadlock, and the replies to a
    slow stream collect in its own queue, as they do in process.
    """

    def __init__(self, adapter: PromptAdapter, environment: Mapping[str, str]) -> None:
        self._unsent = [encode(adapter)]
        """What was sent before the event loop took over the socket."""
        self._writer: asyncio.StreamWriter | None = None
        self._ids = itertools.count()
        self._replies: dict[int, asyncio.Queue[Any]] = {}
        self._loss: str | None = None
        """Why the child is gone, once it is."""
        self._closed = False
        self._process, ours = _start_child(environment)
        self._reading = asyncio.create_task(self._read(ours))
        self._watching = asyncio.create_task(self._watch())

    async def call(self, method: str, *arguments: object) -> Any:
        with self.open(method, *arguments) as next_reply:
            return await next_reply()

    async def call_unless_frozen(self, method: str, seconds: float | None = None) -> Any:
        """Make a call that may take hours. It fails if a ping goes unanswered for `seconds`."""
        pinging = asyncio.create_task(self._ping(seconds or FROZEN_SECONDS))
        try:
            return await self.call(method)
        finally:
            pinging.cancel()

    @contextmanager
    def open(self, method: str, *arguments: object) -> Iterator[Callable[[], Awaitable[Any]]]:
        """Begin a call, and give a function that awaits its next reply. Leaving cancels it."""
        if self._loss:
            raise self._error()
        call_id = next(self._ids)
        self._send(Call(call_id, method, arguments))
        replies: asyncio.Queue[Any] = asyncio.Queue()
        self._replies[call_id] = replies
        try:
            yield partial(self._next_reply, replies)
        finally:
            del self._replies[call_id]
            self._send(Cancel(call_id))

    async def close(self) -> None:
        self._closed = True
        self._fail_calls("was stopped")
        await self._process.stop()
        if self._writer:
            self._writer.transport.abort()
        await asyncio.wait([self._reading])

    async def _next_reply(self, replies: asyncio.Queue[Any]) -> Any:
        value = await replies.get()
        if value is _GONE:
            raise self._error()
        if isinstance(value, ModelyardError):
            raise value
        return value

    def _error(self) -> EngineDown:
        # A slow stream may hear of the loss after the next load, and must not cause another.
        kind = EngineDown if self._closed else EngineLost
        return kind("The engine stopped.", detail=f"the engine's process {self._loss}")

    def _send(self, message: Call | Cancel) -> None:
        if self._writer is None:
            self._unsent.append(encode(message))
        elif not self._writer.is_closing():
            self._writer.write(encode(message))

    async def _read(self, ours: socket.socket) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=ours)
        try:
            self._writer.writelines(self._unsent)
            with suppress(EOFError, OSError):
                while True:
                    reply = await receive(reader)
                    if replies := self._replies.get(reply.id):
                        replies.put_nowait(reply.value)
        finally:
            # A child that is still alive exits when its socket closes.
            self._writer.transport.abort()

    async def _watch(self) -> None:
        await self._process.exits_within(None)
        self._fail_calls(self._process.report())

    async def _ping(self, seconds: float) -> None:
        try:
            while True:
                await asyncio.sleep(PING_INTERVAL)
                async with asyncio.timeout(seconds):
                    await self.call(PING)
        except TimeoutError:
            self._fail_calls(f"was frozen for {seconds:g} s")
        except EngineDown:
            return  # The call that is being watched hears of it too.

    def _fail_calls(self, loss: str) -> None:
        if self._loss is None:
            self._loss = loss
            for replies in self._replies.values():
                replies.put_nowait(_GONE)


def _start_child(environment: Mapping[str, str]) -> tuple[Process, socket.socket]:
    """The child, and this process's end of the socket to it."""
    ours, theirs = socket.socketpair()
    with theirs:
        # Its output is unbuffered, so that a crash loses none of it.
        command = [sys.executable, "-u", "-c", _BOOTSTRAP, str(theirs.fileno())]
        command += map(str, sys.path)
        try:
            variables = {**os.environ, **environment}
            return Process(command, variables, pass_fds=[theirs.fileno()], echo=True), ours
        except OSError:
            ours.close()
            raise
