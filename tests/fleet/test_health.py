"""An engine that hangs, dies or fails every request is found out, and a sound one is left alone."""

import asyncio
import threading
from contextlib import asynccontextmanager
from itertools import count

import pytest
from aiohttp import web

from modelyard_adapters.contract import End, ModelInfo, Piece, Start
from modelyard_adapters.errors import EngineDown, EngineLost
from tests.fleet.replicas import replicas
from tests.parts import tiny
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import chunks, on, serving, streamed_text, until
from tests.parts.plugin import Parrot, parrots

pytestmark = pytest.mark.usefixtures("quick")


@pytest.mark.long
@pytest.mark.parametrize("fault", ["500", "503", "drop", "hang"])
async def test_an_engine_that_fails_every_request_is_ejected_until_it_answers_one(fault):
    async with (
        FakeLlama() as broken,
        FakeLlama() as sound,
        serving({"chat": on(broken, sound, silence=1)}) as gateway,
    ):
        broken.fail(fault, times=10_000)
        conversations = count()
        while len(broken.requests) < 3:
            await until(lambda: replicas(gateway)[0].state == "ready")
            await gateway.chat(prompt_cache_key=str(next(conversations)))
        await until(lambda: replicas(gateway)[0].state == "down")
        for conversation in range(10):
            assert (await gateway.chat(prompt_cache_key=str(conversation))).status_code == 200
        broken._faults.clear()
        await until(lambda: replicas(gateway)[0].state == "ready")


async def test_a_request_that_fails_again_and_again_ejects_nobody():
    async with FakeLlama() as engine, serving({"chat": on(engine)}) as gateway:
        engine.fail("500", times=3)
        assert [(await gateway.chat()).status_code for _ in range(3)] == [502] * 3
        await until(lambda: len(engine.requests) == 4 and not engine.active)
        assert (await gateway.chat()).status_code == 200
        assert engine.requests[3]["n_predict"] == 1
        assert "replica down" not in [line["event"] for line in gateway.logs]


async def test_failures_between_successes_cost_no_trial():
    async with FakeLlama() as engine, serving({"chat": on(engine)}) as gateway:
        for _ in range(4):
            engine.fail("500", times=2)
            assert [(await gateway.chat()).status_code for _ in range(3)] == [502, 502, 200]
        assert len(engine.requests) == 12


@pytest.mark.parametrize("served", ["/v1/chat/completions", "/v1/embeddings"])
async def test_requests_of_the_wrong_kind_eject_nobody(aiohttp_server, served):
    paths = []

    async def handle(request):
        paths.append(request.path)
        if request.path != served:
            return web.Response(status=404)
        if served == "/v1/embeddings":
            return web.json_response({"data": [{"embedding": [1]}]})
        return web.Response(text='data: {"choices": [{"finish_reason": "stop"}]}\n\n')

    app = web.Application()
    app.router.add_post("/{path:.*}", handle)
    url = str((await aiohttp_server(app)).make_url("/v1"))
    async with serving({"chat": {"adapter": "openai", "url": url, "model": "m"}}) as gateway:
        for _ in range(3):
            response = await gateway.http.post("/v1/completions", json={"prompt": "a"})
            assert response.status_code == 502
        await until(lambda: served in paths)
        body = {"input": "a", "messages": [{"role": "user", "content": "a"}]}
        assert (await gateway.http.post(served, json=body)).status_code == 200
        assert "replica down" not in [line["event"] for line in gateway.logs]


class Counter:
    """A local engine that counts to six. Its first load hangs after three."""

    def __init__(self, monkeypatch, optional_fields):
        self.loads, self.jobs, self.closed = 0, [], None
        self.info = ModelInfo(8, templates={"default": "-"}, optional_fields=optional_fields)
        for method in ("load", "close", "generate"):
            monkeypatch.setattr(Parrot, method, staticmethod(getattr(self, method)))

    async def load(self):
        self.loads += 1
        self.closed = asyncio.Event()
        await asyncio.sleep(0.3)  # longer than queue_timeout
        return self.info

    async def close(self):
        if self.closed:
            self.closed.set()

    @asynccontextmanager
    async def generate(self, job):
        self.jobs.append(job)
        yield self._count(job, self.loads, self.closed)

    async def _count(self, job, load, closed):
        yield Start(1)
        written = len(job.resume) + len(job.prompt.segments[1] if job.prompt.segments[1:] else "")
        for number in range(written, 6):
            if load == 1 and number == 3:
                await closed.wait()
                raise EngineLost("It was closed.")
            yield Piece(str(number), ids=(number,))
        yield End("stop")


