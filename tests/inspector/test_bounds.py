"""Capture is bounded in bytes, holds no key, and does its slow work off the event loop."""

import base64
import gc
import io
import json
import os
import threading
import tracemalloc

import pytest
from PIL import Image

from modelyard.inspector import capture, redaction
from tests.inspector.reading import ask, finished, shown, turns
from tests.parts.gateway import HELLO

MADE_KEY = "my-" + "aB3_-" * 8 + "xyz"


def picture(side):
    noise, file = Image.frombytes("RGB", (side, side), os.urandom(3 * side**2)), io.BytesIO()
    noise.save(file, "PNG", compress_level=0)
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": url}}]
    return [{"role": "user", "content": parts}]


async def test_a_small_image_can_be_replayed_and_a_large_one_is_left_out(gateway):
    small = await ask(gateway, messages := picture(64))
    assert (small["request"]["messages"], small["shortened"]) == (messages, False)
    large = await ask(gateway, picture(1200))
    text, image = large["request"]["messages"][0]["content"]
    assert (text["text"], large["shortened"], large["outcome"]) == ("Look", True, "ok")
    assert image["image_url"]["url"].endswith("characters left out]")
    assert len(json.dumps(large)) < 5000


async def test_long_texts_are_cut_and_say_so(gateway, monkeypatch):
    monkeypatch.setattr(redaction, "MAX_BODY_BYTES", 5000)
    monkeypatch.setattr(redaction, "MAX_CHARACTERS", 100)
    seen = await ask(gateway, turns("Short.", "word " * 2000))
    system, user = seen["request"]["messages"]
    assert (system["content"], seen["shortened"], len(seen["prompt"])) == ("Short.", True, 100)
    assert user["content"].endswith("[5,904 characters left out]")
    assert (await ask(gateway, HELLO, junk=[0] * 5000))["request"] is None


async def test_the_oldest_go_when_the_bytes_run_out_and_the_count_of_bytes_is_true(
    gateway, monkeypatch
):
    monkeypatch.setattr(capture, "MAX_BYTES", 200_000)
    await ask(gateway, HELLO)
    tracemalloc.start()
    try:
        for number in range(12):
            response = await gateway.chat(messages=turns(f"{number} 🙂", *["word " * 40] * 11))
        kept = await finished(gateway)
        assert 3 < len(kept) < 12 and kept[0]["id"] == response.headers["X-Request-Id"]
        gc.collect()
        full, _ = tracemalloc.get_traced_memory()
        gateway.state._inspector.resize(0)
        freed = full - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 120_000 < freed <= 200_000


async def test_no_key_is_kept_wherever_the_client_put_it(gateway, engine):
    engine.reply = [f"It is {MADE_KEY}."]
    body = {
        "messages": [{"role": "user", "content": f"env:\n{MADE_KEY}\nmy-{'a' * 43}"}],
        "api_key": "in-the-body",
        "mcp_servers": [{"authorization_token": "of-a-server", "headers": {"a": "in-a-header"}}],
    }
    seen = await ask(gateway, **body, headers={"x-api-key": "admin-secret"})
    broken = await gateway.http.post("/v1/chat/completions", content=json.dumps(body)[:-1])
    everything = json.dumps([seen, await shown(gateway, broken)])
    for secret in (MADE_KEY, "admin-secret", "in-the-body", "of-a-server", "in-a-header"):
        assert secret not in everything
    assert len(seen["prompt"]) == len(engine.requests[0]["prompt"])
    assert f"my-{'a' * 43}" in seen["prompt"]


async def test_a_body_is_kept_as_it_was_typed(gateway):
    body = (
        '{"messages": [{"role": "user", "content": "a"}], "x": {"2": 1e2, "1": 9007199254740993}}'
    )
    response = await gateway.http.post("/v1/chat/completions", content="\ufeff" + body)
    assert (
        body in (await gateway.http.get(f"/admin/requests/{response.headers['Request-Id']}")).text
    )


@pytest.mark.long
@pytest.mark.parametrize("step", ["make_record", "find_previous", "find_break"])
async def test_the_work_on_a_long_prompt_is_done_on_a_thread(gateway, monkeypatch, step):
    real, threads = getattr(capture, step), []

    def spy(*arguments, **options):
        threads.append(threading.current_thread())
        return real(*arguments, **options)

    monkeypatch.setattr(capture, step, spy)
    for clock in ("9:00", "9:01"):
        seen = await ask(gateway, turns(clock, "word " * 60_000))
    assert seen["cache_break"]["message"] == 0
    assert threads and threading.main_thread() not in threads
