"""A child process that reads one of a client's files, where it can be killed."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from modelyard_adapters.process import Process


@asynccontextmanager
async def reading_child(
    module: str, file: bytes, *limits: int
) -> AsyncIterator[asyncio.StreamReader]:
    """Run a module for the block, send it the file, and give what it answers.

    Its arguments are the descriptor of its socket, and then the limits.
    """
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            command = [sys.executable, "-P", "-m", module, *map(str, (theirs.fileno(), *limits))]
            # The child imports from this process's path, so both run the same code.
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            child = Process(command, environment, pass_fds=[theirs.fileno()])
        try:
            reader, writer = await asyncio.open_connection(sock=ours)
            try:
                writer.write(file)
                writer.write_eof()
                yield reader
            finally:
                writer.transport.abort()  # To close it would wait for the child to read.
        finally:
            await child.stop()
