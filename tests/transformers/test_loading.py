import asyncio
import json
import shutil
import subprocess
import sys
import threading

import pytest
import torch
from pydantic import ValidationError
from torch.nn.modules.module import register_module_forward_pre_hook

from modelyard_adapters.errors import EngineDown
from modelyard_adapters.transformers import TransformersSettings
from modelyard_adapters.transformers.loading import choose_dtype
from tests.parts import models, tiny
from tests.parts.local import expected_text, loaded, noise, run, unloaded
from tests.parts.programs import ROOT

pytestmark = pytest.mark.real

OWN_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM
class OwnConfig(LlamaConfig):
    model_type = "own"
class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""
MEASURE = """
import asyncio, psutil
from tests.parts import models, tiny
from tests.parts.local import loaded, run

async def main(memory=psutil.Process().memory_info):
    for folder in (tiny.folder(), models.folder()):
        before = memory().rss
        async with loaded(folder) as adapter:
            await run(adapter, "Hello " * 20, max_tokens=2)
            during = memory().rss
    print(during - before, memory().rss - before, await adapter.weigh())

asyncio.run(main())
"""


def python(code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_settings_and_replicas_import_nothing_heavy():
    code = """
import sys
from modelyard_adapters.transformers import TransformersSettings
TransformersSettings(model="a/b").replicas()
print(*{"torch", "transformers", "numpy", "llguidance", "huggingface_hub"} & sys.modules.keys())
"""
    assert python(code).split() == []


def test_closing_returns_the_memory_that_weighing_foretold():
    taken, kept, foretold = map(int, python(MEASURE).split())
    assert foretold * 0.9 < taken < foretold * 1.5
    assert kept < taken * 0.1


@pytest.mark.parametrize(
    "settings",
    [
        {"device": "gpu"},
        {"device": "cpu", "device_map": "auto"},
        {"loader_options": {"trust_remote_code": True}},
        {"slots": 0},
        {"prefix_cache": "lots"},
    ],
)
def test_mistaken_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        TransformersSettings(model="a/b", **settings)


@pytest.mark.parametrize(
    "settings",
    [{"device_map": {"": "cpu"}}, {"loader_options": {"attn_implementation": "eager"}}],
)
async def test_loader_settings_change_no_output(settings):
    async with loaded(tiny.folder(), **settings) as adapter:
        assert adapter.engine.info.slots == 8
        assert (await run(adapter, *noise(9))).text == expected_text(tiny.folder(), noise(9))


async def test_layers_offloaded_by_a_device_map_still_batch(tmp_path):
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm", "lm_head"], "cpu")
    places |= {"model.rotary_emb": "cpu", "model.layers.1": "disk"}
    options = {"offload_folder": str(tmp_path)}
    async with loaded(tiny.folder(), device_map=places, loader_options=options) as adapter:
        assert adapter.engine.info.slots == 8
        assert (await run(adapter, *noise(9))).text == expected_text(tiny.folder(), noise(9))


async def test_a_smaller_dtype_weighs_less_and_batches():
    types = set()

    def note_types(module, _):
        types.update(weight.dtype for weight in module.parameters())

    async with loaded(tiny.folder(), dtype="bfloat16") as adapter:
        assert await adapter.weigh() == await unloaded(tiny.folder()).weigh() // 2
        with register_module_forward_pre_hook(note_types):
            reply = await run(adapter, 9, temperature=1, logprobs=1, ignore_eos=True)
        assert (adapter.engine.info.slots, reply.tokens, types) == (8, 12, {torch.bfloat16})


@pytest.mark.parametrize(("family", "dtype"), [("llama", "float16"), ("gemma3_text", "auto")])
def test_an_older_gpu_gets_float16_unless_the_family_overflows_it(monkeypatch, family, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _: False)
    settings = TransformersSettings(model="a/b", device="cuda")
    assert choose_dtype(settings, "cuda", {"model_type": family, "dtype": "bfloat16"}) == dtype


async def test_remote_code_runs_only_when_trusted(tmp_path):
    shutil.copytree(tiny.folder(), tmp_path, dirs_exist_ok=True)
    (tmp_path / "own.py").write_text(OWN_CODE)
    config = json.loads((tmp_path / "config.json").read_text())
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config |= {"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(EngineDown) as failure:
        async with loaded(tmp_path):
            pass
    assert "trust_remote_code: true" in failure.value.detail
    async with loaded(tmp_path, trust_remote_code=True) as adapter:
        assert (await run(adapter, *noise(9))).text == expected_text(tiny.folder(), noise(9))


async def test_a_failed_load_says_why_and_can_be_tried_again(tmp_path):
    shutil.copytree(tiny.folder(), tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    adapter = unloaded(tmp_path, device="cpu")
    with pytest.raises(EngineDown) as failure:
        await adapter.load()
    assert "header" in failure.value.detail
    shutil.copy(tiny.folder() / "model.safetensors", tmp_path)
    assert (await adapter.load()).context_length == 1024
    await adapter.close()


async def test_closing_does_not_wait_for_a_load(monkeypatch):
    adapter, gate = unloaded(tiny.folder(), device="cpu"), threading.Event()
    monkeypatch.setattr(adapter.source, "fetch", lambda: gate.wait() and tiny.folder())
    loading = asyncio.create_task(adapter.load())
    await asyncio.sleep(0.01)
    worker = adapter.worker
    await adapter.close()
    gate.set()
    with pytest.raises(EngineDown):
        await loading
    await asyncio.wrap_future(worker.stopped)
    assert worker.engine is None


async def test_a_base_model_has_no_template_and_its_own_context():
    async with loaded(models.BASE) as adapter:
        info = adapter.engine.info
        assert (info.templates, info.context_length, info.slots) == ({}, 1024, 8)
        assert (await run(adapter, "One, two, three,", max_tokens=1)).text == " four"


async def test_a_load_turns_cudnn_attention_off():
    torch.backends.cuda.enable_cudnn_sdp(True)
    async with loaded(tiny.folder()):
        assert not torch.backends.cuda.cudnn_sdp_enabled()


async def test_a_numbered_gpu_becomes_the_current_device_of_the_models_thread(monkeypatch):
    def select(device):
        raise RuntimeError(f"{threading.current_thread().name} chose {device}")

    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "set_device_index", select)
    with pytest.raises(EngineDown) as failure:
        async with loaded(tiny.folder(), device="cuda:1"):
            pass
    assert "model chose cuda:1" in failure.value.detail


async def test_a_device_that_lacks_paged_attentions_kernel_still_batches(monkeypatch):
    def lacking(*_):
        raise RuntimeError("only supported for CUDA devices with compute capability 8.0 or higher")

    monkeypatch.setattr("modelyard_adapters.transformers.paged_attention._scores", lacking)
    async with loaded(tiny.folder()) as adapter:
        assert adapter.engine.info.slots == 8
        assert (await run(adapter, *noise(9))).text == expected_text(tiny.folder(), noise(9))
