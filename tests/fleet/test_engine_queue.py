"""A request may wait inside an engine that is serving others, and that ejects nobody."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from modelyard_adapters.contract import End, Piece, Start
from modelyard_adapters.errors import EngineError, NoAnswer
from tests.fleet.replicas import ejections, replicas
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving, until
from tests.parts.plugin import Parrot, parrots

pytestmark = pytest.mark.usefixtures("quick")

SILENCE = 0.5


class OneAtATime(FakeLlama):
    """Queues requests in silence, as llama-server does when its slots are taken."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._slot = asyncio.Lock()

    async def _complete(self, request, body):
        async with self._slot:
            return await super()._complete(request, body)


@pytest.fixture
def busy(parrot, monkeypatch):
    """Serves a local engine that writes one endless reply, and meets other jobs with `answer`."""

    async def endless():
        yield Start(1)
        while True:
            await asyncio.sleep(0.01)
            yield Piece(".")

    @asynccontextmanager
    async def serve(answer, **config):
        @asynccontextmanager
        async def generate(_, job):
            yield endless() if job.prompt.segments == ("endless",) else answer()

        monkeypatch.setattr(Parrot, "generate", generate)
        async with serving(parrots("a", silence=SILENCE, **config)) as gateway:
            messages = [{"role": "user", "content": "endless"}]
            other = asyncio.create_task(gateway.chat(messages=messages))
            await until(lambda: replicas(gateway)[0].busy)
            yield gateway
            assert not other.done()
            assert (ejections(gateway), parrot.journal) == ([], ["+a"])
            other.cancel()

    return serve


async def never():
    yield Start(1)
    await asyncio.Event().wait()


async def test_a_request_waits_longer_than_silence_for_its_turn():
    async with OneAtATime([f"{number} " for number in range(20)], delay=0.04) as engine:
        async with serving({"chat": on(engine, silence=SILENCE)}) as gateway:
            responses = await asyncio.gather(gateway.chat(), gateway.chat())
            assert [response.status_code for response in responses] == [200, 200]
            assert not ejections(gateway)
        assert len(engine.requests) == 2


async def test_a_request_that_the_engine_has_lost_ends_at_queue_timeout(busy):
    async with busy(never, queue_timeout=0.1) as gateway:
        response = await gateway.chat()
        assert (response.status_code, response.json()["error"]["code"]) == (503, "queue_timeout")


async def test_an_adapters_own_time_limit_finds_the_engine_busy_and_not_dead(busy):
    async def too_slow():
        await asyncio.sleep(0.1)
        raise NoAnswer("No answer in time.")
        yield End("stop")

    async with busy(too_slow) as gateway:
        assert (await gateway.chat()).json()["error"]["code"] == "engine_busy"


async def test_a_trial_may_wait_behind_other_requests(busy):
    jobs, trial_ended = [], asyncio.Event()

    async def fail_three_times():
        jobs.append(None)
        if len(jobs) <= 3:
            raise EngineError("It failed.")
        try:
            async for output in never():
                yield output
        finally:
            trial_ended.set()

    async with busy(fail_three_times) as gateway:
        assert [(await gateway.chat()).status_code for _ in range(3)] == [502] * 3
        await until(trial_ended.is_set)


@pytest.mark.long
async def test_an_engine_that_only_acknowledges_new_requests_is_ejected():
    async with FakeLlama(slots=1000) as engine:
        engine.fail("hang", times=1000)
        async with serving({"chat": on(engine, silence=SILENCE)}) as gateway:
            requests = []
            while not ejections(gateway):
                assert len(requests) < 200
                requests.append(asyncio.create_task(gateway.chat()))
                await asyncio.sleep(0.1)
            for request in requests:
                request.cancel()
            await asyncio.wait(requests)
            assert "sent nothing" in ejections(gateway)[0]
