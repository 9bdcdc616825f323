"""What crosses the socket: pickles, each after its length.

The parent sends the unloaded adapter, and then any `Call` or `Cancel`. The child sends one `Reply`
to a call. To `generate` it sends None once the stream is open, and then each of its outputs.
"""

import asyncio
import pickle
import struct
from typing import Any, NamedTuple

PING = "ping"
"""A method that the child answers itself, to show that it has not frozen."""
_LENGTH = struct.Struct("!Q")


class Call(NamedTuple):
    id: int
    method: str
    arguments: tuple[Any, ...]


class Cancel(NamedTuple):
    id: int


class Reply(NamedTuple):
    id: int
    value: Any
    """A `ModelyardError` is a call's last reply, and is raised in the parent."""


def encode(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


async def receive(reader: asyncio.StreamReader) -> Any:
    """The next message. Raises `EOFError` or `OSError` once the other side is gone."""
    (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
    return pickle.loads(await reader.readexactly(length))
