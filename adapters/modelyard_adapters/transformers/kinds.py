"""What a checkpoint is for, judged from its files before its weights are loaded."""

import json
from pathlib import Path
from typing import Any

from modelyard_adapters.calls import GENERATING_KINDS, Kind
from modelyard_adapters.errors import EngineDown
from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.hub import read_json
from modelyard_adapters.tasks import JSON
from modelyard_adapters.transformers.options import TransformersOptions

# The endings of the classes that have no head, or only the one that they were pretrained with.
ENCODERS = ("Model", "ForMaskedLM", "ForPreTraining")


def find_kind(settings: TransformersOptions, folder: Path, config: JSON, model_class: Any) -> Kind:
    """The checkpoint's kind, which is `text` for any that generates. Raises if there is none."""
    name = architecture(config)
    if config.get("model_type") == "whisper" and hasattr(model_class, "generate"):
        return "transcription"
    # An auto class stands for code that has not been imported yet, and tells nothing.
    is_remote = not hasattr(model_class, "main_input_name")
    if not is_remote and model_class.main_input_name != "input_ids":
        raise unservable(name, "its input is not text, and it is not Whisper")
    if _makes_audio(name):
        raise unservable(name, "it makes audio")
    if declared := declared_kind(settings, folder, config, hasattr(model_class, "generate")):
        return declared
    if is_remote and "auto_map" not in config and _is_encoder(config):
        raise unservable(name, "its head is unknown; kind: embedding serves the encoder alone")
    if is_remote or hasattr(model_class, "generate"):
        return "text"
    needs_more = "vision_config" in config or config.get("is_encoder_decoder")
    if name.endswith("EncoderModel") or (name.endswith(ENCODERS) and not needs_more):
        return "embedding"
    raise unservable(name, "it doesn't generate, embed or rerank text")


def declared_kind(
    settings: TransformersOptions, folder: Path, config: JSON, can_generate: bool
) -> Kind | None:
    """The kind that the config or the files state, if they do."""
    name = architecture(config)
    if settings.kind and settings.kind not in GENERATING_KINDS:
        return settings.kind
    if settings.kind and can_generate:
        return "text"
    if _is_saved_as_reranker(folder) or _is_named_as_reranker(settings.model, name):
        return "rerank"
    if modules := dict(read_modules(folder)):
        if "Dense" in modules and "Pooling" not in modules:
            raise unservable(name, "it gives a vector for each token, as ColBERT does")
        return "embedding"
    if name.endswith("ForSequenceClassification"):
        if (labels := count_labels(config)) != 1:
            raise unservable(name, f"it is a classifier with {labels} labels, and a reranker has 1")
        return "rerank"
    return None


def architecture(config: JSON) -> str:
    return str(next(iter(config.get("architectures") or ()), config.get("model_type")))


def count_labels(config: JSON) -> int:
    """A classifier's number of labels. transformers leaves the default of two out of the file."""
    return len(config.get("id2label") or ()) or int(config.get("num_labels", 2))


def read_modules(folder: Path) -> list[tuple[str, Path]]:
    """The class name and the folder of each step of a sentence-transformers model."""
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    return [(module["type"].rpartition(".")[2], folder / module["path"]) for module in modules]


def unservable(name: str, reason: str) -> EngineDown:
    return unloadable(f"the architecture {name} can't be served: {reason}")


def _makes_audio(name: str) -> bool:
    """Whether an architecture makes only audio. An omni model writes text as well."""
    from transformers.models.auto import modeling_auto  # `card` must not import transformers.

    makers = {
        *modeling_auto.MODEL_FOR_TEXT_TO_WAVEFORM_MAPPING_NAMES.values(),
        *modeling_auto.MODEL_FOR_TEXT_TO_SPECTROGRAM_MAPPING_NAMES.values(),
    }
    return name in makers - {*modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES.values()}


def _is_encoder(config: JSON) -> bool:
    """Whether it is like BERT, which transformers would load with a random language head."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    has_decoder = config.get("is_decoder") or config.get("is_encoder_decoder")
    return config.get("model_type") in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not has_decoder


def _is_saved_as_reranker(folder: Path) -> bool:
    saved = read_json(folder / "config_sentence_transformers.json")
    return saved.get("model_type") == "CrossEncoder"


def _is_named_as_reranker(source: str, architecture: str) -> bool:
    """Nothing in the files of Qwen's first rerankers tells them from its chat models."""
    return architecture == "Qwen3ForCausalLM" and "qwen3-reranker" in source.lower()
