"""The HTTP that remote engines are spoken to in, against servers that send given bytes."""

import asyncio
import gzip
import socket
import ssl
from contextlib import asynccontextmanager, suppress

import pytest
import trustme
import uvloop
from aiohttp import web

from modelyard_adapters.errors import EngineBusy, EngineDown, InvalidRequest, Unreachable
from modelyard_adapters.remote import dialer
from modelyard_adapters.remote.client import Remote
from tests.parts.gateway import until
from tests.parts.programs import free_port

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
SIZED = OK + b'content-LENGTH: 8\r\n\r\n{"a": 1}'
GZIPPED = OK + b"Content-Encoding: gzip\r\n\r\n"
WHOLE = {
    "sized": SIZED,
    "chunked": CHUNKED + b'3;x=y\r\n{"a\r\n5\r\n": 1}\r\n0\r\nTrailer: 1\r\n\r\n',
    "ended by the close": b'HTTP/1.0 200 OK\r\n\r\n{"a": 1}',
    "announced": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + SIZED,
    "with bare line feeds": SIZED.replace(b"\r", b""),
    "with a padded chunk size": CHUNKED + b'8 \r\n{"a": 1}\r\n0\r\n\r\n',
    "not chunked after all": OK + b'Transfer-Encoding: identity\r\n\r\n{"a": 1}',
    "compressed": GZIPPED + gzip.compress(b'{"a": 1}'),
    "followed by more": SIZED + SIZED.replace(b"200 OK", b"500 No"),
}
BROKEN = {
    "nothing": b"",
    "not HTTP": b"SSH-2.0-OpenSSH_9.2\r\n",
    "half the headers": OK + b"Server: ",
    "only an announcement": b"HTTP/1.1 100 Continue\r\n\r\n",
    "short of its length": SIZED.replace(b": 8", b": 9"),
    "no last chunk": CHUNKED + b"2\r\n{}\r\n",
    "a bad chunk": CHUNKED + b"2\r\n{}\r\nzz\r\n",
    "not compressed after all": GZIPPED + b"{}",
    "an upgrade": b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
    "endless headers": OK + b"A: " + b"a" * (2 << 20) + SIZED.removeprefix(OK[:-2]),
}


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run(request):
    """The daemon runs on uvloop, and `AsyncEngine` on its caller's loop."""
    with asyncio.Runner(loop_factory=request.param) as runner:
        yield runner.run


