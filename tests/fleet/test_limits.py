"""A key's limits, on one gateway and shared by two through a real Redis."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from redis.asyncio import Redis

from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving, until
from tests.parts.programs import free_port, listening, redis_server

KEYS = [
    {"name": "requests", "key": "requests", "limits": {"requests_per_minute": 3}},
    {"name": "tokens", "key": "tokens", "limits": {"tokens_per_minute": 40}},
    {"name": "concurrent", "key": "concurrent", "limits": {"concurrent": 1}},
]


@pytest.fixture
async def engine():
    async with FakeLlama() as fake:
        yield fake


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.real)])
async def gateways(request, engine):
    """Two gateways that share a Redis, or one without that stands for both."""
    async with AsyncExitStack() as stack:

        def start(**server):
            return stack.enter_async_context(serving({"chat": on(engine)}, keys=KEYS, **server))

        if request.param == "memory":
            yield [await start()] * 2
        else:
            stack.enter_context(redis_server(port := free_port()))
            await until(lambda: listening(port))
            yield [await start(redis=f"redis://127.0.0.1:{port}") for _ in range(2)]


async def test_requests_a_minute(gateways):
    responses = [await gateway.chat(key="requests", stream=True) for gateway in gateways * 2]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert [r.headers["x-ratelimit-remaining-requests"] for r in responses] == list("2100")
    refused = responses[-1]
    assert refused.json()["error"]["code"] == "rate_limit_exceeded"
    assert refused.headers["x-ratelimit-limit-requests"] == "3"
    assert refused.headers["x-ratelimit-reset-requests"] == refused.headers["Retry-After"] + "s"
    assert 1 <= int(refused.headers["Retry-After"]) <= 60
    assert f"requests_per_minute: 3. Try again in {refused.headers['Retry-After']} " in refused.text
    assert await gateways[1].metric("refusals_total", key="requests") == 1
    assert (await gateways[1].chat(key="tokens")).status_code == 200


async def test_tokens_a_minute(gateways):
    responses = [await gateway.chat(key="tokens") for gateway in (*gateways, gateways[0])]
    assert [response.status_code for response in responses] == [200, 200, 429]
    spent = responses[0].json()["usage"]["total_tokens"]
    assert [int(r.headers["x-ratelimit-remaining-tokens"]) for r in responses] == [
        40,
        40 - spent,
        0,
    ]


async def test_concurrent_requests_and_a_place_freed_by_a_client_that_leaves(gateways, engine):
    engine.fail("hang", after=1)
    running = asyncio.create_task(gateways[0].chat(key="concurrent"))
    await until(lambda: engine.active)
    refused = await gateways[1].chat(key="concurrent")
    assert (refused.status_code, "concurrent: 1. Try again when" in refused.text) == (429, True)
    running.cancel()
    await until(lambda: any(line.get("outcome") == "cancelled" for line in gateways[0].logs))
    for gateway in gateways * 2:
        assert (await gateway.chat(key="concurrent", stream=True)).status_code == 200


async def test_a_window_ends(engine, monkeypatch):
    monkeypatch.setattr("modelyard.server.counters.WINDOW", 1)
    async with serving({"chat": on(engine)}, keys=KEYS) as gateway:
        responses = await asyncio.gather(*(gateway.chat() for _ in range(8)))
        await asyncio.sleep(max(int(r.headers.get("Retry-After", 0)) for r in responses) + 0.1)
        assert 429 in {response.status_code for response in responses}
        assert (await gateway.chat()).status_code == 200


@pytest.mark.real
async def test_limits_go_on_locally_while_redis_is_away(engine):
    port = free_port()
    url = f"redis://127.0.0.1:{port}"

    def told(text):
        return sum(line["event"].startswith(text) for line in gateway.logs)

    with redis_server(port) as redis:
        await until(lambda: listening(port))
        async with serving({"chat": on(engine)}, keys=KEYS, redis=url) as gateway:
            assert (await gateway.chat()).status_code == 200
            redis.kill()
            assert [(await gateway.chat()).status_code for _ in range(3)] == [200, 200, 429]
            assert (told("redis down"), await gateway.metric("redis_up")) == (1, 0)
            with redis_server(port):
                await until(lambda: told("redis up"))
                assert await gateway.metric("redis_up") == 1


@pytest.mark.real
@pytest.mark.parametrize("begins", ["before", "meanwhile"])
async def test_a_running_request_still_counts_after_redis_restarts(engine, monkeypatch, begins):
    monkeypatch.setattr("modelyard.server.limits.REDIS_INTERVAL", 0.05)
    port = free_port()
    options = {"keys": KEYS, "redis": f"redis://127.0.0.1:{port}"}

    async def leases(count):
        async with asyncio.timeout(20), Redis(port=port, host="127.0.0.1") as redis:
            while await redis.zcard("modelyard:running:concurrent") != count:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    with redis_server(port) as first:
        await until(lambda: listening(port))
        async with serving({"chat": on(engine)}, **options) as gateway:
            if begins == "meanwhile":
                first.kill()
            engine.fail("hang")
            running = asyncio.create_task(gateway.chat(key="concurrent"))
            await until(lambda: engine.active)
            first.kill()
            first.wait()
            with redis_server(port):
                await until(lambda: listening(port))
                assert (await gateway.chat(key="concurrent")).status_code == 429
                await leases(1)
                async with serving({"chat": on(engine)}, **options) as other:
                    assert (await other.chat(key="concurrent")).status_code == 429
                    running.cancel()
                    await leases(0)
                    assert (await other.chat(key="concurrent")).status_code == 200


@pytest.mark.real
async def test_a_gateway_holds_a_key_to_its_limit_before_redis_has_been_told(engine, monkeypatch):
    monkeypatch.setattr("modelyard.server.limits.REDIS_INTERVAL", 600)
    with redis_server(port := free_port()):
        await until(lambda: listening(port))
        url = f"redis://127.0.0.1:{port}"
        async with serving({"chat": on(engine)}, keys=KEYS, redis=url) as gateway:
            engine.fail("hang")
            running = asyncio.create_task(gateway.chat(key="concurrent"))
            await until(lambda: engine.active)
            async with Redis.from_url(url) as redis:
                await redis.flushall()
            assert (await gateway.chat(key="concurrent")).status_code == 429
            running.cancel()
