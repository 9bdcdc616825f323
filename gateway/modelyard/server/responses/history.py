"""The stored items that a request refers to, bounded as if its client had sent them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from modelyard.protocols.base import MAX_MESSAGES
from modelyard.protocols.body import parse_json
from modelyard.protocols.responses.references import (
    PreviousResponseNotFound,
    References,
    item_not_found,
)
from modelyard.request.errors import BodyTooLarge
from modelyard.server.responses.storage import Storage
from modelyard.store import DatabaseDown
from modelyard.store.records import Gone, ResponseQuery
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON

if TYPE_CHECKING:
    from modelyard.store.responses import Responses

_SHORTEN = "Start a new conversation, perhaps from a summary by /v1/responses/compact."


@dataclass(frozen=True, slots=True)
class History:
    """The stored items that one request refers to."""

    raw: bytes = b'{"items":[]}'
    """The earlier responses' items, and then those that `input` refers to."""
    places: list[int] = field(default_factory=list)
    """Where in `input` the latter belong."""
    affinity: str | None = None

    def expand(self, body: JSON) -> tuple[JSON, list[JSON]]:
        """The body without references, and the items that come before its own."""
        try:
            items = parse_json(self.raw)["items"]
        except InvalidRequest as error:
            message = f"The stored items are too large to be a body. {error.message} {_SHORTEN}"
            raise InvalidRequest(message, param="input") from None
        if self.places:
            body = body | {"input": list(body["input"])}
            for place in reversed(self.places):
                body["input"][place] = items.pop()
        return body, items


async def load(storage: Storage, key_id: str, references: References, room: int) -> History:
    """Fetch the items. `room` is the bytes that the request's own body has left of `max_body`."""
    previous, required = references.previous, list(references.required.values())
    try:
        query = storage.query(key_id, previous) if previous else None
        if storage.is_on:
            return await storage.read(key_id, partial(_read, key_id, query, references, room))
    except DatabaseDown:
        if previous or required:
            raise
    except Gone:
        pass
    if previous:
        raise PreviousResponseNotFound(previous)
    if required:
        raise item_not_found(required[0])
    return History()


def _read(
    key_id: str, query: ResponseQuery | None, references: References, room: int, store: Responses
) -> History:
    items, affinity = store.history(query) if query else ([], "")
    wanted = references.required | references.optional
    if len(items) + len(wanted) > MAX_MESSAGES:
        message = f"input: with its stored items, this has over {MAX_MESSAGES:,}. {_SHORTEN}"
        raise InvalidRequest(message, param="input")
    found = store.nodes.named(key_id, wanted.values())
    for item_id in references.required.values():
        if item_id not in found:
            raise item_not_found(item_id)
    places = [place for place, item_id in wanted.items() if item_id in found]
    items += (found[wanted[place]] for place in places)
    if (excess := sum(item.size for item in items) - room) > 0:
        raise BodyTooLarge(
            f"With its stored items, the body is {excess:,} bytes over the limit. {_SHORTEN}"
        )
    data = store.nodes.data([item.digest for item in items])
    return History(b"".join((b'{"items":[', b",".join(data), b"]}")), places, affinity or None)
