import asyncio
import warnings

import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from modelyard_adapters.errors import OutOfMemory
from tests.parts import tiny
from tests.parts.local import expected_text, loaded, noise, run

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]

EVERYTHING = {
    "temperature": 1,
    "seed": 1,
    "top_k": 50,
    "top_p": 0.9,
    "min_p": 0.01,
    "repeat_penalty": 1.1,
    "logit_bias": {50: 1},
    "logprobs": 2,
    "schema": {"type": "string", "minLength": 100},
}


@pytest.fixture
async def adapter():
    async with loaded(tiny.folder(), device="cuda") as adapter:
        yield adapter


async def test_greedy_output_is_that_of_generate(adapter):
    prompts = [noise(length, seed=length) for length in (1, 40, 900)]
    expected = [expected_text(tiny.folder(), prompt, device="cuda") for prompt in prompts]
    for _cold_then_cached in range(2):
        replies = await asyncio.gather(*(run(adapter, *prompt) for prompt in prompts))
        assert [reply.text for reply in replies] == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
async def test_a_seed_repeats_in_half_precision(dtype):
    async with loaded(tiny.folder(), device="auto", dtype=dtype) as adapter:
        first, second = [await run(adapter, 9, **EVERYTHING) for _ in range(2)]
        assert (adapter.engine.info.slots, first.text) == (8, second.text)
        assert (await adapter.probe())["device_bytes"] > 0


async def test_the_host_waits_once_a_step(adapter):
    await run(adapter, 9, **EVERYTHING)
    before = (await adapter.probe())["steps"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            await asyncio.gather(*(run(adapter, *noise(9, n), **EVERYTHING) for n in range(4)))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = sum("called a synchronizing" in str(warning.message) for warning in caught)
    assert waits == (await adapter.probe())["steps"] - before


async def test_the_model_serves_on_after_running_out_of_memory(adapter):
    def allocate(*_):
        torch.empty(2**50, device="cuda")

    with register_module_forward_pre_hook(allocate), pytest.raises(OutOfMemory):
        await run(adapter, 9)
    assert (await run(adapter, 9, ignore_eos=True)).tokens == 12


async def test_closing_returns_the_device_memory():
    folder = tiny.folder(hidden_size=1024, intermediate_size=16384)
    before = torch.cuda.memory_reserved()
    async with loaded(folder, device="cuda") as adapter:
        await run(adapter, *noise(100))
        taken = torch.cuda.memory_reserved() - before
    # cuBLAS keeps a workspace.
    assert torch.cuda.memory_reserved() - before < taken / 4


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
async def test_a_model_can_span_two_gpus():
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], 0)
    places |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], 1)
    async with loaded(tiny.folder(), device_map=places) as adapter:
        assert adapter.engine.info.slots == 8
        assert (await run(adapter, *noise(9))).text == expected_text(tiny.folder(), noise(9))
