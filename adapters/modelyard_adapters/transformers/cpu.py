"""Faster matrix products for float32 models on x86 CPUs.

torch sends them to MKL, which is slow for the few rows of a decoding step. oneDNN, with weights
laid out for it once, is not. These are the operators that `torch.compile` would choose.
"""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

# Models only ever call these layers. They read the weights of some others.
PROJECTIONS = (
    *(f".{name}_proj" for name in ("q", "k", "v", "qkv", "o", "gate", "up", "gate_up", "down")),
    *(f".linear_attn.{name}" for name in ("in_proj_qkv", "in_proj_z", "out_proj")),  # Qwen3.5
    *(".conv.in_proj", ".conv.out_proj", *(f".feed_forward.w{n}" for n in "123")),  # LFM2
)
ENCODER_PROJECTIONS = (
    *(f".attention.self.{name}" for name in ("query", "key", "value")),  # BERT and its kin
    *(".intermediate.dense", ".output.dense"),
    *(".attn.Wqkv", ".attn.Wo", ".mlp.Wi", ".mlp.Wo"),  # ModernBERT
)
TYPICAL_ROWS = 8


def tune(model: Any) -> None:
    for name, layer in _plain_layers(model):
        if name.endswith(PROJECTIONS):
            _reorder(layer)
            _multiply_by_onednn(layer)
        elif name.endswith("lm_head"):
            # Its weights are often the embedding's too, and so keep their layout.
            _multiply_by_onednn(layer)


def tune_encoder(model: Any) -> None:
    """For a model that reads batches of any size. Remote code may read any layer's weights."""
    if not type(model).__module__.startswith("transformers."):
        return
    for name, layer in _plain_layers(model):
        if name.endswith(PROJECTIONS + ENCODER_PROJECTIONS):
            _reorder(layer)
            _multiply_by_onednn(layer)


def _in_round_sizes(multiply: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """Multiply, with the rows padded to one of four sizes between a power of two and the next.

    oneDNN compiles and keeps a kernel for each number of rows, which would add up to 500 MB.
    """
    count = batch.shape[:-1].numel()
    padding = -count % 2 ** max(count.bit_length() - 3, 0)
    if not padding:
        return multiply(batch)
    rows = torch.nn.functional.pad(batch.flatten(0, -2), (0, 0, 0, padding))
    return multiply(rows)[:count].unflatten(0, batch.shape[:-1])


def _plain_layers(model: Any) -> Iterator[tuple[str, Any]]:
    if platform.machine() == "x86_64" and torch.backends.mkldnn.is_available():
        for name, layer in model.named_modules():
            if type(layer) is torch.nn.Linear and _is_plain(layer.weight):
                yield name, layer


def _reorder(layer: Any) -> None:
    weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, TYPICAL_ROWS)
    del layer.weight
    layer.weight = weight


def _is_plain(weight: Tensor) -> bool:
    return type(weight) is torch.nn.Parameter and weight.is_cpu and weight.dtype == torch.float32


def _multiply_by_onednn(layer: Any) -> None:
    linear, weight, bias = torch.ops.mkldnn._linear_pointwise.default, layer.weight, layer.bias
    layer.forward = partial(
        _in_round_sizes, lambda rows: linear(rows, weight, bias, "none", [], "")
    )
