"""A frozen replica's requests move long before `silence`, and a busy one's stay."""

import asyncio
import os
from pathlib import Path

import pytest

from tests.fleet.replicas import ejections, reach, replicas
from tests.isolation.processes import descendants, gone
from tests.parts import models
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import chunks, on, serving, streamed_text, until
from tests.parts.programs import program

DIGITS = [f"{number} " for number in range(40)]


class Crowded(FakeLlama):
    """While it is at work, it has no thread left to answer a probe."""

    async def _handle(self, request):
        if request.path == "/props":
            await until(lambda: not self.active)
        return await super()._handle(request)


@pytest.fixture(autouse=True)
def impatient(quick, monkeypatch):
    monkeypatch.setattr("modelyard_adapters.llama_cpp.adapter.PROBE_SECONDS", 1)
    monkeypatch.setattr("modelyard.routing.liveness.FROZEN_SECONDS", 0.5)
    monkeypatch.setattr("modelyard.routing.liveness.LOST_SECONDS", 0.5)


async def under_way(gateway, **options):
    # On a loaded machine, the first load can miss its shortened deadline.
    await until(lambda: all(each.local or each.state == "ready" for each in replicas(gateway)))
    request = asyncio.create_task(gateway.chat(**options))
    running = gateway.state.requests.running.values()
    await until(lambda: request.done() or any(each.usage.completion_tokens for each in running))
    assert not request.done(), request.result().text
    return request


async def test_a_frozen_replicas_stream_moves():
    async with FakeLlama(DIGITS, delay=0.02) as a, FakeLlama(DIGITS, delay=0.02) as b:
        async with serving({"chat": on(a, b, silence=600)}) as gateway:
            request = await under_way(gateway, stream=True)
            (a if a.active else b).awake.clear()
            assert streamed_text(await asyncio.wait_for(request, 30)) == "".join(DIGITS)
        assert (len(a.requests), len(b.requests)) == (1, 1)


async def test_a_frozen_replicas_whole_reply_goes_to_a_fallback():
    async with FakeLlama(DIGITS, delay=0.02) as a, FakeLlama() as b:
        config = {"chat": on(a, fallbacks=["spare"], silence=600), "spare": on(b)}
        async with serving(config) as gateway:
            request = await under_way(gateway, model="chat")
            a.awake.clear()
            assert (await asyncio.wait_for(request, 30)).json()["model"] == "spare"


async def test_a_stream_with_nowhere_to_go_waits_for_its_replica_to_come_round():
    async with FakeLlama(DIGITS, delay=0.02) as a, FakeLlama() as b:
        async with serving({"chat": on(a, fallbacks=["spare"]), "spare": on(b)}) as gateway:
            request = await under_way(gateway, model="chat", stream=True)
            a.awake.clear()
            await reach(gateway, "down")
            a.awake.set()
            assert streamed_text(await request) == "".join(DIGITS)
        assert len(a.requests + b.requests) == 1


async def test_a_replica_that_writes_but_is_slow_to_answer_a_probe_stays_in_use():
    async with Crowded(DIGITS, delay=0.08) as a, Crowded(DIGITS, delay=0.08) as b:
        async with serving({"chat": on(a, b)}) as gateway:
            assert streamed_text(await gateway.chat(stream=True)) == "".join(DIGITS)
            assert not ejections(gateway)
        assert len(a.requests + b.requests) == 1


@pytest.mark.real
async def test_a_frozen_managed_server_is_replaced_under_its_stream(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("llama-server")).parent), prepend=os.pathsep)
    model = {"adapter": "llama.cpp", "model": str(models.gguf()), "args": "-t 1 -c 512"}
    options = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    async with serving({"chat": model}) as gateway:
        request = await under_way(gateway, max_tokens=30, **options)
        (server,) = [child for child in descendants() if "--metrics" in child.cmdline()]
        server.suspend()
        *_, last, done = chunks(await asyncio.wait_for(request, 120))
        assert (last["usage"]["completion_tokens"], done) == (30, "[DONE]")
        assert await gone([server])
        assert replicas(gateway)[0].epoch == 2
