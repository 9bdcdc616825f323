"""A replica that serves another model is kept out, until that model is the only one left."""

import asyncio

import pytest
from aiohttp import web

from tests.fleet.replicas import reach, replicas
from tests.parts.fake_llama import CHATML, CONTROLS, FakeLlama
from tests.parts.gateway import chunks, on, serving, until

pytestmark = pytest.mark.usefixtures("quick")
OTHER = "OTHER" + CHATML


async def restart(engine, **changes):
    await engine.stop()
    vars(engine).update(changes)
    await engine.start()


def kept_out(replica):
    return replica.state == "down" and "another model" in replica.failure.reason


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"template": OTHER}, "chat template"),
        ({"controls": CONTROLS[::-1], "template": CHATML + " "}, "special tokens"),
        ({"vision": True, "slots": 3}, "kind"),
    ],
)
async def test_a_stray_replica_is_kept_out_and_comes_back_once_it_is_put_right(change, named):
    async with FakeLlama() as a, FakeLlama() as b, serving({"chat": on(a, b)}) as gateway:
        right = {name: getattr(b, name) for name in change}
        await restart(b, **change)
        await until(lambda: kept_out(replicas(gateway)[1]))
        (status,) = (await gateway.http.get("/admin/models")).json()["models"]
        assert all(word in status["replicas"][1]["failure"] for word in (named, a.url))
        for conversation in range(8):
            assert (await gateway.chat(prompt_cache_key=str(conversation))).status_code == 200
        assert [r["prompt"].startswith("<|im_start|>") for r in a.requests] == [True] * 8
        await restart(b, **right)
        await reach(gateway, "ready", "ready")


@pytest.mark.long
async def test_a_rolling_upgrade_completes():
    async with FakeLlama() as a, FakeLlama() as b, FakeLlama() as c:
        async with serving({"chat": on(a, b, c)}) as gateway:
            for engine, replica in zip((a, b), replicas(gateway), strict=False):
                await restart(engine, template=OTHER)
                await until(lambda replica=replica: kept_out(replica))
            assert ((await gateway.chat()).status_code, len(c.requests)) == (200, 1)
            await restart(c, template=OTHER)
            await until(lambda: all("OTHER" in str(r.info.templates) for r in replicas(gateway)))
            assert (await gateway.chat()).status_code == 200
        (last,) = a.requests + b.requests + c.requests[1:]
        assert last["prompt"].startswith("OTHER")


async def test_one_dropped_stream_does_not_hand_the_model_to_a_stray():
    async with FakeLlama() as a, FakeLlama(template=OTHER) as b:
        async with serving({"chat": on(a, b)}) as gateway:
            await reach(gateway, "ready", "down")
            tries = len(b.paths)
            a.fail("drop")
            await gateway.chat()
            a.awake.clear()  # so that it is slow to come back
            await until(lambda: b.paths[tries:].count("/props") > 2)
            a.awake.set()
            await reach(gateway, "ready", "down")
        assert not b.requests


@pytest.mark.parametrize(("stray", "count"), [(0, 3), (1, 2)])
async def test_at_the_start_the_majority_wins_and_then_the_first_listed(stray, count, monkeypatch):
    monkeypatch.setattr("modelyard.routing.agreement.VOTE_SECONDS", 30)
    async with FakeLlama() as a, FakeLlama() as b, FakeLlama() as c:
        engines = [a, b, c][:count]
        engines[stray].template = OTHER
        for engine in {*engines} - {engines[stray]}:
            engine.awake.clear()
            asyncio.get_running_loop().call_later(0.3, engine.awake.set)
        async with serving({"chat": on(*engines)}) as gateway:
            assert list(map(kept_out, replicas(gateway))) == [i == stray for i in range(count)]


async def test_a_configured_context_length_is_cut_to_the_shortest_engines():
    async with (
        FakeLlama(context=999) as a,
        FakeLlama(context=4096) as b,
        serving({"chat": on(a, b, context_length=2000)}) as gateway,
    ):
        await reach(gateway, "ready", "ready")
        assert (await gateway.http.get("/v1/models/chat")).json()["context_length"] == 999
        shown = await gateway.http.post("/api/show", json={"model": "chat"})
        assert shown.json()["model_info"]["unknown.context_length"] == 999
        warnings = [line for line in gateway.logs if "context_length" in line["event"]]
        assert [line["engine_context"] for line in warnings] == [999]


@pytest.mark.parametrize(("owner", "listed"), [("vllm", 999), ("a proxy", 2000)])
async def test_the_config_raises_an_upstreams_context_unless_that_is_the_engine(
    aiohttp_server, owner, listed
):
    async def list_models(_):
        return web.json_response({"data": [{"id": "m", "owned_by": owner, "max_model_len": 999}]})

    app = web.Application()
    app.router.add_get("/v1/models", list_models)
    url = str((await aiohttp_server(app)).make_url("/v1"))
    async with serving(
        {"chat": {"adapter": "openai", "url": url, "context_length": 2000}}
    ) as gateway:
        await reach(gateway, "ready")
        assert (await gateway.http.get("/v1/models/chat")).json()["context_length"] == listed


async def test_replicas_may_differ_in_size_and_in_what_the_config_overrides(tmp_path):
    (template := tmp_path / "chat.jinja").write_text(CHATML)
    async with (
        FakeLlama(context=999) as a,
        FakeLlama(template=OTHER, slots=5) as b,
        serving({"chat": on(a, b, template=str(template))}) as gateway,
    ):
        await restart(b, slots=6)
        await until(lambda: replicas(gateway)[1].slots == 6)
        await reach(gateway, "ready", "ready")
        assert (await gateway.http.get("/v1/models/chat")).json()["context_length"] == 999


async def test_a_stream_is_not_continued_by_another_model():
    async with FakeLlama() as a, FakeLlama(template=OTHER) as b:
        async with serving({"chat": on(a, b)}) as gateway:
            await reach(gateway, "ready", "down")
            a.fail("hang", after=2)
            running = asyncio.create_task(gateway.chat(stream=True))
            await until(lambda: a.active)
            a.healthy = False
            await reach(gateway, "down", "ready")
            await a.stop()
            assert "replaced" in chunks(await running)[-1]["error"]["message"]
        assert not b.requests
