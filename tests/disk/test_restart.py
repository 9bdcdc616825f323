"""What a model finds on the disk when it is loaded again."""

import asyncio
import os
import shutil
import stat

import pytest

from modelyard_adapters.local.disk import fingerprint
from modelyard_adapters.local.reuse import UNSETTLED_TAIL
from modelyard_adapters.transformers.adapter import TransformersAdapter
from tests.disk.restarting import PROMPT, WHOLE_BLOCKS, ask, assert_same, files, loaded, once
from tests.mlx import checkpoints
from tests.parts import architectures, tiny
from tests.parts.gateway import until
from tests.parts.local import noise

pytestmark = pytest.mark.real

CHECKPOINT = len(PROMPT) - UNSETTLED_TAIL
FAMILIES = [
    ("transformers", "llama", WHOLE_BLOCKS),
    ("transformers", "deepseek_v3", WHOLE_BLOCKS),
    ("transformers", "mistral", CHECKPOINT),
    ("transformers", "gemma3_text", CHECKPOINT),
    ("transformers", "gemma4_text", CHECKPOINT),
    ("transformers", "qwen3_5_text", CHECKPOINT),
    ("transformers", "mamba", CHECKPOINT),
    ("mlx", "llama", WHOLE_BLOCKS),
    ("mlx", "gemma3_text", CHECKPOINT),
    ("mlx", "qwen3_5", CHECKPOINT),
    ("mlx", "falcon_h1", CHECKPOINT),
    ("mlx", "mamba", CHECKPOINT),
]
ENGINES = ["transformers", "mlx"]


def model_of(engine, family, tmp_path):
    if engine == "transformers":
        return architectures.folder(family)
    return checkpoints.save_text(tmp_path / "model", family)


@pytest.mark.parametrize(("engine", "family", "cached"), FAMILIES)
async def test_a_prompt_and_its_next_turn_outlive_the_model(tmp_path, engine, family, cached):
    model = model_of(engine, family, tmp_path)
    first = await once(tmp_path, model, engine=engine)
    assert first.start.cached_tokens == 0
    assert_same(await once(tmp_path, model, engine=engine), first, cached)
    following = [*PROMPT, *first.ids, *noise(20, seed=1)]
    turn = await once(tmp_path, model, following, engine=engine)
    assert turn.start.cached_tokens >= cached
    assert_same(turn, await once(None, model, following, engine=engine), turn.start.cached_tokens)


@pytest.mark.parametrize("engine", ENGINES)
async def test_bfloat16_comes_back_bit_for_bit(tmp_path, engine):
    async with loaded(tmp_path, engine=engine, dtype="bfloat16") as adapter:
        await ask(adapter, PROMPT[: WHOLE_BLOCKS + 1])
        from_memory = await ask(adapter, PROMPT[: WHOLE_BLOCKS + 1])
    from_disk = await once(
        tmp_path, None, PROMPT[: WHOLE_BLOCKS + 1], engine=engine, dtype="bfloat16"
    )
    assert (from_disk.start, from_disk.logprobs) == (from_memory.start, from_memory.logprobs)


@pytest.mark.parametrize("engine", ENGINES)
async def test_an_isolated_model_writes_before_it_is_killed(tmp_path, engine):
    # Its checkpoint is too new to have been written before the unload.
    model = model_of(engine, "gemma3_text", tmp_path)
    first = await once(tmp_path, model, engine=engine, isolated=True)
    assert_same(await once(tmp_path, model, engine=engine), first, CHECKPOINT)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("family", "cached"), [("llama", WHOLE_BLOCKS), ("gemma3_text", CHECKPOINT)]
)
async def test_an_evicted_prompt_comes_back(tmp_path, engine, family, cached):
    async with loaded(tmp_path, model_of(engine, family, tmp_path), engine) as adapter:
        first = await ask(adapter)
        await adapter.worker.call(lambda: adapter.engine.scheduler.prefix_cache.shrink_to(0))
        await until(lambda: len(files(tmp_path, "block")) == 4)
        await until(lambda: family == "llama" or len(files(tmp_path, "checkpoint")) == 2)
        assert_same(await ask(adapter), first, cached)
        assert (await adapter.probe())["disk_cache_read_tokens"] == cached


