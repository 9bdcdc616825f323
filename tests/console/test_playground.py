"""The playground on a scripted engine, which can reason, fail and misbehave on cue."""

import json
import math
import re

import pytest
from playwright.async_api import expect

from tests.console.driving import CHAT, KEYS
from tests.console.samples import OBJECT, TOOL, WEATHER, call, picture, run_in_shell, turns_of
from tests.parts.gateway import on, serving, until

pytestmark = pytest.mark.real

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>&amp;"


@pytest.fixture(scope="module")
async def gateway(shared_engine):
    served = {"chat": on(shared_engine, read_ahead=False)}
    async with serving(served, keys=KEYS, keep_alive=0.5) as running:
        yield running


@pytest.fixture(autouse=True)
async def playground(gateway, engine, console):
    await console.open(gateway, "user-secret")


async def test_a_conversation_is_sent_whole_until_a_new_chat(console):
    await console.set(System_prompt="Be brief.")
    await console.ask("One")
    await console.ask("Two")
    await console.press("New chat")
    await console.ask("Three")
    system = ("system", "Be brief.")
    assert [turns_of(chat) for chat in console.chats[1:]] == [
        [system, ("user", "One"), ("assistant", "Hello, world!"), ("user", "Two")],
        [system, ("user", "Three")],
    ]
    await expect(console.page.get_by_role("status")).to_have_text("Hello, world!")


async def test_reasoning_and_calls_are_shown_and_results_go_back(console, engine):
    engine.reply = ["<think>", "Two cities.", "</think>", call("Oslo"), call("Lima")]
    await console.set(Tools=[TOOL])
    await console.ask("Weather?")
    await expect(console.panel).to_contain_text("Two cities.")
    calls = console.panel.get_by_role("group", name="Call of weather")
    await expect(calls).to_contain_text(["Oslo", "Lima"])

    engine.reply = ["Cold", " and warm."]
    await calls.first.get_by_role("textbox").fill("4 C")
    await calls.last.get_by_role("textbox").fill("25 C")
    await console.press("Send results")
    await expect(console.panel).to_have_text("Cold and warm.", use_inner_text=True)
    _, asked, *results = console.chats[1]["messages"]
    assert asked["reasoning_content"] == "Two cities."
    assert [(result["tool_call_id"], result["content"]) for result in results] == [
        (asked["tool_calls"][0]["id"], "4 C"),
        (asked["tool_calls"][1]["id"], "25 C"),
    ]


async def test_a_call_that_is_passed_over_leaves_the_history(console, engine):
    engine.reply = [call("Oslo")]
    await console.set(Tools=[TOOL])
    await console.ask("Weather?")
    engine.reply = ["Fine."]
    await console.ask("Never mind.")
    assert "tool_calls" not in console.chats[1]["messages"][1]
    await expect(console.panel).to_have_text("Fine.", use_inner_text=True)
    await expect(console.page.get_by_label("Result of")).to_have_count(0)
    await expect(console.page.get_by_text("A call that has no result is left out")).to_be_visible()


@pytest.mark.parametrize(
    ("settings", "reply", "places"),
    [
        ({"Tools": [TOOL]}, ["<think>", MARKUP, "</think>", MARKUP, call(MARKUP)], 3),
        ({"Schema": {"type": "object"}}, [json.dumps({MARKUP: MARKUP})], 4),
    ],
)
async def test_markup_stays_text_everywhere(console, engine, settings, reply, places):
    engine.reply = reply
    await console.set(**settings)
    await console.ask(MARKUP)
    assert (await console.panel.inner_text()).count(MARKUP) == places
    await console.view("Probability")
    await expect(console.panel.get_by_role("option")).to_contain_text([MARKUP])
    await expect(console.page.get_by_role("log").locator("img, script, b")).to_have_count(0)


async def test_fields_fill_in_live_and_stopping_frees_the_engine(console, engine):
    engine.reply = ['{"a": "Os', 'lo"}']
    engine.fail("hang", after=1, times=2)  # a model that may reason gets a free start first
    await console.set(Schema=OBJECT)
    await console.send("Go")
    await expect(console.panel.get_by_role("definition")).to_have_text("Os")
    await console.press("Stop")
    await expect(console.reply).to_contain_text("Stopped.")
    await expect(console.message).to_be_focused()
    await until(lambda: engine.active == 0)


async def test_a_long_wait_is_explained_and_keeps_the_next_draft(console, engine):
    engine.fail("hang")
    await console.send("Go")
    await console.page.evaluate("performance.now = () => 1e6")
    await expect(console.reply).to_contain_text(re.compile(r"\d s\. The model may be loading"))
    await console.send("Too soon")
    await expect(console.message).to_have_value("Too soon")
    assert len(console.chats) == 1


async def test_a_failure_in_mid_stream_keeps_the_text_and_can_be_run_again(console, engine):
    engine.fail("error", after=2)
    await console.ask("Go")
    await expect(console.panel).to_have_text("Hello,", use_inner_text=True)
    await expect(console.alert("engine")).to_be_visible()
    await console.press("Run again")
    await expect(console.panel).to_have_text("Hello, world!", use_inner_text=True)
    await expect(console.page.get_by_role("article")).to_have_count(1)
    assert console.chats[0] == console.chats[1]


