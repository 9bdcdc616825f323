"""Images are checked and made portable, and fetched only from listed hosts."""

import asyncio
import base64
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from PIL import Image as Pillow

from modelyard.prompt.attachments import image_decoder, images, sliced_base64
from modelyard.prompt.attachments.reader import AttachmentReader
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import Chat, Image
from tests.parts.gateway import until
from tests.prompt.chats import user


def encode(kind="PNG", mode="RGB", color="red", size=(8, 4), **options):
    output = io.BytesIO()
    Pillow.new(mode, size, color).save(output, kind, **options)
    return output.getvalue()


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


async def inline(chat, hosts, reader=None):
    reader = reader or AttachmentReader()
    chat, _ = await reader.read(chat, sees=True, image_hosts=hosts)
    return chat


async def take(*urls, hosts=(), reader=None):
    chat = Chat((user(("Look", *(Image(url, True) for url in urls))),))
    chat = await inline(chat, hosts, reader)
    return chat.messages[0].content[1]


async def test_a_chat_without_images_is_left_alone():
    chat = Chat((user("Hi"),))
    assert await inline(chat, ()) is chat


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
async def test_a_plain_image_keeps_its_bytes_and_gets_its_true_type(kind):
    image = await take(data_url(encode(kind)))
    assert image.url.startswith(f"data:image/{kind.lower()};base64,")
    assert (image.read(), image.low_detail) == (encode(kind), True)


@pytest.mark.parametrize("slice_size", [3, 33, 3000])
async def test_base64_may_be_wrapped_url_safe_or_unpadded(monkeypatch, slice_size):
    monkeypatch.setattr(sliced_base64, "_SLICE", slice_size)
    data = encode("JPEG")
    text = base64.urlsafe_b64encode(data).decode().rstrip("=")
    assert (await take(f"DATA:;base64,{text[:76]}\r\n{text[76:]}\n")).read() == data


@pytest.mark.parametrize(
    ("data", "color"),
    [
        (encode("WEBP", lossless=True), (255, 0, 0)),
        (encode("GIF"), (255, 0, 0)),
        (encode("BMP"), (255, 0, 0)),
        (encode("PNG", "RGBA", (0, 0, 0, 0)), (255, 255, 255)),
        (encode("PNG", "I;16", 257 * 100), (100, 100, 100)),
    ],
    ids=["webp", "gif", "bmp", "transparent", "16 bits"],
)
async def test_other_images_become_opaque_png(data, color):
    picture = Pillow.open(io.BytesIO((await take(data_url(data))).read()))
    assert (picture.format, picture.getpixel((0, 0))) == ("PNG", color)


async def test_a_photo_is_turned_upright():
    exif = Pillow.Exif()
    exif[0x0112] = 6
    picture = Pillow.open(io.BytesIO((await take(data_url(encode("JPEG", exif=exif)))).read()))
    assert (picture.size, dict(picture.getexif())) == ((4, 8), {})


@pytest.mark.parametrize(
    ("url", "words"),
    [
        (data_url(b"not an image"), "is broken"),
        (data_url(encode("JPEG", size=(64, 64))[:-20]), "is broken"),
        (data_url(encode("TIFF")), "not one of"),
        (data_url(encode(mode="1", color=0, size=(8000, 8000))), "pixels"),
        ("data:image/png;base64,é", "broken base64"),
        ("data:image/svg+xml,<svg/>", "not in base64"),
    ],
    ids=range(6),
)
async def test_a_bad_image_is_refused_by_its_number(url, words):
    with pytest.raises(InvalidRequest, match=f"Image 2 .*{words}"):
        await take(data_url(encode()), url)


async def test_files_are_never_read(tmp_path):
    path = tmp_path / "red.png"
    path.write_bytes(encode())
    for url in (str(path), path.as_uri()):
        with pytest.raises(InvalidRequest, match="files are never read"):
            await take(url)


