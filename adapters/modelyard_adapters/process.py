"""A supervised child process. It can't outlive this one, and nor can anything that it starts."""

import asyncio
import codecs
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, PIPE, Popen

# The tether is a shell that leads the child's process group, and reads a pipe from this process.
# The kernel closes that pipe however this process dies, and the shell then kills the whole group.
# If the group is stopped at that moment, the kernel wakes it, with a SIGHUP that must be ignored.
_TETHER = ("/bin/sh", "-c", "trap '' HUP; read _; kill -9 0")
_LOG_CHARACTERS = 4096
_LOG_LINES = 12
_LOG_END_SECONDS = 1
_KILL_SECONDS = 30


class Process:
    """A running command. Making one starts it, or raises `OSError`.

    It has a process group of its own, so it misses a terminal's Ctrl-C, and running streams can
    finish. The end of its output is kept for `report`. With `echo`, all of it also goes to our
    stderr.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        pass_fds: Sequence[int] = (),
        echo: bool = False,
    ) -> None:
        with ExitStack() as on_failure:
            self._tether = on_failure.enter_context(
                Popen(_TETHER, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
            )
            # Libraries draw their progress bars only on a terminal.
            reading, writing = _open_terminal() if echo and os.isatty(2) else os.pipe()
            on_failure.callback(os.close, reading)
            try:
                self._child = Popen(
                    command,
                    stdin=DEVNULL,
                    stdout=writing,
                    stderr=writing,
                    env=environment,
                    pass_fds=pass_fds,
                    process_group=self._tether.pid,
                )
            finally:
                os.close(writing)
            on_failure.pop_all()
        self._log = ""
        exited: Future[None] = Future()
        self._exited = asyncio.wrap_future(exited)
        self._log_reader = threading.Thread(
            target=self._read_log, args=(reading, echo), name="child log", daemon=True
        )
        self._log_reader.start()
        threading.Thread(target=self._reap, args=(exited,), name="child exit", daemon=True).start()

    async def exits_within(self, seconds: float | None) -> bool:
        done, _ = await asyncio.wait([self._exited], timeout=seconds)
        return bool(done)

    def report(self) -> str:
        """How it ended, and its last log lines."""
        status = self._child.returncode
        state = "is still running" if status is None else f"exited with status {status}"
        return "\n".join([f"{state}:", *self._log.splitlines()[-_LOG_LINES:]])

    async def stop(self) -> None:
        """Kill it, and wait until its memory is free. One stuck in a driver may never exit."""
        self._child.kill()
        await self.exits_within(_KILL_SECONDS)

    def _reap(self, exited: Future[None]) -> None:
        """Wait for the child to exit, and then kill whatever is left of its group."""
        self._child.wait()
        # The group's id can't be reused until the tether has been waited for, as this block ends.
        with self._tether, suppress(ProcessLookupError, PermissionError):
            os.killpg(self._tether.pid, signal.SIGKILL)
        self._log_reader.join(_LOG_END_SECONDS)
        exited.set_result(None)

    def _read_log(self, descriptor: int, echo: bool) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # A terminal ends with an error, where a pipe ends with an empty read.
        with open(descriptor, "rb", buffering=0) as output, suppress(OSError):
            while chunk := output.read(1 << 16):
                text = decoder.decode(chunk)
                self._log = (self._log + text)[-_LOG_CHARACTERS:]
                if echo:
                    with suppress(OSError, ValueError):  # The child runs on if stderr is closed.
                        print(text, end="", file=sys.stderr, flush=True)


def _open_terminal() -> tuple[int, int]:
    """The reading and writing ends of a pseudo-terminal of the same size as our stderr."""
    reading, writing = os.openpty()
    tty.setraw(writing)
    termios.tcsetwinsize(writing, termios.tcgetwinsize(2))
    return reading, writing
