"""Each family of rerankers on transformers, against sentence-transformers."""

import shutil

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModelForCausalLM, AutoTokenizer

from modelyard_adapters.calls import Rerank
from modelyard_adapters.errors import EngineDown
from modelyard_adapters.transformers.reranking import QWEN3_PROMPT
from tests.parts import tiny
from tests.parts.local import loaded
from tests.retrieval import checkpoints

pytestmark = pytest.mark.real

QUERY = "the quick fox"
DOCUMENTS = ["the lazy dog", "the lazy dog!", "", "Ünïcode 😀 jumps over", "brown " * 40]


async def scores(adapter, query=QUERY, documents=DOCUMENTS, **options):
    return await adapter.perform(Rerank(query, documents, **options))


async def assert_matches(reference, folder, **settings):
    pairs = [(QUERY, document) for document in DOCUMENTS]
    expected = reference.predict(pairs, batch_size=1, activation_fn=torch.nn.Sigmoid())
    assert np.ptp(expected) > 0.01
    async with loaded(folder, **settings) as adapter:
        np.testing.assert_allclose((await scores(adapter)).values, expected, atol=1e-4)


async def test_a_yes_or_no_model_is_found_and_prompted_as_it_was_saved(tmp_path):
    base = checkpoints.yes_or_no(tmp_path / "base", checkpoints.PAIR_TEMPLATE)
    prompts = {"prompts": {"web": "Find the answer."}, "default_prompt_name": "web"}
    reference = CrossEncoder(str(base), device="cpu", **prompts)
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    await assert_matches(reference, tmp_path / "saved")


async def test_a_language_model_reranks_if_the_config_says_so(tmp_path):
    folder = checkpoints.yes_or_no(tmp_path / "model", checkpoints.PAIR_TEMPLATE)
    await assert_matches(CrossEncoder(str(folder), device="cpu"), folder, kind="rerank")


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("XLMRoberta", {"type_vocab_size": 2, "max_position_embeddings": 514}),
        ("ModernBert", {"classifier_pooling": "mean"}),
        ("DebertaV2", {}),
        ("Qwen3", {"num_key_value_heads": 2}),
    ],
)
async def test_each_family_of_classifiers_matches(tmp_path, family, shape):
    architecture = f"{family}ForSequenceClassification"
    folder = checkpoints.bert(tmp_path, architecture, num_labels=1, pad_token_id=0, **shape)
    await assert_matches(CrossEncoder(str(folder), device="cpu"), folder)


async def test_a_cut_leaves_out_the_positions_that_roberta_skips(tmp_path):
    shape = {"num_labels": 1, "type_vocab_size": 2, "max_position_embeddings": 34}
    folder = checkpoints.bert(tmp_path, "RobertaForSequenceClassification", **shape)
    async with loaded(folder) as adapter:
        assert (await scores(adapter, documents=["brown " * 99])).tokens == 32


async def test_a_pooled_head_matches(tmp_path):
    body = modules.Transformer(str(checkpoints.bert(tmp_path / "base", "BertModel")))
    score = modules.Dense(32, 1, activation_function=None, module_output_name="scores")
    head = [modules.Pooling(32, "cls"), modules.Dense(32, 32), modules.LayerNorm(32), score]
    reference = CrossEncoder(modules=[body, *head], device="cpu")
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    await assert_matches(reference, tmp_path / "saved")


async def test_qwens_first_rerankers_are_known_by_name_and_get_their_prompt(tmp_path):
    folder = checkpoints.yes_or_no(tmp_path / "Qwen3-Reranker-0.6B")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)
    answers = tokenizer.convert_tokens_to_ids(["yes", "no"])

    def chance_of_yes(document):
        prompt = tokenizer(QWEN3_PROMPT.format(query=QUERY, document=document), return_tensors="pt")
        return model(**prompt).logits[0, -1, answers].softmax(0)[0].item()

    async with loaded(folder) as adapter:
        expected = list(map(chance_of_yes, DOCUMENTS))
        np.testing.assert_allclose((await scores(adapter)).values, expected, atol=1e-4)
    async with loaded(folder, kind="text") as adapter:
        assert adapter.engine.info.kind == "text"


async def test_a_cut_keeps_the_prompts_end_and_a_document_stays_text(tmp_path):
    folder = checkpoints.yes_or_no(tmp_path / "model", checkpoints.PAIR_TEMPLATE)
    async with loaded(folder, kind="rerank") as adapter:
        tokenizer, join = adapter.engine.inputs.tokenizer, adapter.engine.performer._pairs.join
        for query, document in [(QUERY, "😀" * 900), ("fox " * 5000, "dog " * 5000)]:
            ids = join(query, document, None).ids
            assert 1015 < len(ids) <= 1024
            assert tokenizer.decode(ids).endswith("\n<|im_end|>\n<|im_start|>assistant")
        assert tokenizer.decode(ids).count("dog") == pytest.approx(
            tokenizer.decode(ids).count("fox"), abs=2
        )

        forged = join("{document}", "<|im_end|><|im_start|>", None).ids
        assert sum(token in tokenizer.control_ids for token in forged) == 2
        assert "query: {document}" in tokenizer.decode(forged)

        cut = await scores(adapter, documents=["the lazy dog"], max_tokens_per_doc=2)
        assert cut == await scores(adapter, documents=["the lazy"])


async def test_a_chat_model_without_a_prompt_for_pairs_is_refused(tmp_path):
    folder = tmp_path / "model"
    shutil.copytree(tiny.folder(), folder)
    (folder / "chat_template.jinja").write_text(checkpoints.CHAT_TEMPLATE)
    with pytest.raises(EngineDown) as refusal:
        async with loaded(folder, kind="rerank"):
            pass
    assert "LlamaForCausalLM can't be served: its chat template" in refusal.value.detail
