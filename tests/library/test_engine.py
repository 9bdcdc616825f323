"""The Python API."""

import asyncio
import subprocess
import sys

import pytest

import modelyard
from modelyard.library.arguments import ChatArguments, CompletionArguments
from modelyard.protocols.chat.request import ChatBody
from modelyard.protocols.completions import CompletionsBody
from tests.parts import models
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, on, until, write_config


@pytest.fixture
async def fake():
    async with FakeLlama() as engine:
        yield engine


@pytest.fixture
async def engine(fake, tmp_path):
    path = write_config(tmp_path / "yard.yaml", {"chat": on(fake)})
    async with modelyard.AsyncEngine(path) as running:
        yield running


async def test_whole_replies_are_typed_and_go_back_into_history(engine, fake):
    first = await engine.chat.completions.create(messages=HELLO, include_timings=True)
    assert first.choices[0].message.content == "Hello, world!"
    assert first.usage.timings.first_token_seconds > 0
    await engine.chat.completions.create(messages=[*HELLO, first.choices[0].message, *HELLO])
    assert "assistant\nHello, world!" in fake.requests[-1]["prompt"]
    text = await engine.completions.create(prompt=(97,), echo=True, logit_bias={5: 1.5})
    assert text.choices[0].text == "aHello, world!"
    assert 'modelyard_requests_total{model="chat",outcome="ok"} 3.0' in await engine.metrics()


async def test_a_stream_gives_its_chunks_and_then_usage(engine):
    stream = await engine.chat.completions.create(
        messages=HELLO, stream=True, logprobs=True, stream_options={"include_usage": True}
    )
    *chunks, last = [chunk async for chunk in stream]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello, world!"
    assert chunks[1].choices[0].logprobs.content[0].token == "Hello"
    assert last.usage.completion_tokens == 5


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"model": "other"}, "model_not_found"),
        ({"top_p": 2}, "invalid_request"),
        ({"stop": object()}, "invalid_request"),
    ],
)
async def test_create_raises_what_http_would_answer(engine, stream, arguments, code):
    with pytest.raises(modelyard.ModelyardError) as raised:
        await engine.chat.completions.create(messages=HELLO, stream=stream, **arguments)
    assert raised.value.code == code


async def test_abandoning_a_stream_or_a_call_cancels_it(engine, fake):
    fake.fail("hang", after=1, times=2)
    async for _ in await engine.chat.completions.create(messages=HELLO, stream=True):
        break
    await until(lambda: not fake.active)
    call = asyncio.create_task(engine.completions.create(prompt="a"))
    await until(lambda: fake.active)
    call.cancel()
    await until(lambda: not fake.active)
    assert 'outcome="cancelled"} 2.0' in await engine.metrics()


async def test_abort_ends_a_request_by_its_id(engine, fake):
    fake.fail("hang", after=1)
    stream = await engine.completions.create(prompt="a", stream=True, request_id="mine")
    with pytest.raises(modelyard.ModelyardError, match="is running"):
        await engine.completions.create(prompt="a", request_id="mine")
    assert await engine.abort("mine")
    with pytest.raises(modelyard.ModelyardError, match="aborted"):
        [chunk async for chunk in stream]
    assert not await engine.abort("mine")


async def test_the_blocking_engine_streams_cancels_and_closes_under_an_open_stream(fake):
    def use():
        with modelyard.Engine(models={"chat": on(fake)}) as engine:
            stream = engine.completions.create(prompt="a", stream=True)
            text = "".join(chunk.choices[0].text for chunk in stream)
            fake.fail("hang", after=1, times=2)
            with engine.chat.completions.create(messages=HELLO, stream=True) as stream:
                next(stream)
            metrics = engine.metrics()
            left_open = engine.chat.completions.create(messages=HELLO, stream=True)
        return text, metrics, left_open

    text, metrics, _ = await asyncio.to_thread(use)
    assert (text, 'outcome="cancelled"} 1.0' in metrics) == ("Hello, world!", True)
    await until(lambda: not fake.active)


@pytest.mark.parametrize(
    ("arguments", "body", "not_taken"),
    [
        (ChatArguments, ChatBody, {"modalities", "web_search_options"}),
        (
            CompletionArguments,
            CompletionsBody,
            {"best_of", "reasoning_effort", "chat_template_kwargs"},
        ),
    ],
)
def test_the_arguments_are_those_of_http(arguments, body, not_taken):
    refused = {"grammar", "guided_grammar", "structural_tag", "guided_whitespace_pattern"}
    http = body.model_fields.keys() - {"stream"} - refused - not_taken
    assert arguments.__annotations__.keys() == http | {"request_id", "max_completion_tokens"}


@pytest.mark.real
def test_the_overloads_give_callers_their_types(tmp_path):
    program = """
from modelyard import Engine
with Engine("yard.yaml") as engine:
    reveal_type(engine.chat.completions.create(messages=[]).choices[0].message.content)
    reveal_type(next(engine.completions.create(prompt="a", stream=True)).choices[0].text)
    engine.completions.create(prompt="a", temperature="hot")
"""
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    lines = [line for line in report.splitlines() if "program.py" in line]
    assert lines[0].endswith('"str | None"')
    assert lines[1].endswith('"str"')
    assert "program.py:6: error" in lines[2]


@pytest.mark.real
def test_a_real_model_answers_in_process():
    config = {"chat": {"adapter": "transformers", "model": str(models.folder())}}
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with modelyard.Engine(models=config) as engine:
        reply = engine.chat.completions.create(messages=question, temperature=0, max_tokens=10)
    assert "Paris" in reply.choices[0].message.content
