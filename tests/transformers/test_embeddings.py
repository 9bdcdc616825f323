import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from modelyard_adapters.calls import Embed
from modelyard_adapters.errors import ContextExceeded, InvalidRequest, Unsupported
from modelyard_adapters.transformers.pooling import POOLINGS
from tests.parts import models, tiny
from tests.parts.local import loaded, run
from tests.retrieval import checkpoints

pytestmark = pytest.mark.real

TEXTS = ["Hello", "A rather longer sentence, with Ünïcode 😀 and [SEP].", " two\nlines ", "a " * 99]


@pytest.fixture(scope="module")
async def minilm():
    async with loaded(models.EMBEDDING) as adapter:
        yield adapter


async def test_vectors_match_sentence_transformers(minilm):
    reference = SentenceTransformer(str(models.folder(models.EMBEDDING)), device="cpu")
    ids = reference.tokenizer(TEXTS).input_ids
    result = await minilm.embed([*TEXTS, tuple(ids[0])])
    np.testing.assert_allclose(result.vectors, reference.encode([*TEXTS, TEXTS[0]]), atol=1e-5)
    assert result.tokens == sum(map(len, [*ids, ids[0]]))


@pytest.mark.parametrize(
    ("text", "error"),
    [("a " * 255, ContextExceeded), ((10**6,), InvalidRequest), ((), InvalidRequest)],
    ids=["overlong", "unknown id", "empty"],
)
async def test_bad_input_is_refused(minilm, text, error):
    with pytest.raises(error):
        await minilm.embed(["fine", text])


async def test_each_kind_of_model_refuses_the_other_kind_of_work(minilm, adapter):
    with pytest.raises(Unsupported):
        await run(minilm, "Hello")
    with pytest.raises(Unsupported):
        await adapter.embed(["Hello"])


async def test_every_pooling_and_a_dense_layer_match(tmp_path):
    body = modules.Transformer(str(tiny.folder()))
    body.tokenizer.pad_token = "<|endoftext|>"
    pooling = modules.Pooling(64, tuple(POOLINGS))
    dense = modules.Dense(64 * len(POOLINGS), 8, activation_function=torch.nn.Identity())
    reference = SentenceTransformer(modules=[body, pooling, dense], device="cpu")
    reference.save(str(tmp_path), create_model_card=False)
    async with loaded(tmp_path) as adapter:
        vectors = (await adapter.embed(TEXTS)).vectors
    np.testing.assert_allclose(vectors, reference.encode(TEXTS, batch_size=1), atol=1e-3)


@pytest.mark.parametrize("family", ["encoder", "encoder without its prompt", "chat"])
async def test_the_input_type_applies_the_models_own_prompts(tmp_path, family):
    base = tiny.folder() if family == "chat" else checkpoints.bert(tmp_path / "base", "BertModel")
    body = modules.Transformer(str(base), max_seq_length=40)
    body.tokenizer.pad_token = body.tokenizer.pad_token or "<|endoftext|>"
    pooling = modules.Pooling(body.get_embedding_dimension(), include_prompt="prompt" not in family)
    prompts = {"query": "the question: ", "document": "the answer: "}
    reference = SentenceTransformer(modules=[body, pooling], prompts=prompts, device="cpu")
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    encoders = {"query": reference.encode_query, "document": reference.encode_document}
    async with loaded(tmp_path / "saved") as adapter:
        for input_type, encode in (encoders | {None: reference.encode}).items():
            made = await adapter.perform(Embed(TEXTS, -1, input_type))
            np.testing.assert_allclose(made.vectors, encode(TEXTS, batch_size=1), atol=1e-3)
