"""The package runs outside the checkout, without its extras."""

import subprocess

import pytest

from tests.cli import installs
from tests.parts import models
from tests.parts.gateway import HELLO, on, write_config
from tests.parts.programs import ROOT

pytestmark = pytest.mark.real


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.slow)])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    source = installs.build_wheel(folder) if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    return installs.install(folder / "environment", source)


def run(installed, *arguments):
    line = [installed / "modelyard", *arguments]
    options = {"cwd": installed, "env": installs.ENVIRONMENT, "timeout": 120}
    return subprocess.run(line, capture_output=True, text=True, **options)


def test_it_serves_a_remote_engine_with_the_console_and_a_database(installed, llama, tmp_path):
    settings = {"keys": [installs.ADMIN], "database": "modelyard.db"}
    config = write_config(tmp_path / "modelyard.yaml", {"chat": on(llama)}, **settings)
    with installs.served(installed, config) as (_, http):
        reply = http.post("/v1/chat/completions", json={"messages": HELLO, "max_tokens": 2})
        assert reply.json()["usage"]["completion_tokens"] == 2
        installs.check_console_and_migrations(http)
        connect = ["connect", "codex", "--url", str(http.base_url), "--api-key", "secret"]
        assert 'model = "chat"' in run(installed, *connect).stdout


def test_a_missing_extra_gives_the_install_line(installed):
    result = run(installed, "serve", models.folder(), "--port", "0")
    assert (result.returncode, "pip install '.[" in result.stderr) == (1, True)
