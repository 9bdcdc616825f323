"""`truncation: auto`, and the count of a request's input tokens."""

import base64
import re
from itertools import pairwise

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.window.cuts import cuts
from modelyard_adapters.tasks import Chat, Message, ToolCall
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving
from tests.window.histories import CONTEXT, FILLER, RULES, TASK, TOOLS, loop, prompts, step, talk

BODY = {"model": "chat", "instructions": RULES, "tools": TOOLS, "truncation": "auto"}


def ask(gateway, history, **body):
    """The SDK is slow to check a long `input`, and doesn't check `extra_body`."""
    return gateway.sdk.responses.create(extra_body={"input": history}, **BODY | body)


def numbers(word, prompt):
    return [int(n) for n in re.findall(rf"{word} (\d+)", prompt)]


async def test_a_talk_loses_its_early_questions_with_their_answers(gateway, engine):
    reply = await ask(gateway, talk(100))
    prompt = prompts(engine)[-1]
    first = numbers("Question", prompt)[0]
    assert numbers("Question", prompt) == list(range(first, 101))
    assert numbers("Answer", prompt) == list(range(first, 100))
    assert RULES in prompt
    assert '"name": "weather"' in prompt
    assert (reply.truncation, reply.output_text) == ("auto", "Hello, world!")
    assert reply.usage.input_tokens > CONTEXT / 3
    assert await gateway.metric("omissions_total", kind="turn") == 2 * first


@pytest.mark.long
async def test_a_tool_loop_keeps_its_task_and_each_call_its_result(gateway, engine):
    await ask(gateway, [{"role": "user", "content": "First this."}, *loop(300)])
    prompt = prompts(engine)[-1]
    kept = numbers("Town", prompt)
    assert kept == numbers("Result", prompt) == list(range(kept[0], 300))
    assert "First this." in prompt
    assert TASK["content"] in prompt


@pytest.mark.long
@pytest.mark.parametrize("history", [talk, loop])
async def test_the_cache_holds_between_the_cuts_few_moves(direct, history):
    usages = [(await ask(direct, history(n))).usage for n in range(30, 150, 2)]
    hits = [
        after.input_tokens_details.cached_tokens > 0.99 * before.input_tokens
        for before, after in pairwise(usages)
    ]
    assert 3 <= hits.count(False) <= 12
    assert all(CONTEXT / 3 < usage.input_tokens <= CONTEXT * 7 / 8 for usage in usages)


