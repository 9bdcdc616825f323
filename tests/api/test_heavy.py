"""Heavy requests and replies are handled in small steps. bench/stalls.py times them."""

import asyncio
import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from modelyard.protocols import base, encoding
from modelyard.protocols.chat import ChatExchange
from modelyard.protocols.encoding import EncodedArray
from modelyard.reply.choices import LOGPROBS_PER_TURN, paced
from modelyard.request.events import HeldEvents
from modelyard.routing import failover
from modelyard.server import route
from modelyard.server.streaming import writer
from modelyard_adapters.events import CallStart, Logprob, Text
from modelyard_adapters.gbnf import grammars
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, chunks, on, serving, until

CHAT = "/v1/chat/completions"
NUMBERS = [str(number) for number in range(40)]
PIECES = [f" {number}" for number in NUMBERS]


@pytest.fixture
async def engine():
    async with FakeLlama(PIECES) as fake:
        yield fake


@pytest.fixture
async def gateway(engine):
    async with serving({"chat": on(engine)}) as running:
        yield running


@pytest.mark.parametrize(
    ("path", "body", "tokens"),
    [
        (
            CHAT,
            {"messages": HELLO, "n": 2, "top_logprobs": 1},
            lambda reply: [e["token"] for e in reply["choices"][1]["logprobs"]["content"]],
        ),
        (
            "/v1/completions",
            {"prompt": "a", "n": 2, "logprobs": 1},
            lambda reply: reply["choices"][1]["logprobs"]["tokens"],
        ),
        (
            "/v1/responses",
            {"input": "a", "top_logprobs": 1},
            lambda reply: [e["token"] for e in reply["output"][0]["content"][0]["logprobs"]],
        ),
    ],
    ids=["chat", "completions", "responses"],
)
async def test_a_whole_replys_logprobs_are_encoded_as_they_come_and_sent_in_pieces(
    gateway, monkeypatch, path, body, tokens
):
    sizes, extend = [], EncodedArray.extend

    def counting(array, items):
        sizes.append(len(items))
        extend(array, items)

    monkeypatch.setattr(EncodedArray, "extend", counting)
    monkeypatch.setattr(route, "BYTES_PER_TURN", 100)
    response = await gateway.http.post(path, json=body)
    assert "".join(tokens(response.json())) == "".join(PIECES)
    assert int(response.headers["Content-Length"]) == len(response.content)
    assert max(sizes) == 1


async def test_a_streams_large_events_are_written_unjoined(gateway, monkeypatch):
    monkeypatch.setattr(writer, "BYTES_PER_TURN", 1000)
    body = {"input": "a", "top_logprobs": 1, "stream": True}
    *_, done, _, _, completed = chunks(await gateway.http.post("/v1/responses", json=body))
    assert [entry["token"] for entry in done["logprobs"]] == PIECES
    assert completed["response"]["output"][0]["content"][0]["logprobs"] == done["logprobs"]


async def test_choices_that_the_engine_has_run_ahead_of_share_each_turn(gateway, monkeypatch):
    monkeypatch.setattr(failover, "OUTPUTS_PER_TURN", 8)
    loop, add, this_turn, sizes = asyncio.get_running_loop(), ChatExchange.add, [], []

    def counting(exchange, index, event):
        if not this_turn:
            loop.call_soon(this_turn.clear)
        this_turn.append(event)
        sizes.append(len(this_turn))
        add(exchange, index, event)

    monkeypatch.setattr(ChatExchange, "add", counting)
    choices = (await gateway.chat(n=2)).json()["choices"]
    assert [choice["message"]["content"].split() for choice in choices] == [NUMBERS] * 2
    assert max(sizes) <= 8 + len(choices)  # Each also has a `Finish`.


def test_held_logprobs_come_back_whole_and_are_no_objects_meanwhile():
    def events():
        top = (Logprob(b"\xff", np.float32(-0.5)), Logprob(b"b", float("-inf")))
        return [Text("a", (Logprob(b"held", None, top),)), CallStart("id", "f"), Text("c")]

    held = HeldEvents()
    list(map(held.append, events()))
    assert not any(type(item) is Logprob and item.token == b"held" for item in gc.get_objects())
    assert list(held) == events()


async def test_choices_that_start_together_compile_their_grammar_once(gateway, monkeypatch):
    written, write = [], grammars.write_grammar

    def counting(schema, **options):
        written.append(schema)
        return write(schema, **options)

    monkeypatch.setattr(grammars, "write_grammar", counting)
    response = await gateway.chat(n=2, max_tokens=2, guided_json={"type": "object"})
    assert (response.status_code, len(written)) == (200, 1)


def test_no_text_can_pass_for_the_place_of_an_encoded_array():
    full, empty = EncodedArray(), EncodedArray()
    for items in (["\0"], [], [1, {"a": "[\0]"}]):
        full.extend(items)
    value = {"type": "t", "\0": "[\0]", "full": full, "empty": empty}
    expected = value | {"full": ["\0", 1, {"a": "[\0]"}], "empty": []}
    assert json.loads(b"".join(encoding.encode_pieces(value))) == expected
    assert json.loads(base.named_frame(value).partition(b"data: ")[2]) == expected


async def test_an_echoed_prompts_logprobs_are_sent_over_several_turns():
    logprobs = tuple(Logprob(b"a", -number) for number in range(3 * LOGPROBS_PER_TURN - 1))
    sent, turns = [], []

    async def send(index, event):
        sent.append(event)
        assert len(turns) == len(sent) - 1
        asyncio.get_running_loop().call_soon(turns.append, None)

    await paced(send)(0, Text("echo", logprobs))
    assert [event.text for event in sent] == ["echo", "", ""]
    assert tuple(entry for event in sent for entry in event.logprobs) == logprobs


@pytest.mark.parametrize(
    "path", [CHAT, "/v1/messages", "/v1/messages/count_tokens", "/v1/responses", "/tokenize"]
)
@pytest.mark.parametrize("padding", ["x" * 300_000, [{}] * 2000], ids=["bytes", "objects"])
async def test_heavy_bodies_hold_up_neither_the_loop_nor_the_shared_threads(
    gateway, monkeypatch, path, padding
):
    monkeypatch.setattr(asyncio.get_running_loop(), "_default_executor", ThreadPoolExecutor(1))
    on_the_loop, go_on, parse = [], threading.Event(), route.parse_json

    def slow_in_a_thread(raw):
        on_the_loop.append(threading.current_thread() is threading.main_thread())
        assert on_the_loop[-1] or go_on.wait(60)
        return parse(raw)

    monkeypatch.setattr(route, "parse_json", slow_in_a_thread)
    body = {"messages": HELLO, "input": "a", "padding": padding}
    heavy = asyncio.create_task(gateway.http.post(path, json=body))
    await until(lambda: on_the_loop)
    assert (await gateway.chat()).status_code == 200
    assert await asyncio.to_thread(list, on_the_loop) == [False, True]
    go_on.set()
    assert (await heavy).status_code == 200
