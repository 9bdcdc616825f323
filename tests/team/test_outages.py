"""The database fails, hangs or fills up, or the gateway is killed."""

import asyncio
import signal

import httpx
import pytest

from modelyard.store import Database, DatabaseDown
from tests.parts.databases import Sqlite
from tests.parts.gateway import HELLO, command, on, write_config
from tests.team.calls import ROOT_KEY, eventually, make_key, report, status_of


async def requests_of(gateway):
    return (await report(gateway, group_by=""))[0]["requests"]


@pytest.mark.long
@pytest.mark.parametrize("fault", ["down", "hung", "full"])
async def test_known_keys_work_and_usage_waits(gateway, database, fault, monkeypatch):
    if isinstance(database, Sqlite) and fault == "down":
        fault = "full"  # A file that is open can't go away.
    monkeypatch.setattr(Database.write, "__defaults__", (0.3,))
    secret = await make_key(gateway)
    await gateway.daemon.app.usage.flush()
    with getattr(database, fault)():
        assert [await status_of(gateway, secret) for _ in range(5)] == [200] * 5
        await eventually(lambda: gateway.metric("database_up", use="write"), 0)
        assert await status_of(gateway, secret) == 200
        assert await gateway.metric("usage_waiting_requests") == 6
        if fault != "hung":
            response = await gateway.http.post("/admin/keys", json={"name": "bob"})
            assert response.json()["error"]["code"] == "database_unavailable"
    await eventually(lambda: gateway.metric("usage_waiting_requests"), 0)
    assert await requests_of(gateway) == 6
    assert await gateway.metric("database_up", use="write") == 1
    assert "hunter2" not in str(gateway.logs)


async def test_a_batch_whose_commit_went_unheard_counts_once(gateway, monkeypatch):
    database, unheard = gateway.daemon.app.database, []
    write = database.write

    async def write_unheard(work):
        await write(work)
        if len(unheard) < 3:
            unheard.append(work)
            raise DatabaseDown("the connection broke")

    monkeypatch.setattr(database, "write", write_unheard)
    for _ in range(3):
        await gateway.chat(model="a")
    await eventually(lambda: gateway.metric("usage_waiting_requests"), 0)
    assert (len(unheard), await requests_of(gateway)) == (3, 3)


async def test_the_buffer_is_bounded(gateway, database, monkeypatch):
    monkeypatch.setattr("modelyard.server.usage.recorder.MAX_WAITING", 1)
    await make_key(gateway)
    with database.full():
        await gateway.http.get("/v1/models")
        await eventually(lambda: gateway.metric("database_up", use="write"), 0)
        for model in "abab":
            await gateway.chat(model=model)
    assert await gateway.metric("usage_dropped_requests_total") == 2
    await eventually(lambda: requests_of(gateway), 2)


@pytest.mark.parametrize("file_keys", [[ROOT_KEY], []], ids=["with file keys", "without"])
async def test_a_gateway_that_starts_without_its_database_lets_in_only_the_file_s_keys(
    start, database, file_keys
):
    async with start() as gateway:
        secret = await make_key(gateway)
    outage = database.down()
    outage.__enter__()
    async with start(file_keys) as gateway:
        try:
            gateway.http.headers.pop("Authorization", None)
            statuses = [await status_of(gateway, key) for key in (None, secret, ROOT_KEY["key"])]
            assert statuses == [401, 401, 200 if file_keys else 401]
            assert await gateway.metric("database_up") == 0
        finally:
            outage.__exit__(None, None, None)
        await eventually(lambda: status_of(gateway, secret), 200)
        assert await status_of(gateway, None) == 401


@pytest.mark.real
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
async def test_usage_outlives_a_signal(gateway, database, engine, tmp_path, number):
    path = tmp_path / "yard.yaml"
    write_config(path, {"a": on(engine)}, keys=[ROOT_KEY], database=database.location)
    service = await asyncio.to_thread(command("--config", path, ready="/ready").start)
    headers, body = {"X-Api-Key": ROOT_KEY["key"]}, {"model": "a", "messages": HELLO}
    try:
        async with httpx.AsyncClient(base_url=service.url, headers=headers) as client:
            for _ in range(20):
                (await client.post("/v1/chat/completions", json=body)).raise_for_status()
        if number == signal.SIGKILL:
            await eventually(lambda: requests_of(gateway), 20)
        service.process.send_signal(number)
        await asyncio.to_thread(service.process.wait, 30)
    finally:
        service.kill()
    assert await requests_of(gateway) == 20
