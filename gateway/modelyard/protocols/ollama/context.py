"""The `context` of `/api/generate`: a conversation as numbers, which a client sends back as it is.

Ollama's numbers are token ids. Ours spell the messages, and so work on an engine that has no
tokenizer, and on a fallback that has another.
"""

import struct
from collections.abc import Sequence
from typing import Annotated, Literal

import orjson
from pydantic import ConfigDict, Field, RootModel

from modelyard_adapters.errors import InvalidRequest

Turn = tuple[Literal["system", "user", "assistant"], str]

MARK = 0x4D5944
"""The first number. Each of the others is two bytes of JSON."""
MAX_BYTES = 512 * 1024
MAX_TURNS = 2000
"""Past either bound, the earliest turns are dropped, so that a context still fits in a request."""


class _Turns(RootModel[Annotated[list[Turn], Field(max_length=MAX_TURNS, fail_fast=True)]]):
    model_config = ConfigDict(defer_build=True)


def pack(turns: Sequence[Turn]) -> list[int]:
    """The turns as numbers: the system prompt, and as many of the latest others as fit."""
    system = [turn for turn in turns[:1] if turn[0] == "system"]
    room = MAX_BYTES
    kept: list[Turn] = []
    for turn in (*system, *reversed(turns[len(system) :])):
        room -= len(orjson.dumps(turn))
        if room < 0 or len(kept) == MAX_TURNS:
            break
        kept.append(turn)
    data = orjson.dumps([*kept[: len(system)], *reversed(kept[len(system) :])])
    data += b" " * (len(data) % 2)
    return [MARK, *struct.unpack(f"<{len(data) // 2}H", data)]


def unpack(numbers: Sequence[int]) -> list[Turn]:
    if not numbers:
        return []
    try:
        if numbers[0] == MARK:
            data = struct.pack(f"<{len(numbers) - 1}H", *numbers[1:])
            return _Turns.model_validate_json(data).root
    except (struct.error, ValueError):
        pass
    raise InvalidRequest("context: this is not one that this gateway returned", param="context")
