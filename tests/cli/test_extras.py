"""The wheel, installed with one extra alone, does what that extra is for."""

import asyncio
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.cli import installs
from tests.mlx import checkpoints
from tests.parts import models, recordings, tiny, vision
from tests.parts.databases import Postgres, PostgresServer
from tests.parts.gateway import HELLO, on, until, write_config
from tests.parts.programs import ROOT, free_port, redis_server
from tests.tracing.collector import Collector

pytestmark = [pytest.mark.real, pytest.mark.slow]

IMAGE_TEMPLATE = (
    "{% for message in messages %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}{% endfor %}"
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return installs.build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def serve(wheel, tmp_path):
    """Installs an extra with pip, as the manual says to, and serves one model from it."""
    environment = tmp_path / "environment"

    @contextmanager
    def serve(extra, model, *, pinned=True, variables=(), **server):
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pins = ["--constraint", ROOT / "constraints.txt"] if pinned else []
        line = [environment / "bin/pip", "install", "--no-compile", *pins, f"{wheel}[{extra}]"]
        subprocess.run(line, check=True, env=installs.ENVIRONMENT)
        settings = {"keys": [installs.ADMIN], "database": "modelyard.db"} | server
        config = write_config(tmp_path / "modelyard.yaml", {"model": model}, **settings)
        with installs.served(environment / "bin", config, **dict(variables)) as (_, http):
            installs.check_console_and_migrations(http)
            yield http

    yield serve
    shutil.rmtree(environment)


def chat(http, messages=HELLO, **fields):
    body = {"messages": messages, "max_tokens": 50, **fields}
    response = http.post("/v1/chat/completions", json=body)
    assert response.is_success, response.text
    return response.json()


@pytest.mark.parametrize("engine", ["transformers", "mlx"])
def test_an_engine_keeps_to_a_schema(serve, engine):
    schema = {"name": "answer", "schema": {"enum": ["yes"]}}
    with serve(engine, {"adapter": engine, "model": str(tiny.folder())}) as http:
        reply = chat(http, response_format={"type": "json_schema", "json_schema": schema})
    assert reply["choices"][0]["message"]["content"] == '"yes"'


@pytest.mark.parametrize("extra", ["transformers-vision", "mlx-vision"])
def test_an_engine_sees_an_image(serve, extra, tmp_path):
    """These take the newest engines that they allow. Mistral's processor needs torchvision."""
    engine = extra.removesuffix("-vision")
    (folder := tmp_path / "model").mkdir()
    if engine == "mlx":
        checkpoints.save_vision(folder, "llava")
    else:
        vision.save(folder, "mistral3")
    (folder / "chat_template.jinja").write_text(IMAGE_TEMPLATE)

    def look(image):
        content = [{"type": "image_url", "image_url": {"url": image.url}}]
        reply = chat(http, [{"role": "user", "content": content}], temperature=0, logprobs=True)
        return reply["choices"][0]["logprobs"]

    with serve(extra, {"adapter": engine, "model": str(folder)}, pinned=False) as http:
        assert look(vision.SECOND) != look(vision.SAME_SIZE)


def test_a_recording_is_transcribed(serve):
    words = "Thank you very much for your attention."
    file = recordings.encode(recordings.say(words))
    whisper = {"adapter": "transformers", "model": str(models.folder(models.SPEECH))}
    with serve("audio", whisper) as http:
        reply = http.post("/v1/audio/transcriptions", files={"file": file})
    assert reply.json()["text"] == words


def test_keys_are_stored_in_postgresql(serve, llama):
    with PostgresServer() as server:
        database = Postgres(server)
        with serve("postgres", on(llama), database=database.location):
            assert database.execute("SELECT name FROM modelyard_keys") == [("ada",)]


def test_limits_are_counted_in_redis(serve, llama):
    keys = [installs.ADMIN | {"limits": {"requests_per_minute": 100}}]
    with (
        redis_server(port := free_port()),
        serve("redis", on(llama), keys=keys, redis=f"redis://127.0.0.1:{port}") as http,
    ):
        chat(http)
        assert 'modelyard_redis_up{use="limits"} 1' in http.get("/metrics").text


async def test_traces_are_exported(serve, llama):
    async with Collector() as collector:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SDK_DISABLED": "false"}
        with serve("otel", on(llama), variables=variables) as http:
            await asyncio.to_thread(chat, http)
            await until(lambda: collector.named("chat model"))
