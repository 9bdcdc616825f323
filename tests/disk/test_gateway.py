import signal
import subprocess
import sys

import httpx
import pytest

from modelyard.config import read_config
from modelyard.request.errors import ConfigError
from tests.parts import architectures, tiny
from tests.parts.gateway import command, serving, write_config
from tests.parts.local import noise

pytestmark = pytest.mark.real

BODY = {"prompt": noise(600), "max_tokens": 6, "temperature": 0, "ignore_eos": True}


def model(folder, path, **options):
    own = {"adapter": "transformers", "model": str(folder), "device": "cpu"}
    return own | {"disk_cache": {"path": str(path)}} | options


def outcome(response):
    body = response.raise_for_status().json()
    return body["choices"][0]["text"], body["usage"]["prompt_tokens_details"]["cached_tokens"]


async def test_two_models_that_swap_keep_their_prompts_in_one_folder(tmp_path):
    models = {
        "dense": model(tiny.folder(), tmp_path, memory="1GiB"),
        "hybrid": model(architectures.folder("qwen3_5_text"), tmp_path, memory="1GiB"),
    }
    async with serving(models, memory_budget="1.5GiB") as gateway:
        dense, hybrid, *again = [
            outcome(await gateway.http.post("/v1/completions", json=BODY | {"model": name}))
            for name in [*models, *models]
        ]
        assert await gateway.metric("unloads_total") == 3
    assert (dense[1], hybrid[1]) == (0, 0)
    assert again == [(dense[0], 512), (hybrid[0], 584)]


async def test_a_prompt_outlives_a_gateway_that_is_terminated(tmp_path):
    models = {"hybrid": model(architectures.folder("qwen3_5_text"), "cache")}
    with command("--config", write_config(tmp_path / "modelyard.yaml", models)) as served:
        async with httpx.AsyncClient(base_url=served.url, timeout=600) as client:
            text, _ = outcome(await client.post("/v1/completions", json=BODY))
        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(60) == 0
    models["hybrid"]["disk_cache"]["path"] = str(tmp_path / "cache")
    async with serving(models) as gateway:
        assert outcome(await gateway.http.post("/v1/completions", json=BODY)) == (text, 584)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({}, "disk_cache.path"),
        ({"path": "cache", "size": "plenty"}, "disk_cache.size"),
        ({"path": "cache", "size": 0}, "disk_cache.size"),
        ("cache", "disk_cache"),
    ],
)
def test_a_wrong_value_is_named(tmp_path, value, cause):
    models = {"chat": model("some/model", "") | {"disk_cache": value}}
    with pytest.raises(ConfigError, match=cause):
        read_config(write_config(tmp_path / "modelyard.yaml", models))


def test_the_engines_do_not_import_it():
    script = (
        "import sys, modelyard_adapters.local.adapter, modelyard_adapters.local.engine;"
        "assert 'modelyard_adapters.local.disk' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