async def test_a_prompt_that_parts_from_a_saved_one_takes_only_what_they_share(tmp_path):
    await once(tmp_path)
    other = [*PROMPT[:300], 7, *PROMPT[301:]]
    assert_same(await once(tmp_path, None, other), await once(None, None, other), 256)


async def test_requests_that_come_together_read_a_prefix_once(tmp_path):
    first = await once(tmp_path)
    async with loaded(tmp_path) as adapter:
        replies = await asyncio.gather(*(ask(adapter) for _ in range(4)))
        assert (await adapter.probe())["disk_cache_read_tokens"] == WHOLE_BLOCKS
    assert [reply.ids for reply in replies] == [first.ids] * 4


@pytest.mark.parametrize("large", [False, True])
async def test_weights_changed_in_place_are_a_miss(tmp_path, monkeypatch, large):
    if large:
        monkeypatch.setattr(fingerprint, "SMALL_FILE_BYTES", 0)
        monkeypatch.setattr(fingerprint, "SAMPLE_BYTES", 16)
    model, cache = shutil.copytree(tiny.folder(), tmp_path / "model"), tmp_path / "cache"
    await once(cache, model)
    weights = model / "model.safetensors"
    before, data = weights.stat(), weights.read_bytes()
    middle = len(data) // 8 * 4
    weights.write_bytes(data[:middle] + bytes(8192) + data[middle + 8192 :])
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_same(await once(cache, model), await once(None, model), 0)


@pytest.mark.parametrize(
    ("settings", "cached"),
    [
        ({"dtype": "bfloat16"}, 0),
        ({"loader_options": {"rms_norm_eps": 0.5}}, 0),
        ({"processor_options": {"max_pixels": 1}}, 0),
        ({"slots": 2, "speculation": False, "prefix_cache": "1GiB"}, WHOLE_BLOCKS),
    ],
)
async def test_only_options_that_may_change_the_state_are_a_miss(tmp_path, settings, cached):
    await once(tmp_path)
    assert (await once(tmp_path, **settings)).start.cached_tokens == cached


async def test_another_version_of_the_library_is_a_miss(tmp_path, monkeypatch):
    await once(tmp_path)
    monkeypatch.setattr("modelyard_adapters.transformers.exporting.transformers.__version__", "9")
    assert (await once(tmp_path)).start.cached_tokens == 0


async def test_the_cache_may_lie_in_the_models_folder_and_move_with_it(tmp_path):
    model = shutil.copytree(tiny.folder(), tmp_path / "model")
    first = await once(model / "cache", model)
    moved = model.rename(tmp_path / "moved")
    assert_same(await once(moved / "cache", moved), first, WHOLE_BLOCKS)


async def test_a_model_that_changes_as_it_loads_writes_nothing(tmp_path, monkeypatch, caplog):
    model, load = shutil.copytree(tiny.folder(), tmp_path / "model"), TransformersAdapter.open

    def interrupted(adapter, folder):
        engine = load(adapter, folder)
        (folder / "adapter_model.safetensors").write_bytes(b"new")
        return engine

    monkeypatch.setattr(TransformersAdapter, "open", interrupted)
    await once(tmp_path / "cache", model)
    assert not (tmp_path / "cache").exists()
    assert "its files changed while it was loading" in caplog.text


async def test_files_are_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        await once(cache := tmp_path / "new" / "cache")
    finally:
        os.umask(before)
    modes = [
        stat.S_IMODE(path.stat().st_mode) for path in (cache, cache / "prefixes", *files(cache))
    ]
    assert modes == [0o700] * 2 + [0o600] * 4
