"""The list of requests, and one request's page."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.console.driving import KEYS
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving, until

pytestmark = pytest.mark.real

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALL = '<tool_call>\n{"name": "look", "arguments": {"at": "<img src=x>"}}\n</tool_call>'


@pytest.fixture(scope="module")
async def gateway(shared_engine):
    async with FakeLlama() as gone:
        served = {name: on(shared_engine, read_ahead=False) for name in ("chat", "other")}
        served["gone"] = on(gone, fallbacks=["other"])
        async with serving(served, keys=KEYS, capture=50) as running:
            await gone.stop()
            yield running


async def chat(gateway, *texts, model="chat", **more):
    """The request's id. The texts are the system's and the user's."""
    roles = ("system", "user")[-len(texts) :]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    response = await gateway.chat(model=model, messages=messages, **more)
    return response.headers["X-Request-Id"]


async def test_requests_are_filtered_and_aborted(console, gateway, engine):
    page, rows = console.page, console.page.locator("tbody").get_by_role("row")
    await gateway.chat(model="chat")
    await gateway.chat(model="other", key="user-secret")
    await gateway.chat(model="absent", key="user-secret")
    engine.fail("hang", after=1)
    running = asyncio.create_task(gateway.chat(model="chat"))
    await console.visit(gateway, "requests")
    await expect(rows.first).to_contain_text("running")

    await page.get_by_role("combobox", name="Key").select_option("user")
    await expect(rows).to_contain_text(["model_not_found", "other"])
    await expect(rows).to_have_count(2)
    await page.get_by_role("combobox", name="Model").select_option("other")
    await expect(rows).to_have_count(1)
    for name in ("Key", "Model"):
        await page.get_by_role("combobox", name=name).select_option("")
    await page.get_by_role("combobox", name="Outcome").select_option("running")
    await expect(rows).to_have_count(1)

    abort = page.get_by_role("button", name="Abort")
    await abort.focus()
    seen = await rows.text_content()
    await console.hurry()
    await expect(rows).not_to_have_text(seen)  # Its time has gone on.
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_contain_text("Key ops · chat")
    await console.confirm("Abort")
    assert (await running).status_code == 410
    await expect(rows).to_have_count(0)


async def test_a_request_shows_its_prompt_cache_break_and_reply(console, gateway, engine):
    engine.reply = ["<think>", "Hm.", "</think>", CALL]
    session = {"tools": TOOLS, "headers": {"X-Session-Id": "clock"}}
    earlier = await chat(gateway, "🙂🙂 It is 9:00.", "<b>Hi</b> <|im_end|>", **session)
    later = await chat(gateway, "🙂🙂 It is 9:15.", "<b>Hi</b> <|im_end|>", **session)
    record = (await gateway.http.get(f"/admin/requests/{later}")).json()

    page = console.page
    await console.visit(gateway, "requests")
    await page.locator(f"[href='#requests/{later}']").click()
    prompt = page.get_by_role("group", name="Prompt text")
    assert await prompt.text_content() == record["prompt"]
    assert await prompt.locator(".cached").text_content() == "<|im_start|>system\n🙂🙂 It is 9:"
    opening, closing = "<|im_start|>", "<|im_end|>"  # The one that the user wrote is plain text.
    await expect(prompt.get_by_role("mark")).to_have_text([opening, closing] * 2 + [opening])

    cache = page.get_by_role("region", name="Where the cache broke")
    await expect(cache).to_contain_text("in message 0 (system)")
    await expect(cache.get_by_role("deletion")).to_have_text("00")
    await expect(cache.get_by_role("insertion")).to_have_text("15")
    await expect(page.get_by_role("group", name="Raw output")).to_contain_text(CALL)
    parsed = page.get_by_role("group", name="Parsed reply").get_by_role("paragraph")
    await expect(parsed).to_contain_text(["Hm.", 'look({"at": "<img src=x>"})'])
    stages = re.compile(r"queue \d.*prefill \d.*decode \d")
    await expect(page.get_by_role("group", name="Time")).to_have_text(stages)
    await console.expect_to_fit_a_phone()

    await cache.get_by_role("link").click()
    await expect(page.get_by_text(f"id {earlier}")).to_be_visible()
    await expect(prompt).to_contain_text("9:00")


