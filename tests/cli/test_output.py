"""No state of standard error stops the gateway, and a JSON log holds only JSON."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import httpx
import pytest

from modelyard.telemetry import log_queue
from tests.parts.gateway import write_config
from tests.parts.programs import ROOT, free_port

pytestmark = pytest.mark.real

NOISY = """
import asyncio, logging, sys
from modelyard.cli.output import queued_output
from modelyard_adapters.isolation.adapter import IsolatedAdapter
from tests.isolation.scripted import Scripted

async def talk():
    from huggingface_hub.utils import tqdm as hub_bar
    from tqdm import tqdm

    for bar in (tqdm, hub_bar):
        with bar(total=2):
            logging.getLogger("library").warning("during a bar")
    print("\\r 50%|#\\r100%|##", file=sys.stderr)
    child = IsolatedAdapter(Scripted("talk"))
    await child.load()
    print(*await child.find_controls("TQDM_DISABLE"))
    await child.close()

with queued_output("info", print):
    asyncio.run(talk())
"""


def fill(pipe):
    os.set_blocking(pipe, False)
    with suppress(BlockingIOError):
        while True:
            os.write(pipe, b"\n" * 4096)
    os.set_blocking(pipe, True)


@pytest.mark.parametrize("state", ["full", "closed"])
def test_the_gateway_serves_and_exits_whatever_becomes_of_its_log(tmp_path, state):
    port = free_port()
    path = write_config(tmp_path / "yard.yaml", {"a": {"adapter": "mlx", "model": "m"}}, port=port)
    line = [sys.executable, "-m", "modelyard", "serve", "--config", path]
    with ExitStack() as stack:
        reading, writing = (stack.enter_context(os.fdopen(end, "rb")) for end in os.pipe())
        fill(writing.fileno())
        if state == "closed":
            reading.close()
        gateway = stack.enter_context(subprocess.Popen(line, stdout=writing, stderr=writing))
        stack.callback(gateway.kill)
        retrying = httpx.HTTPTransport(retries=8)
        http = httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=retrying, timeout=30)
        with http:
            assert [http.get("/absent").status_code for _ in range(20)] == [404] * 20
            if state == "closed":
                pages = (http.get("/metrics").text for _ in range(1000))
                assert any("log_lines_dropped_total 21.0" in page for page in pages)
        gateway.terminate()
        assert gateway.wait(30) == 0


@pytest.mark.parametrize("blocking", [True, False])
def test_a_full_queue_drops_whole_lines_and_counts_them(monkeypatch, blocking):
    monkeypatch.setattr(log_queue, "MAX_BYTES", 1000)
    reading, writing = os.pipe()
    fill(writing)
    os.set_blocking(writing, blocking)
    dropped = []
    queue = log_queue.LogQueue(writing, dropped.append)
    for number in range(150):
        queue.write(b"line %04d\n" % number)

    def finish():
        queue.wait_until_written(60)
        os.close(writing)

    threading.Thread(target=finish).start()
    with os.fdopen(reading, "rb") as pipe:
        assert pipe.read().strip().splitlines() == [b"line %04d" % n for n in range(100)]
    assert sum(dropped) == 50


def test_what_libraries_and_children_print_is_json_without_progress_bars():
    done = subprocess.run([sys.executable, "-c", NOISY], capture_output=True, cwd=ROOT, timeout=120)
    assert [json.loads(line)["text"] for line in done.stderr.splitlines()] == [
        *("during a bar", "during a bar"),
        *("to stdout", "from C", "a warning", "on a terminal: False"),
    ]
    assert done.stdout == b"1\n"
