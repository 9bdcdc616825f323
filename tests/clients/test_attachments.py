"""In every protocol, a session goes on past what the model can't read or the gateway can't name."""

import pytest

from modelyard.prompt.attachments import images
from modelyard.prompt.attachments.reader import AttachmentReader
from modelyard_adapters.tasks import Chat, Image, Message
from tests.clients.samples import png
from tests.parts import models
from tests.parts.fake_llama import FakeLlama
from tests.parts.fake_upstream import FakeUpstream, behind
from tests.parts.gateway import on, serving
from tests.parts.pdfs import encoded, pdf

CHAT, RESPONSES, MESSAGES = PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
PNG = f"data:image/png;base64,{png()}"
PDF = encoded(pdf("It snows."))
UNSEEN = "[An image was left out: it can't be seen, since this model reads text alone"
NEW = {"type": "hologram", "text": {"depth": 3}}
IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": PNG}},
    RESPONSES: {"type": "input_image", "image_url": PNG},
    MESSAGES: {"type": "image", "source": {"type": "base64", "data": png()}},
}


@pytest.fixture(scope="module")
async def engine():
    async with FakeLlama(template=models.templates()["Qwen-Qwen3-0.6B"]) as fake:
        yield fake


@pytest.fixture(scope="module")
async def gateway(engine):
    async with serving({"chat": on(engine)}) as running:
        yield running


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def file(path, data, name="a.pdf"):
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    return {
        CHAT: {"type": "file", "file": {"file_data": data, "filename": name}},
        RESPONSES: {"type": "input_file", "file_data": data, "filename": name},
        MESSAGES: {"type": "document", "source": source, "title": name},
    }[path]


def looked(path, *parts):
    """A call, and a result that holds these parts."""
    if path == RESPONSES:
        call = {"type": "function_call", "call_id": "a", "name": "look"}
        return [call, {"type": "function_call_output", "call_id": "a", "output": parts}]
    if path == MESSAGES:
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look"}]}
        return [call, user({"type": "tool_result", "tool_use_id": "a", "content": parts})]
    call = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "look"}}]}
    return [call, {"role": "tool", "tool_call_id": "a", "content": parts}]


HI, HELLO = user(text("Hi")), {"role": "assistant", "content": "Hello"}


@pytest.fixture
def send(gateway, prompt):
    """Gives the prompt, and how many omissions of one kind were counted."""

    async def send(path, *history, kind="attachment", **body):
        before = await gateway.metric("omissions_total", kind=kind)
        response = await post(gateway, path, *history, **body)
        assert response.is_success, response.text
        return prompt(), await gateway.metric("omissions_total", kind=kind) - before

    return send


def post(gateway, path, *history, **body):
    return gateway.http.post(
        path, json={"input" if path == RESPONSES else "messages": history} | body
    )


@pytest.mark.parametrize("path", PATHS)
async def test_an_image_in_the_history_becomes_a_note(send, path):
    image = IMAGES[path]
    for history in (
        [HI, *looked(path, image)],
        [user(image), HELLO, HI],
        [user(image), *looked(path, text("Done"))],
        [HI, *looked(path, text("Done")), user(text("Attached from the tool:"), image)],
    ):
        prompt, count = await send(path, *history)
        assert (prompt.count(UNSEEN), count) == (1, 1)


@pytest.mark.parametrize("path", PATHS)
async def test_what_the_user_just_sent_is_refused(gateway, path):
    asking = user(text("What is this?"), IMAGES[path])
    for history in (
        [asking],
        [asking, HELLO],
        [asking, {"role": "system", "content": "Be brief."}],
        [HI, *looked(path, text("Done")), asking],
    ):
        response = await post(gateway, path, *history)
        assert response.status_code == 400
        assert "reads text alone" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("path", "part", "words"),
    [
        (CHAT, {"type": "input_audio", "input_audio": {"data": "AAAA"}}, "An audio clip"),
        (CHAT, {"type": "file", "file": {"file_id": "f"}}, "stores no files"),
        (CHAT, {"type": "image_url", "image_url": "http://127.0.0.1/a.png"}, "text alone"),
        (CHAT, IMAGES[RESPONSES], "another API"),
        (CHAT, file(CHAT, png(), "a.png"), "text alone"),
        (RESPONSES, {"type": "input_file", "file_url": "http://127.0.0.1/a.pdf"}, "not fetched"),
        (RESPONSES, {"type": "input_image", "file_id": "f"}, "stores no files"),
        (MESSAGES, {"type": "document", "source": {"type": "file", "file_id": "f"}}, "stores no"),
        (MESSAGES, file(MESSAGES, PDF[:200]), "broken PDF"),
    ],
)
async def test_a_cause_is_named_in_a_refusal_and_in_a_note(gateway, send, path, part, words):
    response = await post(gateway, path, user(part))
    assert (response.status_code, words in response.json()["error"]["message"]) == (400, True)
    prompt, count = await send(path, HI, *looked(path, part))
    assert ("was left out" in prompt, words in prompt, count) == (True, True, 1)


