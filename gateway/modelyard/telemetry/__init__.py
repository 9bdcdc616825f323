"""Metrics and logs."""

from dataclasses import dataclass, field

from structlog.typing import FilteringBoundLogger

from modelyard.telemetry.metrics import Metrics


@dataclass(frozen=True, slots=True)
class Telemetry:
    """One gateway's logger and metrics, which are passed to whatever reports on its work."""

    log: FilteringBoundLogger
    metrics: Metrics = field(default_factory=Metrics)
