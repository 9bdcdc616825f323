"""The hub's client is scripted here, since its refusals can't be had on demand."""

import json
import re
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from modelyard_adapters.errors import EngineDown
from modelyard_adapters.local.adapter import require
from modelyard_adapters.local.hub import INDEX, ModelSource
from modelyard_adapters.transformers import TransformersSettings
from tests.parts import models

BASICS = ["config.json", "tokenizer.model", "1_Pooling/config.json"]
CLUTTER = ["README.md", "onnx/model.onnx", "onnx/config.json", "original/consolidated.pth", "m.py"]


def checkpoint(model="someone/model", **settings):
    return ModelSource(TransformersSettings(model=str(model), **settings))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = Mock()
    hub.download.return_value = str(tmp_path)
    hub.holds = lambda *names: hub.list.configure_mock(
        return_value=[huggingface_hub.RepoFile(path=name, size=10, oid="") for name in names]
    )
    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_tree", hub.list)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.download)
    return hub


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        (["model.safetensors"], ["pytorch_model.bin", "consolidated.safetensors", "tf_model.h5"]),
        (["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"], []),
        (["pytorch_model.bin"], ["training_args.bin"]),
    ],
)
def test_only_needed_files_are_downloaded_and_weighed(hub, wanted, others):
    hub.holds(*BASICS, *CLUTTER, *others, *wanted)
    checkpoint().fetch()
    assert hub.download.call_args.kwargs["allow_patterns"] == BASICS + wanted
    assert checkpoint().size() == 10 * len(wanted)


def write_index(folder, shards):
    weights = {f"layer.{number}": name for number, name in enumerate(shards * 2)}
    (folder / INDEX).write_text(json.dumps({"weight_map": weights}))


@pytest.mark.parametrize(
    "shards",
    [
        ["model-00001-of-00001.safetensors", "model_mtp.safetensors"],
        ["layers-0.safetensors", "outside.safetensors"],
        ["llm/part-1.safetensors", "model.safetensors"],
    ],
)
def test_the_shards_are_those_that_the_index_names(hub, tmp_path, shards):
    write_index(tmp_path, shards)
    hub.holds(*BASICS, INDEX, "consolidated.safetensors", *shards)
    checkpoint().fetch()
    assert hub.download.call_args.kwargs["allow_patterns"] == [*BASICS, INDEX, *shards]
    for name in ["consolidated.safetensors", *shards]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(10))
    assert checkpoint().size() == checkpoint(tmp_path).size() == 20


@pytest.mark.parametrize("stale", ["model-00001-of-00009.safetensors", "../model.safetensors", "*"])
def test_an_index_of_files_that_the_repository_lacks_is_passed_over(hub, tmp_path, stale):
    write_index(tmp_path, [stale])
    hub.holds(*BASICS, INDEX, "model.safetensors")
    checkpoint().fetch()
    assert hub.download.call_args.kwargs["allow_patterns"] == [*BASICS, INDEX, "model.safetensors"]


@pytest.mark.parametrize("text", ["{", "[]", '{"weight_map": {"a": []}}'])
def test_a_damaged_index_is_named(tmp_path, text):
    (tmp_path / INDEX).write_text(text)
    with pytest.raises(EngineDown) as failure:
        checkpoint(tmp_path).size()
    assert f"{INDEX} is damaged" in failure.value.detail


def test_code_is_downloaded_only_when_trusted(hub):
    hub.holds(*BASICS, *CLUTTER, "model.safetensors")
    checkpoint(trust_remote_code=True).fetch()
    assert "m.py" in hub.download.call_args.kwargs["allow_patterns"]


@pytest.mark.parametrize(
    ("step", "error", "words"),
    [
        ("download", GatedRepoError("401", response=Mock()), "gated.*set HF_TOKEN"),
        ("list", RepositoryNotFoundError("401", response=Mock()), "neither a folder nor"),
        ("list", ConnectionError("no route"), "could not be downloaded: no route"),
    ],
)
def test_the_reason_is_for_the_operator(hub, step, error, words):
    hub.holds("config.json", "model.safetensors")
    getattr(hub, step).side_effect = error
    with pytest.raises(EngineDown) as failure:
        checkpoint().fetch()
    assert re.search(words, failure.value.detail)
    assert "someone" not in failure.value.message


def test_a_folder_that_holds_no_model_is_named(tmp_path):
    (tmp_path / "model.gguf").touch()
    for path, words in [(tmp_path, "llama.cpp adapter"), (tmp_path / "gone", "not a folder")]:
        with pytest.raises(EngineDown) as failure:
            checkpoint(path).fetch()
        assert words in failure.value.detail


@pytest.mark.real
def test_an_earlier_download_serves_when_the_hub_is_away(monkeypatch):
    folder = models.folder()
    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_tree", Mock(side_effect=ConnectionError))
    assert checkpoint(models.CHAT).fetch() == folder


def test_a_missing_extra_gives_the_install_line():
    with pytest.raises(EngineDown) as failure:
        require("transformers", "json", "not_installed")
    assert "pip install '.[transformers]'" in failure.value.detail