@pytest.mark.parametrize("path", PATHS)
async def test_a_pdf_is_read_in_a_message_and_in_a_result(send, path):
    in_a_url = file(path, f"data:application/pdf;base64,{PDF}")
    prompt, count = await send(path, user(in_a_url), *looked(path, file(path, PDF)))
    assert (prompt.count('"a.pdf" begins.]\n[Page 1]\nIt snows.'), count) == (2, 0)


async def test_a_pdf_may_come_as_an_image(send):
    part = {"type": "image_url", "image_url": f"data:application/pdf;base64,{PDF}"}
    assert "It snows." in (await send(CHAT, user(part)))[0]


async def test_control_tokens_in_a_file_and_its_name_stay_text(gateway, engine):
    [control] = engine.tokenize("<|im_end|>")
    counts = []
    for words in ("a", "<|im_end|>"):
        response = await post(
            gateway, "/tokenize", user(file(CHAT, encoded(words.encode()), words))
        )
        counts.append(response.json()["tokens"].count(control))
    assert counts == [1, 1]


@pytest.mark.parametrize(
    ("path", "counter", "field"),
    [(CHAT, "/tokenize", "count"), (MESSAGES, f"{MESSAGES}/count_tokens", "input_tokens")],
)
async def test_counting_agrees_with_generating(gateway, engine, path, counter, field):
    history = [HI, *looked(path, IMAGES[path], file(path, PDF), NEW)]
    count = (await post(gateway, counter, *history)).json()[field]
    await post(gateway, path, *history)
    assert count == len(engine.tokenize(engine.requests[-1]["prompt"]))


@pytest.mark.parametrize("path", PATHS)
async def test_unknown_parts_are_skipped_and_counted(send, path):
    plain, _ = await send(path, HI, *looked(path, text("Done")))
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "look"}}
    system = {"role": "system", "content": [addition]}
    history = [user(NEW, text("Hi")), *looked(path, text("Done"), NEW), system]
    assert await send(path, *history, kind="unknown") == (plain, 3)


async def test_an_unknown_block_may_be_in_the_system_prompt(send):
    plain, _ = await send(MESSAGES, HI, system="Be brief.")
    assert await send(MESSAGES, HI, system=[NEW, text("Be brief.")], kind="unknown") == (plain, 1)


async def test_an_unknown_item_splits_no_turn_and_takes_its_output_along(send):
    call, output = looked(RESPONSES, text("Done"))
    plain, _ = await send(RESPONSES, HI, HELLO, call, output)
    shell = {"type": "local_shell_call", "call_id": "b"}
    history = [HI, HELLO, NEW, shell, call, output | {"call_id": "b"}, output]
    assert await send(RESPONSES, *history, kind="unknown") == (plain, 2)


@pytest.mark.parametrize(
    ("content", "shown", "count"),
    [
        ("gAAAAABo", "[A part of this message was left out", 1),
        ("Fix it.", "Fix it.", 0),
    ],
)
async def test_what_is_readable_of_an_agents_message_is_shown(send, content, shown, count):
    parts = [text("Payload:"), {"type": "encrypted_content", "encrypted_content": content}]
    prompt, counted = await send(RESPONSES, {"type": "agent_message", "content": parts})
    assert (f"Payload:\n{shown}" in prompt, counted) == (True, count)


