"""A client's JSON schema or regex: checked, simplified for engines, and used for validation.

`reading` checks a schema, and restates it in one draft. `decoding` then writes the simpler schema
that engines enforce, with the help of `merging`, `objects`, `strings` and `exclusions`.
`validation` holds the reply to the original. `regexes` does all three for a regex.
"""

import asyncio
from dataclasses import dataclass

import orjson
from cachetools import LRUCache

from modelyard.schemas.decoding import for_decoding
from modelyard.schemas.reading import Document, SchemaError, read_schema
from modelyard.schemas.regexes import Regex, read_regex
from modelyard.schemas.validation import find_problem
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.regexes import Irregular
from modelyard_adapters.tasks import JSON
from modelyard_adapters.threads import Threads

__all__ = ["Regex", "Schema", "Schemas"]

MAX_BYTES = 256 * 1024
CACHE_BYTES = 1024 * 1024
"""The size of the cached schemas as JSON. Compiled, they take some tens of times as much."""


@dataclass(frozen=True, slots=True)
class Schema:
    decoding: JSON
    """What engines enforce. It is shared between requests: don't change it."""
    document: Document
    """The client's schema in full, against which a reply is validated."""
    weight: int
    """Its size in the cache."""

    async def problem(self, text: str) -> str | None:
        """Why this JSON text does not match the client's schema, or None if it does."""
        return await asyncio.to_thread(find_problem, self.document, text)


class Schemas:
    """Compiles schemas and regexes, and keeps those used most recently."""

    def __init__(self) -> None:
        self._cache = LRUCache[bytes | str, Schema | Regex](CACHE_BYTES, lambda kept: kept.weight)
        self._threads = Threads("schemas", 2)

    async def compile(self, schema: JSON, param: str) -> Schema:
        """`param` is the schema's place in the request, for errors."""
        try:
            source = _serialize(schema)
            compiled = self._cache.get(source)
            if not isinstance(compiled, Schema):
                compiled = await self._threads.run(_compile, source)
                self._keep(source, compiled)
        except SchemaError as error:
            message = f"{param} is not a usable schema: at {error.place}, {error.reason}."
            raise InvalidRequest(message, param=param) from None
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
        if compiled.weight <= CACHE_BYTES:
            self._cache[source] = compiled


def _serialize(schema: JSON) -> bytes:
    try:
        source = orjson.dumps(schema)
    except orjson.JSONEncodeError as error:
        raise SchemaError("#", f"it is too deep, or not plain JSON ({error})") from None
    if len(source) > MAX_BYTES:
        raise SchemaError("#", f"it is larger than {MAX_BYTES} bytes")
    return source


def _compile(source: bytes) -> Schema:
    document = read_schema(orjson.loads(source))
    decoding = for_decoding(document)
    weight = len(source) + len(orjson.dumps(decoding)) + document.pattern_weight
    return Schema(decoding, document, weight)
