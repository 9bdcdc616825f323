"""The package, installed into a new environment outside the checkout."""

import os
import subprocess
import sys
from contextlib import contextmanager

import httpx

from tests.parts.programs import ROOT, Service, free_port

ADMIN = {"name": "ops", "key": "secret", "admin": True}
# Without PYTHONPATH, only what has been installed can be imported.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
UV = [sys.executable, "-m", "uv"]


def build_wheel(folder):
    """It is built from a source archive, as a published wheel is."""
    subprocess.run([*UV, "build", "--python", sys.executable, "-o", folder, ROOT], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel


def install(folder, *arguments):
    """Makes an environment in `folder` with uv, and returns its `bin`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    subprocess.run([*UV, "pip", "install", "--python", folder, *arguments], check=True)
    return folder / "bin"


@contextmanager
def served(installed, config, **variables):
    """Yields the installed gateway's process, and a client that has the `ADMIN` key."""
    port = free_port()
    line = [installed / "modelyard", "serve", "--config", config, "--port", port]
    headers = {"X-Api-Key": ADMIN["key"]}
    with (
        Service(line, port, "/ready", cwd=config.parent, env=ENVIRONMENT | variables) as gateway,
        httpx.Client(base_url=gateway.url, headers=headers, timeout=600) as http,
    ):
        yield gateway, http


def check_console_and_migrations(http):
    """Each of the console's files is served, and the new database has a table for keys."""
    files = list((ROOT / "gateway/modelyard/server/console/static").iterdir())
    assert len(files) > 10
    for file in files:
        assert http.get(f"/console/{file.name}").content == file.read_bytes(), file.name
    key = http.post("/admin/keys", json={"name": "ada"}).raise_for_status().json()["key"]
    assert http.get("/v1/models", headers={"X-Api-Key": key}).is_success
