"""Which replica a request goes to, and how it waits for one."""

import asyncio
from collections import Counter

import pytest

from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving, until

SYSTEM = {"role": "system", "content": "Be brief. " * 200}
KEYS = [{"name": name, "key": name} for name in ("busy", "modest")]


def conversation(topic, turns=0):
    later = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "And?"}]
    return [SYSTEM, {"role": "user", "content": f"About {topic}"}, *later * turns]


async def replica(gateway, **options):
    response = await gateway.chat(**options)
    return (
        gateway.state.catalog.find("chat")
        .pool.replicas[int(response.headers["X-Modelyard-Replica"])]
        .name
    )


@pytest.fixture
async def engines():
    async with FakeLlama(slots=1) as a, FakeLlama(slots=1) as b, FakeLlama(slots=1) as c:
        yield a, b, c


@pytest.mark.long
async def test_conversations_spread_and_each_keeps_its_replica_on_any_gateway(engines):
    async with (
        serving({"chat": on(*engines)}) as one,
        serving({"chat": on(*reversed(engines))}) as other,
    ):
        homes = [await replica(one, messages=conversation(topic)) for topic in range(90)]
        later = [await replica(other, messages=conversation(topic, 2)) for topic in range(90)]
    assert later == homes
    assert min(Counter(homes)[engine.url] for engine in engines) >= 10


async def test_a_cache_key_or_session_header_overrides_the_opening(engines):
    async with serving({"chat": on(*engines)}) as gateway:
        homes = {
            await replica(gateway, messages=conversation(topic), **naming)
            for topic in range(10)
            for naming in ({"prompt_cache_key": "s1"}, {"headers": {"X-Session-Id": "s1"}})
        }
    assert len(homes) == 1


async def test_a_conversation_spills_over_only_while_its_replica_is_full(engines):
    async with serving({"chat": on(*engines)}) as gateway:
        home = await replica(gateway)
        engine = next(engine for engine in engines if engine.url == home)
        engine.fail("hang")
        blocker = asyncio.create_task(gateway.chat())
        await until(lambda: engine.active)
        assert await replica(gateway) != home
        blocker.cancel()
        await until(lambda: not gateway.state.requests.running)
        assert await replica(gateway) == home


async def test_one_busy_conversation_spreads_only_once_its_replica_is_crowded():
    async with (
        FakeLlama(slots=256) as a,
        FakeLlama(slots=256) as b,
        FakeLlama(slots=256) as c,
        serving({"chat": on(a, b, c)}) as gateway,
    ):
        pool = gateway.state.catalog.find("chat").pool
        assert len({pool.take("hot") for _ in range(8)}) == 1
        for _ in range(292):
            pool.take("hot")
        assert 120 <= max(replica.busy for replica in pool.replicas) <= 125


async def crowd(gateway, engine, *keys):
    """Block the one slot, and queue a request for each key behind it, in order."""
    engine.fail("hang")
    tasks = []
    for position, key in enumerate(("busy", *keys)):
        messages = [{"role": "user", "content": f"[{key}]"}]
        tasks.append(asyncio.create_task(gateway.chat(key=key, messages=messages)))
        await until(
            lambda n=position: (
                len(gateway.state.requests.running) + sum(task.done() for task in tasks) > n
                and engine.active
            )
        )
    return tasks


async def test_keys_take_turns_in_the_queue(engines):
    async with serving({"chat": on(engines[0])}, keys=KEYS) as gateway:
        blocker, *waiting = await crowd(gateway, engines[0], *["busy"] * 3, *["modest"] * 2)
        assert await gateway.metric("queue_depth") == 5
        blocker.cancel()
        assert {response.status_code for response in await asyncio.gather(*waiting)} == {200}
    served = ["[modest]" in request["prompt"] for request in engines[0].requests[1:]]
    assert served == [False, True, False, True, False]


async def test_a_full_queue_refuses_the_key_that_filled_it(engines):
    async with serving({"chat": on(engines[0], queue_size=2)}, keys=KEYS) as gateway:
        blocker, *waiting = await crowd(gateway, engines[0], *["busy"] * 3, "modest")
        await until(lambda: waiting[1].done())
        blocker.cancel()
        responses = await asyncio.gather(*waiting)
    assert [response.status_code for response in responses] == [200, 429, 429, 200]
    assert responses[2].json()["error"]["code"] == "queue_full"
    assert responses[2].headers["Retry-After"] == "1"
    assert all("(queue_size: 2). Try again in 1 second." in r.text for r in responses[1:3])


async def test_too_long_a_wait_is_a_503_and_leaves_the_queue(engines):
    async with serving({"chat": on(engines[0], queue_timeout=0.2)}, keys=KEYS) as gateway:
        blocker, waiting = await crowd(gateway, engines[0], "modest")
        response = await waiting
        assert (response.status_code, response.json()["error"]["code"]) == (503, "queue_timeout")
        assert f"(queue_timeout). Try again in {response.headers['Retry-After']} s" in response.text
        assert await gateway.metric("queue_depth") == 0
        blocker.cancel()


async def test_those_in_the_queue_hear_at_once_when_the_last_replica_dies(engines):
    async with serving({"chat": on(engines[0])}, keys=KEYS) as gateway:
        tasks = await crowd(gateway, engines[0], "busy", "modest")
        await engines[0].stop()
        responses = await asyncio.gather(*tasks)
    assert {response.json()["error"]["code"] for response in responses} == {"engine_unavailable"}


async def test_one_dropped_stream_does_not_fail_those_who_wait(engines):
    async with serving({"chat": on(engines[0])}) as gateway:
        engines[0].fail("drop", after=1)
        responses = await asyncio.gather(*(gateway.chat() for _ in range(4)))
    assert sorted(response.status_code for response in responses) == [200, 200, 200, 503]


async def test_many_choices_fit_through_one_slot_and_no_queue(engines):
    async with serving({"chat": on(engines[0], queue_size=0)}) as gateway:
        assert len((await gateway.chat(n=5)).json()["choices"]) == 5


async def test_an_admin_lists_a_running_request_and_aborts_it(engines):
    async with serving({"chat": on(engines[0])}) as gateway:
        engines[0].fail("hang", after=2)
        request = asyncio.create_task(gateway.chat(stream=True))
        await until(
            lambda: any(
                r.usage.completion_tokens == 2 for r in gateway.state.requests.running.values()
            )
        )
        [listed] = (await gateway.http.get("/admin/requests")).json()["requests"]
        assert (listed["model"], listed["completion_tokens"]) == ("chat", 2)
        assert (await gateway.http.delete(f"/admin/requests/{listed['id']}")).status_code == 200
        assert "request_aborted" in (await request).text
        await until(lambda: not engines[0].active)
        assert (await gateway.http.delete(f"/admin/requests/{listed['id']}")).status_code == 404
