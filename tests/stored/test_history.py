"""A stored history makes the same prompt as one that is sent whole."""

from contextlib import AsyncExitStack

import pytest

from tests.clients.samples import BUSY_TURN, THOUGHT, call, png
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving
from tests.stored.calls import (
    WEATHER,
    Conversation,
    delete,
    exists,
    get,
    in_memory,
    last_prompt,
    post,
    reference,
    refusal,
    respond,
    results,
    user,
)

PATCH = {"type": "custom", "name": "apply_patch"}


@pytest.mark.long
@pytest.mark.parametrize("stream", [False, True])
async def test_each_way_to_send_a_history_gives_the_same_prompts(gateway, engine, stream):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{png()}"}
    prompts = {}
    for style in Conversation.STYLES:
        talk = Conversation(
            gateway, style, tools=[WEATHER], instructions="Be brief.", stream=stream
        )
        for number in range(3):
            engine.reply = BUSY_TURN
            calls = await talk.say(user([{"text": f"Question {number}"}, image]))
            engine.reply = [*THOUGHT, "It snows."]
            await talk.say(*results(calls))
        prompts[style] = [request["prompt"] for request in engine.requests[-6:]]
    assert prompts["whole"] == prompts["references"] == prompts["chain"]
    assert "".join(BUSY_TURN) in last_prompt(engine)
    assert talk.responses[-1]["previous_response_id"] == calls["id"]


@in_memory
@pytest.mark.parametrize("shape", [{"type": "item_reference"}, {"type": None}, {}])
async def test_each_kind_of_item_can_be_referred_to_in_each_shape(gateway, engine, shape):
    # A custom tool's arguments are constrained, so the reply is written in three runs.
    runs = [[*BUSY_TURN, "\n", *call("apply_patch")], ['{"input": "+x"}'], ["\n</tool_call>"]]
    engine.reply = lambda _: runs.pop(0) if runs else ["Done."]
    settings = {"tools": [WEATHER, PATCH], "include": ["reasoning.encrypted_content"]}
    first = await respond(gateway, **settings)
    assert len({item["type"] for item in first["output"]}) == 4
    references = [shape | {"id": item["id"]} for item in first["output"]]
    await respond(gateway, [user("Hi"), *references, *results(first)], **settings)
    referred = last_prompt(engine)
    await respond(gateway, [user("Hi"), *first["output"], *results(first)], **settings)
    assert referred == last_prompt(engine)


@in_memory
async def test_reasoning_without_its_text_is_filled_in_if_it_is_ours(gateway, engine):
    engine.reply = BUSY_TURN
    first = await respond(gateway, tools=[WEATHER])
    thought, *rest = first["output"]
    for name, is_ours in [(thought["id"], True), ("rs_of_another_provider", False)]:
        hollow = {"type": "reasoning", "id": name, "summary": []}
        await respond(gateway, [user("Hi"), hollow, *rest, *results(first)], tools=[WEATHER])
        assert ("Look it up." in last_prompt(engine)) == is_ours


@in_memory
async def test_an_id_goes_on_meaning_its_first_item(gateway, engine):
    [message] = (await respond(gateway))["output"]
    await respond(gateway, [user("Hi"), message | {"content": "Edited"}, user("And?")])
    await respond(gateway, [user("Hi"), reference(message), user("And?")])
    assert "Hello, world!" in last_prompt(engine)


@in_memory
async def test_settings_are_not_carried_over(gateway, engine):
    first = await respond(gateway, instructions="Be brief.", tools=[WEATHER])
    second = await respond(gateway, "Again", previous_response_id=first["id"])
    assert last_prompt(engine).startswith("<|im_start|>user\nHi<|im_end|>")
    assert (second["instructions"], second["tools"]) == (None, [])


@in_memory
async def test_a_chain_may_branch_and_need_not_be_stored_or_have_input(gateway, engine):
    first = await respond(gateway)
    await respond(gateway, "Left", previous_response_id=first["id"])
    right = await respond(gateway, "Right", previous_response_id=first["id"], store=False)
    assert "Left" not in last_prompt(engine)
    assert not await exists(gateway, right)
    await respond(gateway, None, previous_response_id=first["id"])
    assert "Hello, world!" in last_prompt(engine)


