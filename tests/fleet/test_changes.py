"""Reloading the config and shutting down, without cutting anyone off."""

import asyncio
import signal

import httpx
import pytest

from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import (
    HELLO,
    chunks,
    command,
    on,
    serving,
    streamed_text,
    until,
    write_config,
)
from tests.parts.plugin import parrots

ADMIN = {"name": "ops", "key": "ops", "admin": True}
GUEST = {"name": "guest", "key": "guest"}


async def test_a_reload_keeps_unchanged_models_and_lets_running_streams_finish(parrot):
    async with serving(parrots("kept", "gone"), keys=[ADMIN, GUEST]) as gateway:
        await gateway.chat(model="kept")
        parrot.held.add("gone")
        running = asyncio.create_task(gateway.chat(model="gone", key="guest", stream=True))
        await until(lambda: "+gone" in parrot.journal)

        gateway.rewrite(parrots("kept", aliases=["alias"]) | parrots("new"), keys=[ADMIN])
        assert (await gateway.http.post("/admin/reload")).status_code == 200
        assert (await gateway.chat(model="kept", key="guest")).status_code == 401
        statuses = [
            (await gateway.chat(model=name)).status_code for name in ("alias", "new", "gone")
        ]
        assert statuses == [200, 200, 404]

        parrot.held.clear()
        assert chunks(await running)[-1] == "[DONE]"
        await until(lambda: parrot.journal == ["+kept", "+gone", "+new", "-gone"])


@pytest.mark.parametrize(
    ("change", "why"),
    [({"port": 1}, "server.port can't change"), ({"prot": 1}, "did you mean 'port'")],
)
async def test_a_bad_file_leaves_the_old_config_and_says_why(parrot, change, why):
    async with serving(parrots("old")) as gateway:
        gateway.rewrite(parrots("new"), **change)
        response = await gateway.http.post("/admin/reload")
        assert (response.status_code, why in response.json()["error"]["message"]) == (400, True)
        assert (await gateway.chat(model="old")).status_code == 200
        assert await gateway.metric("config_reloads_total", outcome="failed") == 1


@pytest.fixture
async def process(tmp_path):
    async with FakeLlama() as engine:
        path = write_config(tmp_path / "yard.yaml", {"chat": on(engine)}, grace=5)
        service = await asyncio.to_thread(command("--config", path, ready="/ready").start)
        try:
            async with httpx.AsyncClient(base_url=service.url, timeout=60) as http:
                yield service, engine, http, path
        finally:
            service.kill()


async def test_sighup_reloads(process):
    service, engine, http, path = process
    write_config(path, {"renamed": on(engine)})
    service.process.send_signal(signal.SIGHUP)
    await until(lambda: "config reloaded" in service.log())
    assert (await http.get("/v1/models")).json()["data"][0]["id"] == "renamed"


@pytest.mark.real
@pytest.mark.parametrize("hangs", [False, True])
async def test_sigterm_fails_ready_drains_for_the_grace_period_and_exits_0(process, hangs):
    service, engine, http, _ = process
    engine.delay = 0.5
    if hangs:
        engine.fail("hang", after=1)
    body = {"messages": HELLO, "stream": True}
    running = asyncio.create_task(http.post("/v1/chat/completions", json=body))
    await until(lambda: engine.active)
    service.process.terminate()
    await until(lambda: "draining" in service.log())
    assert (await http.get("/ready")).status_code == 503
    assert (await http.post("/v1/chat/completions", json=body)).status_code == 503
    response = await running
    if hangs:
        assert chunks(response)[-1]["error"]["code"] == "shutting_down"
    else:
        assert (streamed_text(response), chunks(response)[-1]) == ("Hello, world!", "[DONE]")
    assert await asyncio.to_thread(service.process.wait, 30) == 0


async def test_with_a_drain_delay_an_open_connection_is_served_once_more_and_then_closed():
    async with FakeLlama() as engine, serving({"chat": on(engine)}, drain_delay=0.01) as gateway:
        engine.awake.clear()
        early = asyncio.create_task(gateway.chat())
        await until(lambda: gateway.state.requests.running)
        draining = asyncio.create_task(gateway.daemon.drain())
        await asyncio.sleep(0.05)
        assert (await gateway.http.get("/ready")).json() == {"status": "draining"}

        engine.delay = 0.05
        late = asyncio.create_task(gateway.chat(stream=True))
        await until(lambda: len(gateway.state.requests.running) == 2)
        early.cancel()
        engine.awake.set()
        await draining
        assert not gateway.state.requests.running
        response = await late
    assert (streamed_text(response), response.headers["Connection"]) == ("Hello, world!", "close")
