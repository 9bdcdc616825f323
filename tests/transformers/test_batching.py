import asyncio
import json

import pytest
import torch

from modelyard_adapters.contract import End, Piece
from modelyard_adapters.errors import EngineDown, EngineError, OutOfMemory
from modelyard_adapters.local import scheduler
from modelyard_adapters.transformers.runner import CPU_PREFILL_CHUNK
from tests.adapters.driving import Result
from tests.parts import tiny
from tests.parts.local import job, loaded, noise, run, together

pytestmark = pytest.mark.real

ENDLESS = {"max_tokens": None, "ignore_eos": True}
POISON = 7
FORM = {
    "type": "object",
    "properties": {name: {"enum": ["yes", "no"]} for name in ("first", "second", "third")},
    "required": ["first", "second", "third"],
    "additionalProperties": False,
}
MIXED = [
    {},
    {"temperature": 1, "seed": 1},
    {"temperature": 2, "seed": 2, "top_p": 0.9, "repeat_penalty": 1.3},
    {"temperature": 1, "seed": 3, "schema": FORM, "max_tokens": 80},
    {"logprobs": 2, "logit_bias": {50: 5}},
    {"score_prompt": True},
]


async def test_each_request_in_a_batch_gets_what_it_gets_alone(adapter, forwards):
    jobs = [job(*noise(5 + index, index), **options) for index, options in enumerate(MIXED)]
    batched = await together(adapter, *jobs)
    assert len(forwards[0]) == len(jobs)
    alone = [(await together(adapter, each))[0] for each in jobs]
    assert [reply.text for reply in batched] == [reply.text for reply in alone]


async def test_others_keep_streaming_through_a_long_prompt(adapter, forwards):
    await together(adapter, job(*noise(1000)), job(9, ignore_eos=True))
    assert all(sum(map(len, step)) <= CPU_PREFILL_CHUNK + 1 for step in forwards)
    assert [len(step) for step in forwards[:4]] == [2] * 4


@pytest.mark.parametrize("options", [{}, {"score_prompt": True, "max_tokens": 0}], ids=str)
@pytest.mark.parametrize("family", ["llama", "bloom"], ids=["in chunks", "in one pass"])
async def test_signs_of_life_come_while_a_prompt_is_read(monkeypatch, family, options):
    monkeypatch.setattr(scheduler, "HEARTBEAT_SECONDS", 0)
    long = job(*noise(1000), **options)
    async with loaded(tiny.folder(family)) as adapter, adapter.generate(long) as outputs:
        assert await anext(outputs) == Piece("", 0)


async def test_more_requests_than_slots_wait_their_turn():
    async with loaded(tiny.folder(), slots=2) as adapter:
        replies = await together(adapter, *[job(9 + n, ignore_eos=True) for n in range(5)])
        assert [reply.tokens for reply in replies] == [12] * 5
        assert (await adapter.probe())["steps"] == 3 * 12


async def test_forced_tokens_save_steps_and_change_nothing(adapter, forwards):
    forced = await run(adapter, "hi", schema=FORM, max_tokens=80)
    steps = len(forwards)
    masked = await run(adapter, "hi", schema=FORM, max_tokens=80, logprobs=0)
    assert json.loads(forced.text).keys() == FORM["properties"].keys()
    assert (forced.text, forced.tokens, forced.end) == (masked.text, masked.tokens, End("stop"))
    assert steps < forced.tokens / 3
    assert len(masked.logprobs) == masked.tokens


async def test_a_second_turn_reads_only_what_is_new(adapter, forwards):
    history = noise(500)
    await run(adapter, *history, max_tokens=3, logit_bias={50: 100})
    forwards.clear()
    reply = await run(adapter, *history, 50, 50, 50, 8, 9)
    assert (reply.start.prompt_tokens, reply.start.cached_tokens) == (505, 502)
    assert forwards[0] == [[50, 8, 9]]


async def test_choices_of_one_request_share_the_reading_of_its_prompt(adapter):
    replies = await together(adapter, *[job(*noise(1000))] * 3)
    assert sum(1000 - reply.start.cached_tokens for reply in replies) < 1100
    assert len({reply.text for reply in replies}) == 1


@pytest.mark.parametrize(("size", "hits"), [("200KB", [100, 0]), (0, [0, 0])])
async def test_the_cache_keeps_to_its_size(size, hits):
    async with loaded(tiny.folder(), prefix_cache=size) as adapter:
        for first in range(10, 15):
            await run(adapter, first, *noise(100))
        again = [await run(adapter, first, *noise(100)) for first in (14, 10)]
        assert [reply.start.cached_tokens for reply in again] == hits
        assert (await adapter.probe())["prefix_cache_bytes"] <= 200_000


async def test_leaving_touches_no_other_request(adapter):
    expected = await run(adapter, 9, max_tokens=60, ignore_eos=True)
    async with adapter.generate(job(10, **ENDLESS)) as leaver:
        await anext(leaver)
        staying = asyncio.create_task(run(adapter, 9, max_tokens=60, ignore_eos=True))
        await anext(leaver)
    assert (await staying).text == expected.text
    assert (await adapter.probe())["running"] == 0


def exhaust_memory():
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_cuda():
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("fault", "error"),
    [(exhaust_memory, OutOfMemory), (exhaust_cuda, OutOfMemory), (lambda: 1 / 0, EngineError)],
)
async def test_a_fault_inside_the_model_fails_only_its_request(adapter, forwards, fault, error):
    expected = await run(adapter, 9, 10, temperature=1, seed=1)

    # The first layer has stored its keys by then.
    def second_layer(*_):
        if any(chunk[:3] == [POISON] * 3 for chunk in forwards[-1]):
            fault()

    adapter.engine.scheduler.runner.model._model.model.layers[1].register_forward_pre_hook(
        second_layer
    )
    innocent = job(9, 10, temperature=1, seed=1)
    failure, survivor = await together(adapter, job(*[POISON] * 3), innocent)
    assert type(failure) is error
    assert survivor.text == expected.text
    assert (await run(adapter, 9, 10, temperature=1, seed=1)).text == expected.text


async def test_the_cache_is_given_up_before_a_request_is(adapter, forwards):
    await run(adapter, *noise(50))
    forwards.spy = lambda _: adapter.engine.statistics()["prefix_cache_bytes"] and exhaust_memory()
    assert (await run(adapter, 5, max_tokens=1)).tokens == 1


async def test_closing_ends_a_stream_in_an_error(adapter):
    async with adapter.generate(job(9, **ENDLESS)) as outputs:
        await adapter.close()
        with pytest.raises(EngineDown):
            Result.of([output async for output in outputs])
    with pytest.raises(EngineDown):
        await adapter.probe()


async def test_a_step_reads_from_the_device_once(adapter):
    reads = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            names = "item tolist cpu numpy nonzero __bool__ __int__ __float__ __index__"
            if getattr(function, "__name__", "") in names.split():
                reads.append(function.__name__)
            return function(*arguments, **options or {})

    await adapter.worker.call(Watch().__enter__)
    await together(adapter, *[job(*noise(9, n), **options) for n, options in enumerate(MIXED)])
    assert reads == ["tolist"] * (await adapter.probe())["steps"]
