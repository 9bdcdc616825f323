"""Memory and the prefix cache, on models that hold as much for each token as an 8B one."""

from unittest.mock import patch

import pytest
import torch

from modelyard_adapters.local import worker
from modelyard_adapters.local.runner import BLOCK_SIZE
from modelyard_adapters.transformers import devices
from tests.parts import architectures
from tests.parts.architectures import WIDE_TOKEN, wide
from tests.parts.gateway import serving, until
from tests.parts.local import expected_text, job, loaded, noise, run, together

pytestmark = pytest.mark.real

SHORT = {"max_tokens": 2, "ignore_eos": True}


def held(adapter):
    """The bytes of every tensor of keys and values, in use or not."""
    pools = adapter.engine.scheduler.runner.model.pools
    return sum(tensor.nbytes for pool in pools for tensor in pool.tensors)


@pytest.fixture
def device(monkeypatch):
    """A device with `device.room` bytes for keys and values. It notes the most that was taken."""

    class Device:
        adapter, room, peak = None, 2**40, 0

        def free_memory(self, _):
            taken = held(self.adapter) if self.adapter else 0
            self.peak = max(self.peak, taken)
            return max(self.room - taken, 0)

    fake = Device()
    monkeypatch.setattr(devices, "free_memory", fake.free_memory)
    return fake


async def test_twelve_conversations_of_900_tokens_stay_cached(device):
    device.room = 4 * 2**30
    histories = [noise(900, seed) for seed in range(12)]
    async with loaded(wide()) as device.adapter:
        for history in histories:
            await run(device.adapter, *history, **SHORT)
        turns = [await run(device.adapter, *history, 7, 8, **SHORT) for history in histories]
        capacity = device.adapter.engine.info.cache_tokens
    assert capacity == pytest.approx(device.room / 2 / WIDE_TOKEN, abs=BLOCK_SIZE)
    assert all(turn.start.cached_tokens >= 900 for turn in turns)


async def test_eight_agents_hold_one_copy_of_their_system_prompt(device):
    system = noise(8 * BLOCK_SIZE)
    async with loaded(wide()) as device.adapter:
        jobs = [job(*system, *noise(20, agent), **SHORT) for agent in range(1, 9)]
        replies = await together(device.adapter, *jobs)
    assert sum(reply.start.cached_tokens >= len(system) for reply in replies) == 7
    # Each has a page of its own besides, and the pool grows a quarter beyond its need.
    assert device.peak <= 1.25 * (len(system) + 9 * BLOCK_SIZE) * WIDE_TOKEN


async def test_a_burst_that_does_not_fit_takes_turns(device):
    device.room = 1400 * WIDE_TOKEN
    async with loaded(wide()) as device.adapter:
        jobs = [job(*noise(500, seed), **SHORT) for seed in range(6)]
        replies = await together(device.adapter, *jobs)
    assert [reply.tokens for reply in replies] == [2] * 6
    assert device.peak <= device.room


async def test_the_cache_gives_its_memory_to_another_model(device):
    device.room = 4000 * WIDE_TOKEN
    async with loaded(wide()) as device.adapter:
        await run(device.adapter, *noise(1000), **SHORT)
        await device.adapter.make_room(2800 * WIDE_TOKEN)
        assert 0 < held(device.adapter) <= 1200 * WIDE_TOKEN
        assert (await device.adapter.probe())["prefix_cache_evictions"] > 0


async def test_a_growing_pool_is_not_held_twice_nor_shrunk_for_its_activations(monkeypatch):
    """A GPU's allocator keeps what is freed, until it is told to let go."""
    monkeypatch.setattr(worker, "TRIM_SECONDS", 0.001)
    monkeypatch.setattr(devices, "pooled_memory", lambda _: 2**30)
    async with loaded(architectures.folder("llama")) as adapter:
        runner, after_passes, at_releases = adapter.engine.scheduler.runner, [], set()
        run_pass = runner.run

        def noted(batch):
            run_pass(batch)
            after_passes.append(held(adapter))

        runner.run = noted
        with patch.object(
            devices, "release_pooled_memory", lambda _: at_releases.add(held(adapter))
        ):
            await run(adapter, *noise(900), max_tokens=50, ignore_eos=True)
        assert after_passes == sorted(after_passes)
        assert at_releases >= set(after_passes)
        await until(lambda: held(adapter) < after_passes[-1])


async def test_a_device_that_is_too_full_to_shrink_the_pool_does_not_end_the_model(device):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    async with loaded(wide()) as device.adapter:
        adapter = device.adapter
        before = await run(adapter, *noise(1000), **SHORT)
        with patch.object(torch.Tensor, "new_empty", full):
            await adapter.make_room(device.room)
        assert held(adapter)
        await adapter.make_room(device.room)
        assert not held(adapter)
        assert (await run(adapter, *noise(1000), **SHORT)).ids == before.ids


async def test_an_operator_sees_the_caches_capacity_and_evictions():
    model = {"adapter": "transformers", "model": str(wide()), "prefix_cache": "32MiB"}
    async with serving({"wide": model}) as gateway:
        for seed in range(3):
            body = {"prompt": noise(99, seed), "max_tokens": 1}
            (await gateway.http.post("/v1/completions", json=body)).raise_for_status()
        (replica,) = gateway.state.catalog.find("wide").pool.replicas
        await until(lambda: replica.statistics.get("prefix_cache_evictions"))
        assert await gateway.metric("prefix_cache_evictions_total", model="wide") == 1
        assert await gateway.metric("prefix_cache_bytes", model="wide") == 2**25
        (shown,) = (await gateway.http.get("/admin/models")).json()["models"][0]["replicas"]
    assert shown["statistics"]["prefix_cache_capacity_tokens"] == 256
    assert [line["cache_tokens"] for line in gateway.logs if "cache_tokens" in line] == [256]


async def test_sliding_layers_keep_their_window_and_checkpoints(device):
    """Five layers in six slide, as in Gemma 3."""
    shape = {"num_hidden_layers": 6, "sliding_window_pattern": 6, "max_position_embeddings": 8192}
    folder = architectures.folder("gemma3_text", **shape, sliding_window=128)
    history, token = noise(6000), 6 * 2 * 2 * 16 * 4
    async with loaded(folder) as device.adapter:
        await run(device.adapter, *history, **SHORT)
        second = await run(device.adapter, *history[:-5], 7, 8, **SHORT)
    assert second.start.cached_tokens > 0.99 * len(history)
    assert device.peak < 0.35 * len(history) * token


async def test_eager_attention_that_runs_out_of_memory_goes_on_in_smaller_chunks(monkeypatch):
    from transformers.models.gpt_oss import modeling_gpt_oss

    eager, refused = modeling_gpt_oss.eager_attention_forward, []

    def within_memory(module, query, key, *arguments, **options):
        if query.shape[2] * key.shape[2] > 40_000:
            refused.append(query.shape[2])
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return eager(module, query, key, *arguments, **options)

    folder, prompt = architectures.folder("gpt_oss"), noise(900)
    expected = expected_text(folder, prompt)
    monkeypatch.setattr(modeling_gpt_oss, "eager_attention_forward", within_memory)
    async with loaded(folder) as adapter:
        assert (await run(adapter, *prompt)).text == expected
    assert refused == [256, 128, 64]
