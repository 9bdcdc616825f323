"""A request's bytes, as a JSON object of bounded shape. The manual lists the limits."""

import gc
from codecs import BOM_UTF8
from typing import Any

import orjson

from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON

MAX_DEPTH = 128
MAX_OBJECTS = 40_000
MAX_MARKS = {",": 500_000, ":": 200_000, "[": 200_000, "{": 200_000}
HEAVY_BYTES = 256 * 1024
HEAVY_OBJECTS = 1000
_SLICE = 1024 * 1024
_NOT_MARKS = bytes(byte for byte in range(256) if chr(byte) not in MAX_MARKS)


def is_heavy(raw: bytes) -> bool:
    """Whether to parse and decode the body may take more than about ten milliseconds."""
    return len(raw) > HEAVY_BYTES or raw.count(b"{") > HEAVY_OBJECTS


def parse_json(raw: bytes) -> JSON:
    if len(raw) > min(MAX_MARKS.values()):
        _check_size(raw)
    try:
        body: Any = orjson.loads(raw.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise InvalidRequest(f"The body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise InvalidRequest("The body must be a JSON object.")
    _check_shape(body, count_objects=len(raw) > 2 * MAX_OBJECTS)  # Each takes two bytes or more.
    return body


def _check_size(raw: bytes) -> None:
    """Bound the number of values before they are built, by counting punctuation.

    Punctuation within strings counts too, since telling it apart would take as long as parsing.
    """
    counts = dict.fromkeys(MAX_MARKS, 0)
    for start in range(0, len(raw), _SLICE):  # Between slices, other threads can have the GIL.
        marks = raw[start : start + _SLICE].translate(None, _NOT_MARKS)
        for mark, most in MAX_MARKS.items():
            counts[mark] += marks.count(ord(mark))
            if counts[mark] > most:
                raise InvalidRequest(f"The body has too many values: over {most:,} of {mark!r}.")


def _check_shape(body: JSON, *, count_objects: bool) -> None:
    level: list[Any] = [body]
    objects = 0
    for _ in range(MAX_DEPTH):
        # The members of every list and object at once, without a loop in Python.
        level = gc.get_referents(*level)
        if not level:
            return
        if count_objects:
            objects += list(map(type, level)).count(dict)
            if objects > MAX_OBJECTS:
                raise InvalidRequest(f"The body has over {MAX_OBJECTS:,} JSON objects.")
    raise InvalidRequest(f"The body is nested over {MAX_DEPTH} levels deep.")
