"""Requests outlive their replicas."""

import asyncio
import json

import openai
import pytest

from modelyard.routing.affinity import preference
from tests.parts import models
from tests.parts.fake_llama import CHATML, FakeLlama
from tests.parts.gateway import HELLO, chunks, on, serving, streamed_text, until
from tests.parts.programs import llama_server

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
FORMAT = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
THOUGHT = ["<think>", "\nHm", "m.", "\n</thi", "nk>", "\n\n"]
CITY = ['{"ci', 'ty": "', "Os", 'lo"}']
CALL = ["<tool_call>", '\n{"name": "wea', 'ther", "arguments": ', *CITY, "}\n", "</tool_call>"]
SCRIPTS = {
    "text": (["Hé", "llo ", "👋", " ST", "AY", " ST", "OP", " never"], {"stop": " STOP"}),
    "a limit": (["a", "b", "c", "d"], {"max_tokens": 3}),
    "reasoning": ([*THOUGHT, "Yes", "."], {}),
    "a call": ([*THOUGHT, *CALL], {"tools": TOOLS}),
    "a schema": ([*THOUGHT, *CITY], {"response_format": FORMAT}),
}


@pytest.fixture
async def pair():
    async with FakeLlama() as first, FakeLlama() as second:
        second._faults = first._faults  # a fault strikes whichever replica is asked next
        yield first, second


async def recovered(gateway):
    replicas = gateway.state.catalog.find("chat").pool.replicas
    await until(lambda: all(replica.state == "ready" for replica in replicas))


async def summary(gateway, options):
    async with gateway.sdk.chat.completions.stream(
        model="chat", messages=HELLO, stream_options={"include_usage": True}, extra_body=options
    ) as stream:
        await stream.until_done()
        reply = stream.current_completion_snapshot
    choice, usage = reply.choices[0], reply.usage
    calls = [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or ()]
    reasoning = getattr(choice.message, "reasoning_content", None)
    counts = usage.prompt_tokens, usage.completion_tokens
    return reasoning, choice.message.content, calls, choice.finish_reason, counts


@pytest.mark.long
@pytest.mark.parametrize("script", SCRIPTS)
async def test_a_stream_dropped_after_any_chunk_gives_the_same_reply(pair, script, monkeypatch):
    monkeypatch.setattr("modelyard.routing.replica.FIRST_RETRY", 0.01)
    pieces, options = SCRIPTS[script]
    for engine in pair:
        engine.reply, engine.template = pieces, models.templates()["Qwen-Qwen3-0.6B"]
    async with serving({"chat": on(*pair)}) as gateway:
        unbroken = await summary(gateway, options)
        assert unbroken[1] or unbroken[2]
        for phase in range(len(pair[0].requests) + len(pair[1].requests)):
            for after in range(len(pieces) + 1):
                await recovered(gateway)
                pair[0]._faults.clear()
                pair[0].fail("drop", after=99, times=phase)
                pair[0].fail("drop", after=after)
                assert await summary(gateway, options) == unbroken, (phase, after)
        assert await gateway.metric("failovers_total", kind="stream") >= 3


@pytest.mark.parametrize("after", [0, 2])
@pytest.mark.parametrize("fault", ["drop", "end", "hang", "garbage", "503"])
async def test_any_kind_of_death_moves_the_request(pair, fault, after):
    async with serving({"chat": on(*pair, silence=1)}) as gateway:
        pair[0].fail(fault, after)
        response = await gateway.chat(stream=True)
        assert streamed_text(response) == "Hello, world!"
        assert [len(engine.requests) for engine in pair] == [1, 1]
        assert await gateway.metric("failovers_total") == 1


async def test_a_control_token_that_the_model_only_spelled_resumes_as_text(pair):
    for engine in pair:
        engine.reply = ["<|im_", "end|>", " it says"]
    async with serving({"chat": on(*pair)}) as gateway:
        pair[0].fail("drop", after=2)
        assert streamed_text(await gateway.chat(stream=True)) == "<|im_end|> it says"
    before, after = sorted((e.tokenize(e.requests[0]["prompt"]) for e in pair), key=len)
    assert after == before + [ord(character) for character in "<|im_end|>"]


