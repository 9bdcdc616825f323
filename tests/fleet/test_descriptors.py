"""When the gateway runs out of file descriptors, no engine gets the blame."""

import asyncio
import os
import resource
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from modelyard.request.shortage import is_shortage
from modelyard_adapters.errors import Unreachable
from modelyard_adapters.remote.client import Remote
from tests.parts import models
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, command, on, until, write_config
from tests.parts.programs import ROOT, program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limits")
PROBES = 4
"""Seconds in which every replica is probed."""


def lower_the_soft_limit():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 2048))


async def look_up_with_no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with FakeLlama() as engine:
        known, new = (Remote(f"http://localhost:{engine.port}", None) for _ in range(2))
        await known.call("/props")  # This makes the lazy imports.
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            with pytest.raises(Unreachable) as failure:
                await new.call("/props")
            assert is_shortage(failure.value)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            await asyncio.gather(known.close(), new.close())


@pytest.mark.real
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_name_that_cannot_be_looked_up_for_want_of_descriptors_is_no_outage(loop):
    """The limit holds for a whole process, so this takes one of its own."""
    code = f"import {loop}, {__name__} as test; {loop}.run(test.look_up_with_no_descriptors())"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, timeout=120)


@pytest.mark.real
async def test_replicas_outlast_a_gateway_that_can_open_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("llama-server")).parent), prepend=os.pathsep)
    async with FakeLlama() as engine:
        config = {
            "address": on(engine),
            "name": {"adapter": "llama.cpp", "url": f"http://localhost:{engine.port}"},
            "managed": {"adapter": "llama.cpp", "model": str(models.gguf()), "args": "-t 1 -c 256"},
        }
        config["managed"]["preload"] = True
        path = write_config(tmp_path / "yard.yaml", config)
        service = command("--config", path, ready="/ready", preexec_fn=lower_the_soft_limit)
        await asyncio.to_thread(service.start)
        limits = httpx.Limits(keepalive_expiry=None)
        try:
            async with httpx.AsyncClient(base_url=service.url, timeout=60, limits=limits) as http:
                await starve(service, http, config)
        finally:
            service.kill()


async def starve(service, http, names):
    async def outcomes():
        bodies = [{"model": name, "messages": HELLO, "max_tokens": 2} for name in names]
        replies = [(await http.post("/v1/chat/completions", json=body)).json() for body in bodies]
        return [reply["error"]["code"] if "error" in reply else "ok" for reply in replies]

    gateway = psutil.Process(service.process.pid)
    assert gateway.rlimit(resource.RLIMIT_NOFILE) == (2048, 2048)
    assert await outcomes() == ["ok"] * 3
    children = gateway.children(recursive=True)

    gateway.rlimit(resource.RLIMIT_NOFILE, (3, 2048))
    await asyncio.sleep(PROBES)
    assert await outcomes() == ["gateway_overloaded"] * 3

    gateway.rlimit(resource.RLIMIT_NOFILE, (2048, 2048))
    assert await outcomes() == ["ok"] * 3
    await until(lambda: "out of file descriptors" in service.log())
    assert "replica down" not in service.log()
    assert gateway.children(recursive=True) == children
