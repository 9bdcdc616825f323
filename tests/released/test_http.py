"""Clients, dashboards and log queries that were written for a release still work."""

import httpx
import pytest

from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving
from tests.released.declarations import error_codes
from tests.released.observations import KEYS, bearer, observe
from tests.released.releases import each, lost, read


@pytest.fixture(scope="module")
async def observed(tmp_path_factory):
    return await observe(tmp_path_factory.mktemp("observed"))


@pytest.mark.long
@each("headers.yaml")
def test_responses_keep_their_headers(path, observed):
    assert lost(read(path), observed["headers"]) == []


@each("fields.yaml")
def test_listings_errors_and_the_log_line_keep_their_fields(path, observed):
    assert lost(read(path), observed["fields"]) == []


@each("metrics.yaml")
def test_metrics_keep_their_types_labels_and_buckets(path, observed):
    assert lost(read(path), observed["metrics"]) == []


@each("errors.yaml")
def test_error_codes_keep_their_statuses(path):
    released, today = read(path), error_codes()
    assert {code: today.get(code) for code in released} == released


async def access_level(http, route):
    """The least that a caller needs. A path without a route asks for a key, and is then a 404."""
    method, path = route.format(id="chat", name="index.html").split()
    for key in (None, "key", "metrics", "admin"):
        status = (await http.request(method, path, headers=bearer(key))).status_code
        if key in (None, "key") and status in (404, 405):
            return "no route"
        if status not in (401, 403):
            return key or "open"
    return "closed"


@each("routes.yaml")
async def test_routes_keep_their_methods_and_access_levels(path):
    released = read(path)
    async with (
        FakeLlama() as engine,
        serving({"chat": on(engine)}, keys=KEYS) as gateway,
        httpx.AsyncClient(base_url=gateway.url) as http,
    ):
        assert {route: await access_level(http, route) for route in released} == released
