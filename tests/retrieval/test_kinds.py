"""A model's kind: how it is found, and what a request to the wrong one is told."""

import json

import pytest
import transformers

from modelyard_adapters.errors import EngineDown
from tests.parts import tiny
from tests.parts.fake_llama import FakeLlama
from tests.parts.fake_upstream import FakeUpstream, behind
from tests.parts.gateway import HELLO, on, serving
from tests.parts.local import loaded
from tests.retrieval import checkpoints

pytestmark = pytest.mark.real

BODY = {"messages": HELLO, "prompt": "a", "input": "a", "query": "a", "documents": ["a"]}
ROUTES = {
    "text": "/v1/chat/completions",
    "embedding": "/v1/embeddings",
    "rerank": "/v1/rerank",
    "transcription": "/v1/audio/transcriptions",
}


@pytest.mark.parametrize(
    ("architecture", "labels", "configured", "found"),
    [
        ("BertModel", 2, None, "embedding"),
        ("BertForMaskedLM", 2, None, "embedding"),
        ("BertForSequenceClassification", 1, None, "rerank"),
        ("BertForSequenceClassification", 2, "rerank", "rerank"),
        ("BertForTokenClassification", 9, "embedding", "embedding"),
    ],
)
async def test_the_kind_follows_the_architecture(tmp_path, architecture, labels, configured, found):
    folder = checkpoints.bert(tmp_path, architecture, num_labels=labels)
    async with loaded(folder, kind=configured) as adapter:
        assert adapter.engine.info.kind == found


@pytest.mark.parametrize(
    ("architecture", "labels", "kind"),
    [
        ("BertForSequenceClassification", 2, None),
        ("BertForSequenceClassification", 3, "rerank"),
        ("BertForTokenClassification", 9, None),
        ("BertForQuestionAnswering", 2, None),
        ("BertModel", 2, "rerank"),
    ],
)
async def test_a_head_that_we_cannot_serve_is_refused_by_name(tmp_path, architecture, labels, kind):
    with pytest.raises(EngineDown) as refusal:
        async with loaded(checkpoints.bert(tmp_path, architecture, num_labels=labels), kind=kind):
            pass
    assert f"the architecture {architecture} can't be served" in refusal.value.detail


@pytest.mark.parametrize(
    ("model_type", "architecture"),
    [
        ("vit", "ViTModel"),
        ("clip", "CLIPModel"),
        ("wav2vec2", "Wav2Vec2ForCTC"),
        ("speech_to_text", "Speech2TextForConditionalGeneration"),
        ("vits", "VitsModel"),
        ("t5", "T5Model"),
    ],
)
async def test_other_work_is_refused_before_the_weights_are_read(
    tmp_path, model_type, architecture
):
    config = transformers.AutoConfig.for_model(model_type, architectures=[architecture])
    config.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"unreadable")
    with pytest.raises(EngineDown) as refusal:
        async with loaded(tmp_path):
            pass
    assert f"the architecture {architecture} can't be served" in refusal.value.detail


@pytest.mark.parametrize(
    ("architecture", "modules"), [("HF_ColBERT", []), ("BertModel", ["Transformer", "Dense"])]
)
async def test_colbert_is_not_taken_for_another_kind(tmp_path, architecture, modules):
    transformers.BertConfig(architectures=[architecture]).save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"unreadable")
    (tmp_path / "modules.json").write_text(json.dumps([{"type": m, "path": ""} for m in modules]))
    with pytest.raises(EngineDown) as refusal:
        async with loaded(tmp_path):
            pass
    assert f"the architecture {architecture} can't be served" in refusal.value.detail


async def test_a_count_of_a_rerankers_chat_names_its_route():
    async with FakeLlama(template="") as engine, serving({"m": on(engine, kind="rerank")}) as it:
        response = await it.http.post("/v1/messages/count_tokens", json={"messages": HELLO})
    assert "/v1/rerank" in response.json()["error"]["message"]


async def test_a_request_to_the_wrong_kind_names_the_right_route():
    async with FakeUpstream() as upstream, FakeLlama() as engine:
        models = {kind: behind(upstream, kind=kind) for kind in ROUTES} | {"text": on(engine)}
        async with serving(models) as gateway:
            for kind, right in ROUTES.items():
                for path in {*ROUTES.values()} - {right}:
                    sent = {"json": BODY | {"model": kind}}
                    if path == ROUTES["transcription"]:
                        sent = {"data": {"model": kind}, "files": {"file": b"sound"}}
                    response = await gateway.http.post(path, **sent)
                    error = response.json()["error"]
                    assert (response.status_code, error["param"]) == (400, "model")
                    assert error["message"].endswith(f"its route is {right}.")
    assert not upstream.bodies


async def test_the_configs_kind_decides_how_a_language_model_is_loaded():
    model = {"adapter": "transformers", "model": str(tiny.folder()), "kind": "embedding"}
    async with serving({"vectors": model}) as gateway:
        reply = await gateway.sdk.embeddings.create(model="vectors", input="the lazy dog")
    assert len(reply.data[0].embedding) == tiny.SHAPE["hidden_size"]
