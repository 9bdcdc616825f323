"""A key's limits hold nothing for a request that was refused, or is over."""

import asyncio

import pytest

from modelyard.server.counters import RedisCounters
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving, until
from tests.parts.programs import free_port, listening, redis_server

KEYS = [{"name": "one", "key": "one", "limits": {"concurrent": 1, "requests_per_minute": 2}}]


async def test_a_request_refused_for_concurrency_is_not_charged_to_the_minute():
    async with FakeLlama() as engine, serving({"chat": on(engine)}, keys=KEYS) as gateway:
        engine.fail("hang")
        running = asyncio.create_task(gateway.chat())
        await until(lambda: engine.active)
        assert [(await gateway.chat()).status_code for _ in range(3)] == [429] * 3
        running.cancel()
        await until(lambda: any(line.get("outcome") == "cancelled" for line in gateway.logs))
        assert (await gateway.chat()).status_code == 200


@pytest.mark.real
async def test_a_place_that_redis_could_not_be_told_of_is_freed_when_it_is_back(monkeypatch):
    async def unreachable(*_):
        raise ConnectionError

    with redis_server(port := free_port()):
        await until(lambda: listening(port))
        async with (
            FakeLlama() as engine,
            serving({"chat": on(engine)}, keys=KEYS, redis=f"redis://127.0.0.1:{port}") as gateway,
        ):
            with monkeypatch.context() as blip:
                blip.setattr(RedisCounters, "leave", unreachable)
                assert (await gateway.chat()).status_code == 200
            await until(lambda: any(line["event"].startswith("redis up") for line in gateway.logs))
            assert (await gateway.chat()).status_code == 200
