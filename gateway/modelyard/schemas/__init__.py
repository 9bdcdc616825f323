"""A client's JSON schema or regex: checked, rewritten for engines, and used for validation."""

import asyncio
import hashlib
from dataclasses import dataclass

import orjson

from modelyard.schemas.decoding import for_decoding
from modelyard.schemas.reading import SchemaError, read_schema
from modelyard.schemas.regexes import Regex, read_regex
from modelyard.schemas.validation import Validator
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.regexes import Irregular
from modelyard_adapters.tasks import JSON
from modelyard_adapters.threads import Threads

__all__ = ["Regex", "Schema", "Schemas"]

MAX_BYTES = 256 * 1024
CACHE_BYTES = 1024 * 1024
"""Of schemas as JSON. Compiled, they take some tens of times as much."""


@dataclass(frozen=True, slots=True)
class Schema:
    decoding: JSON
    """What engines enforce. It is shared between requests: don't change it."""
    validator: Validator
    weight: int

    async def problem(self, text: str) -> str | None:
        """Why this JSON text does not match the client's schema, or None if it does."""
        return await asyncio.to_thread(self.validator.problem, text)


class Schemas:
    """Compiles schemas and regexes, and keeps those used most recently."""

    def __init__(self) -> None:
        self._cache: dict[bytes | str, Schema | Regex] = {}
        self._weight = 0
        self._threads = Threads("schemas", 2)

    async def compile(self, schema: JSON, param: str) -> Schema:
        """`param` is the schema's place in the request, for errors."""
        try:
            source = _serialize(schema)
            compiled = self._cache.get(source)
            if not isinstance(compiled, Schema):
                compiled = await self._threads.run(_compile, source)
        except SchemaError as error:
            message = f"{param} is not a usable schema: at {error.place}, {error.reason}."
            raise InvalidRequest(message, param=param) from None
        self._keep(source, compiled)
        return compiled

    async def compile_regex(self, pattern: str, param: str) -> Regex:
        compiled = self._cache.get(pattern)
        if not isinstance(compiled, Regex):
            try:
                compiled = await self._threads.run(read_regex, pattern)
            except Irregular as error:
                raise InvalidRequest(f"{param} is not usable: {error}.", param=param) from None
        self._keep(pattern, compiled)
        return compiled

    def _keep(self, source: bytes | str, compiled: Schema | Regex) -> None:
        if not self._cache.pop(source, None):
            self._weight += compiled.weight
        self._cache[source] = compiled
        while self._weight > CACHE_BYTES:
            self._weight -= self._cache.pop(next(iter(self._cache))).weight


def _serialize(schema: JSON) -> bytes:
    try:
        source = orjson.dumps(schema)
    except orjson.JSONEncodeError as error:
        raise SchemaError("#", f"it is too deep, or not plain JSON ({error})") from None
    if len(source) > MAX_BYTES:
        raise SchemaError("#", f"it is larger than {MAX_BYTES} bytes")
    return source


def _compile(source: bytes) -> Schema:
    # The prefix lets a caller merge the definitions of several schemas.
    document = read_schema(orjson.loads(source), f"d{hashlib.sha256(source).hexdigest()[:8]}x")
    decoding = for_decoding(document)
    weight = len(source) + len(orjson.dumps(decoding)) + document.pattern_weight
    return Schema(decoding, Validator(document), weight)
