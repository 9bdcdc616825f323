"""Whatever an upstream says, a client's error shows no address, path or key."""

import pytest
from aiohttp import web

from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, on, serving

PATHS = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/embeddings",
]
BODY = {"messages": HELLO, "prompt": "a", "input": "a"}
SECRETS = ("upstream-secret", "127.0.0.1", "gpu-7", "private", "fd00:")
UPSTREAM_MESSAGE = (
    "upstream-secret at http://gpu-7.internal/v1, 127.0.0.1:81, gpu-7:8000 or [fd00::7]:80 "
    r"failed on /srv/private/model.gguf, ~/private/m.gguf and C:\private\model.gguf"
)


class Indiscreet(FakeLlama):
    status = None

    async def _handle(self, request):
        if not self.status or request.method == "GET":
            return await super()._handle(request)
        if self.status == 200:
            event = web.json_response({"error": {"code": 400, "message": UPSTREAM_MESSAGE}}).text
            return web.Response(text=f"data: {event}\n\n")
        return web.json_response(
            {"error": {"message": UPSTREAM_MESSAGE, "param": UPSTREAM_MESSAGE}}, status=self.status
        )


async def replies(gateway):
    responses = [
        await gateway.http.post(path, json=BODY | {"stream": stream})
        for path in PATHS
        for stream in (False, True)
    ]
    assert all("error" in response.text for response in responses)
    return [f"{response.headers} {response.text}" for response in responses]


@pytest.mark.long
@pytest.mark.parametrize("status", [200, 400, 401, 404, 429, 500])
@pytest.mark.parametrize("adapter", ["llama.cpp", "openai"])
async def test_an_upstreams_error_is_censored(adapter, status, monkeypatch):
    monkeypatch.setattr("modelyard.routing.replica.Replica.eject", lambda *_: None)
    async with Indiscreet() as engine:
        model = on(engine, adapter=adapter, api_key="upstream-secret")
        async with serving({"chat": model}) as gateway:
            engine.status = status
            shown = " ".join(await replies(gateway))
    assert [secret for secret in SECRETS if secret in shown] == []


@pytest.mark.real
@pytest.mark.parametrize("adapter", ["llama.cpp", "transformers", "mlx", "mlc"])
async def test_a_model_that_cant_load_keeps_its_path_to_itself(adapter, tmp_path):
    (folder := tmp_path / "private").mkdir()
    async with serving({"chat": {"adapter": adapter, "model": str(folder)}}) as gateway:
        assert "private" not in " ".join(await replies(gateway))


@pytest.mark.parametrize("vector", [[None], [1e300], "text", None])
async def test_vectors_that_are_not_numbers_are_the_engines_fault(vector, aiohttp_server):
    async def answer(_):
        return web.json_response({"data": [{"id": "a", "embedding": vector}]})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    url = str((await aiohttp_server(app)).make_url("/v1"))
    async with serving({"embedder": {"adapter": "openai", "url": url}}) as gateway:
        assert (await gateway.http.post("/v1/embeddings", json={"input": "a"})).status_code == 502
