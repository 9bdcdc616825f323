"""Reports of usage: everyone's for an admin, and its own for any key."""

import asyncio
import csv
import io
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from aiohttp import web

from modelyard.config import Limits
from modelyard.protocols.encoding import EncodedArray
from modelyard.request.validation import suggestion
from modelyard.server.access import Level
from modelyard.server.route import HttpContext, Route, json_response
from modelyard.server.usage import budgets
from modelyard.server.usage.recorder import UsageRecorder
from modelyard.store import Database
from modelyard.store.records import COUNTS, DIMENSIONS, UsageQuery
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON
from modelyard_adapters.threads import Threads

COLUMNS = (*DIMENSIONS, *COUNTS)
MAX_ROWS = 150_000
ROWS_AT_ONCE = 2000
EARLIEST, LATEST = date(2000, 1, 1), date(8999, 12, 31)
FORMULA_STARTS = tuple("=+-@＝＋－＠")

Rows = Sequence[Sequence[Any]]


class UsageRoutes:
    def __init__(self, recorder: UsageRecorder, database: Database) -> None:
        self._recorder = recorder
        self._database = database
        self._threads = Threads("reports", 1)
        # Any key may ask, so reports must leave the database's other threads to keys and usage.
        self._turn = asyncio.Lock()

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/admin/usage", self._everyones, Level.ADMIN, polled=True),
            Route("GET", "/v1/usage", self._own, polled=True),
        ]

    async def _everyones(self, http: HttpContext) -> web.StreamResponse:
        rows = await self._read(_query(http.request.query, EARLIEST))
        return await self._respond(http.request, rows, {})

    async def _own(self, http: HttpContext) -> web.StreamResponse:
        key, month = http.context.key, budgets.today().replace(day=1)
        rows = await self._read(_query(http.request.query, month, key))
        standing = {
            budget.name: {
                "limit": budget.limit,
                "used": budget.used,
                "remaining": budget.remaining,
                "resets": f"{budget.resets:%Y-%m-%dT%H:%M:%SZ}",
            }
            for budget in self._recorder.spending.budgets(key, http.limits or Limits())
        }
        return await self._respond(http.request, rows, {"key": key, **standing})

    async def _read(self, query: UsageQuery) -> Rows:
        async with self._turn:
            await self._recorder.flush()
            rows = await self._database.read(lambda store: store.usage.report(query, MAX_ROWS + 1))
        if len(rows) > MAX_ROWS:
            raise InvalidRequest(
                f"The report has over {MAX_ROWS:,} rows. Ask for fewer days, or group by less."
            )
        return rows

    async def _respond(self, request: web.Request, rows: Rows, more: JSON) -> web.Response:
        accepts_csv = request.headers.get("Accept", "").startswith("text/csv")
        match request.query.get("format") or ("csv" if accepts_csv else "json"):
            case "json":
                return json_response({**more, "data": await self._threads.run(_as_json, rows)})
            case "csv":
                headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
                text = await self._threads.run(_as_csv, rows)
                return web.Response(text=text, content_type="text/csv", headers=headers)
        raise InvalidRequest("format: choose from json, csv", param="format")


def _query(parameters: Mapping[str, str], start: date, key: str | None = None) -> UsageQuery:
    written = parameters.get("group_by", ",".join(DIMENSIONS))
    group_by = frozenset(written.replace(",", " ").split())
    if unknown := min(group_by - set(DIMENSIONS), default=None):
        raise InvalidRequest(f"group_by: {suggestion(unknown, DIMENSIONS)}", param="group_by")
    last = _day(parameters, "to") or LATEST
    first = _day(parameters, "from") or min(start, last.replace(day=1))
    if first > last:
        raise InvalidRequest("from: this is later than `to`", param="from")
    return UsageQuery(group_by, first, last, key)


def _day(parameters: Mapping[str, str], name: str) -> date | None:
    if not (text := parameters.get(name)):
        return None
    try:
        return min(max(date.fromisoformat(text), EARLIEST), LATEST)
    except ValueError:
        raise InvalidRequest(f"{name}: write a day in UTC, as in 2027-01-31", param=name) from None


def _as_json(rows: Rows) -> EncodedArray:
    array = EncodedArray()
    for start in range(0, len(rows), ROWS_AT_ONCE):
        objects = [
            dict(zip(COLUMNS, row, strict=True)) for row in rows[start : start + ROWS_AT_ONCE]
        ]
        array.extend(objects)
    return array


def _as_csv(rows: Rows) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    writer.writerows(
        (_not_a_formula(key), _not_a_formula(model), *rest) for key, model, *rest in rows
    )
    return text.getvalue()


def _not_a_formula(name: str | None) -> str | None:
    """The name as a cell that no spreadsheet runs. A leading apostrophe marks it as text."""
    return f"'{name}" if name and name.lstrip().startswith(FORMULA_STARTS) else name
