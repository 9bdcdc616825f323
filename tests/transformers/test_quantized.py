"""What a quantized model is foretold to take, against what its loaded weights do take."""

import json
import shutil
from importlib.util import find_spec

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from modelyard_adapters.errors import EngineDown
from tests.parts import tiny
from tests.parts.local import loaded, run, unloaded

pytestmark = pytest.mark.real

FP8 = {"quant_method": "fp8", "weight_block_size": [16, 16]}
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU keeps them packed")


def checkpoint(source, target, quantization, pack=lambda name, weight: {name: weight}):
    """A copy in bfloat16, with the tensors that `pack` gives in place of each weight."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    weights = {}
    for name, weight in load_file(source / "model.safetensors").items():
        weights |= pack(name, weight.bfloat16())
    save_file(weights, target / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    config |= {"dtype": "bfloat16", "quantization_config": quantization}
    (target / "config.json").write_text(json.dumps(config))
    return target


def in_fp8(name, weight):
    if not name.endswith("_proj.weight"):
        return {name: weight}
    scales = torch.ones(weight.shape[0] // 16, weight.shape[1] // 16)
    return {name: weight.to(torch.float8_e4m3fn), f"{name}_scale_inv": scales}


def in_mxfp4(name, weight):
    """Blocks of 32 values in 16 bytes, with a byte of scale for each."""
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: weight}
    experts, inputs, outputs = weight.shape
    scales = torch.full((experts, outputs, inputs // 32), 124, dtype=torch.uint8)
    blocks = torch.randint(256, (*scales.shape, 16), dtype=torch.uint8)
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}


@pytest.fixture
def fp8(tmp_path):
    return checkpoint(tiny.folder(), tmp_path, FP8, in_fp8)


@pytest.fixture
def mxfp4(tmp_path):
    source = tiny.folder("gpt_oss", sliding_window=16, num_local_experts=4, num_experts_per_tok=2)
    return checkpoint(source, tmp_path, {"quant_method": "mxfp4"}, in_mxfp4)


@pytest.fixture
def h100(monkeypatch):
    """As much of one as transformers looks at before it loads a model."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))


def file_size(folder):
    return (folder / "model.safetensors").stat().st_size


@without_gpu
@pytest.mark.parametrize("dtype", ["auto", "float32"])
@pytest.mark.parametrize("method", ["fp8", "mxfp4"])
async def test_weights_that_lack_their_kernels_are_weighed_unpacked(request, caplog, method, dtype):
    if method == "mxfp4" and find_spec("triton"):
        pytest.skip("Triton keeps them packed")
    folder = request.getfixturevalue(method)
    taken = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).get_memory_footprint()
    async with loaded(folder, dtype=dtype) as adapter:
        assert await adapter.weigh() == pytest.approx(taken, rel=0.02)
        assert (await run(adapter, 9, ignore_eos=True)).tokens == 12
    assert taken > 1.2 * file_size(folder)
    assert "is dequantized" in caplog.text


async def test_a_checkpoint_can_be_unpacked_on_request(mxfp4):
    options = {"quantization_config": {"quant_method": "mxfp4", "dequantize": True}}
    async with loaded(mxfp4, loader_options=options) as adapter:
        assert await adapter.weigh() > 1.2 * file_size(mxfp4)
        assert (await run(adapter, 9, ignore_eos=True)).tokens == 12


async def test_weights_that_stay_packed_weigh_what_their_files_do(fp8, h100):
    assert await unloaded(fp8, device="cuda").weigh() == file_size(fp8)


async def test_weights_that_are_packed_as_they_load_are_weighed_packed(fp8, h100):
    options = {"quantization_config": FP8}
    adapter = unloaded(tiny.folder(), device="cuda", dtype="bfloat16", loader_options=options)
    tensors = load_file(fp8 / "model.safetensors").values()
    assert await adapter.weigh() == pytest.approx(sum(each.nbytes for each in tensors), rel=0.02)


@pytest.mark.parametrize(
    ("quantization", "package"),
    [
        ({"quant_method": "awq", "bits": 4}, "gptqmodel"),
        ({"quant_method": "gptq", "bits": 4}, "optimum"),
        ({"quant_method": "compressed-tensors"}, "compressed-tensors"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
    ],
)
async def test_a_missing_package_is_named_before_the_weights_are_fetched(
    tmp_path, quantization, package
):
    if find_spec(package.replace("-", "_")):
        pytest.skip(f"{package} is installed")
    adapter = unloaded(checkpoint(tiny.folder(), tmp_path, quantization), device="cpu")
    for step in (adapter.weigh, adapter.load):
        with pytest.raises(EngineDown) as failure:
            await step()
        assert "pip install" in failure.value.detail
        assert package in failure.value.detail
    await adapter.close()
