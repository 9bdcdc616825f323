"""The package works with the lowest version of each dependency that pyproject.toml allows."""

import base64
import io
import json
import subprocess

import PIL.Image
import pytest

from tests.cli.installs import ADMIN, ENVIRONMENT, install, served
from tests.parts import models
from tests.parts.gateway import on, write_config
from tests.parts.programs import ROOT, free_port, llama_server, redis_server

pytestmark = [pytest.mark.real, pytest.mark.lowest]

# This runs every import statement too, since those inside functions wait for a rare request.
IMPORT_EVERYTHING = """
import ast, importlib.util, pathlib, pkgutil

ENGINES = {
    "llguidance", "mlc_llm", "mlx", "mlx_lm", "mlx_vlm", "numpy", "safetensors", "tokenizers",
    "torch", "transformers",
}
EXTRAS = {"av", "opentelemetry"}
for package in ("modelyard", "modelyard_adapters"):
    for found in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        if found.name.endswith(".__main__"):
            continue
        source = pathlib.Path(importlib.util.find_spec(found.name).origin).read_text()
        nodes = ast.walk(ast.parse(source))
        inner = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
        for statement in [f"import {found.name}", *inner]:
            try:
                exec(statement, {})
                print(statement)
            except ModuleNotFoundError as error:
                if error.name not in (EXTRAS if package == "modelyard" else ENGINES):
                    raise
"""
SCHEMA = {
    "type": "object",
    "properties": {"color": {"$ref": "#/$defs/color"}},
    "required": ["color"],
    "additionalProperties": False,
    "$defs": {"color": {"type": "string", "pattern": "^(blue|green|red)$"}},
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` folder of a new environment."""
    return install(
        tmp_path_factory.mktemp("lowest"), "--resolution=lowest-direct", f"{ROOT}[redis]"
    )


@pytest.fixture
def redis():
    with redis_server(port := free_port()):
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture
def vision():
    flags = ["--mmproj", models.mmproj(), "-fa", "off"]
    with llama_server(models.gguf(models.VISION), *flags, slots=1) as server:
        yield server


def red_picture():
    """A WebP with transparency, which the gateway has to convert."""
    PIL.Image.new("RGBA", (64, 64), "red").save(file := io.BytesIO(), "WEBP")
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def test_every_module_that_needs_no_extra_imports(installed, tmp_path):
    line = [installed / "python", "-c", IMPORT_EVERYTHING]
    done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    assert "import modelyard_adapters.contract" in done.stdout.splitlines()


def test_it_serves_an_image_under_a_schema_and_shared_limits(installed, redis, vision, tmp_path):
    limits = {"requests_per_minute": 10, "tokens_per_minute": 10_000, "concurrent": 1}
    keys = [ADMIN | {"limits": limits}]
    model = on(vision, silence="10m")
    config = write_config(tmp_path / "modelyard.yaml", {"eyes": model}, keys=keys, redis=redis)
    content = [
        {"type": "image_url", "image_url": {"url": red_picture()}},
        {"type": "text", "text": "What color is it?"},
    ]
    body = {
        "messages": [{"role": "user", "content": content}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
        "temperature": 0,
    }
    with served(installed, config) as (gateway, http):
        reply = http.post("/v1/chat/completions", json=body)
        metrics = http.get("/metrics").text
    assert reply.is_success, gateway.log()
    assert json.loads(reply.json()["choices"][0]["message"]["content"]) == {"color": "red"}
    assert 'modelyard_requests_total{model="eyes",outcome="ok"} 1' in metrics
    # The gateway serves on through any fault of Redis's client, and only logs it.
    assert 'modelyard_redis_up{use="limits"} 1' in metrics, gateway.log()
    assert "redis down" not in gateway.log()
