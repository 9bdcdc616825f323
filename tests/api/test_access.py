import asyncio
import gzip
import hashlib
import re
from contextlib import closing

import httpx
import pytest
from aiohttp.compression_utils import ZLibDecompressor

from modelyard.request.errors import ConfigError
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, on, serving, until
from tests.soak.clients import connect, transports

OPEN = {"/health", "/ready", "/", "/console/x"}
KEYS = [
    {"name": "ops", "key": "admin-secret", "admin": True},
    {"name": "hashed", "sha256": hashlib.sha256(b"hashed-secret").hexdigest().upper()},
    {"name": "narrow", "key": "narrow-secret", "models": ["public"]},
    {"name": "scraper", "key": "scraper-secret", "metrics": True, "models": []},
]
ORIGIN = "https://chat.example.com"


@pytest.fixture(scope="module")
async def engine():
    async with FakeLlama() as fake:
        yield fake


@pytest.fixture
async def gateway(engine):
    models = {
        "public": on(engine, fallbacks=["private"]),
        "private": on(engine, aliases=["hidden"]),
    }
    async with serving(models, keys=KEYS, origins=["https://Chat.example.com:443/"]) as running:
        yield running


async def statuses(gateway, key):
    """What every route of the real router answers to an empty request."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    found = {}
    async with httpx.AsyncClient(base_url=gateway.url, headers=headers) as client:
        for route in gateway.daemon.app.web.router.routes():
            path = re.sub(r"\{.*?\}", "x", route.resource.canonical)
            found[path] = (await client.request(route.method.replace("*", "PUT"), path)).status_code
    return found


@pytest.mark.parametrize("key", [None, "wrong", "admin-secre", KEYS[1]["sha256"]])
async def test_every_route_but_the_listed_ones_needs_a_key(gateway, key):
    found = await statuses(gateway, key)
    assert {path for path, status in found.items() if status != 401} == OPEN


@pytest.mark.parametrize(
    ("key", "extra"), [("hashed-secret", {"/metrics"}), ("scraper-secret", set())]
)
async def test_admin_routes_and_metrics_need_their_grants(gateway, key, extra):
    found = await statuses(gateway, key)
    admin = {path for path in found if path.startswith("/admin/")}
    assert {path for path, status in found.items() if status == 403} == admin | extra


@pytest.mark.parametrize(
    "headers", [{"Authorization": "bearer  hashed-secret"}, {"x-api-key": "hashed-secret"}]
)
async def test_a_key_is_taken_from_either_header(gateway, headers):
    async with httpx.AsyncClient(headers=headers) as client:
        assert (await client.get(f"{gateway.url}/v1/models")).status_code == 200


@pytest.mark.parametrize("name", ["private", "hidden"])
@pytest.mark.parametrize(
    "path",
    [
        *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/responses/compact"),
        *("/v1/messages", "/v1/embeddings", "/tokenize"),
    ],
)
async def test_a_key_reaches_no_other_model_by_any_name_or_protocol(gateway, path, name):
    body = {"model": name, "messages": HELLO, "input": "a", "max_tokens": 1}
    body |= {"prompt": "a"} if path == "/v1/completions" else {}
    headers = {"Authorization": "Bearer narrow-secret"}
    assert (await gateway.http.post(path, json=body, headers=headers)).status_code == 404
    assert (await gateway.http.get(f"/v1/models/{name}", headers=headers)).status_code == 404


async def test_a_key_sees_and_falls_back_to_only_its_own_models(gateway, engine):
    listed = await gateway.http.get("/v1/models", headers={"Authorization": "Bearer narrow-secret"})
    assert [card["id"] for card in listed.json()["data"]] == ["public"]
    engine.fail("503")
    assert (await gateway.chat(model="public", key="narrow-secret")).status_code == 503


async def test_a_preflight_from_a_listed_origin_needs_no_key(gateway):
    asked = "authorization,x-stainless-os"
    headers = {"Origin": ORIGIN, "Access-Control-Request-Headers": asked}
    async with httpx.AsyncClient() as client:
        response = await client.options(f"{gateway.url}/v1/chat/completions", headers=headers)
    assert response.status_code == 204
    assert response.headers["Access-Control-Allow-Origin"] == ORIGIN
    assert response.headers["Access-Control-Allow-Headers"] == asked


async def test_streams_and_errors_are_readable_from_a_listed_origin(gateway):
    for options in ({"model": "public", "stream": True}, {"key": "wrong"}):
        response = await gateway.chat(headers={"Origin": ORIGIN}, **options)
        assert response.headers["Access-Control-Allow-Origin"] == ORIGIN


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://rebound.example", "Host": "rebound.example"}, 403),
        ({"Origin": "http://localhost:8000", "Host": "localhost:8000"}, 200),
    ],
)
async def test_a_keyless_gateway_serves_no_browser_page_but_its_own(engine, headers, status):
    async with serving({"chat": on(engine)}) as gateway:
        assert (await gateway.chat(headers=headers)).status_code == status


async def test_listening_beyond_loopback_without_keys_is_refused(engine):
    with pytest.raises(ConfigError, match="allow_keyless"):
        async with serving({"chat": on(engine)}, host="0.0.0.0"):
            pass


@pytest.mark.parametrize("server", [{}, {"allow_keyless": True}])
@pytest.mark.parametrize("keys", ["keys:\n", "keys: []\n", ""])
async def test_a_reload_never_turns_keys_off(engine, keys, server):
    models = {"chat": on(engine)}
    async with serving(models, keys=KEYS[:1], **server) as gateway:
        gateway.rewrite(models, **server)
        gateway.path.write_text(gateway.path.read_text().replace("keys: []\n", keys))
        response = await gateway.http.post("/admin/reload")
        assert (response.status_code, "takes a restart" in response.text) == (400, True)
        assert (await gateway.chat(key="wrong")).status_code == 401

        gateway.rewrite(models, keys=[{"name": "next", "key": "next-secret"}], **server)
        assert (await gateway.http.post("/admin/reload")).status_code == 200
        assert (await gateway.chat()).status_code == 401


@pytest.mark.parametrize(
    ("request_line", "key", "status"),
    [
        ("POST /v1/chat/completions", "wrong", 401),
        ("POST /admin/reload", "narrow-secret", 403),
        ("POST /v1/absent", "admin-secret", 404),
        ("POST /v1/chat/completions", "admin-secret", 413),
        ("GET /health", "wrong", 200),
    ],
)
async def test_a_body_that_is_not_wanted_is_not_inflated(
    engine, monkeypatch, request_line, key, status
):
    inflated, inflate = [], ZLibDecompressor.decompress_sync

    def counting(*arguments, **options):
        inflated.append(len(data := inflate(*arguments, **options)))
        return data

    monkeypatch.setattr(ZLibDecompressor, "decompress_sync", counting)
    body = gzip.compress(bytes(32 << 20), 1)
    head = f"{request_line} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {key}\r\n"
    head += f"Content-Encoding: gzip\r\nContent-Length: {len(body)}\r\n\r\n"
    async with serving({"public": on(engine)}, keys=KEYS, max_body="1MiB") as gateway:
        reader, writer = await asyncio.open_connection(sock=connect(gateway))
        with closing(writer):
            writer.write(head.encode() + body)
            heard = await asyncio.wait_for(reader.read(), 30)
        await until(lambda: not transports(gateway))
    assert (int(heard[9:12]), b"Connection: close" in heard) == (status, True)
    assert 0 < sum(inflated) < 4 << 20


async def test_a_client_that_is_still_sending_hears_why_it_is_refused(gateway):
    assert (await gateway.chat(key="wrong", padding="x" * 20_000_000)).status_code == 401


@pytest.mark.parametrize(("path", "status"), [("/health", 200), ("/ready", 200), ("/metrics", 401)])
async def test_head_is_get_without_the_body(gateway, path, status):
    async with httpx.AsyncClient(base_url=gateway.url) as client:
        head, get = await client.head(path), await client.get(path)
    assert (head.status_code, get.status_code, head.content) == (status, status, b"")
    assert head.headers["Content-Length"] == get.headers["Content-Length"]
