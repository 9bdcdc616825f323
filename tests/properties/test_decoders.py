"""No request is a 500, hangs, or brings an engine down."""

import asyncio
import json
from contextlib import ExitStack

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.parts import models, tiny
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving
from tests.parts.programs import llama_server
from tests.properties.mutations import mutated, seeded
from tests.properties.samples import SAMPLES

EXAMPLES = {"scripted": 100, "llama.cpp": 20, "transformers": 40}
REAL = [pytest.param(name, marks=pytest.mark.real) for name in ("llama.cpp", "transformers")]
# The model may write what its schema forbids, or what llama-server can't read back as UTF-8.
MODELS_FAULTS = ("invalid_model_output", "could not read the model's output")


@pytest.fixture(scope="module", params=["scripted", *REAL])
async def gateway(request):
    async with FakeLlama() as fake:
        with ExitStack() as stack:
            text = embedder = on(fake)
            if request.param == "llama.cpp":
                text = on(request.getfixturevalue("llama"))
                server = llama_server(models.gguf(models.EMBEDDING), "--embeddings", context=256)
                embedder = on(stack.enter_context(server))
            elif request.param == "transformers":
                folder = tiny.folder(max_position_embeddings=4096)
                text = {"adapter": "transformers", "model": str(folder)}
                embedder = text | {"model": str(models.folder(models.EMBEDDING))}
            async with serving({"text": text, "embedder": embedder}) as running:
                running.examples = EXAMPLES[request.param]
                yield running


@pytest.mark.long
@pytest.mark.parametrize("sample", SAMPLES)
async def test_a_spoiled_request_is_served_or_refused(gateway, sample):
    path, good = SAMPLES[sample]
    fixed = {"model": "embedder" if sample == "embeddings" else "text", "max_tokens": 4}

    def post(body):
        response = client.post(path, content=json.dumps(body | fixed))
        failed = response.status_code > 400 or '"server_error"' in response.text
        assert not failed or any(fault in response.text for fault in MODELS_FAULTS), response.text
        return response

    check = seeded(gateway.examples)(given(mutated(good))(lambda body: post(body) and None))
    with httpx.Client(base_url=gateway.url, timeout=300) as client:
        assert 'invalid_request"' not in (await asyncio.to_thread(post, good)).text
        await asyncio.to_thread(check)
    assert not [line for line in gateway.logs if line["event"] == "replica down"]


@pytest.mark.parametrize(
    "header",
    [
        *("Authorization", "Origin", "Access-Control-Request-Headers"),
        *("X-Session-Id", "Content-Encoding", "Content-Type"),
    ],
)
async def test_no_bytes_in_a_header_are_a_500(header):
    values = st.lists(
        st.sampled_from([b"\xff", b"\xed\xa0\xbd", b"gzip", b"br", b"://", b"[", b"%"])
    )

    @seeded(20)
    @given(values.map(b"".join), st.sampled_from(["POST", "OPTIONS"]))
    def check(value, method):
        headers = {"Authorization": "Bearer k", "Origin": "http://a", header: value}
        response = client.request(method, "/v1/completions", json={"prompt": "a"}, headers=headers)
        assert response.status_code < 500

    async with FakeLlama() as one, FakeLlama() as two:
        keys = [{"name": "k", "key": "k"}]
        async with serving({"text": on(one, two)}, keys=keys, origins=["*"]) as running:
            with httpx.Client(base_url=running.url, headers={"Connection": "close"}) as client:
                await asyncio.to_thread(check)
