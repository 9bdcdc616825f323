"""A transformers model's config: where its replicas run."""

import re
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from modelyard_adapters.contract import PromptAdapter
from modelyard_adapters.isolation.settings import Devices, DeviceSettings
from modelyard_adapters.local.hub import ModelSource, downloaded_since
from modelyard_adapters.transformers.adapter import TransformersAdapter
from modelyard_adapters.transformers.options import TransformersOptions

_DEVICE = re.compile(r"auto|cpu|mps|(cuda|xpu)(:\d+)?")


class TransformersSettings(TransformersOptions, DeviceSettings):
    replica_name = "local"

    @field_validator("device")
    @classmethod
    def _check_device_names(cls, device: Devices) -> Devices:
        for name in [device] if isinstance(device, str) else device:
            if not _DEVICE.fullmatch(name):
                choices = "auto, cpu, mps, cuda, cuda:N, xpu, xpu:N"
                raise ValueError(f"{name[:40]!r} is not a device; choose from {choices}")
        return device

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        if self.device_map and self.device != "auto":
            raise ValueError("give device or device_map, not both")
        if misplaced := self.loader_options.keys() & type(self).model_fields:
            raise ValueError(f"{min(misplaced)} goes beside loader_options, not inside it")
        return self

    def adapter_on(self, device: str) -> PromptAdapter:
        return TransformersAdapter(self, device)

    def download_files(self) -> list[Path]:
        return [ModelSource(self).fetch()]

    def downloaded_since(self, moment: float) -> int | None:
        return downloaded_since(moment, self.model)
