"""The child process: it serves the parent's calls on the real adapter, each in its own task."""

import asyncio
import os
import socket
import traceback
from contextlib import suppress

from modelyard_adapters.contract import End, Job, PromptAdapter
from modelyard_adapters.errors import EngineDown, EngineError, ModelyardError
from modelyard_adapters.isolation.messages import PING, Call, Reply, encode, receive


def main(descriptor: int) -> None:
    """Serve the socket that the parent passed, until it closes."""
    os.set_inheritable(descriptor, False)
    status = 0
    try:
        asyncio.new_event_loop().run_until_complete(_serve(socket.socket(fileno=descriptor)))
    except BaseException:
        traceback.print_exc()
        status = 1
    # A normal exit would wait for the threads of a download or a load.
    os._exit(status)


async def _serve(parent: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=parent)
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        server = Server(await receive(reader), writer)
        while True:
            message = await receive(reader)
            if isinstance(message, Call):
                server.start(message)
            else:
                server.cancel(message.id)


class Server:
    def __init__(self, adapter: PromptAdapter, writer: asyncio.StreamWriter) -> None:
        self._adapter = adapter
        self._writer = writer
        self._tasks: dict[int, asyncio.Task[None]] = {}

    def start(self, call: Call) -> None:
        self._tasks[call.id] = task = asyncio.create_task(self._answer(call))
        task.add_done_callback(lambda _: self._tasks.pop(call.id))

    def cancel(self, call_id: int) -> None:
        if task := self._tasks.get(call_id):
            task.cancel()

    async def _answer(self, call: Call) -> None:
        try:
            if call.method == PING:
                self._reply(call.id, None)
            elif call.method == "generate":
                await self._stream(call.id, *call.arguments)
            else:
                self._reply(call.id, await getattr(self._adapter, call.method)(*call.arguments))
        except ModelyardError as error:
            self._reply(call.id, error)
        except Exception as bug:
            traceback.print_exc()
            self._reply(call.id, EngineError("The engine failed.", detail=repr(bug)))

    async def _stream(self, call_id: int, job: Job) -> None:
        async with self._adapter.generate(job) as outputs:
            self._reply(call_id, None)
            async for output in outputs:
                self._reply(call_id, output)
                if isinstance(output, End):
                    return
        raise EngineDown("The model broke off.", detail="its stream stopped without an end")

    def _reply(self, call_id: int, value: object) -> None:
        self._writer.write(encode(Reply(call_id, value)))
