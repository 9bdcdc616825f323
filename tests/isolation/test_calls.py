"""The contract's calls, carried to a scripted adapter in a child."""

import asyncio
import os

import pytest

from modelyard_adapters.contract import End, Piece, Prompt, Start
from modelyard_adapters.errors import EngineDown, EngineError, ModelyardError
from modelyard_adapters.isolation.adapter import IsolatedAdapter
from modelyard_adapters.tasks import Image
from tests.adapters.driving import job, run
from tests.isolation.scripted import ERRORS, Scripted


@pytest.fixture(scope="module")
async def adapter():
    adapter = IsolatedAdapter(Scripted(), {"GIVEN": "to the child"})
    adapter.discovered = await adapter.load()
    yield adapter
    await adapter.close()


async def test_the_adapter_runs_in_another_process(adapter):
    assert adapter.discovered == await Scripted().load()
    assert (await adapter.probe())["pid"] != os.getpid()
    assert await adapter.find_controls("GIVEN") == {"to the child"}
    result = await run(adapter, ["", "a", "\udc80"])
    assert (result.start, result.text, result.end) == (Start(2), "a\udc80", End("stop"))


@pytest.mark.parametrize("name", ERRORS)
async def test_an_error_arrives_whole_and_where_it_was_raised(adapter, name):
    with pytest.raises(ModelyardError) as from_call:
        await adapter.find_controls(name)
    with pytest.raises(ModelyardError) as from_entry:
        await adapter.generate(job(name)).__aenter__()
    async with adapter.generate(job(["", "a", name])) as outputs:
        assert [await anext(outputs), await anext(outputs)] == [Start(2), Piece("a")]
        with pytest.raises(ModelyardError) as from_stream:
            await anext(outputs)
    sent = ERRORS[name]
    for error in (from_call.value, from_entry.value, from_stream.value):
        assert (type(error), str(error), vars(error)) == (type(sent), str(sent), vars(sent))


async def test_a_bug_fails_only_its_own_call(adapter):
    with pytest.raises(EngineError) as failure:
        await adapter.find_controls("bug")
    assert (type(failure.value), failure.value.detail) == (EngineError, "KeyError('a bug')")
    assert await adapter.find_controls("a") == {"a"}


async def test_a_stream_that_just_stops_is_an_error(adapter):
    with pytest.raises(EngineDown):
        await run(adapter, ["", "a", "break off"])


async def test_leaving_a_stream_cancels_it(adapter):
    async with adapter.generate(job(["", "wait"])) as outputs:
        await anext(outputs)
        assert (await adapter.probe())["streams"] == 1
    assert (await adapter.probe())["streams"] == 0


async def test_a_stream_that_nobody_reads_holds_up_nothing(adapter):
    pieces = ["x" * 1000 + str(n) for n in range(5000)]
    async with adapter.generate(job(["", *pieces])) as unread:
        assert (await run(adapter, ["", "a"])).text == "a"
        assert [output async for output in unread][1:-1] == list(map(Piece, pieces))


@pytest.mark.long
async def test_large_messages_cross_in_both_directions_at_once(adapter):
    size = 64 * 2**20
    text, ids, embeddings = await asyncio.gather(
        adapter.detokenize([size]),
        adapter.tokenize(Prompt(tuple(range(60_000)), (Image("x" * size),))),
        adapter.embed(["ab"] * 4000),
    )
    assert len(text) == size
    assert ids == [*range(60_000), size]
    assert embeddings.vectors == [[2.0] * 512] * 4000
