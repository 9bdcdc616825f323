"""/v1/responses/compact, and the trigger item that asks /v1/responses for the same."""

import json
import re

import openai
import pytest
from openai.types.responses import ResponseCompactionItem, ResponseStreamEvent, ResponseUsage
from pydantic import TypeAdapter

from modelyard.protocols import opaque
from modelyard.window.compaction import MAX_PASSES
from tests.clients.samples import call, named_events
from tests.parts.fake_llama import CHATML
from tests.parts.gateway import on, serving
from tests.window.histories import CONTEXT, FILLER, RULES, TASK, TOOLS, loop, prompts, step, talk

PATH = "/v1/responses/compact"


def compact(gateway, history, **body):
    """The SDK is slow to check a long `input`, and doesn't check `extra_body`."""
    body = {"instructions": RULES, "tools": TOOLS} | body
    return gateway.sdk.responses.compact(model="chat", extra_body={"input": history}, **body)


def items_of(reply):
    """The SDK's types for an output have no user's message, and would warn of each."""
    return reply.to_dict(warnings=False)["output"]


def summary_of(reply):
    return opaque.unpack(reply.output[-1].encrypted_content)


def list_results(prompt):
    """A model whose summary names each result that it has read, or read of in a summary."""
    return ["Seen", *(f" #{n}" for n in re.findall(r"(?:Result |#)(\d+)", prompt)), "."]


def results_in(summary):
    return [int(n) for n in re.findall(r"#(\d+)", summary)]


async def test_the_reply_is_the_users_messages_and_an_item_that_later_requests_take(direct, engine):
    engine.reply = ["<think>\nHmm.\n</think>\n\n", "It will", " snow."]
    reply = await compact(direct, talk(1, sentences=0))
    *kept, item = items_of(reply)
    assert [(m["role"], m["content"]) for m in kept] == [
        ("user", [{"type": "input_text", "text": f"Question {n}: "}]) for n in (0, 1)
    ]
    ResponseCompactionItem.model_validate(item)
    assert (reply.object, summary_of(reply)) == ("response.compaction", "It will snow.")
    usage = ResponseUsage.model_validate(reply.usage.to_dict())
    assert usage.input_tokens == len(engine.tokenize(engine.requests[-1]["prompt"]))

    await direct.sdk.responses.create(model="chat", input=[*items_of(reply), TASK])
    assert re.search("Question 1.*It will snow.*Plan my week", prompts(engine)[-1], re.S)
    assert "Answer 0" not in prompts(engine)[-1]


async def test_a_trigger_item_gets_one_compaction_item_streamed_or_whole(direct):
    body = {"input": [*loop(2), {"type": "compaction_trigger"}], "tools": TOOLS}
    events = named_events(await direct.http.post("/v1/responses", json=body | {"stream": True}))
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    [item] = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert (events[-1]["type"], events[-1]["response"]["output"]) == ("response.completed", [item])
    [whole] = (await direct.http.post("/v1/responses", json=body)).json()["output"]
    assert whole["encrypted_content"] == item["encrypted_content"] == opaque.pack("Hello, world!")


@pytest.mark.parametrize("history", [talk(30), loop(30)], ids=["talk", "loop"])
@pytest.mark.parametrize("native", [True, False], ids=["template's tools", "built-in prompt"])
async def test_the_conversations_cached_prompt_is_reused(engine, history, native):
    engine.template = engine.template if native else CHATML
    body = {"input": history, "instructions": RULES, "tools": TOOLS}
    # The history is compacted without the first reply, which is what would be read ahead.
    async with serving({"chat": on(engine, read_ahead=False)}) as gateway:
        before = (await gateway.http.post("/v1/responses", json=body)).json()["usage"]
        after = (await compact(gateway, history)).usage
    assert after.input_tokens_details.cached_tokens > 0.97 * before["input_tokens"]


@pytest.mark.long
async def test_a_history_of_several_contexts_is_read_to_the_last_turn(gateway, engine):
    engine.reply = list_results
    reply = await compact(gateway, loop(150))
    assert results_in(summary_of(reply)) == list(range(150))
    assert reply.usage.input_tokens > 2 * CONTEXT
    assert await gateway.metric("tokens_total", kind="in") == reply.usage.input_tokens
    assert await gateway.metric("requests_total") == 1