async def test_a_request_that_kills_engines_gets_only_two(pair):
    async with FakeLlama() as third, serving({"chat": on(*pair, third)}) as gateway:
        third._faults = pair[0]._faults
        third.fail("drop", times=3)
        assert (await gateway.chat()).status_code == 503
        assert sorted(len(engine.requests) for engine in (*pair, third)) == [0, 1, 1]


async def test_replicas_that_were_already_dead_use_up_no_attempts(pair):
    async with FakeLlama() as third, serving({"chat": on(*pair, third)}) as gateway:
        *dead, living = sorted((*pair, third), key=lambda e: preference("s", e.url), reverse=True)
        for engine in dead:
            await engine.stop()
        assert (await gateway.chat(prompt_cache_key="s")).status_code == 200
        assert len(living.requests) == 1


async def test_a_sick_replica_is_ejected_and_readmitted_without_any_request(pair, monkeypatch):
    monkeypatch.setattr("modelyard.routing.replica.PROBE_INTERVAL", 0.05)
    async with serving({"chat": on(*pair)}) as gateway:
        pair[0].healthy = False
        await until(lambda: gateway.state.catalog.find("chat").pool.slots == 2)
        assert await gateway.metric("replica_healthy", replica=pair[0].url) == 0
        pair[0].healthy = True
        await recovered(gateway)
        assert await gateway.metric("replica_healthy") == 2


async def test_a_fallback_answers_with_its_own_template_and_says_so(pair):
    pair[1].template = "SPARE" + CHATML
    config = {"chat": on(pair[0], fallbacks=["spare"]), "spare": on(pair[1])}
    async with serving(config) as gateway:
        pair[0].fail("drop")
        response = await gateway.chat(model="chat", stream=True)
        assert response.headers["X-Modelyard-Model"] == chunks(response)[0]["model"] == "spare"
        assert pair[1].requests[0]["prompt"].startswith("SPARE")
        assert await gateway.metric("failovers_total", model="chat", kind="fallback") == 1


async def test_no_fallback_takes_over_a_reply_that_has_begun_or_a_bad_request(pair):
    config = {"chat": on(pair[0], fallbacks=["spare"]), "spare": on(pair[1])}
    async with serving(config) as gateway:
        assert (await gateway.chat(model="chat", logit_bias={"5000": 1})).status_code == 400
        pair[0].fail("drop", after=2)
        last = chunks(await gateway.chat(model="chat", stream=True))[-1]
    assert last["error"]["code"] == "engine_unavailable"
    assert not pair[1].requests


@pytest.mark.real
@pytest.mark.parametrize("constrained", [False, True])
async def test_an_sdk_stream_survives_a_killed_llama_server(constrained):
    numbers = {"type": "array", "items": {"type": "integer"}, "minItems": 12, "maxItems": 12}
    schema = {"type": "object", "properties": {"numbers": numbers}, "required": ["numbers"]}
    request = {
        "model": "chat",
        "messages": [{"role": "user", "content": "Count from 1 to 20, separated by commas."}],
        "temperature": 0,
        "max_tokens": 100 if constrained else 40,
        "response_format": {"type": "json_object", "schema": schema}
        if constrained
        else openai.omit,
    }
    with llama_server(models.gguf()) as first, llama_server(models.gguf()) as second:
        async with serving({"chat": on(first, second)}) as gateway:
            unbroken = await gateway.sdk.chat.completions.create(**request)
            stream = await gateway.sdk.chat.completions.create(
                **request, stream=True, stream_options={"include_usage": True}
            )
            victim = (first, second)[int(stream.response.headers["X-Modelyard-Replica"])]
            pieces = []
            async for chunk in stream:
                pieces += [choice.delta.content or "" for choice in chunk.choices]
                if len(pieces) == 8:
                    await asyncio.to_thread(victim.kill)
            assert await gateway.metric("failovers_total", kind="stream") == 1
    assert chunk.usage.prompt_tokens == unbroken.usage.prompt_tokens
    if constrained:
        assert len(json.loads("".join(pieces))["numbers"]) == 12
    else:
        assert "".join(pieces) == unbroken.choices[0].message.content
        assert chunk.usage.completion_tokens == unbroken.usage.completion_tokens
