"""With images, greedy output is `generate()`'s in float32: batched, chunked and cached.

`TEST_DEVICE` names the device. Nothing is downloaded.
"""

import io
import os
from unittest.mock import patch

import PIL.Image
import pytest
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.video_processing_utils import VideoProcessorMixin

from modelyard_adapters.contract import Prompt, Verbatim
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.local import images as local_images
from modelyard_adapters.transformers import loading, packing, runner
from tests.parts import vision
from tests.parts.local import job, loaded, run, together
from tests.parts.vision import BETWEEN, FIRST, OPENING, SAME_SIZE, SECOND, turns

pytestmark = pytest.mark.real

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
CHUNK = 48
SHORT = {"max_tokens": 5, "ignore_eos": True, "logprobs": 0}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(runner, "CPU_PREFILL_CHUNK", CHUNK)
    monkeypatch.setattr(runner, "GPU_PREFILL_CHUNK", CHUNK)


class Reference:
    """transformers' own processor and `generate()`, each given the whole prompt."""

    def __init__(self, folder):
        self.processor = AutoProcessor.from_pretrained(
            folder, video_processor=VideoProcessorMixin()
        )
        self.model = AutoModelForImageTextToText.from_pretrained(folder, device_map=DEVICE)

    def check(self, reply, text, *images):
        if isinstance(reply, Exception):
            raise AssertionError(getattr(reply, "detail", None)) from reply
        pictures = [PIL.Image.open(io.BytesIO(image.read())) for image in images]
        if images:
            inputs = self.processor(text=[text], images=[pictures], return_tensors="pt")
        else:
            inputs = self.processor.tokenizer([text], return_tensors="pt")
        output = self.model.generate(
            **inputs.to(DEVICE),
            max_new_tokens=SHORT["max_tokens"],
            suppress_tokens=[self.processor.tokenizer.eos_token_id],
            output_logits=True,
            return_dict_in_generate=True,
        )
        ids = output.sequences[0, inputs["input_ids"].shape[1] :].tolist()
        assert (reply.start.prompt_tokens, list(reply.ids)) == (inputs["input_ids"].shape[1], ids)
        # A wrong position or mask may leave the choice of tokens as it was.
        pairs = zip(output.logits, ids, strict=True)
        logprobs = [logits[0].log_softmax(-1)[token].item() for logits, token in pairs]
        assert [each.logprob for each in reply.logprobs] == pytest.approx(logprobs, abs=2e-3)


def test_each_family_that_is_read_image_by_image_is_tested():
    assert set(loading.SEPARABLE_IMAGES) < set(vision.ON_TRANSFORMERS)


@pytest.mark.parametrize("family", vision.ON_TRANSFORMERS)
async def test_a_new_image_costs_only_itself_and_gives_what_generate_does(family, tmp_path):
    first, second = turns(family)
    ending = OPENING + vision.FAMILIES[family].marker * 2
    prompts = [(first, FIRST), (BETWEEN,), (ending, SECOND, FIRST)]
    async with loaded(vision.save(tmp_path, family), device=DEVICE, dtype="float32") as adapter:
        model = adapter.engine.scheduler.runner.model
        jobs = [job(text, images=tuple(images), **SHORT) for text, *images in prompts]
        with patch.object(model, "forward", wraps=model.forward) as forward:
            replies = await together(adapter, *jobs)
        with (
            patch.object(model, "forward_image", wraps=model.forward_image) as read,
            patch.object(local_images, "_decode", wraps=local_images._decode) as decoded,
        ):
            prompts += [(second, FIRST, SECOND), (second, FIRST, SAME_SIZE)]
            prompts += [(second, FIRST, SECOND), (first, SAME_SIZE)]
            for text, *images in prompts[3:]:
                replies.append(await run(adapter, text, images=tuple(images), **SHORT))
    reference = Reference(tmp_path)
    for reply, prompt in zip(replies, prompts, strict=True):
        reference.check(reply, *prompt)
    one, _, _, two, other, again, _ = replies
    assert two.logprobs != other.logprobs
    assert again.start.cached_tokens >= again.start.prompt_tokens - 32
    passes = [[len(each.tokens) for each in call.args[0]] for call in forward.call_args_list]
    assert max(map(len, passes)) > 1
    assert max(map(max, passes)) <= CHUNK
    if family.partition(":")[0] in loading.SEPARABLE_IMAGES:
        assert min(two.start.cached_tokens, other.start.cached_tokens) >= (
            one.start.prompt_tokens - 16
        )
        assert read.call_count == decoded.call_count == 3


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
@pytest.mark.parametrize("fallback", ["one span", "one request"])
async def test_the_fallbacks_give_what_generate_does(family, fallback, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "SEPARABLE_IMAGES", ())
    if fallback == "one request":
        monkeypatch.setattr(packing, "_why_unpackable", lambda *_: "the test says so")
    _, text = turns(family)
    async with loaded(vision.save(tmp_path, family), device=DEVICE, dtype="float32") as adapter:
        replies = [await run(adapter, text, images=(FIRST, SECOND), **SHORT) for _ in range(2)]
    reference = Reference(tmp_path)
    for reply in replies:
        reference.check(reply, text, FIRST, SECOND)
    assert bool(replies[1].start.cached_tokens) == (fallback == "one span")


async def test_each_image_needs_one_place_and_a_message_makes_none(tmp_path):
    async with loaded(vision.save(tmp_path, "gemma3"), device=DEVICE) as adapter:
        for text in ("Look", "<boi><boi>", "<boi><image>"):
            with pytest.raises(InvalidRequest, match="one place for each"):
                await run(adapter, text, images=(FIRST,))
        ids = await adapter.tokenize(Prompt(("<boi>", Verbatim("<boi><image>")), (FIRST,)))
        assert (await adapter.detokenize(ids)).endswith("<eoi>\n\n<boi><image>")


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5"])
async def test_positions_after_images_come_back_from_the_disk(family, tmp_path):
    folder, (_, text) = vision.save(tmp_path / "model", family), turns(family)
    settings = {"device": DEVICE, "dtype": "float32", "disk_cache": {"path": str(tmp_path)}}
    for _ in ("cold", "restarted"):
        async with loaded(folder, **settings) as adapter:
            reply = await run(adapter, text + BETWEEN * 2, images=(FIRST, SECOND), **SHORT)
            before_the_end = len(await adapter.tokenize(Prompt((text,), (FIRST, SECOND))))
    assert reply.start.cached_tokens >= before_the_end
    Reference(folder).check(reply, text + BETWEEN * 2, FIRST, SECOND)


async def test_a_prompt_keeps_only_so_many_of_its_images_processed(tmp_path, monkeypatch):
    pixels = 3 * 32 * 32 * 4
    monkeypatch.setattr(local_images, "KEPT_BYTES", pixels * 1.5)
    _, text = turns("llava")
    async with loaded(vision.save(tmp_path, "llava"), device=DEVICE, dtype="float32") as adapter:
        with patch.object(local_images, "_decode", wraps=local_images._decode) as decoded:
            reply = await run(adapter, text, images=(FIRST, SECOND), **SHORT)
    assert [call.args[0] for call in decoded.call_args_list] == [[FIRST], [SECOND], [SECOND]]
    Reference(tmp_path).check(reply, text, FIRST, SECOND)
