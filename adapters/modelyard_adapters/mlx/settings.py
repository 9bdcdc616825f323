"""An MLX model's config: where its replica runs."""

from collections.abc import Mapping
from pathlib import Path

from modelyard_adapters.contract import Adapter
from modelyard_adapters.isolation.adapter import IsolatedAdapter
from modelyard_adapters.isolation.settings import IsolationSettings
from modelyard_adapters.local.hub import ModelSource, downloaded_since
from modelyard_adapters.mlx.adapter import MlxAdapter
from modelyard_adapters.mlx.options import MlxOptions


class MlxSettings(MlxOptions, IsolationSettings):
    def replicas(self) -> Mapping[str, Adapter]:
        adapter = MlxAdapter(self)
        return {"mlx": IsolatedAdapter(adapter) if self.isolated else adapter}

    def download_files(self) -> list[Path]:
        return [ModelSource(self).fetch()]

    def downloaded_since(self, moment: float) -> int | None:
        return downloaded_since(moment, self.model)
