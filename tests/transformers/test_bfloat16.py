"""The contract and equality in bfloat16, on the device in `TEST_DEVICE`, with no download."""

import asyncio
import os

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

from tests.adapters import test_contract as suite
from tests.adapters.driving import loaded
from tests.parts import local, tiny

pytestmark = pytest.mark.real

globals().update({key: test for key, test in vars(suite).items() if key.startswith("test_")})

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
# What the suite expects SmolLM2 to write after its count: pairs of tokens, and the second's logit.
HABITS = {", ": 7, " 4": 9, "4,": 9}


def tokenizer():
    """It has a token for each byte and for ` like`, and SmolLM2's ids where the suite has any."""
    merges = [("Ġ", "l"), ("Ġl", "i"), ("Ġli", "k"), ("Ġlik", "e")]
    letters = sorted({*pre_tokenizers.ByteLevel.alphabet()} - {",", "Ġ"})
    names = [*tiny.CONTROLS, *letters, *map("".join, merges)]
    names.insert(suite.COMMA, ",")
    names.insert(suite.SPACE, "Ġ")
    backend = Tokenizer(models.BPE({name: at for at, name in enumerate(names)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(tiny.CONTROLS)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=tiny.TEMPLATE
    )


@torch.no_grad()
def save_counter(folder):
    """A random Llama, whose output layer also reads the last token and follows `HABITS`."""
    vocabulary = tokenizer()
    vocabulary.save_pretrained(folder)
    shape = {"vocab_size": len(vocabulary), "max_position_embeddings": 2048}
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**tiny.SHAPE | shape | {"initializer_range": 0.05}))
    embeddings, head = model.model.embed_tokens.weight.normal_(), model.lm_head.weight
    for pair, logit in HABITS.items():
        last, following = vocabulary.encode(pair)
        seen = model.model.norm(embeddings[last])
        head[following] = logit * seen / len(seen)
    model.save_pretrained(folder)


@pytest.fixture
def name():
    return "transformers"


@pytest.fixture(scope="module")
async def adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counter")
    save_counter(folder)
    settings = {"slots": 2, "dtype": "bfloat16", "device": DEVICE}
    async with loaded("transformers", model=str(folder), **settings) as adapter:
        yield adapter


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("llama", {}),
        ("mistral", {"sliding_window": 16}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ],
    ids=["dense", "sliding window", "hybrid"],
)
async def test_greedy_output_is_the_model_s_own_but_for_close_choices(family, shape):
    """Rounding depends on the batch, so each token is scored by a plain pass over all before it."""
    folder = tiny.folder(family, **shape, initializer_range=0.15)
    prompts = [local.noise(length, seed=length) for length in (1, 40, 900)]
    async with local.loaded(folder, device=DEVICE, dtype="bfloat16") as adapter:
        # A model whose paged attention fails its trial at load would pass on a slower path.
        assert adapter.engine.scheduler.runner.model.reads_in_place == DEVICE.startswith("cuda")
        alone = await local.run(adapter, *prompts[-1])
        batched = await asyncio.gather(*(local.run(adapter, *prompt) for prompt in prompts))

    model = AutoModelForCausalLM.from_pretrained(folder, dtype="bfloat16", device_map=DEVICE)
    for prompt, reply in zip([prompts[-1], *prompts], [alone, *batched], strict=True):
        written = [token for piece in reply.pieces for token in piece.ids]
        ids = torch.tensor([prompt + written], device=DEVICE)
        logits = model(ids).logits[0, len(prompt) - 1 : -1].float()
        chosen = logits[range(len(written)), written]
        # A token picked at random is about 3 below the best.
        assert (logits.amax(-1) - chosen).max() < 0.2
