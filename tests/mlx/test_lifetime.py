"""Loading, failing and unloading."""

import asyncio
import gc
import json
import shutil
import subprocess
import sys
import threading

import mlx.core as mx
import mlx.nn as nn
import psutil
import pytest
from mlx_lm.utils import load_model, save_model

from modelyard_adapters.errors import EngineDown, EngineError, OutOfMemory
from tests.adapters.driving import build, job, loaded, run
from tests.mlx.reference import ENDLESS, greedy, ids, logprobs, text_of
from tests.parts import models, tiny

pytestmark = pytest.mark.real

POISON = 7


def sabotage(adapter, when, fault):
    """Make the forward passes of which `when(tokens)` holds go wrong, after writing the cache."""
    model = adapter.engine.scheduler.runner.model
    forward = model.forward

    def faulty(tokens, *arguments):
        logits = forward(tokens, *arguments)
        if when(tokens):
            fault()
        return logits

    model.forward = faulty


def exhaust_memory():
    raise RuntimeError("[metal::malloc] Attempting to allocate 99 GB, more than the maximum")


def break_down():
    raise RuntimeError("a fault in the model")


@pytest.mark.parametrize(
    ("fault", "error"), [(exhaust_memory, OutOfMemory), (break_down, EngineError)]
)
@pytest.mark.parametrize(
    "poisoned",
    [job([POISON, *ids(9, 1)]), job(ids(9, 1), logit_bias={POISON: 100})],
    ids=["in the prompt", "in the batch"],
)
async def test_a_failure_stays_with_its_request(adapter, poisoned, fault, error):
    innocent = {"temperature": 1, "seed": 1, "max_tokens": 40, **ENDLESS}
    innocent["logit_bias"] = innocent["logit_bias"] | {POISON: -100}
    expected = await run(adapter, ids(9), **innocent)
    sabotage(adapter, lambda tokens: (tokens == POISON).any().item(), fault)
    bystander = asyncio.create_task(run(adapter, ids(9), **innocent))
    with pytest.raises(EngineError) as caught:
        async with adapter.generate(poisoned) as outputs:
            _ = [output async for output in outputs]
    assert type(caught.value) is error
    assert (await bystander).text == expected.text
    assert (await run(adapter, ids(9), **innocent)).text == expected.text


async def test_requests_that_only_fit_one_by_one_all_succeed(adapter):
    sabotage(adapter, lambda tokens: len(tokens) > 1, exhaust_memory)
    prompts = [ids(12, seed) for seed in range(3)]
    results = await asyncio.gather(*(run(adapter, p, max_tokens=12, **ENDLESS) for p in prompts))
    expected = [text_of(adapter, greedy(tiny.folder(), prompt, 12)) for prompt in prompts]
    assert [result.text for result in results] == expected


async def test_a_prompt_that_outgrows_the_memory_limit_fails_alone(adapter):
    before = await run(adapter, ids(9), max_tokens=8, **ENDLESS)
    gc.collect()
    # Each token takes 512 bytes, in blocks of 256.
    limit = mx.set_memory_limit(mx.get_active_memory() + 250_000)
    try:
        with pytest.raises(OutOfMemory):
            await run(adapter, ids(1000, seed=1), max_tokens=1)
        assert (await run(adapter, ids(9), max_tokens=8, **ENDLESS)).text == before.text
    finally:
        mx.set_memory_limit(limit)


async def test_a_prompt_that_is_read_again_is_scored_once(adapter):
    faults = iter([False, True])
    sabotage(adapter, lambda _: next(faults, False), exhaust_memory)
    prompt = ids(90)
    result = await run(adapter, prompt, score_prompt=True, max_tokens=2)
    scores = [entry.logprob for entry in result.start.prompt_logprobs[1:]]
    assert scores == pytest.approx(logprobs(tiny.folder(), prompt)[range(89), prompt[1:]], abs=1e-3)


async def test_closing_returns_the_memory_and_the_threads():
    adapter = build("mlx", model=str(models.folder()))
    process, readings = psutil.Process(), []
    for _ in range(2):
        await adapter.load()
        await run(adapter, "Hello", max_tokens=1)
        held = (await adapter.probe())["device_bytes"], process.memory_info().rss
        thread = await adapter.worker.call(threading.current_thread)
        await adapter.close()
        await asyncio.to_thread(thread.join)
        # The event loop's pool of threads grows as it likes, and is no leak. The model's thread
        # may be listed for a moment after it has been joined.
        known = [thread, *(t for t in threading.enumerate() if t.name.startswith("asyncio"))]
        readings.append({t.id for t in process.threads()} - {t.native_id for t in known})
    weights = await adapter.weigh()
    assert held[0] - mx.get_active_memory() >= 0.99 * weights
    assert mx.get_cache_memory() < 2**20
    if sys.platform == "linux":
        assert held[1] - process.memory_info().rss >= 0.95 * weights
    # MLX itself leaves one idle thread behind for each thread that has used it.
    assert len(readings[1]) <= len(readings[0]) + 1


async def test_a_quantized_checkpoint_is_served_in_another_dtype(tmp_path):
    folder = shutil.copytree(tiny.folder(), tmp_path / "quantized")
    model, config = load_model(folder)
    nn.quantize(model, group_size=32, bits=8)
    mx.eval(model.parameters())
    save_model(folder, model)
    quantization = {"quantization": {"group_size": 32, "bits": 8}}
    (folder / "config.json").write_text(json.dumps(config | quantization))
    async with loaded("mlx", model=str(folder), dtype="float16") as adapter:
        result = await run(adapter, ids(10), max_tokens=3, **ENDLESS)
        assert result.text == text_of(adapter, greedy(folder, ids(10), 3))
        assert adapter.engine.scheduler.runner.model.module.lm_head.scales.dtype == mx.float16


async def test_a_checkpoints_code_runs_only_when_trusted(tmp_path):
    folder = shutil.copytree(tiny.folder(), tmp_path / "custom")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_file": "own.py"}))
    ran = tmp_path / "ran"
    (folder / "own.py").write_text(
        f"from mlx_lm.models.llama import Model, ModelArgs\nopen({str(ran)!r}, 'w').close()\n"
    )
    with pytest.raises(EngineDown) as caught:
        async with loaded("mlx", model=str(folder)):
            pass
    assert "trust_remote_code" in caught.value.detail
    assert not ran.exists()
    async with loaded("mlx", model=str(folder), trust_remote_code=True):
        assert ran.exists()


def test_the_settings_import_no_engine():
    heavy = "{'mlx', 'numpy', 'transformers'}"
    code = f"import sys, modelyard_adapters.mlx; assert not {heavy} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
