"""OpenTelemetry traces. Unless the environment asks for them, no more than this is imported."""

from typing import TYPE_CHECKING

from structlog.typing import FilteringBoundLogger

from modelyard.variables import read_variable

if TYPE_CHECKING:
    from modelyard.tracing.tracer import Tracer

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def start_tracing(log: FilteringBoundLogger) -> "Tracer | None":
    """The tracer, if the environment asks for one. A bad setting is logged, and turns it off."""
    try:
        if not _is_asked_for():
            return None
        from modelyard.tracing.export import Export
        from modelyard.tracing.tracer import Tracer

        return Tracer(Export(log))
    except ImportError as error:
        line = "pip install '.[otel]'"
        reason = f"{error.name} is not installed; in Modelyard's clone, run: {line}"
    except Exception as error:  # The SDK raises many kinds for a bad variable.
        reason = str(error)
    log.warning("traces are off", reason=reason)
    return None


def _is_asked_for() -> bool:
    if (read_variable("OTEL_SDK_DISABLED") or "").strip().lower() == "true":
        return False
    if not (named := read_variable("OTEL_TRACES_EXPORTER")):
        return any(map(read_variable, _ENDPOINTS))
    exporters = {name.strip() for name in named.lower().split(",")}
    if exporters.isdisjoint({"otlp", "none"}):
        raise ValueError(f"OTEL_TRACES_EXPORTER is {named!r}, but only otlp and none are known")
    return "otlp" in exporters
