"""Foretells the memory that a model's weights will take, before they are downloaded."""

import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.accelerate import compute_module_sizes
from transformers.quantizers.auto import get_hf_quantizer

from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.hub import read_json
from modelyard_adapters.transformers import loading
from modelyard_adapters.transformers.options import TransformersOptions


def weigh(settings: TransformersOptions, device: str, folder: Path, stored: int) -> int:
    """The weights' bytes in memory, given the bytes of their files."""
    config = read_json(folder / "config.json")
    if loading.quantized(settings, config):
        return _weigh_quantized(settings, device, folder, stored)
    loaded = loading.choose_dtype(settings, device, config)
    if loaded == "auto":
        return stored
    saved = loading.stored_dtype(config) or "float32"
    return int(stored * getattr(torch, loaded).itemsize / getattr(torch, saved).itemsize)


def _weigh_quantized(settings: TransformersOptions, device: str, folder: Path, stored: int) -> int:
    """The bytes of quantized weights, which are their files' only if they stay packed."""
    trusted = settings.trust_remote_code
    model_class = loading.model_class(read_json(folder / "config.json"), trusted)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trusted)
    quantizer = _quantizer(settings, device, config)
    if not quantizer or (quantizer.pre_quantized and not _unpacks(quantizer)):
        return stored

    # On the meta device, a model has its shapes and takes no memory.
    with torch.device("meta"):
        if issubclass(model_class, transformers.PreTrainedModel):
            model = model_class(config)
        else:
            model = model_class.from_config(config, trust_remote_code=trusted)
        asked = None if settings.dtype == "auto" else getattr(torch, settings.dtype)
        # gpt-oss states no type, and is unpacked to bfloat16.
        model.to(asked or config.dtype or torch.bfloat16)
        if not quantizer.pre_quantized:
            quantizer.preprocess_model(model, device_map=loading.device_map(settings, device))
            return _size(model, quantizer)
    size = _size(model)
    message = "%s is dequantized here, so its %.1f GiB of weights take %.1f GiB"
    logging.getLogger(__name__).warning(message, settings.model, stored / 2**30, size / 2**30)
    return size


def _quantizer(settings: TransformersOptions, device: str, config: Any) -> Any:
    """transformers' own, fitted to this machine. It is None for a method that is unknown there."""
    try:
        quantizer, _, _ = get_hf_quantizer(
            config,
            loading.loader_options(settings).get("quantization_config"),
            loading.device_map(settings, device),
            weights_only=True,
            user_agent={},
        )
    except ImportError as error:
        raise unloadable(f"its quantization needs a package that is missing: {error}") from None
    return quantizer


def _unpacks(quantizer: Any) -> bool:
    """Whether it dequantizes, as MXFP4 and FP8 do by themselves where their kernels can't run."""
    config = quantizer.quantization_config
    if config.quant_method == "compressed-tensors":
        # Without this kernel, it unpacks the weights in the first forward pass.
        return not quantizer.use_fp8_kernel
    return bool(getattr(config, "dequantize", False))


def _size(model: Any, quantizer: Any = None) -> int:
    by_module, _ = compute_module_sizes(model, quantizer)
    return int(by_module[""])
