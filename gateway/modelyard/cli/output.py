"""All that the daemon's process prints, whoever prints it, goes through a queue."""

import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from structlog.typing import FilteringBoundLogger

from modelyard.telemetry.log_queue import LogQueue
from modelyard.telemetry.logs import daemon_log

EXIT_SECONDS = 2
"""How long the exit waits for each queue's last lines to be read."""
MAX_LINE_BYTES = 4096


def hide_progress_bars() -> None:
    """Tell the libraries to draw none, in this process and in its children."""
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TQDM_DISABLE="1")


@contextmanager
def queued_output(
    level: str, count_dropped: Callable[[int], None]
) -> Iterator[FilteringBoundLogger]:
    """The daemon's log. In a JSON log, what libraries and children print becomes JSON too."""
    stdout = LogQueue(sys.stdout.fileno(), count_dropped)
    stderr = LogQueue(sys.stderr.fileno(), count_dropped)
    log = daemon_log(level, stderr)
    printed: io.RawIOBase = stderr
    if not stderr.isatty():
        hide_progress_bars()
        printed = _LineLogger(log, stderr.fileno())
    try:
        with redirect_stdout(_as_text(stdout)), redirect_stderr(_as_text(printed)):
            yield log
    finally:
        stdout.wait_until_written(EXIT_SECONDS)
        stderr.wait_until_written(EXIT_SECONDS)


class _LineLogger(io.RawIOBase):
    """A file that logs each line as an event."""

    def __init__(self, log: FilteringBoundLogger, descriptor: int) -> None:
        self._log = log
        self._descriptor = descriptor
        # Each child's output comes on a thread of its own, and may break off in mid-line.
        self._thread = threading.local()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        *lines, unfinished = (getattr(self._thread, "unfinished", b"") + data).split(b"\n")
        self._thread.unfinished = unfinished[:MAX_LINE_BYTES]
        for line in lines:
            text = line[:MAX_LINE_BYTES].decode(errors="replace").rstrip()
            is_progress_bar = "\r" in text
            if text and not is_progress_bar:
                self._log.warning("printed", text=text)
        return len(data)


def _as_text(file: Any) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)
