"""Each limit of docs/reference/security.md lets in what is under it, and refuses what is over."""

import json

import pytest

from modelyard.protocols.base import Wire
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, on, serving

CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
async def engine():
    async with FakeLlama() as fake:
        yield fake


@pytest.fixture(scope="module")
async def gateway(engine):
    async with serving({"chat": on(engine)}) as running:
        yield running


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("make", "most", "words"),
    [
        (nested, 127, "levels deep"),
        (lambda count: [0] * count, 499_990, "too many values"),
        (lambda count: [[]] * count, 199_990, "too many values"),
        (lambda count: dict.fromkeys(range(count)), 199_990, "too many values"),
        (lambda count: [{}] * count, 39_990, "JSON objects"),
    ],
    ids=["depth", "commas", "lists", "keys", "objects"],
)
async def test_a_bodys_shape_is_bounded(gateway, make, most, words):
    assert (await gateway.chat(padding=make(most))).status_code == 200
    response = await gateway.chat(padding=make(most + 20))
    assert (response.status_code, words in response.text) == (400, True)


async def test_the_deepest_body_can_be_echoed(gateway):
    body = {"input": "a", "metadata": {"deep": nested(126)}, "stream": True}
    assert "response.completed" in (await gateway.http.post("/v1/responses", json=body)).text


async def test_a_body_may_start_with_a_byte_order_mark(gateway):
    body = json.dumps({"messages": HELLO}).encode("utf-8-sig")
    assert (await gateway.http.post(CHAT, content=body)).status_code == 200


@pytest.mark.parametrize(
    ("path", "make"),
    [
        (CHAT, lambda text: {"messages": [{"role": "user", "content": text}]}),
        (
            CHAT,
            lambda t: {"messages": HELLO, "tools": [{"function": {"name": "f", "description": t}}]},
        ),
        ("/v1/completions", lambda text: {"prompt": text}),
        ("/v1/completions", lambda text: {"prompt": "a", "suffix": text}),
        ("/v1/completions", lambda text: {"prompt": [1] * 40_000}),
        ("/v1/responses", lambda text: {"input": text}),
        ("/v1/messages/count_tokens", lambda text: {"system": text, "messages": HELLO}),
        ("/v1/embeddings", lambda text: {"input": ["a", text]}),
        ("/tokenize", lambda text: {"prompt": text}),
    ],
)
async def test_a_prompt_far_beyond_the_context_never_reaches_the_engine(
    gateway, engine, path, make
):
    engine.paths.clear()
    response = await gateway.http.post(path, json=make("word " * 300_000))
    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert set(engine.paths) <= {"/props", "/slots"}


def descendants(shape):
    for child in shape.__subclasses__():
        yield from (child, *descendants(child))


def collections(schema):
    """The lists and mappings in a pydantic core schema whose members can be wrong."""
    if isinstance(schema, dict):
        members = schema.get("items_schema") or schema.get("values_schema")
        if members and members != {"type": "any"}:
            yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from collections(part)


def test_every_list_in_a_request_stops_at_its_first_mistake():
    """Otherwise half a million errors are each described, which takes seconds."""
    patient = set()
    for shape in descendants(Wire):
        shape.model_rebuild()
        if not all(found.get("fail_fast") for found in collections(shape.__pydantic_core_schema__)):
            patient.add(shape.__name__)
    assert not patient
