"""Models that run through their own `generate()`."""

import json

import pytest
import torch
import transformers

from modelyard_adapters.contract import End
from modelyard_adapters.errors import Unsupported
from tests.parts import tiny
from tests.parts.local import assert_resumes, job, loaded, run

pytestmark = pytest.mark.real

T5 = "google/flan-t5-small"


async def test_an_encoder_decoder_answers_as_it_does_in_transformers():
    question = "Translate to German: The house is small."
    async with loaded(T5) as adapter:
        assert adapter.engine.info.slots == 1
        reply = await run(adapter, question, max_tokens=20, logprobs=1)
        await assert_resumes(adapter, job(question, max_tokens=20, logprobs=1))
        for param, options in [
            ("echo", {"score_prompt": True}),
            ("response_format", {"schema": {}}),
        ]:
            with pytest.raises(Unsupported) as refusal:
                await run(adapter, question, **options)
            assert refusal.value.param == param
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    inputs = tokenizer(question, return_tensors="pt")
    expected = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5).generate(**inputs)[0, 1:]
    assert reply.text == tokenizer.decode(expected, skip_special_tokens=True)
    assert (reply.start.prompt_tokens, reply.tokens) == (inputs.input_ids.shape[1], len(expected))
    assert reply.end == End("stop")


async def test_schemas_and_seeds_hold_and_leaving_stops_the_work():
    async with loaded(tiny.folder("bloom")) as adapter:
        async with adapter.generate(job(9, max_tokens=None, ignore_eos=True)) as outputs:
            await anext(outputs)
            (left,) = adapter.engine.scheduler.running
        schema = {"type": "string", "pattern": "^[a-z]{8}$"}
        texts = [
            (await run(adapter, 9, schema=schema, temperature=2, seed=seed)).text
            for seed in (1, 1, 2)
        ]
    assert len(left.tokens) < left.max_tokens
    assert texts[0] == texts[1] != texts[2]
    assert all(len(json.loads(text)) == 8 for text in texts)


async def test_a_diffusion_model_streams_its_blocks(tmp_path):
    vocabulary = tiny.tokenizer()
    vocabulary.save_pretrained(tmp_path)
    text = tiny.SHAPE | {"vocab_size": len(vocabulary), "global_head_dim": 16}
    text |= {"num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 16}
    text |= {"num_global_key_value_heads": 2}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.DiffusionGemmaConfig(
        text_config=text, vision_config=vision, canvas_length=8
    )
    torch.manual_seed(0)
    transformers.DiffusionGemmaForBlockDiffusion(config).save_pretrained(tmp_path)
    async with loaded(tmp_path) as adapter:
        replies = [await run(adapter, "hi", temperature=None, seed=seed) for seed in (1, 1, 2)]
        with pytest.raises(Unsupported, match="logprobs"):
            await run(adapter, "hi", temperature=None, logprobs=0)
        assert "resume" not in adapter.engine.info.optional_fields
        with pytest.raises(Unsupported, match="resume"):
            await run(adapter, "hi", temperature=None, resume=(9,))
    assert (replies[0].tokens, replies[0].end) == (12, End("length"))
    assert replies[0].text == replies[1].text != replies[2].text
