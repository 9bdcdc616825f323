"""Mixed traffic while everything fails. SOAK_REQUESTS and SOAK_SEED size and seed the run."""

import asyncio
import gc
import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import uvloop

from modelyard.request import RequestContext
from modelyard.routing.model import Model
from modelyard_adapters.host import trim_heap
from tests.isolation import processes
from tests.parts.gateway import until
from tests.soak.chaos import Chaos
from tests.soak.clients import transports
from tests.soak.fleet import fleet
from tests.soak.traffic import LOCAL

REQUESTS = int(os.environ.get("SOAK_REQUESTS", "2000"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
HONEST = {
    *("ok", "left", "request_aborted", "rate_limit_exceeded", "queue_full", "queue_timeout"),
    *("engine_unavailable", "engine_error", "engine_busy", "gateway_overloaded"),
}
SECONDS = {
    "modelyard.routing.replica.FIRST_RETRY": 0.02,
    "modelyard.routing.replica.PROBE_INTERVAL": 0.5,
    "modelyard.routing.liveness.FROZEN_SECONDS": 0.3,
    "modelyard.routing.pool.REST_SECONDS": 0.1,
    "modelyard.routing.reclaimer.WAIT_SECONDS": 0.1,
    "modelyard.server.limits.REDIS_INTERVAL": 0.5,
    "modelyard_adapters.llama_cpp.adapter.PROBE_SECONDS": 0.7,
    "modelyard_adapters.isolation.adapter.STALLED_SECONDS": 1,
    "modelyard_adapters.isolation.connection.FROZEN_SECONDS": 10,
}
"""The gateway's waits are shortened, as the mishaps are."""


@pytest.mark.real
def test_every_request_ends_well_and_nothing_is_left_over(child, monkeypatch):
    for name, seconds in SECONDS.items():
        monkeypatch.setattr(name, seconds)
    # The scripted engines log each connection that is cut, and pytest would keep the tracebacks.
    monkeypatch.setattr("aiohttp.log.server_logger.disabled", True)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(soak())


async def soak():
    unheard = []
    asyncio.get_running_loop().set_exception_handler(lambda _, what: unheard.append(what))
    async with Chaos(SEED).running() as chaos:
        gateway, engines = chaos.gateway, chaos.engines
        idle = await at_rest(chaos)
        # The first part fills the caches and the allocator, and makes the lazy imports.
        await chaos.run(range(REQUESTS // 4))
        await at_rest(chaos, idle)
        warm = memory()
        await chaos.run(range(REQUESTS // 4, REQUESTS))
        await at_rest(chaos, idle)
        after = memory()
        print(f"\n{dict(chaos.outcomes)}\n{dict(chaos.mishaps)}\n{idle}\n{warm}\n{after}")
        failovers = [await gateway.metric("failovers_total", kind=k) for k in ("replica", "stream")]
        await chaos.shut_down(range(REQUESTS, REQUESTS + 24))

    assert not unheard
    assert chaos.outcomes.keys() <= HONEST
    assert chaos.outcomes["ok"] > 0.75 * (REQUESTS - chaos.outcomes["rate_limit_exceeded"])
    assert all(failovers)
    # A replica's last error remembers its request, and through that a model.
    assert after["models"] <= len(fleet(engines)) + len(engines)
    assert after["contexts"] <= len(engines)
    assert after["objects"] < warm["objects"] + 5000
    assert after["megabytes"] < warm["megabytes"] + 100


async def at_rest(chaos, baseline=None):
    """Wait until nothing is held, and then until the tasks and sockets are those of `baseline`."""
    gateway, state = chaos.gateway, chaos.gateway.state

    def held():
        models = state.status()["models"]
        replicas = [replica for model in models for replica in model["replicas"]]
        return {
            "requests": len(state.requests.running),
            "queued": sum(model["queued"] for model in models),
            "slots": sum(replica["busy"] for replica in replicas),
            "upstream": sum(engine.active for engine in chaos.engines),
            "unwell": sum(replica["state"] in ("down", "loading") for replica in replicas),
            "limits": sum(map(len, gateway.daemon.app.limiter._local.running.values())),
            "leases": sum(map(len, gateway.daemon.app.limiter._shared.running.values())),
            "connections": len(transports(gateway)),
        }

    await settle(held, dict.fromkeys(held(), 0))
    while chaos.deaf:
        chaos.deaf.pop().close()
    for name in (*LOCAL, "isolated"):
        await state.catalog.find(name).loader.unload("admin")
    assert not state.catalog.memory.tenants
    assert not processes.engines()

    def resources():
        # Redis's client keeps a bounded pool of connections, and finds one dead only as it uses it.
        pool = gateway.daemon.app.limiter._shared._redis.connection_pool
        writers = [c._writer for c in (*pool._available_connections, *pool._in_use_connections)]
        pooled = sum(not writer.is_closing() for writer in writers if writer)
        return {"tasks": len(asyncio.all_tasks()), "files": psutil.Process().num_fds() - pooled}

    if baseline:
        await settle(resources, baseline)
    samples = [
        await asyncio.sleep(0.02, resources()) for _ in range(10)
    ]  # a probe may be under way
    return {name: min(sample[name] for sample in samples) for name in samples[0]}


async def settle(measure, wanted):
    with suppress(TimeoutError):
        await until(lambda: all(value <= wanted[name] for name, value in measure().items()), 30)
        return
    raise AssertionError(f"{measure()} did not go back to {wanted}; open: {descriptors()}")


def descriptors():
    sockets = {c.fd: (c.status, c.laddr, c.raddr) for c in psutil.Process().net_connections("all")}
    links = [link for link in Path("/proc/self/fd").glob("*") if link.exists()]
    return [sockets.get(int(link.name)) or str(link.readlink()) for link in links]


def memory():
    gc.collect()
    trim_heap()  # Without this, the resident set counts what has been freed.
    objects = gc.get_objects()
    return {
        "objects": len(objects),
        "models": sum(type(item) is Model for item in objects),
        "contexts": sum(type(item) is RequestContext for item in objects),
        "megabytes": psutil.Process().memory_info().rss >> 20,
    }