@asynccontextmanager
async def listening(answer, host="127.0.0.1", port=0):
    async def serve(reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            await reader.readuntil(b"\r\n\r\n")
            await answer(reader, writer)
        writer.close()

    async with await asyncio.start_server(serve, host, port) as server:
        yield server.sockets[0].getsockname()[1]


async def ask(*writes):
    async def answer(_, writer):
        for data in writes:
            writer.write(data)
            await writer.drain()
            await asyncio.sleep(0.001)

    async with listening(answer) as port:
        return await Remote(f"http://127.0.0.1:{port}", None).call("/")


@pytest.mark.parametrize("how", WHOLE)
def test_a_response_reads_the_same_at_once_and_byte_by_byte(run, how):
    response = WHOLE[how]
    assert run(ask(response)) == run(ask(*(bytes([byte]) for byte in response))) == {"a": 1}


@pytest.mark.parametrize("how", BROKEN)
def test_a_broken_response_is_the_engine_down(run, how):
    with pytest.raises(EngineDown) as raised:
        run(ask(BROKEN[how]))
    assert not isinstance(raised.value, Unreachable)


def test_a_refusal_keeps_its_wait(run):
    with pytest.raises(EngineBusy) as raised:
        run(ask(b"HTTP/1.1 429 No\r\nRetry-After: 7 \r\nContent-Length: 0\r\n\r\n"))
    assert raised.value.retry_after == 7


def test_a_closed_port_is_unreachable(run):
    with pytest.raises(Unreachable):
        run(Remote(f"http://localhost:{free_port()}", None).call("/"))


def test_a_silent_server_is_hung_up_on(run):
    async def main():
        hung_up = asyncio.Event()

        async def answer(reader, _):
            await reader.read()
            hung_up.set()

        async with listening(answer) as port:
            with pytest.raises(EngineDown) as raised:
                await Remote(f"http://127.0.0.1:{port}", None).call("/", wait=0.5)
            await asyncio.wait_for(hung_up.wait(), 60)
        return raised.value.detail

    assert "no answer in time" in run(main())


def test_a_stream_that_is_not_read_holds_its_server_back_and_loses_nothing(run):
    frame, count = b'data: {"text": "%b"}\n\n' % (b"x" * 65536), 1000

    async def main():
        stalled = asyncio.Event()

        async def answer(reader, writer):
            await reader.readexactly(2)
            writer.write(OK + b"\r\n")
            for _ in range(count):
                writer.write(frame)
                try:
                    await asyncio.wait_for(writer.drain(), 0.5)
                except TimeoutError:
                    stalled.set()

        async with listening(answer) as port:
            with await Remote(f"http://127.0.0.1:{port}", None).stream("/", {}) as events:
                await asyncio.wait_for(stalled.wait(), 60)
                return [len(event["text"]) async for event in events]

    assert run(main()) == [65536] * count


async def test_only_a_get_is_repeated_when_a_reused_connection_is_dropped():
    async def answer_once(reader, writer):
        writer.write(SIZED)
        await reader.readuntil(b"\r\n\r\n")

    async with listening(answer_once) as port:
        remote = Remote(f"http://127.0.0.1:{port}", None, keep_alive=True)
        assert await remote.call("/") == await remote.call("/") == {"a": 1}
        with pytest.raises(EngineDown) as raised:
            await remote.call("/post", {})
    assert f"{port}/post" in raised.value.detail


async def test_the_addresses_of_a_name_take_turns_and_a_dead_one_is_passed_over(monkeypatch):
    port, lookups = free_port(), []

    async def look_up(host, port, **_):
        lookups.append(host)
        hosts = ("127.0.0.1", "127.0.0.2", "127.0.0.3")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, port)) for host in hosts]

    async def answer(_, writer):
        writer.write(OK + b'\r\n"%b"' % writer.get_extra_info("sockname")[0].encode())

    async with listening(answer, "127.0.0.1", port), listening(answer, "127.0.0.2", port):
        monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
        remote = Remote(f"http://engines.test:{port}", None)
        assert {await remote.call("/") for _ in range(3)} == {"127.0.0.1", "127.0.0.2"}
        assert lookups == ["engines.test"]
        await remote.close()  # as when a replica is revived, perhaps at a new address
        await remote.call("/")
        assert len(lookups) == 2


@asynccontextmanager
async def secure(authority, name="localhost"):
    """A server that tells how it was asked, and from which port."""

    async def answer(request):
        port = request.transport.get_extra_info("peername")[1]
        seen = {"path": request.raw_path, "body": await request.text(), "port": port}
        return web.json_response(seen | dict(request.headers))

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    remote = Remote(f"https://localhost:{runner.addresses[0][1]}/a%20b", "k", keep_alive=True)
    try:
        yield remote, runner.server
    finally:
        await remote.close()
        await runner.cleanup()


@pytest.fixture
def authority(monkeypatch):
    trusted = trustme.CA()
    with trusted.cert_pem.tempfile() as path:
        monkeypatch.setenv("SSL_CERT_FILE", path)
        yield trusted


def test_a_tls_connection_is_reused_until_either_side_drops_it(run, authority, monkeypatch):
    async def main():
        async with secure(authority) as (remote, server):
            first = await remote.call("/c", {"é": 1})
            assert (first["path"], first["body"]) == ("/a%20b/c", '{"é":1}')
            assert first["Authorization"] == "Bearer k"
            assert first["Host"].startswith("localhost:")
            assert (await remote.call("/"))["port"] == first["port"]

            server.connections[0].force_close()
            await until(lambda: not server.connections)
            await asyncio.sleep(0.1)
            monkeypatch.setattr(dialer, "IDLE_SECONDS", 0.01)
            assert (await remote.call("/"))["port"] != first["port"]
            await until(lambda: not server.connections)

    run(main())


@pytest.mark.parametrize("fault", ["another name", "another authority"])
def test_a_certificate_is_checked(run, authority, fault):
    async def main():
        issued = (authority, "other.test") if fault == "another name" else (trustme.CA(),)
        async with secure(*issued) as (remote, _):
            await remote.call("/")

    with pytest.raises(Unreachable) as raised:
        run(main())
    assert "CERTIFICATE_VERIFY_FAILED" in raised.value.detail


async def test_a_body_that_is_not_json_is_refused_before_any_connection():
    with pytest.raises(InvalidRequest):
        await Remote(f"http://127.0.0.1:{free_port()}", None).call("/", {"a": 2**70})
