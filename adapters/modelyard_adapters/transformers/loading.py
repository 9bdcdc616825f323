"""Loads a model by the class that its config names, and picks the runner that can run it."""

import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import processing_utils
from transformers.quantizers import AutoQuantizationConfig
from transformers.video_processing_utils import VideoProcessorMixin

from modelyard_adapters.local.engine import Engine
from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.hub import read_json
from modelyard_adapters.local.images import Vision
from modelyard_adapters.local.inputs import InputProcessor
from modelyard_adapters.local.runner import ModelRunner
from modelyard_adapters.local.tokenizer import load_tokenizer
from modelyard_adapters.tasks import JSON
from modelyard_adapters.transformers import cpu
from modelyard_adapters.transformers.embedding import Embedder
from modelyard_adapters.transformers.kinds import architecture, find_kind, unservable
from modelyard_adapters.transformers.options import TransformersOptions
from modelyard_adapters.transformers.packing import PackedModel, Unpackable
from modelyard_adapters.transformers.reranking import Reranker
from modelyard_adapters.transformers.runner import PackedRunner
from modelyard_adapters.transformers.serial import DiffusionRunner, SerialRunner

# The loaders that remote code may register with, the most capable first.
AUTO_CLASSES = (
    "AutoModelForImageTextToText",
    "AutoModelForCausalLM",
    "AutoModelForSeq2SeqLM",
    "AutoModel",
)
# These families' activations overflow float16.
NEED_BFLOAT16 = ("gemma2", "gemma3", "glm4")
# The families that give the same result when each image is processed and read by itself. Others
# may number their images, tile one by how many there are, or place it by those before it.
SEPARABLE_IMAGES = (
    *("gemma3", "gemma4", "glm4v", "idefics3", "internvl", "llava"),
    *("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"),
)


def open_engine(settings: TransformersOptions, device: str, folder: Path) -> Engine:
    # These two settings hold for this thread, which does nothing else.
    torch.set_grad_enabled(False)
    if ":" in device and torch.accelerator.is_available():
        # Triton's kernels, and torch's check for bfloat16, go by the current device.
        torch.accelerator.set_device_index(device)
    # cuDNN's attention plans anew for every shape, and each step of decoding has a new one. Under
    # a `device_map`, layers may run on a GPU though the model's own device is another.
    torch.backends.cuda.enable_cudnn_sdp(False)
    config = read_json(folder / "config.json")
    loader = model_class(config, settings.trust_remote_code)
    kind = find_kind(settings, folder, config, loader)
    model = loader.from_pretrained(
        folder,
        device_map=device_map(settings, device),
        dtype=choose_dtype(settings, device, config),
        trust_remote_code=settings.trust_remote_code,
        **loader_options(settings),
    )
    tokenizer = load_tokenizer(folder, settings.trust_remote_code)
    match kind:
        case "text" if hasattr(model, "generate"):
            return _open_generator(settings, folder, config, model, tokenizer)
        case "text" | "embedding":  # Remote code shows only once it is loaded that it can't write.
            embedder = Embedder(settings, folder, model, tokenizer)
            return Engine(settings, embedder.inputs, embedder)
        case "rerank":
            reranker = Reranker(settings, folder, model, tokenizer)
            return Engine(settings, reranker.inputs, reranker)
        case "transcription" if model.config.model_type == "whisper":
            from modelyard_adapters.transformers.whisper import Transcriber

            transcriber = Transcriber(settings, folder, model, tokenizer)
            return Engine(settings, transcriber.inputs, transcriber)
        case _:
            raise unservable(architecture(config), f"there is no engine for the kind {kind}")


def _open_generator(
    settings: TransformersOptions, folder: Path, config: JSON, model: Any, tokenizer: Any
) -> Engine:
    text_config = model.config.get_text_config(decoder=True)
    runner = _runner(settings, model)
    processor = _processor(settings, folder) if "vision_config" in config else None
    inputs = InputProcessor(
        settings,
        folder,
        tokenizer,
        vision=processor and _vision(processor, model, runner),
        vocabulary_size=text_config.vocab_size,
        context_length=getattr(text_config, "max_position_embeddings", None),
    )
    return Engine(settings, inputs, runner)


