import asyncio
import base64
import io
import json

import numpy as np
import PIL.Image
import pytest
import torch
import transformers

from modelyard_adapters.contract import Prompt, Verbatim
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.tasks import Image
from modelyard_adapters.transformers import packing
from tests.parts import models, tiny
from tests.parts.local import assert_resumes, job, loaded, run

pytestmark = pytest.mark.real

ASK = "<|im_start|>User:{}<end_of_utterance>\nAssistant:".format


def picture(colour, mode="RGB", low_detail=False):
    file = io.BytesIO()
    PIL.Image.new(mode, (64, 48), colour).save(file, "PNG")
    return Image(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", low_detail)


@pytest.fixture(scope="module")
def small_vlm(tmp_path_factory):
    """SmolVLM's processor on a random model, which sees an image in no time."""
    source, folder = models.folder(models.VISION), tmp_path_factory.mktemp("vlm")
    transformers.AutoProcessor.from_pretrained(source).save_pretrained(folder)
    config = json.loads((source / "config.json").read_text())
    config["text_config"] |= tiny.SHAPE | {"max_position_embeddings": 4096}
    config["vision_config"] |= {"hidden_size": 12, "intermediate_size": 12, "num_hidden_layers": 1}
    torch.manual_seed(0)
    config = transformers.Idefics3Config(**config | {"initializer_range": 0.3})
    transformers.Idefics3ForConditionalGeneration(config).float().save_pretrained(folder)
    return folder


async def test_a_real_model_sees_and_keeps_to_a_schema():
    images = (picture("red", low_detail=True),)
    prompt = ASK("<image>What colour is this?")
    async with loaded(models.VISION) as adapter:
        info = adapter.engine.info
        free = await run(adapter, prompt, images=images, max_tokens=4)
        held = await run(adapter, prompt, images=images, schema={"enum": ["Blue", "Red"]})
    assert (info.kind, info.slots, "<image>" in info.templates["default"]) == ("vision", 8, True)
    assert "red" in free.text.lower()
    assert held.text == '"Red"'
    assert held.start.cached_tokens == held.start.prompt_tokens - 1


async def test_images_in_a_batch_give_what_generate_does_and_are_cached_by_content(small_vlm):
    prompt, options = ASK("<image>and<image>Which?"), {"do_image_splitting": False}
    pairs = [(picture("red"), picture("blue")), (picture("red"), picture("green"))]
    async with loaded(small_vlm, processor_options=options) as adapter:
        first, _ = await asyncio.gather(run(adapter, prompt, images=pairs[0]), run(adapter, "Hi"))
        other, again = [await run(adapter, prompt, images=pair) for pair in reversed(pairs)]
    processor = transformers.AutoProcessor.from_pretrained(small_vlm)
    model = transformers.AutoModelForImageTextToText.from_pretrained(small_vlm)
    for reply, pair in [(first, pairs[0]), (other, pairs[1]), (again, pairs[0])]:
        images = [PIL.Image.open(io.BytesIO(image.read())) for image in pair]
        inputs = processor(text=prompt, images=images, return_tensors="pt", **options)
        output = model.generate(**inputs, max_new_tokens=12)[0, reply.start.prompt_tokens :]
        assert reply.text == processor.decode(output, skip_special_tokens=True)
    assert first.text != other.text
    assert 64 < other.start.cached_tokens < 128 < again.start.cached_tokens


async def test_what_the_processor_is_given(small_vlm):
    async with loaded(small_vlm) as adapter:

        async def placeholders(*segments, **options):
            ids = await adapter.tokenize(Prompt(segments, (picture("red", **options),)))
            return ids.count(adapter.engine.inputs.tokenizer.controls["<image>"])

        assert await placeholders("<image>") > 500
        assert await placeholders("<image>", low_detail=True) == 64
        assert await placeholders("<image>", Verbatim("<image>"), low_detail=True) == 64
        with pytest.raises(InvalidRequest):
            await placeholders("<image><image>")

        clear, white = picture((0, 0, 0, 0), "RGBA", True), picture("white", "RGB", True)
        seen = [adapter.engine.inputs.encode(Prompt(("<image>",), (i,)))[1] for i in (clear, white)]
        assert np.array_equal(*(span.load()["pixel_values"] for (span,) in seen))


@pytest.mark.parametrize("batches", [True, False])
async def test_a_reply_about_an_image_resumes(small_vlm, monkeypatch, batches):
    if not batches:
        monkeypatch.setattr(packing, "_why_unpackable", lambda *_: "the test says so")
    images = (picture("red", low_detail=True),)
    async with loaded(small_vlm, prefix_cache=0) as adapter:
        assert adapter.engine.info.slots == (8 if batches else 1)
        await assert_resumes(adapter, job(ASK("<image>Which?"), images=images, max_tokens=3))


async def test_a_text_model_refuses_an_image(adapter):
    with pytest.raises(Unsupported):
        await run(adapter, "hi", images=(picture("red"),))
