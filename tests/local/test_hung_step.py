"""Closing and loading again while the model's thread is stuck in a step."""

import asyncio
import pickle
import threading
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from modelyard_adapters.contract import ModelInfo
from modelyard_adapters.errors import EngineDown
from modelyard_adapters.local import scheduler
from modelyard_adapters.local.adapter import LocalAdapter
from modelyard_adapters.local.engine import Engine
from modelyard_adapters.local.options import LocalOptions
from tests.local.fake_runner import KINDS, FakeRunner, sequence_for
from tests.parts import tiny
from tests.parts.local import job, run

pytestmark = pytest.mark.real


class FakeAdapter(LocalAdapter):
    extra, modules = "fake", ()

    def __init__(self):
        self.options = LocalOptions(model=str(tiny.folder()), slots=1)
        super().__init__(self.options)

    def open(self, folder):
        inputs = SimpleNamespace(info=ModelInfo(slots=1), new_sequence=sequence_for)
        return Engine(self.options, inputs, FakeRunner(KINDS["packed"]))


@pytest.fixture
async def hung(monkeypatch):
    """An adapter stuck in a step, with a running stream, a waiting one, and a call behind them."""
    monkeypatch.setattr(scheduler, "HEARTBEAT_SECONDS", 0)
    adapter, entered, gate = FakeAdapter(), threading.Event(), threading.Event()
    await adapter.load()
    worker = adapter.worker

    def hang(_):
        entered.set()
        gate.wait()

    adapter.engine.scheduler.runner.fault = hang
    async with AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(adapter.generate(job(9 + n))) for n in range(2)]
        await asyncio.to_thread(entered.wait)
        waits = [asyncio.ensure_future(anext(stream)) for stream in streams]
        waits.append(asyncio.create_task(worker.call(lambda: 1)))

        async def release():
            gate.set()
            await asyncio.wrap_future(worker.stopped)

        yield SimpleNamespace(adapter=adapter, waits=waits, release=release)
        gate.set()
        await adapter.close()
        await asyncio.gather(*waits, return_exceptions=True)


async def give_up_closing(adapter):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(adapter.close(), 0.05)


async def test_it_is_silent_until_closing_fails_all_that_wait(hung):
    done, _ = await asyncio.wait(hung.waits, timeout=0.05)
    assert not done
    closing = asyncio.create_task(hung.adapter.close())
    errors = await asyncio.gather(*hung.waits, return_exceptions=True)
    assert [type(error) for error in errors] == [EngineDown] * 3
    assert not closing.done()
    await hung.release()
    await closing


async def test_closing_again_does_not_wait_again(hung):
    await give_up_closing(hung.adapter)
    await hung.adapter.close()
    with pytest.raises(EngineDown):
        await hung.adapter.probe()


async def test_it_loads_no_second_copy_until_the_step_returns(hung):
    await give_up_closing(hung.adapter)
    for _ in range(2):
        with pytest.raises(EngineDown) as refusal:
            await hung.adapter.load()
        assert "still inside a step" in refusal.value.detail
        assert "isolated: true" in refusal.value.detail
    await hung.release()
    await hung.adapter.load()
    assert (await run(hung.adapter, 9)).tokens == 12


async def test_a_closed_adapter_can_be_pickled():
    adapter = FakeAdapter()
    await adapter.load()
    await adapter.close()
    assert pickle.loads(pickle.dumps(adapter)).options == adapter.options
