"""Local engines give back their caches' memory before a load or a request would fail."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from modelyard.routing.reclaimer import EVERYTHING
from modelyard_adapters.contract import End, Piece, Start
from modelyard_adapters.errors import EngineLost, OutOfMemory
from tests.fleet.replicas import replicas
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import chunks, on, serving, streamed_text, until
from tests.parts.plugin import Parrot, parrots


@pytest.fixture
def journal(parrot, monkeypatch):
    async def make_room(self, size):
        await asyncio.sleep(0.05)  # longer than a load
        parrot.journal.append((self.name, size))

    monkeypatch.setattr(Parrot, "make_room", make_room)
    return parrot.journal


@pytest.mark.parametrize("server", [{}, {"memory_budget": 10_000}])
async def test_loaded_models_make_room_for_one_that_loads(journal, server):
    config = parrots("a", "idle") | parrots("b", size=300) | parrots("c", memory=700)
    async with FakeLlama() as engine, serving(config | {"far": on(engine)}, **server) as gateway:
        for name in ("a", "far", "b", "b"):
            await gateway.chat(model=name)
        await gateway.http.post("/admin/models/a/unload")
        await gateway.chat(model="c")
        assert journal == ["+a", ("a", 300), "+b", "-a", ("b", 700), "+c"]


async def test_loads_that_overlap_ask_for_room_for_both(journal):
    async with serving(parrots(*"abc")) as gateway:
        await gateway.chat(model="a")
        for name in "bc":
            gateway.state.catalog.find(name).loader.start()
        await until(lambda: len(journal) == 5)
        assert journal[1:3] == [("a", 100), ("a", 200)]


async def test_room_is_made_for_a_replica_that_was_lost(journal, quick):
    async with serving(parrots(*"ab")) as gateway:
        for name in "ab":
            await gateway.chat(model=name)
        journal.clear()
        replicas(gateway)[0].eject(EngineLost("It died."))
        await until(lambda: "+a" in journal)
        assert journal == ["-a", ("b", 100), "+a"]


@pytest.mark.parametrize("fault", ["hangs", "fails"])
async def test_an_engine_that_makes_no_room_holds_up_no_load(parrot, monkeypatch, fault):
    calls = []

    async def make_room(self, size):
        calls.append(asyncio.current_task())
        if fault == "fails":
            raise KeyError("a bug")
        await asyncio.Event().wait()

    monkeypatch.setattr(Parrot, "make_room", make_room)
    monkeypatch.setattr("modelyard.routing.reclaimer.WAIT_SECONDS", 0.05)
    async with serving(parrots(*"ab")) as gateway:
        assert [(await gateway.chat(model=name)).status_code for name in "aba"] == [200] * 3
    assert [call.done() for call in calls] == [True]


def run_out_of_memory(monkeypatch, times):
    """Every parrot counts to four, but runs out of memory at two, so many times."""
    jobs = []

    async def count(written):
        yield Start(1)
        for number in range(written, 4):
            if number == 2 and len(jobs) <= times:
                raise OutOfMemory("No memory.")
            yield Piece(str(number))
        yield End("stop")

    @asynccontextmanager
    async def generate(_, job):
        jobs.append(job)
        yield count(len("".join(job.prompt.segments[1:])))

    monkeypatch.setattr(Parrot, "generate", generate)
    return jobs


@pytest.mark.parametrize("times", [1, 2])
async def test_a_request_that_runs_out_of_memory_goes_on_once(journal, monkeypatch, times):
    async with serving(parrots(*"ab")) as gateway:
        for name in "ab":
            await gateway.chat(model=name)
        journal.clear()
        jobs = run_out_of_memory(monkeypatch, times)
        response = await gateway.chat(model="a", stream=True)
        assert (journal, len(jobs)) == ([("b", EVERYTHING)], 2)
    if times == 1:
        assert (streamed_text(response), chunks(response)[-1]) == ("0123", "[DONE]")
    else:
        assert chunks(response)[-1]["error"]["code"] == "out_of_memory"