@pytest.mark.parametrize("limit", ["MAX_IMAGES", "MAX_TOTAL_PIXELS", "MAX_TOTAL_BYTES"])
async def test_a_requests_images_share_their_limits(monkeypatch, limit):
    monkeypatch.setattr(images, limit, 100)
    with pytest.raises(InvalidRequest, match="request"):
        await take(*[data_url(encode())] * (101 if limit == "MAX_IMAGES" else 4))


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
async def test_a_huge_image_is_scaled_down_for_the_engine(monkeypatch, kind):
    monkeypatch.setattr(image_decoder, "ENGINE_PIXELS", 200)
    image = await take(data_url(encode(kind, size=(80, 40))))
    picture = Pillow.open(io.BytesIO(image.read()))
    assert (picture.format, picture.size) == (kind, (20, 10))


@pytest.mark.parametrize(("sees", "side"), [(False, 7000), (True, 8000)])
async def test_an_image_that_is_refused_for_its_model_or_size_is_never_decoded(
    monkeypatch, sees, side
):
    chat = Chat((user((Image(data_url(encode(mode="1", color=0, size=(side, side)))),)),))
    monkeypatch.setattr(Pillow.core, "new", lambda *_: pytest.fail("It was decoded."))
    with pytest.raises(InvalidRequest, match="pixels" if sees else "text alone"):
        await AttachmentReader().read(chat, sees=sees, image_hosts=())


async def test_large_images_take_turns_and_hold_up_no_other_work(monkeypatch):
    monkeypatch.setattr(asyncio.get_running_loop(), "_default_executor", ThreadPoolExecutor(1))
    monkeypatch.setattr(image_decoder, "SMALL_PIXELS", 100)
    large, begun, go_on, real = (
        encode(size=(20, 20)),
        [],
        threading.Event(),
        image_decoder._is_portable,
    )

    def slow_if_large(picture):
        if picture.width == 20:
            begun.append(picture)
            assert go_on.wait(60)
        return real(picture)

    monkeypatch.setattr(image_decoder, "_is_portable", slow_if_large)
    reader = AttachmentReader()
    first = asyncio.create_task(take(data_url(large), reader=reader))
    await until(lambda: begun)
    others = asyncio.gather(*(take(data_url(large), reader=reader) for _ in range(8)))
    first.cancel()  # Its pixels are still in memory.
    assert (await take(data_url(encode()), reader=reader)).read() == encode()
    assert await asyncio.to_thread(len, begun) == 1
    go_on.set()
    assert [image.read() for image in await others] == [large] * 8


@pytest.fixture
def host(aiohttp_server):
    """Starts a server of images, and gives its address and the paths that it was asked for."""

    async def start():
        asked = []

        async def serve(request):
            asked.append(request.path)
            if request.path == "/redirect":
                raise web.HTTPFound(request.query.get("to", "/redirect"))
            if request.path == "/silent":
                await asyncio.sleep(1)
            bodies = {"/red": encode(), "/large": bytes(3 << 20)}
            return web.Response(
                body=bodies.get(request.path), status=200 if request.path in bodies else 404
            )

        app = web.Application()
        app.router.add_get("/{path}", serve)
        return f"127.0.0.1:{(await aiohttp_server(app)).port}", asked

    return start


async def test_a_listed_host_is_fetched_from_through_redirects(host):
    address, _ = await host()
    assert (await take(f"http://{address}/redirect?to=/red", hosts=[address])).read() == encode()


async def test_an_unlisted_host_is_never_asked(host):
    (listed, _), (other, asked) = await host(), await host()
    for url, hosts in [
        (f"http://{other}/red", []),
        (f"http://{other}/red", [listed, "127.0.0.1"]),
        (f"http://{listed}@{other}/red", [listed]),
        (f"http://{listed}/redirect?to=http://{other}/red", [listed]),
    ]:
        with pytest.raises(InvalidRequest, match="config"):
            await take(url, hosts=hosts)
    assert asked == []


@pytest.mark.parametrize(
    ("path", "limits", "words"),
    [
        ("gone", {}, "answered 404"),
        ("redirect", {}, "redirects more than"),
        ("large", {"MAX_BYTES": 1 << 20}, "larger than 1 MiB"),
        ("silent", {"FETCH_SECONDS": 0.1}, "not fetched in"),
    ],
)
async def test_a_fetch_is_bounded(host, monkeypatch, path, limits, words):
    for name, value in limits.items():
        monkeypatch.setattr(images, name, value)
    address, _ = await host()
    with pytest.raises(InvalidRequest, match=words):
        await take(f"http://{address}/{path}", hosts=[address])
