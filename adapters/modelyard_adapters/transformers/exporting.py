"""Saved states as arrays of bytes in the host's memory, for the disk cache.

Bytes, because NumPy has no bfloat16. The model that takes them back has the same types.
"""

import numpy as np
import torch
import transformers
from torch import Tensor

from modelyard_adapters.local.prefix_cache import Buffer, State
from modelyard_adapters.local.runner import Exported
from modelyard_adapters.tasks import JSON
from modelyard_adapters.transformers.kv_cache import Recurrent
from modelyard_adapters.transformers.packing import PackedModel
from modelyard_adapters.transformers.pages import Page


def state_format(model: PackedModel) -> JSON:
    def layout(tensor: Tensor) -> str:
        return f"{tensor.dtype} {list(tensor.shape[1:])}"

    return {
        "libraries": {"torch": torch.__version__, "transformers": transformers.__version__},
        "device": model.device.type,
        "pools": [[pool.window, *map(layout, pool.tensors)] for pool in model.pools],
        "recurrent": list(map(layout, model.initial_state.tensors)),
    }


def export_state(model: PackedModel, state: State) -> Exported:
    """An array is named for its buffer's place in the state, and its own in the buffer."""
    arrays, buffers = {}, list[JSON]()
    for place, buffer in enumerate(state):
        if isinstance(buffer, Page):
            buffers.append({"pool": model.pools.index(buffer.pool)})
        else:
            assert isinstance(buffer, Recurrent)
            buffers.append({"recurrent": [_name(tensor.dtype) for tensor in buffer.tensors]})
        for index, tensor in enumerate(_tensors(buffer)):
            copy = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            arrays[f"{place}.{index}"] = copy.view(torch.uint8).numpy()
    return Exported(arrays, {"buffers": buffers})


def import_state(model: PackedModel, exported: Exported) -> State:
    state = list[Buffer]()
    for place, described in enumerate(exported.metadata["buffers"]):
        if "pool" in described:
            (page,) = model.pools[described["pool"]].allocate(1)
            for index, tensor in enumerate(_tensors(page)):
                tensor.copy_(_as_tensor(exported.arrays[f"{place}.{index}"], tensor.dtype))
            state.append(page)
        else:
            kinds = zip(described["recurrent"], model.initial_state.tensors, strict=True)
            tensors = []
            for index, (dtype, like) in enumerate(kinds):
                tensor = _as_tensor(exported.arrays[f"{place}.{index}"], getattr(torch, dtype))
                tensors.append(tensor.to(like.device))
            state.append(Recurrent(tensors))
    return tuple(state)


def _tensors(buffer: Buffer) -> list[Tensor]:
    if isinstance(buffer, Page):
        return [tensor[buffer.index] for tensor in buffer.pool.tensors]
    assert isinstance(buffer, Recurrent)
    return list(buffer.tensors)


def _as_tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(array).view(dtype)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
