"""Upstreams' dialects, limits and faults, on a scripted server."""

import asyncio
import math

import pytest
from aiohttp import web

from modelyard_adapters import calls
from modelyard_adapters.openai.retrieval import Retrieval
from tests.parts.gateway import serving
from tests.parts.programs import free_port

LONGEST = 100
TOO_LONG = {"error": {"message": "The input is too long for this model."}}


class Upstream:
    """It has no tokenizer, and refuses a long text without saying by how much."""

    def __init__(self):
        self.bodies = []
        self.delay = 0
        self.score = lambda document: 0.25
        self.shape = lambda rows: {"results": rows}

    async def handle(self, request):
        self.bodies.append(body := await request.json())
        await asyncio.sleep(self.delay)
        texts = body.get("documents") or body["input"]
        if max(map(len, texts)) + len(body.get("query", "")) > LONGEST:
            return web.json_response(TOO_LONG, status=400)
        if request.path == "/v1/embeddings":
            return web.json_response({"data": [{"embedding": [len(text)]} for text in texts]})
        rows = [{"index": at, "relevance_score": self.score(t)} for at, t in enumerate(texts)]
        return web.json_response(self.shape(rows[::-1]))


@pytest.fixture
def upstream():
    return Upstream()


@pytest.fixture
async def post(upstream, aiohttp_server):
    app = web.Application()
    app.router.add_post("/v1/{route}", upstream.handle)
    live = {
        "adapter": "openai",
        "model": "m",
        "url": str((await aiohttp_server(app)).make_url("/v1")),
    }
    dead = live | {"url": f"http://127.0.0.1:{free_port()}/v1", "fallbacks": ["live"]}
    async with serving({"live": live, "dead": dead, "slow": live | {"silence": 0.5}}) as gateway:
        yield lambda path, **body: gateway.http.post(f"/v1/{path}", json={"model": "live"} | body)


async def scores(post, *documents, **options):
    reply = await post("rerank", documents=documents, **{"query": "q"} | options)
    return {r["index"]: r["relevance_score"] for r in reply.raise_for_status().json()["results"]}


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: {"results": rows},
        lambda rows: {"data": rows},
        lambda rows: [{"index": row["index"], "score": row["relevance_score"]} for row in rows],
    ],
    ids=["Cohere", "Voyage", "SGLang"],
)
async def test_probabilities_pass_through_in_each_dialect(post, upstream, shape):
    upstream.shape, upstream.score = shape, lambda document: len(document) / 100
    assert list((await scores(post, "a", "bbb")).items()) == [(1, 0.03), (0, 0.01)]
    await scores(post, "a")
    assert len(upstream.bodies) == 3  # It is probed once.


async def test_logits_are_known_even_when_they_look_like_probabilities(post, upstream):
    upstream.score = lambda document: {"a": 0.5, "b": -1000}.get(document, -7)
    assert await scores(post, "a") == {0: pytest.approx(1 / (1 + math.exp(-0.5)))}
    assert await scores(post, "b") == {0: 0}


async def test_a_score_that_is_no_number_is_the_engines_error(post, upstream):
    upstream.score = lambda document: None
    assert (await post("rerank", query="q", documents=["a"])).status_code == 502


async def test_only_what_is_too_long_is_cut(post, upstream):
    upstream.score = lambda document: len(document) / 100
    cut = await scores(post, "a" * 90, "b" * 5000)
    assert (cut[0], 0.6 < cut[1] < 1) == (0.9, True)
    assert await scores(post, "a" * 10, query="q" * 5000) == {0: 0.1}


async def test_a_bulk_call_is_given_longer_than_silence(post, upstream, monkeypatch):
    monkeypatch.setattr(calls, "CHARACTERS_PER_SILENCE", 10)
    upstream.delay, texts = 0.7, ["a" * 50] * 20
    assert (await post("embeddings", model="slow", input=texts)).is_success
    assert (await post("rerank", model="slow", query="q", documents=texts)).is_success
    assert "sent nothing for 0.5" in (await post("embeddings", model="slow", input="a")).text


async def test_reranking_falls_back_and_embedding_does_not(post):
    reply = await post("rerank", model="dead", query="q", documents=["a"])
    assert reply.json()["model"] == "live"
    assert (await post("embeddings", model="dead", input="a")).status_code == 503


async def test_without_a_tokenizer_an_input_is_cut_to_fit_but_not_to_a_count(post):
    texts = ["a" * 90, "b" * 5000]
    refusal = await post("embeddings", input=texts)
    assert refusal.json()["error"]["code"] == "context_length_exceeded"
    reply = await post("embeddings", input=texts, truncate_prompt_tokens=-1)
    whole, cut = (item["embedding"][0] for item in reply.json()["data"])
    assert (whole, 60 < cut <= LONGEST) == (90, True)
    refusal = await post("embeddings", input=texts, truncate_prompt_tokens=5)
    assert refusal.json()["error"]["param"] == "truncate_prompt_tokens"


async def test_an_unknown_host_gets_the_input_type_and_any_ids(post, upstream):
    await post("embeddings", input="a", input_type="search_query")
    await post("embeddings", input=[[9906, 1917]])
    typed, ids = upstream.bodies
    assert (typed["input_type"], ids["input"]) == ("query", [[9906, 1917]])


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"documents": []}, "documents"),
        ({"documents": ["a"] * 2049}, "documents"),
        ({"documents": "a"}, "documents"),
        ({"documents": ["a", {"image": "b"}]}, "documents[1]"),
        ({"query": ""}, "query"),
        ({"top_n": -2}, "top_n"),
        ({"rank_fields": ["title"]}, "rank_fields[0]"),
    ],
)
async def test_a_bad_request_names_its_field(post, body, param):
    response = await post("rerank", **{"query": "q", "documents": ["a"]} | body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(("context", "kept"), [(102, 99), (None, 83)])
async def test_a_tokenizing_upstream_is_given_ids_that_fit(aiohttp_server, upstream, context, kept):
    """As SGLang does, it takes a little less than its context, and words its refusal freely."""

    async def list_models(_):
        model = {"id": "m", "owned_by": "sglang", "max_model_len": context}
        return web.json_response({"data": [model]})

    async def tokenize(request):
        return web.json_response({"tokens": [1, *(await request.json())["prompt"].encode(), 2]})

    app = web.Application()
    app.add_routes([web.get("/v1/models", list_models), web.post("/tokenize", tokenize)])
    app.router.add_post("/v1/embeddings", upstream.handle)
    url = str((await aiohttp_server(app)).make_url("/v1"))
    async with serving({"m": {"adapter": "openai", "url": url}}) as gateway:
        body = {"input": ["a", "b" * 190], "truncate_prompt_tokens": -1}
        (await gateway.http.post("/v1/embeddings", json=body)).raise_for_status()
    assert upstream.bodies[-1]["input"] == [[1, 97, 2], [1, *[98] * (kept - 2), 2]]


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("embeddings", {}),
        ("embeddings", {"encoding_format": "base64"}),
        ("embeddings", {"dimensions": 1}),
        ("../api/embed", {}),
    ],
    ids=str,
)
async def test_a_vector_that_is_not_finite_is_the_engines_error(post, monkeypatch, path, options):
    values = [math.nan, math.inf, -1e39, None, "1"]

    async def overflow(*_):  # JSON can't carry all that an engine in process can give.
        return calls.Embeddings([[0.5, values.pop()]], 1)

    monkeypatch.setattr(Retrieval, "embed", overflow)
    while values:
        reply = await post(path, input="a", **options)
        assert (reply.status_code, "not lists of numbers" in reply.text) == (502, True)