@pytest.mark.parametrize("takes_ids", [True, False])
async def test_a_silent_local_engine_is_replaced_once_under_all_its_streams(
    parrot, monkeypatch, takes_ids
):
    engine = Counter(monkeypatch, frozenset({"resume"} if takes_ids else ()))
    async with serving(parrots("a", silence=1, queue_timeout=0.1)) as gateway:
        responses = await asyncio.gather(*(gateway.chat(stream=True, max_tokens=9) for _ in "ab"))
    assert [streamed_text(response) for response in responses] == ["012345"] * 2
    assert engine.loads == 2
    last = engine.jobs[-1]
    expected = (("-",), (0, 1, 2), 9) if takes_ids else (("-", "012"), (), 6)
    assert (last.prompt.segments, last.resume, last.sampling.max_tokens) == expected


async def test_a_slow_clients_old_failure_is_not_blamed_on_the_new_engine(parrot, monkeypatch):
    engine = Counter(monkeypatch, frozenset({"resume"}))
    reading = asyncio.Event()

    async def send(*_):
        await reading.wait()

    async with serving(parrots("a", silence=0.2)) as gateway:
        with monkeypatch.context() as patch:
            patch.setattr("modelyard.server.streaming.events.ExchangeStream.send", send)
            slow = asyncio.create_task(gateway.chat(stream=True))
            await until(lambda: engine.jobs)
        assert streamed_text(await gateway.chat(stream=True)) == "012345"
        reading.set()
        assert chunks(await slow)[-1] == "[DONE]"
        assert (replicas(gateway)[0].state, engine.loads) == ("ready", 2)


async def test_a_local_engine_that_only_misses_a_probe_keeps_its_streams(parrot, monkeypatch):
    misses = []

    async def miss(_):
        misses.append(1)
        raise EngineDown("No answer in time.")

    async with serving(parrots("a")) as gateway:
        parrot.held.add("a")
        running = asyncio.create_task(gateway.chat())
        await until(lambda: replicas(gateway)[0].busy)
        with monkeypatch.context() as patch:
            patch.setattr(Parrot, "probe", miss)
            await until(lambda: len(misses) > 3)
            assert (await gateway.chat()).status_code == 503
        await until(lambda: replicas(gateway)[0].state == "ready")
        parrot.held.clear()
        assert ((await running).status_code, parrot.journal) == (200, ["+a"])


@pytest.mark.real
async def test_a_step_that_hangs_in_process_leaves_the_replica_down_until_it_returns():
    config = {"adapter": "transformers", "model": str(tiny.folder()), "device": "cpu"}
    returned = threading.Event()
    async with serving({"chat": config | {"silence": 2}}) as gateway:
        await gateway.http.post("/admin/models/chat/load")
        (replica,) = replicas(gateway)
        replica.adapter.engine.scheduler.runner.run = lambda _: returned.wait()
        try:
            assert (await gateway.chat(max_tokens=2)).status_code == 503
            assert replica.state == "down"
            assert "isolated" in replica.failure.reason
        finally:
            returned.set()
        await until(lambda: replica.state == "ready")
        assert (await gateway.chat(max_tokens=2)).status_code == 200


async def test_a_local_engine_whose_probe_hangs_is_replaced(parrot, monkeypatch):
    async def hang_once(_):
        if parrot.journal == ["+a"]:
            await asyncio.Event().wait()
        return {}

    monkeypatch.setattr(Parrot, "probe", hang_once)
    async with serving(parrots("a", preload=True, silence=0.1)):
        await until(lambda: parrot.journal == ["+a", "-a", "+a"])


async def test_a_shutdown_does_not_wait_for_an_engine_that_never_closes(parrot, monkeypatch):
    monkeypatch.setattr("modelyard.routing.catalog.SHUTDOWN_SECONDS", 0.1)
    async with serving(parrots("a")) as gateway:
        await gateway.chat()
        monkeypatch.setattr(Parrot, "close", lambda _: asyncio.Event().wait())
        await asyncio.wait_for(gateway.state.close(), 30)
        assert replicas(gateway)[0].state == "unloaded"
