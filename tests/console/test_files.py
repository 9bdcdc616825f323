import httpx
import pytest

from tests.console.driving import KEYS
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving
from tests.parts.programs import ROOT

STATIC = ROOT / "gateway/modelyard/server/console/static"


@pytest.fixture(scope="module")
async def gateway():
    async with FakeLlama() as fake, serving({"chat": on(fake)}, keys=KEYS) as running:
        yield running


async def test_every_file_is_served_without_a_key_under_a_strict_policy(gateway):
    files = {f"/console/{file.name}": file for file in STATIC.iterdir()}
    async with httpx.AsyncClient(base_url=gateway.url) as client:
        for path, file in (files | {"/": STATIC / "index.html"}).items():
            response = await client.get(path)
            assert response.content == file.read_bytes()
            policy = response.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy
            assert "unsafe" not in policy


@pytest.mark.parametrize("name", ["absent.js", "__init__.py", "..%2F__init__.py", "static"])
async def test_nothing_else_is_served(gateway, name):
    assert (await gateway.http.get(f"/console/{name}")).status_code == 404