async def test_a_result_longer_than_the_context_is_read_at_its_two_ends(gateway, engine):
    engine.reply = list_results
    history = [*loop(2), *step(2, FILLER * 2000 + "Result 3"), *step(4, "Snow")]
    assert results_in(summary_of(await compact(gateway, history))) == [0, 1, 2, 3, 4]


async def test_instructions_that_fill_the_context_give_way(direct, engine):
    engine.reply = list_results
    reply = await compact(direct, loop(20), instructions=FILLER * (CONTEXT // len(FILLER)))
    assert results_in(summary_of(reply)) == list(range(20))


async def test_an_endless_history_costs_bounded_work_and_keeps_its_start_and_end(direct, engine):
    engine.reply = list_results
    seen = results_in(summary_of(await compact(direct, loop(100, sentences=60))))
    assert (len(engine.requests), seen[0], seen[-1]) == (MAX_PASSES, 0, 99)
    assert await direct.metric("omissions_total", kind="turn") == 100 - len(seen) > 0


async def test_a_second_compaction_reads_the_first_summary(direct, engine):
    engine.reply = list_results
    first = await compact(direct, loop(3))
    later = [item for n in range(3, 100) for item in step(n, FILLER * 2)]
    second = await compact(direct, [*items_of(first), *later])
    assert results_in(summary_of(second)) == list(range(100))
    assert [item.type for item in second.output] == ["message", "compaction"]


async def test_the_users_own_long_messages_do_not_fill_the_context_again(direct):
    history = [TASK, {"role": "user", "content": FILLER * 500}, *talk(60)]
    reply = await compact(direct, history)
    assert reply.output[-2].content[0].text.startswith("Question 60")
    counted = await direct.sdk.responses.input_tokens.count(model="chat", input=items_of(reply))
    assert counted.input_tokens < CONTEXT * 0.6


async def test_a_users_file_is_left_to_the_summary(direct):
    file = {"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,SGk="}
    text = {"type": "input_text", "text": "Read it."}
    reply = await compact(direct, [{"role": "user", "content": [file, text]}])
    assert [part.type for part in reply.output[0].content] == ["input_text"]


async def test_a_model_that_begins_a_call_is_made_to_summarise(direct, engine):
    calling = call("weather", city="Oslo")
    runs = iter([["One moment.", *calling], calling, [json.dumps("It snows.")]])
    engine.reply = lambda _: next(runs)
    assert summary_of(await compact(direct, loop(2))) == "It snows."


async def test_endless_thinking_is_closed_in_time_for_a_summary(direct, engine):
    runs = iter([["<think>\n", *["Hmm. "] * CONTEXT], ["It snows."]])
    engine.reply = lambda _: next(runs)
    assert summary_of(await compact(direct, loop(2))) == "It snows."


@pytest.mark.parametrize("pieces", [[], [" \n"], ["<think>\nHmm.\n</think>\n\n"]])
async def test_an_empty_summary_is_an_error(direct, engine, pieces):
    engine.reply = pieces
    with pytest.raises(openai.InternalServerError, match="no summary") as raised:
        await compact(direct, loop(2))
    assert raised.value.code == "invalid_model_output"


@pytest.mark.parametrize("input", [None, [], 7, [7], [{"role": "system", "content": "Hi"}]])
async def test_an_input_that_is_no_conversation_is_refused(direct, input):
    response = await direct.http.post(PATH, json={"input": input})
    assert (response.status_code, response.json()["error"]["param"][:5]) == (400, "input")


async def test_it_needs_a_key_and_spends_the_keys_tokens(engine):
    key = {"name": "team", "key": "a-key-for-these-tests", "limits": {"tokens_per_minute": 30_000}}
    async with serving({"chat": on(engine)}, keys=[key]) as gateway:
        body = {"input": loop(150)}
        wrong = await gateway.http.post(PATH, json=body, headers={"Authorization": "Bearer no"})
        statuses = [(await gateway.http.post(PATH, json=body)).status_code for _ in range(2)]
    assert (wrong.status_code, statuses) == (401, [200, 429])