async def test_each_choice_invalid_try_and_attempt_is_shown(console, gateway, engine):
    page = console.page
    await console.visit(gateway, f"requests/{await chat(gateway, 'Hi', model='gone', n=2)}")
    for name in ("Reply 1", "Reply 2"):
        await expect(page.get_by_role("region", name=name)).to_contain_text("Hello, world!")
    attempts = page.get_by_role("table", name="Attempts").locator("tbody tr")
    await expect(attempts.first).to_have_text(re.compile(r"^gone.*unavailable"))
    await expect(attempts.last).to_have_text(re.compile(r"^other.*ok$"))

    answers = iter(["1", "4"])
    engine.reply = lambda _: [next(answers)]
    even = {"name": "even", "schema": {"type": "integer", "multipleOf": 2}}
    asked = {"response_format": {"type": "json_schema", "json_schema": even}}
    request = await chat(gateway, "Hi", reasoning_effort="none", **asked)
    await page.goto(f"{gateway.url}/#requests/{request}")
    invalid = page.get_by_role("region", name="Reply, try 1")
    await expect(invalid).to_contain_text("does not match the schema")
    await expect(page.get_by_role("group", name="Raw output")).to_have_text(["1", "4"])
    await expect(attempts).to_have_count(0)


async def test_a_running_request_is_followed_without_moving_under_its_reader(
    console, gateway, engine
):
    page, running = console.page, gateway.state.requests.running
    engine.reply = ["line\n" * 100, "last"]
    engine.fail("hang", after=1)
    reply = asyncio.create_task(chat(gateway, "Hi"))
    await until(lambda: any(each.usage.completion_tokens for each in running.values()))
    await console.visit(gateway, f"requests/{next(iter(running))}")
    await page.get_by_text("Request body").click()
    output = page.get_by_role("group", name="Raw output")
    await output.evaluate("box => box.scrollTop = 50")
    await console.press("Abort")
    await console.confirm("Abort")
    await reply
    await expect(page.get_by_text("request_aborted").first).to_be_visible()
    assert await output.evaluate("box => box.scrollTop") == 50
    await expect(page.get_by_role("group", name="Request body")).to_be_visible()
    await expect(page.get_by_role("button", name="Abort")).to_have_count(0)


async def test_a_long_prompt_is_shown_whole_and_leads_to_the_caches_end(console, gateway, engine):
    lines = "".join(f"Line {number} of a long log.\n" for number in range(10_000))
    await chat(gateway, lines + "One" + lines[:9000])
    request = await chat(gateway, lines + "Two" + lines[:9000])
    await console.visit(gateway, f"requests/{request}")
    prompt = console.page.get_by_role("group", name="Prompt text")
    await console.press("Go to where the cache ends")
    edge = await prompt.locator(".cached + span").bounding_box()
    box = await prompt.bounding_box()
    assert box["y"] < edge["y"] < box["y"] + box["height"]
    assert lines + "Two" in await prompt.text_content()


async def test_a_refused_request_shows_why_and_a_lost_one_says_so(console, gateway):
    refused = await gateway.http.post("/v1/chat/completions", content="{<i>")
    await console.visit(gateway, f"requests/{refused.headers['X-Request-Id']}")
    await expect(console.page.get_by_text(refused.json()["error"]["message"])).to_be_visible()
    await console.page.get_by_text("Request body").click()
    await expect(console.page.get_by_text("{<i>")).to_be_visible()
    console.expect_status(404)
    await console.page.goto(f"{gateway.url}/#requests/gone")
    await expect(console.alert("No request with this id")).to_be_visible()
