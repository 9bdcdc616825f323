"""The `proxy` key, through a real proxy on loopback."""

import asyncio
import sys
from base64 import b64encode

import pytest
from pydantic import ValidationError

from modelyard.config import read_config
from modelyard.request.errors import ConfigError
from modelyard_adapters import registry
from modelyard_adapters.errors import EngineDown, Unreachable
from modelyard_adapters.tasks import Chat, Message, Sampling, Task
from tests.adapters import driving
from tests.adapters.driving import loaded
from tests.adapters.servers import ForwardProxy, Upstream, server_context
from tests.parts.gateway import serving, write_config
from tests.parts.programs import free_port

PASSWORD = "hunter2"
LOGIN = f"me:{PASSWORD}"
LOCAL = "http://127.0.0.1:1"


def shows_password(text):
    return PASSWORD in text or b64encode(LOGIN.encode()).decode() in text


@pytest.fixture(params=["http", "https"])
def upstream(request, authority):
    return Upstream(server_context(authority) if request.param == "https" else None)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_every_request_to_an_upstream_goes_through_the_proxy(run, upstream, authority, scheme):
    proxy = ForwardProxy(LOGIN, tls=server_context(authority) if scheme == "https" else None)

    async def main():
        async with upstream, proxy:
            keys = {"api_key": "sk-own", "proxy": f"{scheme}://{LOGIN}@{proxy.address}"}
            async with loaded("openai", url=upstream.url, **keys) as adapter:
                await adapter.probe()
                async with adapter.answer(Task(Chat((Message("user", "a"),)), Sampling())) as reply:
                    text, _finish = [event async for event in reply]
                assert (text.text, adapter.discovered.slots) == ("Hi", 3)

    run(main())
    assert len(proxy.heads) == len({request["port"] for request in upstream.requests})
    for request in upstream.requests:
        assert request["Authorization"] == "Bearer sk-own"
        assert "Proxy-Authorization" not in request
    if upstream.tls:
        assert all(head.startswith("CONNECT ") and "sk-own" not in head for head in proxy.heads)


async def test_every_request_to_a_llama_server_goes_through_the_proxy(fake):
    async with ForwardProxy() as proxy:
        url = f"http://{proxy.address}/"
        async with loaded("llama.cpp", url=fake.url, proxy=url) as adapter:
            await adapter.probe()
            assert (await driving.run(adapter, "a")).text == "Hello, world!"
    assert [head.split()[1] for head in proxy.heads] == [fake.url + path for path in fake.paths]
    assert not any("Authorization" in head for head in proxy.heads)


@pytest.mark.parametrize(
    ("written", "meant"),
    [("me:p%40ss", "me:p@ss"), ("me:a@b/c#d?e:f 9%", "me:a@b/c#d?e:f 9%"), ("é:ü", "é:ü")],
)
async def test_a_password_may_be_escaped_or_not(fake, written, meant):
    async with ForwardProxy(meant) as proxy:
        url = f" HTTP://{written}@{proxy.address}\n"
        async with loaded("llama.cpp", url=fake.url, proxy=url) as adapter:
            assert adapter.discovered.slots == fake.slots
    assert proxy.heads


@pytest.mark.parametrize("setting", [{}, {"proxy": ""}], ids=["absent", "empty"])
async def test_proxy_variables_are_not_read(upstream, monkeypatch, setting):
    async with upstream, ForwardProxy() as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://{proxy.address}")
            monkeypatch.setenv(name.upper(), f"http://{proxy.address}")
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        async with loaded("openai", url=upstream.url, **setting) as adapter:
            assert adapter.discovered.slots == 3
    assert not proxy.heads


async def load_failure(adapter, url, proxy_address):
    with pytest.raises(EngineDown) as raised:
        async with loaded(adapter, url=url, proxy=f"http://{LOGIN}@{proxy_address}"):
            pass
    error = raised.value
    assert not shows_password(f"{error!r} {error.detail} {error.__cause__}")
    assert proxy_address not in error.message
    return error


@pytest.mark.parametrize("adapter", ["openai", "llama.cpp"])
async def test_a_proxy_that_is_down_or_refuses_is_named(upstream, adapter):
    async with upstream, ForwardProxy("me:another") as proxy:
        nowhere = f"127.0.0.1:{free_port()}"
        down = await load_failure(adapter, upstream.url, nowhere)
        refused = await load_failure(adapter, upstream.url, proxy.address)
    assert type(down) is type(refused) is Unreachable
    assert f"through the proxy http://{nowhere}" in down.detail
    assert "proxy refused" in refused.message
    assert "the proxy refused with status 407" in refused.detail
    assert not upstream.requests


async def test_a_proxys_error_page_does_not_bring_the_password_to_the_log(upstream):
    async with upstream, ForwardProxy(status=502) as proxy:
        assert "502" in (await load_failure("openai", upstream.url, proxy.address)).detail


@pytest.mark.long
async def test_an_operator_sees_the_refusal_and_never_the_password(upstream):
    async with upstream, ForwardProxy("me:another") as proxy:
        url = f"http://{LOGIN}@{proxy.address}"
        async with serving({"m": {"adapter": "openai", "url": upstream.url, "proxy": url}}) as up:
            reply = await up.chat(model="m")
            admin = await up.http.get("/admin/models")
            check = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "modelyard", "check", "--config", up.path),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
            )
            output, _ = await check.communicate()
            config = repr(read_config(up.path))
    for text in (admin.text, output.decode(), repr(up.logs)):
        assert "the proxy refused" in text
        assert not shows_password(text)
    assert reply.status_code == 503
    assert not shows_password(reply.text + config)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"url": LOCAL, "proxy": f"socks5://{LOGIN}@localhost:1080"}, "SOCKS is not supported"),
        ({"url": LOCAL, "proxy": f"{LOGIN}@localhost:3128"}, "starts with http://"),
        ({"url": LOCAL, "proxy": f"http://{LOGIN}"}, "is written as"),
        ({"url": LOCAL, "proxy": f"http://{LOGIN}@localhost/proxy.pac"}, "is written as"),
        ({"url": LOCAL, "proxy": [f"http://{LOGIN}@localhost"]}, "string|text"),
        ({"model": "a.gguf", "proxy": f"http://{LOGIN}@localhost"}, "proxy goes with url"),
    ],
)
def test_a_bad_proxy_is_a_config_error_without_the_password(tmp_path, settings, complaint):
    path = write_config(tmp_path / "a.yaml", {"m": {"adapter": "llama.cpp", **settings}})
    with pytest.raises(ConfigError, match=complaint) as in_a_file:
        read_config(path)
    with pytest.raises(ValidationError, match=complaint) as in_python:
        registry.find("llama.cpp")(**settings)
    assert not shows_password(f"{in_a_file.value} {in_python.value}")