def _vision(processor: Any, model: Any, runner: ModelRunner) -> Vision:
    if not isinstance(runner, PackedRunner):
        return Vision(processor)
    separable = model.config.model_type in SEPARABLE_IMAGES
    return Vision(processor, runner.model.image_token, processor.image_token if separable else None)


def _runner(settings: TransformersOptions, model: Any) -> ModelRunner:
    if hasattr(model.config, "canvas_length"):
        return DiffusionRunner(model)
    try:
        packed = PackedModel(model)
    except Unpackable as reason:
        _warn(settings, "runs one request at a time", reason)
        return SerialRunner(model)
    if not settings.device_map:
        cpu.tune(model)
    return PackedRunner(packed)


def device_map(settings: TransformersOptions, device: str) -> str | dict[str, int | str]:
    return settings.device_map or _resolve(device)


def loader_options(settings: TransformersOptions) -> JSON:
    """transformers applies a `quantization_config` to a quantized checkpoint only as an object."""
    options = dict(settings.loader_options)
    if isinstance(asked := options.get("quantization_config"), dict):
        options["quantization_config"] = AutoQuantizationConfig.from_dict(asked)
    return options


def model_class(config: JSON, trusted: bool) -> Any:
    is_classifier = architecture(config).endswith("ForSequenceClassification")
    loaders = ("AutoModelForSequenceClassification",) if is_classifier else AUTO_CLASSES
    remote = [name for name in loaders if name in config.get("auto_map", {})]
    named = [name for name in config.get("architectures") or () if hasattr(transformers, name)]
    if remote and trusted:
        return getattr(transformers, remote[0])
    if named:
        return getattr(transformers, named[0])
    if remote:
        raise unloadable("the model brings its own code; to run it, set trust_remote_code: true")
    if config.get("is_encoder_decoder"):
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def _processor(settings: TransformersOptions, folder: Path) -> Any:
    """None if it can't be loaded, since text works without it. Fine-tunes often leave it out."""
    # Most families can prepare images with Pillow alone, but none can prepare a video without
    # torchvision. No request holds a video, so the base class stands in for that part. A processor
    # looks that class up by a name that transformers exports only beside torchvision.
    processing_utils.transformers_module.VideoProcessorMixin = VideoProcessorMixin
    try:
        processor = transformers.AutoProcessor.from_pretrained(
            folder,
            trust_remote_code=settings.trust_remote_code,
            video_processor=VideoProcessorMixin(),
        )
    except (ImportError, OSError, ValueError) as reason:
        lacking = "torchvision" in str(reason).lower()
        advice = " without the transformers-vision extra" if lacking else ""
        _warn(settings, f"takes only text{advice}", reason)
        return None
    return processor if hasattr(processor, "image_processor") else None


def _warn(settings: TransformersOptions, limit: str, reason: Exception) -> None:
    logging.getLogger(__name__).warning("%s %s: %s", settings.model, limit, reason)


def _resolve(device: str) -> str:
    if device != "auto":
        return device
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return str(accelerator.type) if accelerator else "cpu"


def choose_dtype(settings: TransformersOptions, device: str, config: JSON) -> str:
    """`auto` leaves the weights as they are stored."""
    if settings.dtype != "auto" or quantized(settings, config):
        return settings.dtype
    device = _resolve(device)
    if device == "cpu" or settings.device_map == "cpu":
        # Most CPUs emulate 16-bit floats, several times more slowly.
        return "float32"
    if config.get("model_type", "").startswith(NEED_BFLOAT16):
        return "auto"
    emulated = device.startswith("cuda") and not torch.cuda.is_bf16_supported(False)
    return "float16" if emulated and stored_dtype(config) == "bfloat16" else "auto"


def stored_dtype(config: JSON) -> str | None:
    return _stated(config, "dtype") or _stated(config, "torch_dtype") or None


def quantized(settings: TransformersOptions, config: JSON) -> bool:
    """Whether the checkpoint is quantized, or is to be as it loads."""
    asked = settings.loader_options.get("quantization_config")
    return bool(asked or _stated(config, "quantization_config"))


def _stated(config: JSON, key: str) -> Any:
    """A vision model may state a key only for its language half."""
    return config.get(key) or (config.get("text_config") or {}).get(key)
