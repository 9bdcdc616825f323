"""The routes under /v1/responses/{id}."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import orjson
from aiohttp import web
from pydantic import Field

from modelyard.protocols.base import Wire, decode
from modelyard.protocols.responses.items import item_list
from modelyard.protocols.responses.references import response_not_found
from modelyard.request.errors import NotFound
from modelyard.server.responses.storage import Storage
from modelyard.server.route import HttpContext, Route, json_response
from modelyard.store.records import Gone, ResponseQuery
from modelyard_adapters.errors import Unsupported

if TYPE_CHECKING:
    from modelyard.store.responses import Responses


class Retrieval(Wire):
    stream: bool = False


class Paging(Wire):
    after: str | None = None
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


class ResponseRoutes:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/v1/responses/{id}", self._show),
            Route("DELETE", "/v1/responses/{id}", self._delete),
            Route("GET", "/v1/responses/{id}/input_items", self._list_input),
        ]

    async def _show(self, http: HttpContext) -> web.StreamResponse:
        if decode(Retrieval, dict(http.request.query)).stream:
            raise Unsupported("stream", "a response is stored whole, and not as events")
        with self._named(http) as query:
            body = await self._storage.read(query.key_id, lambda store: store.body(query))
        return json_response(orjson.Fragment(body))

    async def _delete(self, http: HttpContext) -> web.StreamResponse:
        with self._named(http) as query:
            await self._storage.delete(query)
        return json_response({"id": query.id, "object": "response.deleted", "deleted": True})

    async def _list_input(self, http: HttpContext) -> web.StreamResponse:
        paging = decode(Paging, dict(http.request.query))
        with self._named(http) as query:
            page = await self._storage.read(query.key_id, partial(_input_page, query, paging))
        return json_response(orjson.Fragment(page))

    @contextmanager
    def _named(self, http: HttpContext) -> Iterator[ResponseQuery]:
        response_id = http.request.match_info["id"]
        try:
            yield self._storage.query(http.context.key_id, response_id)
        except Gone:
            raise response_not_found(response_id) from None


def _input_page(query: ResponseQuery, paging: Paging, store: Responses) -> bytes:
    after, newest_first = paging.after or None, paging.order == "desc"
    page = store.input_page(query, after=after, limit=paging.limit, newest_first=newest_first)
    if page is None:
        raise NotFound("after: this response has no input item with this id.", param="after")
    return orjson.dumps(item_list(*page))
