"""The playground keeps a user's work through slips of the hand, refusals and outages."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.console.driving import CHAT
from tests.console.samples import GREETING, OBJECT, TOOL, call, drop, file, picture, turns_of
from tests.parts.fake_llama import FakeLlama
from tests.parts.fake_upstream import FakeUpstream, behind
from tests.parts.gateway import on, serving, until

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
async def eyes():
    async with FakeLlama(vision=True) as fake:
        yield fake


@pytest.fixture(scope="module")
async def gateway(shared_engine, eyes):
    async with FakeUpstream() as upstream:
        served = {
            "chat": on(shared_engine, read_ahead=False),
            "eyes": on(eyes),
            "narrow": on(eyes, slots=1, queue_size=0),
            "upstream": behind(upstream),
        }
        async with serving(served) as running:
            yield running


@pytest.fixture(autouse=True)
async def playground(gateway, engine, console):
    await console.open(gateway)


async def shows(console, text):
    await expect(console.panel).to_have_text(text, use_inner_text=True)


async def test_a_double_click_sends_once_and_escape_stops_from_anywhere(console, engine):
    engine.fail("hang", after=2)
    await console.message.fill("Go")
    await console.page.get_by_role("button", name="Send").dblclick(delay=50)
    await shows(console, "Hello,")
    await console.panel.click()
    await expect(console.reply).to_have_attribute("aria-busy", "true")
    await console.page.keyboard.press("Escape")
    await expect(console.reply).to_contain_text("Stopped.")

    engine.fail("hang")
    await console.send("Explain")
    await until(lambda: "Explain" in engine.requests[-1]["prompt"])
    await console.message.fill("go on")
    await console.page.get_by_role("button", name="Stop").dblclick(delay=50)
    await console.finished()
    assert len(console.chats) == 2
    await console.ask("go on")
    assert turns_of(console.chats[-1])[-2:] == [("user", "Explain"), ("user", "go on")]


async def test_results_are_typed_as_soon_as_their_calls_arrive(console, engine):
    engine.reply = [call("Oslo"), call("Lima")]
    await console.set(Tools=[TOOL])
    await console.ask("Weather?")
    engine.reply = GREETING
    await console.page.keyboard.type("4 C\n25 C\n")
    await shows(console, "Hello, world!")
    assert turns_of(console.chats[1])[-2:] == [("tool", "4 C"), ("tool", "25 C")]


async def test_an_answer_stays_until_a_run_gives_another(console, engine):
    await console.ask("Go")
    console.expected.append("net::ERR_FAILED")
    await console.page.route("**/chat/completions", lambda route: route.abort(), times=1)
    await console.press("Run again")
    await expect(console.alert("can't be reached")).to_be_visible()
    await shows(console, "Hello, world!")

    engine.reply = ["Good", "bye"]
    engine.fail("error", after=1)
    await console.press("Run again")
    await expect(console.alert("engine")).to_be_visible()
    await shows(console, "Hello, world!")
    await console.ask("More")
    assert turns_of(console.chats[-1])[1] == ("assistant", "Hello, world!")
    await expect(console.page.get_by_role("article")).to_have_count(2)


async def test_examples_can_be_undone(console):
    await console.set(Schema=OBJECT)
    await console.message.fill("Mine")
    await console.page.locator("#files").set_input_files(picture())
    await expect(attached := console.page.get_by_role("button", name="Remove")).to_be_visible()
    for name in ("Call a tool", "Watch the tokens", "Undo", "Undo"):
        await console.press(name)
    await expect(console.page.get_by_label("Schema")).to_have_value(json.dumps(OBJECT))
    await expect(console.page.get_by_label("Tools")).to_be_empty()
    await expect(console.message).to_have_value("Mine")
    await expect(attached).to_be_visible()
    await expect(console.page.get_by_role("button", name="Undo")).to_be_hidden()


async def test_json_is_sent_as_it_was_typed(console, engine):
    schema = '{"properties":{"2024":{"const":9007199254740993},"2023":{"title":"\\"]:,"}},"x":1.0}'
    tools = f'{{"name": "f", "parameters": {schema}}}'
    await console.set(Schema=schema, Tools=tools, Other_fields='{"seed": 9007199254740993}')
    engine.reply = ["{}"]
    async with console.page.expect_request("**/chat/completions") as sent:
        await console.ask("Go")
    assert re.sub(r"\s", "", (await sent.value).post_data).count(schema) == 2
    assert console.chats[0]["seed"] == 9007199254740993
    await console.view("curl")
    assert re.sub(r"\s", "", await console.panel.inner_text()).count(schema) == 2


async def test_each_bad_file_is_named_and_the_good_ones_are_attached(console, tmp_path):
    bad = {
        "is not an image in PNG": file("a.svg", b'<svg xmlns="http://www.w3.org/2000/svg"/>'),
        "is not an image in": file("b.png", b"\0\0\0\x1cftypavif" + bytes(20)),
        "is not an image": file("empty.png", b""),
        "is damaged": file("c.png", picture()["buffer"][:20]),
        "is over the limit of 20 MiB": file("d.png", bytes(20 * 2**20 + 1)),
        "has more than 50 million pixels": picture("e.png", size=(8000, 7000), mode="1"),
    }
    good = [picture(f"good.{kind}", kind) for kind in ("PNG", "JPEG", "WEBP", "GIF", "BMP")]
    files = [good[0], *bad.values(), *good[1:]]
    for each in files:
        (tmp_path / each["name"]).write_bytes(each["buffer"])
    await console.page.locator("#files").set_input_files([tmp_path / f["name"] for f in files])
    for reason, each in bad.items():
        await expect(console.alert(f"{each['name']} {reason}")).to_be_visible()
    assert await drop(console.page.get_by_text("Try a model"), "dropped", picture()["buffer"])
    await expect(console.page.get_by_role("button", name="Remove")).to_have_count(6)


async def test_a_large_image_is_sent_and_a_text_model_goes_on_without_it(console, engine, tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(picture(kind="JPEG")["buffer"].ljust(5 << 20))
    await console.choose("eyes")
    await console.page.locator("#files").set_input_files(path)
    await console.ask("What is it?")
    await shows(console, "Hello, world!")
    await console.view("curl")
    assert len(await console.panel.inner_text()) < 2000

    await console.choose("chat")
    await console.send("And now?")
    await expect(console.reply).to_contain_text("a note in place of each earlier image")
    await shows(console, "Hello, world!")
    assert "An image was left out" in engine.requests[-1]["prompt"]


async def test_an_upstream_that_is_sent_the_image_is_not_said_to_get_a_note(console):
    await console.choose("eyes")
    await console.page.locator("#files").set_input_files(picture())
    await console.ask("What is it?")
    await console.choose("upstream")
    await console.ask("And now?")
    await console.choose("chat")
    await console.ask("And now?")
    await expect(console.reply).to_contain_text("a note in place")
    await expect(console.page.get_by_text("a note in place")).to_have_count(1)


async def test_an_exception_is_shown(console):
    await console.page.evaluate("() => { Element.prototype.scrollIntoView = null; }")
    await console.send("Go")
    await expect(console.alert("The console failed: TypeError")).to_be_visible()
    await console.go_to("Status")
    await console.press("Dismiss")
    await expect(console.alert("The console failed")).to_have_count(0)
    console.errors.clear()


async def test_a_refusal_names_its_limit_and_when_to_try_again(gateway, eyes, console):
    console.expect_status(429)
    eyes.fail("hang", after=1)
    body = {"model": "narrow", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body):
        await console.choose("narrow")
        await console.ask("Go")
    await expect(console.alert(re.compile("queue_size: 0.* Try again in 1 second"))).to_be_visible()

    spent = {"status": 429, "headers": {"Retry-After": "600"}, "json": {"error": {"message": "No"}}}
    await console.answer_once(CHAT, **spent)
    await console.press("Run again")
    await expect(console.alert(re.compile(r"Try again after \d+:\d\d"))).to_be_visible()
