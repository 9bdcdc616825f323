"""How sequences and the prefix cache share a device, over a fake back end of each kind."""

import pytest

from modelyard_adapters import host
from modelyard_adapters.errors import EngineLost, OutOfMemory
from tests.local.scheduling import (
    build,
    fail_when,
    finish,
    is_right,
    serve,
    step,
    submit,
)
from tests.parts.local import noise


def on_device(kind, size, **options):
    scheduler = build(kind, **{"cache": None} | options)
    scheduler.runner.device_size = size
    scheduler.memory.trim()

    def check(_):
        assert scheduler.runner.memory().free >= 0

    scheduler.runner.fault = check
    return scheduler


def test_by_default_the_cache_grows_into_half_of_the_free_memory(kind):
    scheduler = on_device(kind, 4000)
    for seed in range(30):
        serve(scheduler, noise(200, seed))
    statistics = scheduler.statistics()
    assert 1900 < statistics["prefix_cache_bytes"] <= statistics["prefix_cache_capacity_bytes"]
    assert statistics["prefix_cache_capacity_tokens"] == pytest.approx(2000, abs=8)
    assert statistics["prefix_cache_evictions"] > 0
    assert serve(scheduler, noise(200, 29)).cached > 180


@pytest.mark.parametrize("cache", [None, 10**6])
def test_it_makes_way_for_a_request_a_load_and_another_program(kind, cache):
    scheduler = on_device(kind, 4000, cache=cache)

    def fill():
        for seed in range(12):
            serve(scheduler, noise(200, seed))
        assert scheduler.prefix_cache.size > 1900

    fill()
    assert is_right(serve(scheduler, noise(3500, 99)))
    fill()
    scheduler.memory.make_room(3000)
    assert scheduler.runner.memory().free >= 3000 and scheduler.prefix_cache.size
    fill()
    scheduler.runner.device_size = 1000
    scheduler.memory.trim()
    assert scheduler.runner.memory().free > 100


def test_a_burst_of_long_prompts_waits_and_does_not_fail(kind):
    scheduler = on_device(kind, 2500)
    burst = [submit(scheduler, noise(1000, seed)) for seed in range(6)]
    step(scheduler)
    assert (len(scheduler.running), len(scheduler.waiting)) == (2, 4)
    finish(scheduler)
    assert all(map(is_right, burst))
    assert scheduler.preemptions == 0


def test_a_prompt_that_could_never_fit_fails_at_once_and_holds_up_no_other(kind):
    scheduler = on_device(kind, 2500)
    running = submit(scheduler, noise(200))
    vast, behind = submit(scheduler, noise(3000, 1)), submit(scheduler, noise(200, 2))
    step(scheduler)
    assert isinstance(vast.send.error, OutOfMemory)
    assert scheduler.running == [running, behind]


def test_a_shared_start_is_planned_for_once_where_it_is_held_once():
    admitted = []
    for shares_blocks in (False, True):
        scheduler = on_device("packed", 2500, shares_blocks=shares_blocks)
        for n in range(8):
            submit(scheduler, [*noise(1000), 10 + n])
        step(scheduler)
        admitted.append(len(scheduler.running))
    assert admitted == [2, 8]


def test_the_cache_makes_way_for_the_copies_that_are_taken_from_it(kind):
    scheduler = on_device(kind, 4000)
    serve(scheduler, noise(1000, 1))
    serve(scheduler, noise(900), checkpoints=(890,))
    runner, free = scheduler.runner, []
    allocate = runner.allocate

    def noted(*arguments):
        allocate(*arguments)
        free.append(runner.memory().free)

    runner.allocate = noted
    agents = [submit(scheduler, [*noise(890), 10 + n]) for n in range(3)]
    finish(scheduler)
    assert min(free) >= 0
    assert all(map(is_right, agents)) and agents[0].cached == 890


def test_when_replies_outgrow_the_memory_the_youngest_waits_and_starts_again(kind):
    scheduler = on_device(kind, 1400)
    replies = [submit(scheduler, [9 + n], max_tokens=1000) for n in range(2)]
    finish(scheduler)
    assert all(map(is_right, replies))
    assert scheduler.preemptions == 1


def test_what_cannot_fit_alone_is_refused_and_a_prompt_at_once(kind):
    scheduler = on_device(kind, 500)
    assert type(serve(scheduler, noise(600)).send.error) is OutOfMemory
    assert not scheduler.runner.passes
    assert type(serve(scheduler, [9], max_tokens=600).send.error) is OutOfMemory


def test_a_chunk_that_runs_out_of_memory_is_halved(kind):
    scheduler = build(kind, prefill_chunk=256)
    fail_when(scheduler, lambda fed: max(map(len, fed.values())) > 70, MemoryError)
    streaming, long = submit(scheduler, [9], max_tokens=30), submit(scheduler, noise(1000))
    finish(scheduler)
    assert is_right(streaming) and is_right(long)
    assert [round(count / 64) for count in scheduler.runner.fed(long)[:5]] == [4, 2, 1, 1, 1]


def test_the_cache_is_given_up_before_a_sequence_is(scheduler):
    serve(scheduler, noise(50))
    fail_when(scheduler, lambda _: scheduler.prefix_cache.size > 30, MemoryError)
    assert is_right(serve(scheduler, [9]))


def test_past_a_memory_limit_the_cache_goes_first_and_then_the_sequence(scheduler):
    def over_memory_limit():
        return scheduler.prefix_cache.size + sum(map(len, scheduler.runner.caches.values())) > 150

    scheduler.runner.over_memory_limit = over_memory_limit
    serve(scheduler, noise(50))
    fits = serve(scheduler, noise(100, 1))
    assert is_right(fits)
    assert sum(scheduler.runner.fed(fits)) == 111
    assert type(serve(scheduler, noise(200, 2)).send.error) is OutOfMemory


def test_an_error_that_poisons_the_device_loses_the_engine(scheduler):
    fault = RuntimeError("CUDA error: an illegal memory access was encountered")
    fail_when(scheduler, lambda _: True, fault)
    assert type(serve(scheduler, [9]).send.error) is EngineLost
    assert len(scheduler.runner.passes) == 1


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/pod/app", "pod", ["memory.max", "memory.current", "inactive_file"]),
        ("0::/hidden/from/a/container", "", ["memory.max", "memory.current", "inactive_file"]),
        (
            "5:cpu:/\n4:memory:/app",
            "memory/app",
            ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
        ),
    ],
)
def test_free_memory_keeps_within_a_cgroup(tmp_path, membership, folder, files):
    limit, usage, file_cache = files
    written = {
        "proc/self/cgroup": membership,
        "sys/fs/cgroup/pod/app/memory.max": "max",
        f"sys/fs/cgroup/{folder}/{limit}": "5000",
        f"sys/fs/cgroup/{folder}/{usage}": "3000",
        f"sys/fs/cgroup/{folder}/memory.stat": f"anon 2000\n{file_cache} 700",
    }
    for name, text in written.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert host.free_memory(tmp_path) == 2700
    assert host.free_memory(tmp_path / "no cgroups") > 10**6
