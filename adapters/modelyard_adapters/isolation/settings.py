"""The config keys that say where a local engine runs: `isolated` and `device`."""

import os
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Discriminator, Tag, field_validator, model_validator

from modelyard_adapters.contract import Adapter, PromptAdapter
from modelyard_adapters.isolation.adapter import IsolatedAdapter
from modelyard_adapters.settings import Settings

# The discriminator keeps a wrong value from being reported once for each form.
Devices = Annotated[
    Annotated[str, Tag("one")] | Annotated[tuple[str, ...], Tag("list")],
    Discriminator(lambda value: "list" if isinstance(value, list | tuple) else "one"),
]


class IsolationSettings(Settings):
    """A model whose engine runs in this process, or in a child."""

    isolated: bool | None = None

    @property
    def local(self) -> bool:
        return True


class DeviceSettings(IsolationSettings):
    """A local model on one device, or with an isolated replica on each device of a list."""

    replica_name: ClassVar[str]
    """The name of the only replica, where `device` is not a list."""

    device: Devices = "auto"

    @abstractmethod
    def adapter_on(self, device: str) -> PromptAdapter:
        """An unloaded adapter, which runs in the process that loads it."""

    @field_validator("device")
    @classmethod
    def _check_list(cls, device: Devices) -> Devices:
        if isinstance(device, str):
            if "," in device:
                raise ValueError("several devices go in brackets, as in [cuda:0, cuda:1]")
        elif not device:
            raise ValueError("this list is empty; name a device for each replica")
        elif "auto" in device:
            raise ValueError("auto can't be in a list; name a device for each replica")
        return device

    @model_validator(mode="after")
    def _check_isolation(self) -> Self:
        if self.isolated is False and not isinstance(self.device, str):
            raise ValueError("a list of devices is always isolated; leave out isolated: false")
        return self

    def replicas(self) -> Mapping[str, Adapter]:
        if isinstance(self.device, str):
            make = self._isolated_on if self.isolated else self.adapter_on
            return {self.replica_name: make(self.device)}
        replicas: dict[str, Adapter] = {}
        seen: Counter[str] = Counter()
        for device in self.device:
            seen[device] += 1
            name = device if seen[device] == 1 else f"{device}#{seen[device]}"
            replicas[name] = self._isolated_on(device)
        return replicas

    def _isolated_on(self, device: str) -> IsolatedAdapter:
        if gpu := re.fullmatch(r"cuda:(\d+)", device):
            if environment := _show_only_gpu(int(gpu[1])):
                return IsolatedAdapter(self.adapter_on("cuda:0"), environment)
        elif device == "cpu" and not isinstance(self.device, str):
            return IsolatedAdapter(self.adapter_on(device), _share_cores(self.device.count("cpu")))
        return IsolatedAdapter(self.adapter_on(device))


def _show_only_gpu(index: int) -> dict[str, str]:
    """The variables that make this GPU a child's only one. Empty if it is not visible.

    Libraries make a context on the first GPU that they see, and each takes hundreds of megabytes.
    """
    # On ROCm, which torch also calls cuda, the first of these overrides the second.
    for variable in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        if variable in os.environ:
            visible = os.environ[variable].split(",")
            return {variable: visible[index].strip()} if index < len(visible) else {}
    return {"CUDA_VISIBLE_DEVICES": str(index)}


def _share_cores(replicas: int) -> dict[str, str]:
    """The variables that give a child its share of the cores, unless the user has chosen one.

    Left alone, each replica would start a thread on every core, and spin waiting for the others'.
    """
    if replicas == 1 or "OMP_NUM_THREADS" in os.environ:
        return {}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {"OMP_NUM_THREADS": str(max((cores or 1) // replicas, 1))}
