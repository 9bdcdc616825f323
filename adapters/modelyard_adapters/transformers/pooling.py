"""What follows the transformer in a sentence-transformers model: pooling, and small layers."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from transformers.modeling_utils import load_state_dict

from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.hub import read_json
from modelyard_adapters.tasks import JSON
from modelyard_adapters.transformers.kinds import read_modules

Stage = Callable[[Tensor], Tensor]


def _weighted_mean(states: Tensor) -> Tensor:
    weights = torch.arange(1, len(states) + 1, device=states.device, dtype=states.dtype)
    return weights @ states / weights.sum()


# By name: the flag that older files use, and how one text's states become a vector.
POOLINGS: dict[str, tuple[str, Stage]] = {
    "cls": ("cls_token", lambda states: states[0]),
    "max": ("max_tokens", lambda states: states.amax(0)),
    "mean": ("mean_tokens", lambda states: states.mean(0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda s: s.sum(0) / len(s) ** 0.5),
    "weightedmean": ("weightedmean_tokens", _weighted_mean),
    "lasttoken": ("lasttoken", lambda states: states[-1]),
}


class Head:
    """Turns each text's states into its vector, as sentence-transformers would."""

    def __init__(self, folder: Path, device: torch.device, *, is_causal: bool) -> None:
        modules = read_modules(folder)[1:]
        stated = [read_json(path / "config.json") for name, path in modules if name == "Pooling"]
        config = stated[0] if stated else {"pooling_mode": "lasttoken" if is_causal else "mean"}
        self.includes_prompt = bool(config.get("include_prompt", True))
        self._pool = _pooling(config)
        self._layers = list(_layers(modules, device))

    def __call__(self, texts: list[Tensor]) -> Tensor:
        vectors = torch.stack([self._pool(states) for states in texts])
        for layer in self._layers:
            vectors = layer(vectors)
        return vectors


def _layers(modules: list[tuple[str, Path]], device: torch.device) -> Iterator[Stage]:
    for name, path in modules:
        match name:
            case "Pooling":
                pass
            case "Dense":
                yield _dense(path, device)
            case "LayerNorm":
                yield _layer_norm(path, device)
            case "Normalize":
                yield partial(torch.nn.functional.normalize, dim=-1)
            case _:
                raise unloadable(f"the sentence-transformers module {name} is not supported")


def _pooling(config: JSON) -> Stage:
    flagged = [name for name, (flag, _) in POOLINGS.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    pools = [POOLINGS[mode][1] for mode in ([modes] if isinstance(modes, str) else modes)]
    return lambda states: torch.cat([pool(states) for pool in pools])


def _dense(path: Path, device: torch.device) -> Stage:
    name = read_json(path / "config.json").get("activation_function", "Tanh")
    activation = getattr(torch.nn, name.rpartition(".")[2])()
    state = _read_weights(path, device)
    weight, bias = state["linear.weight"], state.get("linear.bias")
    return lambda vectors: activation(torch.nn.functional.linear(vectors, weight, bias))


def _layer_norm(path: Path, device: torch.device) -> Stage:
    state = _read_weights(path, device)
    weight, bias = state["norm.weight"], state["norm.bias"]
    return lambda vectors: torch.nn.functional.layer_norm(vectors, weight.shape, weight, bias)


def _read_weights(path: Path, device: torch.device) -> dict[str, Tensor]:
    file = next(iter([*path.glob("*.safetensors"), *path.glob("*.bin")]))
    return {key: t.to(device, torch.float32) for key, t in load_state_dict(str(file)).items()}