@pytest.mark.long
@pytest.mark.parametrize("style", Conversation.STYLES)
async def test_a_conversation_stays_whole_when_its_earlier_responses_go(gateway, engine, style):
    talk = Conversation(gateway, style)
    for number in range(12):
        await talk.say(user(f"Question {number}."))
        if number:
            assert (await delete(gateway, talk.responses[-2])).status_code == 200
    assert all(f"Question {number}." in last_prompt(engine) for number in range(12))
    assert last_prompt(engine).count("Hello, world!") == 11


@in_memory
async def test_tokens_are_counted_with_the_history_and_nothing_is_stored(gateway):
    first = await respond(gateway)
    counted = await respond(gateway, previous_response_id=first["id"], path="/input_tokens")
    assert await gateway.metric("stored_responses_total") == 1
    second = await respond(gateway, previous_response_id=first["id"])
    assert counted["input_tokens"] == second["usage"]["input_tokens"]


@in_memory
async def test_a_stored_history_is_compacted(gateway, engine):
    first = await respond(gateway, "My name is Ann.")
    engine.reply = ["Her name is Ann."]
    compacted = await gateway.sdk.responses.compact(model="chat", previous_response_id=first["id"])
    assert "Hello, world!" in last_prompt(engine)
    assert [item.type for item in compacted.output] == ["message", "compaction"]
    assert await gateway.metric("stored_responses_total") == 1


@in_memory
async def test_a_chain_goes_on_from_a_summary_alone(gateway, engine):
    talk = Conversation(gateway, "chain")
    await talk.say(user("My name is Ann."))
    engine.reply = ["The user is Ann."]
    summary = await talk.say({"type": "compaction_trigger"})
    await talk.say(user("Who am I?"))
    assert "The user is Ann." in last_prompt(engine)
    assert "My name is" not in last_prompt(engine)
    assert len((await get(gateway, summary, "/input_items")).json()["data"]) == 3


@in_memory
async def test_logprobs_stay_out_of_the_history(gateway):
    talk = Conversation(gateway, "chain", top_logprobs=1)
    await talk.say(user("Hi"))
    listed = (await get(gateway, await talk.say(user("Hi")), "/input_items")).json()["data"]
    assert listed[1]["content"][0]["logprobs"] == []


@in_memory
async def test_an_error_counts_places_in_the_clients_own_input(gateway):
    chained = {"previous_response_id": (await respond(gateway))["id"]}
    by_id = user([{"type": "input_image", "file_id": "f"}])
    assert (await refusal(gateway, [by_id], **chained))[2] == "input[0].content[0].file_id"
    robot = {"role": "robot", "content": "Hi"}
    assert (await refusal(gateway, [robot], **chained))[2] == "input[0].role"


async def test_stored_items_count_towards_a_bodys_limits(start):
    async with start(max_body="500kB") as gateway:
        skipped = {"type": "note", "id": "long", "text": "x" * 200_000}
        nested = {"type": "note", "id": "nested", "parts": [{}] * 25_000}
        first = await respond(gateway, [skipped, nested, user("Hi")])
        too_large = (413, "request_too_large", None)
        await respond(gateway, [{"id": "long"}] * 2 + [user("Hi")], store=False)
        assert await refusal(gateway, [{"id": "long"}] * 3) == too_large
        assert await refusal(gateway, "x" * 250_000, previous_response_id=first["id"]) == too_large
        assert "40,000 JSON objects" in (await post(gateway, [{"id": "nested"}] * 2)).text
        chained = {"previous_response_id": (await respond(gateway))["id"]}
        for item in (user(""), {"id": "long"}):
            assert "over 10,000" in (await post(gateway, [item] * 9_999, **chained)).text


@pytest.mark.parametrize(
    "opening",
    [
        {},
        {"instructions": "Be brief."},
        {"prompt_cache_key": "k"},
        {"headers": {"X-Session-Id": "s"}},
    ],
    ids=["plain", "instructions", "cache key", "session"],
)
async def test_a_chain_stays_on_its_replica_though_only_its_first_turn_has_a_setting(opening):
    async with AsyncExitStack() as stack:
        engines = [await stack.enter_async_context(FakeLlama()) for _ in range(4)]
        gateway = await stack.enter_async_context(serving({"chat": on(*engines)}))
        for number in range(8):
            response = await post(gateway, f"Topic {number}", **opening)
            replica = response.headers["X-Modelyard-Replica"]
            for _ in range(2):
                response = await post(gateway, previous_response_id=response.json()["id"])
                assert response.headers["X-Modelyard-Replica"] == replica
