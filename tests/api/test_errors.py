"""Every refusal has OpenAI's shape, with its status, its field and its code."""

import gzip
import json

import pytest

from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, on, serving, until

CHAT = "/v1/chat/completions"
TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.fixture(scope="module")
async def gateway():
    async with FakeLlama() as engine, serving({"chat": on(engine)}, max_body="4MB") as running:
        yield running


def refusal(response):
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["code"], error["param"]


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": "Hello"}, "messages"),
        ({"messages": HELLO * 10_001}, "messages"),
        ({"messages": [{"content": "x"}]}, "messages[0].role"),
        ({"messages": [*HELLO, {"role": "robot"}]}, "messages[1].role"),
        ({"messages": user([{"type": "input_audio"}])}, "messages[0].content[0].type"),
        ({"messages": user([{"type": "text", "text": 5}])}, "messages[0].content[0].text"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "warm"}, "temperature"),
        ({"temperature": "nan"}, "temperature"),
        ({"max_tokens": 10**30}, "max_tokens"),
        ({"n": 0}, "n"),
        ({"n": 129}, "n"),
        ({"stop": ["x"] * 65}, "stop"),
        ({"stop": [1]}, "stop[0]"),
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"logit_bias": {"word": 1}}, "logit_bias.word"),
        ({"logit_bias": {"5000": 1}}, "logit_bias"),
        ({"modalities": ["text", "audio"]}, "modalities[1]"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({"tools": [TOOL, TOOL]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": {"function": {"name": "g"}}}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
        ({"response_format": {"type": "json_object", "schema": "{"}}, "response_format.schema"),
    ],
)
async def test_a_bad_field_is_named(gateway, body, param):
    assert refusal(await gateway.chat(**body)) == (400, "invalid_request", param)


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        (CHAT, {"messages": HELLO, "grammar": "root ::= 'a'"}, "grammar"),
        ("/v1/completions", {"prompt": "a", "best_of": 3}, "best_of"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("/v1/completions", {"prompt": "a", "echo": True, "logprobs": 1}, "echo"),
        ("/v1/embeddings", {"input": "a"}, "model"),
    ],
)
async def test_a_field_that_cant_be_honoured_is_named(gateway, path, body, param):
    response = await gateway.http.post(path, json=body)
    assert refusal(response) == (400, "unsupported_parameter", param)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"a": NaN}', b'{"a": "\\ud83d"}'])
async def test_a_body_that_is_not_a_json_object_is_a_400(gateway, body):
    assert refusal(await gateway.http.post(CHAT, content=body)) == (400, "invalid_request", None)


async def test_an_unknown_model_route_or_method(gateway):
    assert refusal(await gateway.chat(model="other")) == (404, "model_not_found", "model")
    assert refusal(await gateway.http.get("/v1/models/other")) == (404, "model_not_found", "model")
    assert refusal(await gateway.http.get("/v2/models")) == (404, "not_found", None)
    assert refusal(await gateway.http.get(CHAT)) == (405, "method_not_allowed", None)


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        (CHAT, "POST"),
        ("/v1/models/org/chat", "GET, HEAD"),
        ("/v1/responses/resp_1", "DELETE, GET, HEAD"),
        ("/admin/models/chat/load", "POST"),
    ],
)
async def test_a_wrong_method_is_told_the_right_ones(gateway, path, allowed):
    response = await gateway.http.put(path)
    assert (response.status_code, response.headers["Allow"]) == (405, allowed)


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("/embeddings", " An OpenAI client's base URL ends in /v1."),
        ("/v1/v1/messages", " This client adds /v1 itself, so leave that out of its base URL."),
        ("/api/v1/chat/completions", " Did you mean /v1/chat/completions?"),
        ("/v1/responses/", " Did you mean /v1/responses?"),
        ("/v1/fine_tuning/jobs", ""),
        ("/favicon.ico", ""),
    ],
)
async def test_an_unknown_route_blames_the_base_url_only_if_that_is_wrong(gateway, path, hint):
    response = await gateway.http.post(path)
    assert response.json()["error"]["message"] == f"There is no such route.{hint}"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_prompt_that_is_too_long_keeps_its_status(gateway, stream):
    response = await gateway.chat(messages=user("x" * 5000), stream=stream)
    assert refusal(response) == (400, "context_length_exceeded", "messages")


async def test_the_body_limit_applies_after_decompression(gateway):
    def body(size):
        return json.dumps({"messages": HELLO, "padding": "x" * size}).encode()

    zipped = {"Content-Encoding": "gzip"}
    post = gateway.http.post
    assert (await post(CHAT, content=body(3_000_000))).status_code == 200
    assert (await post(CHAT, content=gzip.compress(body(100)), headers=zipped)).status_code == 200
    too_large = (413, "request_too_large", None)
    assert refusal(await post(CHAT, content=body(4_000_000))) == too_large
    assert (
        refusal(await post(CHAT, content=gzip.compress(body(10**8)), headers=zipped)) == too_large
    )


async def test_an_engine_that_is_down_at_start_affects_only_its_model_and_is_tried_again():
    async with FakeLlama() as well, FakeLlama() as late:
        await late.stop()
        async with serving({"well": on(well), "late": on(late)}) as gateway:
            response = await gateway.chat(model="late")
            assert refusal(response) == (503, "engine_unavailable", None)
            assert "Retry-After" in response.headers
            assert str(late.port) not in response.text
            assert (await gateway.chat(model="well")).status_code == 200
            assert refusal(await gateway.chat()) == (400, "invalid_request", "model")
            await late.start()
            await until(lambda: gateway.state.catalog.find("late").state == "ready")
            assert (await gateway.chat(model="late")).status_code == 200
