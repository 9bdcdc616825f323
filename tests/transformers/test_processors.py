"""Vision checkpoints as they are published, on a machine that may lack torchvision."""

import json
from importlib.util import find_spec

import pytest
import transformers

from tests.parts import tiny
from tests.parts.local import loaded, run
from tests.transformers.test_images import picture

pytestmark = pytest.mark.real

IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
QWEN = {"processor_class": "Qwen2VLProcessor", "image_processor_type": "Qwen2VLImageProcessor"}


def qwen(folder, preprocessor):
    """Its processor also takes videos, and its template is in the older file."""
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = None
    names = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    tokenizer.add_tokens(names, special_tokens=True)
    tokenizer.save_pretrained(folder)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": tiny.TEMPLATE}))
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))

    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]}
    config = transformers.Qwen2VLConfig(
        text_config=tiny.SHAPE | {"vocab_size": len(tokenizer), "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 64, "num_heads": 2},
        vision_start_token_id=tokenizer.convert_tokens_to_ids("<|vision_start|>"),
        image_token_id=tokenizer.convert_tokens_to_ids("<|image_pad|>"),
    )
    transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(folder)
    return folder


async def test_a_family_that_also_takes_videos_sees_images_without_torchvision(tmp_path):
    async with loaded(qwen(tmp_path, QWEN)) as adapter:
        info = await adapter.load()
        red, blue = [
            await run(adapter, f"{IMAGE}Which?", images=(picture(colour),), logprobs=0)
            for colour in ("red", "blue")
        ]
    assert (info.kind, info.templates) == ("vision", {"default": tiny.TEMPLATE})
    assert red.logprobs != blue.logprobs


@pytest.mark.parametrize(
    ("preprocessor", "words"),
    [
        (None, "takes only text: "),
        pytest.param(
            QWEN | {"image_processor_type": "Llama4ImageProcessor"},
            "takes only text without the transformers-vision extra",
            marks=pytest.mark.skipif(bool(find_spec("torchvision")), reason="it is installed"),
        ),
    ],
    ids=["left out", "needs torchvision"],
)
async def test_without_its_processor_a_model_still_chats(tmp_path, caplog, preprocessor, words):
    async with loaded(qwen(tmp_path, preprocessor)) as adapter:
        info = await adapter.load()
        assert (await run(adapter, "Hello", ignore_eos=True)).tokens == 12
    assert (info.kind, info.templates) == ("text", {"default": tiny.TEMPLATE})
    assert words in caplog.text
