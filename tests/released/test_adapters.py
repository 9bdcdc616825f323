"""Other people's adapters, written for 0.1.0, are still served through their entry points."""

import json
import os
import shutil

import httpx
import pytest

from tests.parts.gateway import HELLO, command, streamed_text, write_config
from tests.released.observations import CHAT
from tests.released.releases import FOLDER

ENTRY_POINTS = """\
[modelyard.adapters]
greeter = adapters_0:GreeterSettings
mirror = mirror:MirrorSettings
"""
MODELS = {
    "greeter": {"adapter": "greeter", "greeting": "Ahoy"},
    "mirror": {"adapter": "mirror", "weights": "./weights"},
    "eyes": {"adapter": "mirror", "weights": "./weights", "kind": "vision"},
    "vectors": {"adapter": "mirror", "weights": "./weights", "kind": "embedding"},
}
SAMPLING = {
    "max_tokens": 5,
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 7,
    "min_p": 0.1,
    "seed": 3,
    "presence_penalty": 0.2,
    "frequency_penalty": 0.3,
    "repeat_penalty": 1.1,
    "logit_bias": {"65": 2.0},
    "ignore_eos": True,
    "mirostat": 2,
    "mirostat_tau": 4.0,
    "mirostat_eta": 0.2,
}
PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw=="


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    """A client of a gateway that has both adapters installed, as pip would install them."""
    site = tmp_path_factory.mktemp("site")
    shutil.copy(FOLDER / "0.1.0/examples/adapters_0.py", site)
    shutil.copy(FOLDER / "0.1.0/mirror.py", site)
    info = site / "third_party-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: third-party\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (site / "weights").write_text("12345")
    search_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    config = write_config(site / "modelyard.yaml", MODELS, memory_budget="1MiB")
    with (
        command("--config", config, env=os.environ | {"PYTHONPATH": search_path}) as gateway,
        httpx.Client(base_url=gateway.url, timeout=60) as http,
    ):
        yield http


def chat(http, model, **body):
    return http.post(CHAT, json={"model": model, "messages": HELLO, **body})


def content(response):
    assert response.is_success, response.text
    return response.json()["choices"][0]["message"]["content"]


def test_the_manuals_chat_adapter_answers(http):
    assert content(chat(http, "greeter", **SAMPLING)) == "Ahoy"
    assert streamed_text(chat(http, "greeter", stream=True)) == "Ahoy"


def test_a_prompt_adapter_gets_the_prompt_and_every_sampling_field(http):
    response = chat(http, "mirror", logprobs=True, top_logprobs=2, **SAMPLING)
    job = json.loads(content(response))
    assert job["prompt"] == "user: Hello\n"
    assert job["sampling"].items() >= (SAMPLING | {"logprobs": 2}).items()
    assert response.json()["choices"][0]["logprobs"]["content"][0]["logprob"] == -0.5
    usage = response.json()["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (12, 1)


def test_it_gets_a_schema(http):
    schema = {"type": "object", "properties": {"prompt": {"type": "string"}}}
    shape = {"type": "json_schema", "json_schema": {"name": "job", "schema": schema}}
    job = json.loads(streamed_text(chat(http, "mirror", response_format=shape, stream=True)))
    assert job["schema"]["properties"] == schema["properties"]


def test_it_gets_images(http):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": PIXEL}}]}]
    job = json.loads(content(chat(http, "eyes", messages=messages)))
    assert (job["prompt"], job["images"]) == ("user: <image>\n", ["PNG"])


def test_it_fills_in_the_middle_and_scores_a_prompt(http):
    body = {"model": "mirror", "prompt": "ab"}
    [filled] = http.post("/v1/completions", json=body | {"suffix": "z"}).json()["choices"]
    assert json.loads(filled["text"])["suffix"] == "z"
    scoring = body | {"echo": True, "logprobs": 0}
    [scored] = http.post("/v1/completions", json=scoring).json()["choices"]
    assert scored["logprobs"]["tokens"][:2] == ["a", "b"]


def test_it_tokenizes_and_embeds(http):
    tokens = http.post("/tokenize", json={"model": "mirror", "prompt": "ab"}).json()
    assert tokens["tokens"] == [97, 98]
    vectors = http.post("/v1/embeddings", json={"model": "vectors", "input": "abc"}).json()
    assert vectors["data"][0]["embedding"] == [3.0]


def test_its_errors_reach_the_client(http):
    response = http.post("/v1/completions", json={"model": "mirror", "prompt": "a" * 2000})
    assert response.status_code == 400
    assert response.json()["error"]["code"] == "context_length_exceeded"


def test_it_is_weighed_loaded_and_unloaded(http):
    loaded = http.post("/admin/models/mirror/load").json()
    assert (loaded["state"], loaded["memory"]) == ("ready", 5)
    assert http.post("/admin/models/mirror/unload").json()["state"] == "unloaded"


@pytest.mark.long
def test_routes_that_came_later_work_on_a_prompt_adapter_and_are_refused_on_a_chat_adapter(http):
    def post(path, model):
        return http.post(path, json={"model": model, "messages": HELLO, "tokens": [104, 105]})

    assert post("/detokenize", "mirror").json()["prompt"] == "hi"
    assert "Hello" in post("/apply-template", "mirror").json()["prompt"]
    for path in ("/detokenize", "/apply-template"):
        assert post(path, "greeter").json()["error"]["code"] == "unsupported_parameter"