async def test_a_proxy_that_gives_up_is_reported(console):
    console.expect_status(504)
    await console.answer_once(CHAT, status=504, body="<html>Gateway Timeout</html>")
    await console.ask("Go")
    await expect(console.alert("HTTP 504")).to_be_visible()
    await console.answer_once(CHAT, body=": keep-alive\n\n")
    await console.ask("Go")
    await expect(console.alert("broke before the reply ended")).to_be_visible()


async def test_an_image_is_sent_and_its_refusal_does_not_spoil_the_chat(console):
    console.expect_status(400)
    await console.page.locator("[type=file]").set_input_files([picture("a.png"), picture("b.png")])
    await expect(console.page.get_by_role("button", name="Remove")).to_have_count(2)
    await console.press("Remove a.png")
    await console.ask("What is it?")
    image, text = console.chats[0]["messages"][0]["content"]
    assert image["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    assert text == {"type": "text", "text": "What is it?"}
    await expect(console.alert("image")).to_be_visible()
    await console.ask("Hello")
    assert turns_of(console.chats[1]) == [("user", "Hello")]
    await expect(console.page.get_by_text("got no answer, so it is left out")).to_be_visible()


async def test_schemas_and_tools_are_taken_in_their_usual_wrappings(console, engine):
    engine.reply = ["{}"]
    named = {"name": "thing", "schema": OBJECT}
    for schema, tools in [
        (OBJECT, [TOOL]),
        (named, WEATHER),
        ({"json_schema": named}, [{"name": "weather", "input_schema": OBJECT}]),
    ]:
        await console.set(Schema=schema, Tools=tools)
        await console.ask("Go")
        assert console.chats[-1]["response_format"]["json_schema"]["schema"] == OBJECT
        assert console.chats[-1]["tools"] == [TOOL]
    assert len(console.chats) == 3


async def test_a_mistake_in_a_setting_is_pointed_out_and_nothing_is_sent(console):
    for label, text, why in [
        ("Schema", "{type: 1}", "JSON"),
        ("Schema", "[]", "A schema is a JSON object"),
        ("Tools", "[null]", "with a name"),
        ("Other fields", "[]", "a JSON object"),
        ("Temperature", "-1", "0"),
    ]:
        await console.set(**{label: text})
        await console.send("Go")
        field = console.page.get_by_label(label)
        await expect(field).to_be_focused()
        assert why in await field.evaluate("field => field.validationMessage")
        await field.fill("")
    assert console.chats == []
    await console.ask("Go")


async def test_reluctance_sums_the_likelier_tokens_and_says_when_that_is_a_floor(console):
    def entry(spelling, share):
        text = spelling.decode(errors="backslashreplace")
        return {"token": text, "bytes": list(spelling), "logprob": math.log(share)}

    def token(spelling, share, others):
        return entry(spelling, share) | {"top_logprobs": [entry(*each) for each in others.items()]}

    tokens = [
        token(b"a", 0.5, {b"a": 0.5, b"tie": 0.5}),
        token(b"b", 0.1, {b"x": 0.5, b"y": 0.25, b"b": 0.1, b"z": 0.05}),
        token(b"\xe6\x9d", 0.1, {b"Tokyo": 0.8, b"\xe6\x9d": 0.1}),
        token(b"\xb1", 0.9, {b"\xb1": 0.9, b"\xad": 0.1}),
        token("é".encode(), 0.9, {"é".encode(): 0.9}),
        token(b"c", 0.01, {b"x": 0.4, b"y": 0.2}),
    ]
    choice = {"delta": {"content": "abc"}, "logprobs": {"content": tokens}}
    body = f"data: {json.dumps({'model': 'chat', 'choices': [choice]})}\n\ndata: [DONE]\n\n"
    await console.answer_once(CHAT, body=body)
    await console.set(Schema=OBJECT, Temperature=0)
    await console.ask("Go")
    await console.view("Reluctance")
    await expect(console.panel).to_contain_text("at 3 of 6 tokens")
    await console.page.keyboard.press("Tab")
    for key, label, forbidden in [
        ("Home", "a, reluctance 0.0%", 0),
        ("ArrowRight", "b, reluctance 75.0%", 2),
        ("ArrowRight", "東, reluctance 80.0%", 1),
        ("ArrowRight", "é, reluctance 0.0%", 0),
        ("End", "c, reluctance at least 60.0%", 2),
    ]:
        await console.page.keyboard.press(key)
        selected = console.panel.get_by_role("option", selected=True)
        await expect(selected).to_have_accessible_name(label)
        await expect(console.panel.get_by_role("cell", name="forbidden")).to_have_count(forbidden)


async def test_reluctance_is_unknown_when_tokens_may_be_sampled(console, engine):
    engine.reply = ["{}"]
    for temperature in ("", "0.7"):
        await console.set(Schema=OBJECT, Temperature=temperature)
        await console.ask("Go")
        await console.view("Reluctance")
        await expect(console.panel).to_contain_text("Reluctance is unknown")


async def test_the_copied_command_repeats_the_request_in_a_shell(console, engine):
    await console.ask("it's \"$HOME\" `echo a` $(echo b) \\ !! \x7f\u202e é😀\nJSON\n'")
    await console.view("curl")
    await console.press("Copy")
    await expect(console.panel).to_contain_text("Copied.")
    command = await console.page.evaluate("navigator.clipboard.readText()")
    assert "user-secret" not in command
    assert command.replace("\n", "").isprintable()
    [choice] = json.loads(await run_in_shell(command))["choices"]
    assert (choice["message"]["content"], choice["logprobs"]) == ("Hello, world!", None)
    first, second = engine.requests
    assert first == second | {"n_probs": 20}