@pytest.mark.long
@pytest.mark.parametrize(("asked", "room"), [(None, 2000), (5000, 5000), (10**6, CONTEXT // 3)])
async def test_room_is_left_for_the_reply(direct, asked, room):
    sizes = [
        (await ask(direct, talk(n), max_output_tokens=asked)).usage.input_tokens
        for n in range(26, 42)
    ]
    assert CONTEXT - room - 500 < max(sizes) <= CONTEXT - room


async def test_a_short_prompt_costs_nothing_extra(gateway, engine):
    await ask(gateway, talk(3), truncation="disabled")
    engine.paths.clear()
    await ask(gateway, talk(3))
    assert [path for path in engine.paths if path in ("/tokenize", "/completion")] == [
        "/completion"
    ]
    assert engine.requests[-1] == engine.requests[-2]


@pytest.mark.long
@pytest.mark.parametrize("steps", [150, 1000])
async def test_a_long_history_takes_few_tries(gateway, engine, steps):
    await ask(gateway, loop(1))
    engine.paths.clear()
    await ask(gateway, loop(steps))
    assert engine.paths.count("/tokenize") + engine.paths.count("/completion") <= 14


async def test_a_prompt_that_fits_only_without_room_is_answered(direct):
    reply = await ask(direct, [*talk(2), {"role": "user", "content": "x" * (CONTEXT - 1000)}])
    assert reply.status == "completed"


async def test_one_huge_result_takes_no_later_turn_with_it(direct, engine):
    later = [item for n in range(1, 20) for item in step(n, FILLER)]
    await ask(direct, [TASK, *step(0, FILLER * 1000), *later])
    assert numbers("Result", prompts(engine)[-1]) == list(range(1, 20))


async def test_a_files_text_takes_room_and_a_note_is_counted_once(direct, engine):
    data = base64.b64encode(b"x" * (CONTEXT - 1500)).decode()
    file = {"type": "input_file", "filename": "notes.txt", "file_data": data}
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    history = [{"role": "user", "content": [file]}, {"role": "assistant", "content": "Read."}]
    history += [TASK, *step(0, "")[:2]]
    history.append({"type": "function_call_output", "call_id": "c0", "output": [image]})
    await ask(direct, history)
    assert "notes.txt" not in prompts(engine)[-1]
    assert await direct.metric("omissions_total", kind="turn") == 2
    assert await direct.metric("omissions_total", kind="attachment") == 1


async def test_with_nothing_more_to_drop_it_is_the_usual_overflow(gateway):
    history = [*talk(5), {"role": "user", "content": FILLER * 300}]
    with pytest.raises(openai.BadRequestError) as raised:
        await ask(gateway, history)
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "input")
    stream = await gateway.http.post(
        "/v1/responses", json=BODY | {"input": history, "stream": True}
    )
    assert "event: response.failed" in stream.text
    assert await gateway.metric("omissions_total") == 0


async def test_a_fallback_with_a_shorter_context_gets_a_shorter_history(engine):
    async with FakeLlama(context=4000) as small:
        models = {"chat": on(engine, fallbacks=["small"]), "small": on(small)}
        async with serving(models) as gateway:
            await engine.stop()
            reply = await ask(gateway, talk(100))
    assert (reply.model, reply.status) == ("small", "completed")


@pytest.mark.parametrize("turns", [2, 100])
async def test_the_count_is_that_of_the_prompt_that_is_sent(direct, turns):
    counted = await direct.sdk.responses.input_tokens.count(input=talk(turns), **BODY)
    assert counted.object == "response.input_tokens"
    assert counted.input_tokens == (await ask(direct, talk(turns))).usage.input_tokens


async def test_without_truncation_the_count_may_exceed_the_context(direct):
    counted = await direct.sdk.responses.input_tokens.count(model="chat", input=talk(100))
    assert counted.input_tokens > CONTEXT


@pytest.mark.parametrize("gateway", ["openai"], indirect=True)
async def test_an_upstream_can_not_count(gateway, engine):
    with pytest.raises(openai.BadRequestError, match="tokenizer"):
        await gateway.sdk.responses.input_tokens.count(input=talk(300), **BODY)
    assert engine.requests == []


@pytest.mark.parametrize("gateway", ["openai"], indirect=True)
async def test_a_long_prompt_with_no_turn_to_drop_is_sent_only_once(gateway, engine):
    with pytest.raises(openai.BadRequestError, match="prompt is too long"):
        await ask(gateway, "word " * CONTEXT)
    assert len(engine.requests) == 1


@given(st.lists(st.tuples(st.sampled_from("uacrs"), st.integers(0, 2000)), max_size=40))
def test_every_cut_of_any_history_keeps_what_it_must(kinds):
    messages, waiting = [Message("system", RULES)], []
    for n, (kind, length) in enumerate(kinds):
        text = f"{n} " + "x" * length
        if kind == "c":
            waiting.append(str(n))
            messages.append(Message("assistant", text, calls=(ToolCall(str(n), "f", "{}"),)))
        elif kind == "r" and waiting:
            messages.append(Message("tool", text, call_id=waiting.pop(0)))
        elif kind != "r":
            messages.append(Message({"u": "user", "a": "assistant", "s": "system"}[kind], text))
    latest = [message for message in messages if message.role == "user"][-1:]
    answered = {message.call_id for message in messages if message.call_id}
    for cut in cuts(Chat(tuple(messages))):
        kept = cut.chat.messages
        assert list(kept) == [message for message in messages if message in kept]
        assert all(message in kept for message in (messages[0], *latest, messages[-1]))
        calls = {call.id for message in kept for call in message.calls}
        assert calls & answered == {message.call_id for message in kept if message.call_id}
