"""Find and run the real programs that tests need."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache"
# For a client that never uses TLS. Loading the certificates takes longer than most tests do.
PLAIN_HTTP = {"verify": False}


def program(name):
    """A program from the folder that TEST_PROGRAMS names, from `make`'s tools, or from PATH."""
    tools = [str(CACHE / prefix / "bin") for prefix in ("tools", "cluster")]
    folders = [os.environ.get("TEST_PROGRAMS"), *tools, os.environ.get("PATH")]
    found = shutil.which(name, path=os.pathsep.join(filter(None, folders)))
    if not found:
        missing(f"{name} is not installed")
    return found


def missing(reason):
    """Skips a test that lacks a part, but fails it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def building(name):
    """A lock to hold while making something in the cache, which the tests' workers share."""
    return FileLock(CACHE / "locks" / name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def redis_server(port):
    command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


class Service:
    """A process that serves HTTP on a loopback port while the `with` block lasts."""

    def __init__(self, command, port, ready="/health", **options):
        self.command = [str(part) for part in command]
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.ready = ready
        self.options = options
        self.output = tempfile.NamedTemporaryFile()  # noqa: SIM115  (the log outlives the process)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self, patience=180):
        self.process = subprocess.Popen(
            self.command, stdout=self.output, stderr=subprocess.STDOUT, **self.options
        )
        deadline = time.monotonic() + patience
        with httpx.Client(**PLAIN_HTTP) as client:
            while self.process.poll() is None and time.monotonic() < deadline:
                try:
                    if client.get(self.url + self.ready).is_success:
                        return self
                except httpx.TransportError:
                    pass
                time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"{self.command[0]} did not start:\n{self.log()}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return Path(self.output.name).read_text(errors="replace")


def llama_server(model, *arguments, slots=2, context=2048):
    """A llama-server on one thread, with `context` tokens for each slot."""
    port = free_port()
    shape = ["-t", 1, "-np", slots, "-c", slots * context]
    command = [program("llama-server"), "-m", model, "--port", port, *shape, *arguments]
    return Service(command, port)
