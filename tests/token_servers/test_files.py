"""A model's files give the same tokenizer and templates as they do through transformers."""

import json
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from modelyard_adapters.errors import EngineDown
from modelyard_adapters.token_server import files
from tests.local.test_tokenizer import sentencepiece
from tests.parts import models, tiny

pytestmark = pytest.mark.real

TEXT = "Fish & chips, 12 € <|im_end|> then\n\n  more 🦊"


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture
def folder(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("model", [models.CHAT, models.VISION, models.EMBEDDING, models.BASE])
def test_real_models_are_read_as_transformers_reads_them(model):
    found, original = files.read(files.fetch(model)), AutoTokenizer.from_pretrained(model)
    assert found.tokenizer.encode([TEXT]) + found.tokenizer.closing == original.encode(TEXT)
    assert found.has_vision == (model == models.VISION)
    assert bool(found.templates) == bool(original.chat_template)
    if original.chat_template:
        assert original.eos_token_id in found.end_tokens
        assert found.tokenizer.special_tokens["eos_token"] == original.eos_token


def test_no_weights_are_downloaded_and_neither_torch_nor_transformers_is_imported(tmp_path):
    script = (
        "import sys, huggingface_hub.constants as hub; hub.HF_HUB_CACHE = sys.argv[1];"
        "from modelyard_adapters import sglang, vllm; from modelyard_adapters.token_server import "
        f"files; files.read(*vllm.VllmSettings(url='http://a', model={models.CHAT!r})"
        ".download_files());"
        "assert not {'torch', 'transformers'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert 1e6 < sum(path.stat().st_size for path in tmp_path.glob("*/snapshots/*/*")) < 5e6


def test_templates_are_found_wherever_the_hub_has_kept_them(folder):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("tools")
    (folder / "chat_template.json").write_text('{"chat_template": "of the processor"}')
    named = [{"name": "default", "template": "old"}, {"name": "tool_use", "template": "older"}]
    edit(folder / "tokenizer_config.json", chat_template=named)
    assert files.read(folder).templates == {"default": tiny.TEMPLATE, "tool_use": "tools"}
    (folder / "chat_template.jinja").unlink()
    assert files.read(folder).templates == {"default": "old", "tool_use": "older"}
    (folder / "config.json").write_text('{"vision_config": {}}')
    assert files.read(folder).templates == {"default": "of the processor"}


def test_what_only_the_tokenizers_config_says_counts(folder):
    size = files.read(folder).tokenizer.size
    edit(
        folder / "tokenizer_config.json",
        add_bos_token=True,
        bos_token={"__type": "AddedToken", "content": "<|endoftext|>"},
        added_tokens_decoder={size: {"content": "<new>", "special": True}},
    )
    assert files.read(folder).tokenizer.encode(["<new>"]) == [0, size]


def test_a_sentencepiece_model_gets_its_bos_once(tmp_path):
    original = sentencepiece()
    original.save_pretrained(tmp_path)
    assert files.read(tmp_path).tokenizer.encode(["hi</s>"]) == original.encode("hi</s>")


@pytest.mark.parametrize(("text", "cause"), [(None, "has no tokenizer.json"), ("{", "be read")])
def test_a_missing_or_damaged_tokenizer_is_named(folder, text, cause):
    path = folder / "tokenizer.json"
    path.write_text(text) if text else path.unlink()
    with pytest.raises(EngineDown) as failure:
        files.read(folder)
    assert cause in failure.value.detail
