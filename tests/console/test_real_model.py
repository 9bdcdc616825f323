import json
import math
import re

import httpx
import pytest
from PIL import Image
from playwright.async_api import expect

from tests.parts import models
from tests.parts.gateway import on, serving
from tests.parts.programs import llama_server

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
async def shared_gateway(llama):
    async with httpx.AsyncClient() as client:
        answer = await client.post(f"{llama.url}/tokenize", json={"content": "Paris"})
    # Left in force, this bias would pass for the schema's doing.
    bias = dict.fromkeys(answer.json()["tokens"], -100)
    async with serving({"smol": on(llama, defaults={"logit_bias": bias})}) as running:
        yield running


@pytest.fixture
async def gateway(shared_gateway, console):
    await console.open(shared_gateway)
    return shared_gateway


async def logprobs(gateway, request):
    unstreamed = request | {"stream": False, "stream_options": None}
    return (await gateway.chat(**unstreamed)).json()["choices"][0]["logprobs"]["content"]


async def shown_shares(console):
    labels = await console.panel.get_by_role("option").evaluate_all("o => o.map(e => e.title)")
    return [float(re.search(r"([\d.]+)%", label)[1]) / 100 for label in labels]


async def test_a_reply_has_its_timings_and_the_probability_of_each_token(gateway, console):
    await console.set(Temperature=0, Max_tokens=6)
    await console.ask("Why is the sky blue?")
    tokens = await logprobs(gateway, console.chats[0])
    await expect(console.panel).to_have_text(
        "".join(token["token"] for token in tokens), use_inner_text=True
    )
    await expect(console.reply).to_contain_text(
        re.compile(r"token limit.*first token .* tokens/s · \d+ tokens in.* 6 out")
    )
    await console.view("Probability")
    wanted = [math.exp(token["logprob"]) for token in tokens]
    assert await shown_shares(console) == pytest.approx(wanted, abs=0.1)  # a cache shifts them


async def test_reluctance_marks_the_enum_that_the_model_did_not_want(gateway, console):
    await console.press("Fill in a schema")
    await console.press("Send")
    await console.finished()
    written = json.loads(await console.panel.locator("pre").inner_text())
    await expect(console.panel.get_by_role("term")).to_have_text(list(written))
    await expect(console.panel.get_by_role("definition")).to_have_text(list(written.values()))
    assert written["city"] == "Paris"

    await console.view("Reluctance")
    texts = await console.panel.get_by_role("option").all_inner_texts()
    shares = await shown_shares(console)
    assert shares[texts.index("Paris")] == 0
    assert max(shares[texts.index("climate") :]) > 0.5
    await expect(console.panel.get_by_role("cell", name="forbidden").first).to_be_visible()


async def test_a_character_whose_first_token_the_engine_hides_is_marked_unknown(gateway, console):
    await console.set(Temperature=0, Schema={"enum": ["東京", "大阪"]})
    await console.ask("Name a city in France.")
    await console.view("Reluctance")
    unknown = console.panel.get_by_role("option", name=re.compile(r"^[東京阪], reluctance unknown"))
    await unknown.first.click()
    await expect(console.panel).to_contain_text("the engine reports only the last")
    await expect(console.panel).not_to_contain_text("\\x")


async def test_a_required_call_is_answered_and_the_model_goes_on(gateway, console):
    await console.press("Call a tool")
    await console.set(Temperature=0, Max_tokens=40)
    await console.press("Send")
    result = console.page.get_by_label("Result of get_weather").first
    await result.fill("4 degrees and rain", timeout=120_000)
    await console.set(Max_tokens=4)
    await result.press("Enter")
    await expect(console.page.get_by_role("article")).to_have_count(2)
    await expect(console.reply).to_contain_text("first token ")
    await console.finished()
    await expect(console.reply.get_by_role("alert")).to_have_count(0)
    assert [chat.get("tool_choice") for chat in console.chats] == ["required", None]


@pytest.mark.slow
async def test_a_vision_model_sees_the_attached_image(console, tmp_path):
    Image.new("RGB", (64, 64), "red").save(path := tmp_path / "red.png")
    with llama_server(models.gguf(models.VISION), "--mmproj", models.mmproj(), slots=1) as engine:
        async with serving({"eyes": on(engine)}) as gateway:
            await console.open(gateway)
            await console.set(Temperature=0, Max_tokens=12)
            await console.page.locator("[type=file]").set_input_files(path)
            await expect(console.page.get_by_role("button", name="Remove red.png")).to_be_visible()
            await console.send("What colour is this image?")
            await expect(console.panel).to_contain_text(re.compile(r"\bred", re.I), timeout=600_000)
