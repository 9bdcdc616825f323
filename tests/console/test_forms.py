"""The Prompt tab, the forms for models that don't chat, and replays of captured requests."""

import json
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from tests.console.driving import KEYS
from tests.console.samples import TOOL, drop, run_in_shell
from tests.parts import models
from tests.parts.gateway import on, serving

pytestmark = pytest.mark.real

VECTORS = {"<b>cat": [1, 0], "kitten": [0.8, 0.6], "tax": [0, 1]}


async def answer(request):
    """An upstream that embeds, gives a length as a logit, and writes down what a file holds."""
    if "/audio/" in request.path:
        form = await request.post()
        words = [request.path, form["file"].file.read().decode(), form.get("language", "")]
        return web.json_response({"text": " ".join(words).strip()})
    if request.method == "GET":
        return web.json_response({"data": [{"id": "m"}]})
    body = await request.json()
    if "input" in body:
        return web.json_response({"data": [{"embedding": VECTORS[t]} for t in body["input"]]})
    scores = [len(text) / 10 for text in body["documents"]]
    rows = [{"index": at, "relevance_score": score} for at, score in enumerate(scores)]
    return web.json_response({"results": rows})


@pytest.fixture(scope="module")
async def gateway(shared_engine):
    async with RawTestServer(answer) as server:
        upstream = {"adapter": "openai", "model": "m", "url": str(server.make_url("/v1"))}
        kinds = ("embedding", "rerank", "transcription")
        config = {kind: upstream | {"kind": kind} for kind in kinds}
        config |= {name: on(shared_engine, read_ahead=False) for name in ("chat", "other")}
        config["unloaded"] = {"adapter": "transformers", "model": str(models.folder())}
        async with serving(config, keys=KEYS, capture=20) as running:
            yield running


async def replay(console, response):
    """Open the request that got this response, and send it again."""
    await console.page.evaluate(f"location.hash = 'requests/{response.headers['X-Request-Id']}'")
    await console.press("Open in playground")


async def rows(console, *patterns):
    await expect(console.panel.get_by_role("row")).to_have_text(list(map(re.compile, patterns)))


@pytest.mark.parametrize(("key", "marks"), [("admin-secret", 3), ("user-secret", 0)])
async def test_the_prompt_tab_shows_what_the_engine_got(gateway, engine, console, key, marks):
    console.expect_status(403)
    await console.open(gateway, key)
    await console.ask("<b>Hi 😀")
    await console.view("Prompt")
    text = console.panel.get_by_role("group", name="Prompt text")
    assert await text.text_content() == engine.requests[-1]["prompt"]
    await expect(text.locator("mark")).to_have_count(marks)


async def test_each_kind_of_model_has_its_form(gateway, console, tmp_path):
    await console.open(gateway, "user-secret")
    await console.message.fill("A draft")
    await console.choose("embedding")
    await expect(console.page.get_by_label("Temperature")).to_be_hidden()
    await console.set(Texts="<b>cat\n\nkitten\ntax\n")
    await console.press("Embed")
    await rows(console, r"<b>cat1.000, 0.000.*1.000$", r"kitten.*0.800$", r"tax.*0.000$")

    await console.choose("rerank")
    await console.set(Query="Which?", Documents="ab\nabcde")
    await console.press("Rank")
    await rows(console, "abcde0.622", "ab0.550")

    await console.choose("transcription")
    (path := tmp_path / """Ann's "memo"; $1,2.wav""").write_text("spoken")
    assert await drop(console.page.get_by_text("Transcribe a recording"), path.name, b"spoken")
    await console.set(Language="de")
    await console.press("Transcribe")
    await expect(console.panel).to_have_text("/v1/audio/transcriptions spoken de")
    await console.set(Language="")
    await console.page.get_by_label("Translate to English").check()
    await console.press("Transcribe")
    await expect(console.panel).to_have_text("/v1/audio/translations spoken")
    await console.view("curl")
    printed = await run_in_shell(await console.panel.get_by_label("Command").inner_text(), tmp_path)
    assert json.loads(printed)["text"] == "/v1/audio/translations spoken"

    console.expect_status(400)
    await console.answer_once("/v1/audio/translations", status=400)
    await console.press("Transcribe")
    await expect(console.alert("HTTP 400")).to_be_visible()
    await expect(console.reply).to_be_visible()

    await console.choose("unloaded")
    await expect(console.message).to_have_value("A draft")
    await console.page.get_by_label("Use it for").select_option("Reranking")
    await expect(console.page.get_by_role("textbox", name="Query")).to_have_value("Which?")


async def test_a_replayed_chat_is_the_same_request_and_can_be_undone(gateway, engine, console):
    called = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "<b>Weather?"}]},
        {"role": "assistant", "content": None, "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "c1", "content": "Rain"},
    ]
    body = {"model": "other", "messages": messages, "tools": [TOOL], "temperature": 0}
    body |= {"max_completion_tokens": 50, "seed": 2**53 + 1, "top_p": 0.5, "stream": False}
    body["metadata"] = {"2024": 'a " } \\', "2023": "b"}
    sent = (await gateway.chat(**body)).raise_for_status()
    original = engine.requests[-1]

    await console.open(gateway, "admin-secret")
    await console.set(System_prompt="Mine")
    await console.ask("Earlier")
    await replay(console, sent)
    log = console.page.get_by_role("log")
    await expect(log).to_contain_text(
        re.compile(r"<b>Weather\?.*weather\(\{\}\).*Rain.*first token")
    )
    assert engine.requests[-1] == original
    assert console.chats[-1]["model"] == "other"
    assert list(console.chats[-1]["metadata"].items()) == list(body["metadata"].items())

    await console.press("Undo")
    await console.ask("Later")
    assert console.chats[-1]["model"] == "chat"
    sent = [message["content"] for message in console.chats[-1]["messages"]]
    assert sent == ["Mine", "Earlier", "Hello, world!", "Later"]


async def test_other_protocols_are_replayed_as_json(gateway, engine, console):
    await console.open(gateway, "admin-secret")
    for path, body in {
        "/v1/messages": {"messages": [{"role": "user", "content": "One"}], "max_tokens": 9},
        "/v1/responses": {"input": "Two", "stream": True, "store": False},
        "/v1/completions": {
            "prompt": "3",
            "stream": True,
            "stream_options": {"include_usage": True},
        },
        "/api/generate": {"prompt": "Four"},
    }.items():
        await replay(console, await gateway.http.post(path, json={"model": "chat", **body}))
        await expect(console.page.get_by_role("heading", name=f"POST {path}")).to_be_visible()
        await expect(console.panel).to_contain_text('"Hello, world!"')
        await console.view("Prompt")
        text = console.panel.get_by_role("group", name="Prompt text")
        assert await text.text_content() == engine.requests[-1]["prompt"]

    console.expect_status(400)
    await replay(console, await gateway.chat(model="chat", tools=[{"type": "function"}]))
    await expect(console.alert("tools")).to_be_visible()
    await console.press("Close")
    await expect(console.page.get_by_label("Tools")).to_be_empty()
    form = {"data": {"model": "transcription"}, "files": {"file": b"spoken"}}
    await replay(console, await gateway.http.post("/v1/audio/transcriptions", **form))
    await expect(console.page.get_by_label("Recording", exact=True)).to_be_visible()
