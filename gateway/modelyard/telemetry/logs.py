"""Where log lines go. Nothing here is configured globally."""

import io
import logging
import sys
from datetime import UTC, datetime
from typing import BinaryIO, cast

import orjson
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor


def daemon_log(level: str, file: io.IOBase | None = None) -> FilteringBoundLogger:
    """A log to the file or to standard error: for people on a terminal, and as JSON elsewhere."""
    output = cast(BinaryIO, file or sys.stderr.buffer)
    if not output.isatty():
        return _logger(_Lines(output), [_as_json], level)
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
        _as_bytes,
    ]
    return _logger(_Lines(output), processors, level)


def library_log() -> FilteringBoundLogger:
    """A log to the standard `modelyard` logger, which is the host program's to configure."""
    renderer = structlog.processors.LogfmtRenderer(key_order=["event"])
    processors: list[Processor] = [structlog.processors.format_exc_info, renderer]
    return _logger(logging.getLogger("modelyard"), processors, "info")


class _Lines:
    """Writes lines without a lock. A finalizer that logs could deadlock on structlog's own."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def info(self, line: bytes) -> None:
        self._file.write(line + b"\n")
        self._file.flush()

    debug = warning = error = info


def _as_json(logger: object, level: str, line: EventDict) -> bytes:
    line["level"], line["timestamp"] = level, datetime.now(UTC)
    if "exc_info" in line:
        line = structlog.processors.format_exc_info(logger, level, line)
    return orjson.dumps(line, repr, orjson.OPT_UTC_Z)


def _as_bytes(logger: object, level: str, line: object) -> bytes:
    return str(line).encode(errors="backslashreplace")


def _logger(sink: object, processors: list[Processor], level: str) -> FilteringBoundLogger:
    wrapper = structlog.make_filtering_bound_logger(level)
    return cast(FilteringBoundLogger, structlog.wrap_logger(sink, processors, wrapper).bind())
