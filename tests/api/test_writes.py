"""How a stream's events reach the socket."""

import asyncio
import json
from contextlib import closing
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import aiohttp
import pytest

from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, chunks, on, serving, until

PATH = "/v1/chat/completions"
BODY = {"messages": HELLO, "stream": True}


def text_of(stream):
    events = [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)


@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11])
async def test_any_text_arrives_whole_in_either_version_of_http(version):
    pieces = ["a", '""', "\\", "%b\n\n", "é\u2028", "z"]
    async with (
        FakeLlama(pieces, delay=0.01) as fake,
        serving({'a""b': on(fake)}) as gateway,
        aiohttp.ClientSession(gateway.url, version=version) as session,
        session.post(PATH, json=BODY) as response,
    ):
        assert text_of(await response.read()) == "".join(pieces)


async def test_tokens_that_arrive_together_leave_together_and_wait_for_no_more():
    pieces = [f" {number}" for number in range(100)]
    async with (
        FakeLlama(pieces) as fake,
        serving({"chat": on(fake)}) as gateway,
        aiohttp.ClientSession(gateway.url) as session,
    ):
        fake.fail("hang", after=len(pieces))
        async with session.post(PATH, json=BODY) as response, asyncio.timeout(60):
            stream, writes = b"", 0
            while not (stream.endswith(b"\n\n") and text_of(stream) == "".join(pieces)):
                data, ends_chunk = await response.content.readchunk()
                stream, writes = stream + data, writes + ends_chunk
    assert writes < 10


async def exchange(gateway, *heads):
    """All that one connection gets for these requests, sent at once, until it is closed."""
    body = json.dumps(BODY)
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(gateway.url).port)
    for head in heads:
        request = f"POST {PATH} {head}\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        writer.write(request.encode())
    with closing(writer):
        return await asyncio.wait_for(reader.read(), 60)


async def test_a_connection_serves_streams_in_turn_until_it_is_asked_to_close():
    async with FakeLlama() as fake, serving({"chat": on(fake)}) as gateway:
        heard = await exchange(gateway, "HTTP/1.1", "HTTP/1.1\r\nConnection: close")
    first, second, rest = heard.split(b"data: [DONE]\n\n\r\n0\r\n\r\n")
    assert (text_of(first), text_of(second), rest) == ("Hello, world!", "Hello, world!", b"")
    assert first.startswith(b"HTTP/1.1 200 OK\r\n") and second.startswith(b"HTTP/1.1 200 OK\r\n")
    assert (b"Connection: close" in first, b"Connection: close" in second) == (False, True)


async def test_an_old_client_learns_of_the_end_by_the_close():
    async with FakeLlama() as fake, serving({"chat": on(fake)}) as gateway:
        heard = await exchange(gateway, "HTTP/1.0\r\nConnection: keep-alive")
    assert heard.endswith(b"data: [DONE]\n\n")
    assert b"chunked" not in heard


async def test_a_stream_has_the_headers_of_a_whole_reply():
    keys = [{"name": "a", "key": "k", "limits": {"requests_per_minute": 9}}]
    async with FakeLlama() as fake, serving({"chat": on(fake)}, keys=keys, origins="*") as gateway:
        origin = {"Origin": "https://chat.example.com"}
        whole, stream = [await gateway.chat(stream=s, headers=origin) for s in (False, True)]
    assert {*whole.headers} - {*stream.headers} == {"content-length", "server"}
    assert parsedate_to_datetime(stream.headers["Date"]) >= parsedate_to_datetime(
        whole.headers["Date"]
    )


async def test_one_choice_that_fails_ends_the_others():
    async with FakeLlama(slots=3) as fake, serving({"chat": on(fake)}) as gateway:
        fake.fail("hang", after=1, times=2)
        fake.fail("error", after=2)
        assert "error" in chunks(await gateway.chat(n=3, stream=True))[-1]
        assert await gateway.metric("slots_busy") == 0
        await until(lambda: not fake.active)


@pytest.mark.parametrize("stream", [False, True])
async def test_one_choice_that_is_refused_still_leads_to_the_fallback(stream):
    async with FakeLlama(slots=4) as first, FakeLlama(slots=4) as second:
        models = {"chat": on(first, attempts=1, fallbacks=["other"]), "other": on(second)}
        async with serving(models) as gateway:
            first.fail("503")
            first.fail("hang", after=0, times=3)
            response = await gateway.chat(model="chat", n=4, stream=stream)
    assert (response.status_code, response.headers["X-Modelyard-Model"]) == (200, "other")
