"""Where log lines go. Nothing here is configured globally."""

import logging
import sys
from datetime import UTC, datetime
from typing import cast

import orjson
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor


def daemon_log(level: str) -> FilteringBoundLogger:
    """To standard error: for people on a terminal, and as JSON elsewhere."""
    if not sys.stderr.isatty():
        return _logger(structlog.BytesLogger(sys.stderr.buffer), [_as_json], level)
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S", utc=False),
        # Values are quoted, so that a client's text can't move the cursor. The plain traceback
        # shows no local variables, which hold keys and prompts.
        structlog.dev.ConsoleRenderer(
            repr_native_str=True,
            sort_keys=False,
            exception_formatter=structlog.dev.plain_traceback,
        ),
    ]
    return _logger(structlog.WriteLogger(sys.stderr), processors, level)


def library_log() -> FilteringBoundLogger:
    """To the standard `modelyard` logger, which is the host program's to configure."""
    renderer = structlog.processors.LogfmtRenderer(key_order=["event"])
    processors: list[Processor] = [structlog.processors.format_exc_info, renderer]
    return _logger(logging.getLogger("modelyard"), processors, "info")


def _as_json(logger: object, level: str, line: EventDict) -> bytes:
    line["level"], line["timestamp"] = level, datetime.now(UTC)
    if "exc_info" in line:
        line = structlog.processors.format_exc_info(logger, level, line)
    return orjson.dumps(line, repr, orjson.OPT_UTC_Z)


def _logger(sink: object, processors: list[Processor], level: str) -> FilteringBoundLogger:
    wrapper = structlog.make_filtering_bound_logger(level)
    return cast(FilteringBoundLogger, structlog.wrap_logger(sink, processors, wrapper).bind())