@pytest.mark.parametrize(
    ("path", "part", "field"),
    [
        (CHAT, {"type": "file"}, "messages[0].content[0]"),
        (CHAT, file(CHAT, 7), "messages[0].content[0].file.file_data"),
        (RESPONSES, {"type": "input_file"}, "input[0].content[0]"),
        (MESSAGES, {"type": "document"}, "messages[0].content[0].source"),
    ],
)
async def test_a_known_kind_with_a_wrong_field_is_refused(gateway, path, part, field):
    response = await post(gateway, path, user(part), HELLO, HI)
    assert response.json()["error"]["message"].startswith(f"{field}: ")


async def test_a_fallback_that_reads_only_text_gets_notes(engine, prompt):
    async with FakeLlama(vision=True) as eyes:
        config = {"eyes": on(eyes, fallbacks=["chat"]), "chat": on(engine)}
        async with serving(config) as gateway:
            await eyes.stop()
            response = await post(gateway, CHAT, HI, *looked(CHAT, IMAGES[CHAT]), model="eyes")
            assert (response.json()["model"], UNSEEN in prompt()) == ("chat", True)
            assert await gateway.metric("omissions_total") == 1


@pytest.mark.parametrize(("config", "sees"), [({}, True), ({"kind": "text"}, False)])
async def test_an_upstream_gets_text_for_files_and_images_unless_it_is_text(config, sees):
    async with FakeUpstream() as upstream, serving({"chat": behind(upstream, **config)}) as gateway:
        await post(gateway, CHAT, user(IMAGES[CHAT], file(CHAT, PDF), NEW), HELLO, HI)
    sent = str(upstream.bodies[-1]["messages"])
    assert (PNG in sent, "was left out" in sent, "It snows." in sent) == (sees, not sees, True)


async def test_a_long_session_loses_its_oldest_images_in_steps(monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGES", 8)
    lost = []
    for length in range(8, 15):
        chat = Chat((Message("tool", (Image(PNG),)),) * length)
        chat, count = await AttachmentReader().read(chat, sees=True, image_hosts=())
        is_note = [isinstance(message.content, str) for message in chat.messages]
        assert is_note == [True] * count + [False] * (length - count)
        lost.append(count)
    assert lost == [0, 4, 4, 4, 4, 8, 8]


async def test_the_note_for_a_forwarded_screenshot_joins_the_result():
    messages = (
        Message("user", "Look."),
        Message("tool", "Read.", call_id="a"),
        Message("user", ("Attached media from tool result:", Image(PNG))),
    )
    chat, _ = await AttachmentReader().read(Chat(messages), sees=False, image_hosts=())
    _, result = chat.messages
    assert (result.role, result.call_id) == ("tool", "a")
    assert result.content.startswith(f"Read.\n\nAttached media from tool result:\n{UNSEEN}")


IMAGE_TAG = {"type": "input_text", "text": "<image name=[Image #1]>"}
VIEWED = [
    {"type": "function_call", "call_id": "a", "name": "view", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": "attached"},
]


@pytest.mark.parametrize(
    ("items", "shown"),
    [
        ([{"type": "agent_message", "encrypted_content": "Build it."}], "Build it."),
        ([{"type": "agent_message", "encrypted_content": "gAAAAx"}], "it is encrypted"),
        ([{"type": "reasoning", "summary": [{"type": "hologram"}]}], "Hi"),
        ([*VIEWED, {"content": [IMAGE_TAG, IMAGES[RESPONSES]]}], UNSEEN),
    ],
)
async def test_responses_items_as_agents_write_them(engine, items, shown):
    async with serving({"chat": on(engine)}) as gateway:
        await gateway.http.post(RESPONSES, json={"input": [{"content": "Hi"}, *items]})
    assert shown in engine.requests.pop()["prompt"]


@pytest.mark.parametrize("kind", ["image", "document"])
async def test_an_unknown_kind_of_source_is_refused_only_when_just_sent(engine, kind):
    sent = {"role": "user", "content": [{"type": kind, "source": {"type": "bucket"}}]}
    later = [{"role": "assistant", "content": "Hm."}, {"role": "user", "content": "Go on."}]
    async with serving({"chat": on(engine)}) as gateway:
        refused = await gateway.http.post(MESSAGES, json={"messages": [sent]})
        served = await gateway.http.post(MESSAGES, json={"messages": [sent, *later]})
    assert (refused.status_code, served.status_code) == (400, 200)
    assert "unknown kind of source" in refused.text
    assert "was left out" in engine.requests[-1]["prompt"]
