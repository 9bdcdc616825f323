"""Make an image a data URL that has been checked, and that every engine can read."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from modelyard.prompt.attachments.image_decoder import ImageDecoder
from modelyard.request.parts import BadAttachment, RequestFull
from modelyard_adapters.tasks import Image

if TYPE_CHECKING:
    import httpx

MAX_IMAGES = 100
MAX_BYTES = 20 * 1024 * 1024
MAX_TOTAL_BYTES = 64 * 1024 * 1024
MAX_TOTAL_PIXELS = 250_000_000
MAX_REDIRECTS = 5
FETCH_SECONDS = 20


class ImageLoader:
    """Decodes or fetches one request's images, which share its limits.

    Only `hosts` may be fetched from: each is `name`, for the usual ports, or `name:port`.
    """

    def __init__(self, hosts: Collection[str], decoder: ImageDecoder) -> None:
        self._decoder = decoder
        self._hosts = {host.lower() for host in hosts}
        self._images = self._bytes = self._pixels = 0
        self._seconds_left: float = FETCH_SECONDS

    async def load(self, image: Image) -> Image:
        self._images += 1
        if self._images > MAX_IMAGES:
            raise RequestFull(f"takes the request past {MAX_IMAGES} images")
        url = image.url.strip()
        scheme = url[:8].lower()
        if scheme.startswith("data:"):
            data = await self._decode(url)
        elif scheme.startswith(("http://", "https://")):
            data = await self._fetch(url)
        else:
            raise BadAttachment("is neither a data: URL nor an http(s) one; files are never read")
        return replace(image, url=await self._check(data))

    async def _fetch(self, url: str) -> bytes:
        if not self._hosts:
            raise BadAttachment("is remote, and the config lists no image hosts: send a data: URL")
        client = await asyncio.to_thread(_client)
        import httpx

        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            async with client, asyncio.timeout(self._seconds_left):
                return await self._follow(client, client.build_request("GET", url))
        except TimeoutError:
            raise BadAttachment(f"was not fetched in a request's {FETCH_SECONDS} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError):
            raise BadAttachment("could not be fetched") from None
        finally:
            self._seconds_left -= clock() - started

    async def _follow(self, client: "httpx.AsyncClient", request: "httpx.Request") -> bytes:
        for _ in range(MAX_REDIRECTS + 1):
            # The host is read by the same parser that connects to it.
            if request.url.netloc.decode() not in self._hosts:
                raise BadAttachment("is on, or redirects to, a host that the config does not list")
            response = await client.send(request, stream=True)
            try:
                if response.next_request is None:
                    return await _download(response)
                request = response.next_request
            finally:
                await response.aclose()
        raise BadAttachment(f"redirects more than {MAX_REDIRECTS} times")

    async def _decode(self, url: str) -> bytes:
        header, _, payload = url.partition(",")
        if not header.lower().endswith(";base64"):
            raise BadAttachment("is a data: URL that is not in base64")
        try:
            return await self._decoder.from_base64(payload)
        except ValueError:
            raise BadAttachment("has broken base64") from None

    async def _check(self, data: bytes) -> str:
        _limit_size(len(data))
        pixels = await self._decoder.count_pixels(data)
        self._pixels += pixels
        if self._pixels > MAX_TOTAL_PIXELS:
            raise RequestFull(f"takes the request past {MAX_TOTAL_PIXELS:,} pixels")
        url = await self._decoder.make_portable(data, pixels)
        self._bytes += len(url) * 3 // 4  # Base64 has four letters for three bytes.
        if self._bytes > MAX_TOTAL_BYTES:
            raise RequestFull(f"takes the request past {MAX_TOTAL_BYTES >> 20} MiB of images")
        return url


def _client() -> "httpx.AsyncClient":
    """A client for one image. Call this on a thread: the import and the certificates are slow."""
    import httpx

    # The raw body is what gets counted, so it must not be compressed.
    return httpx.AsyncClient(headers={"Accept-Encoding": "identity"}, timeout=None)


async def _download(response: "httpx.Response") -> bytes:
    if not response.is_success:
        raise BadAttachment(f"could not be fetched: its server answered {response.status_code}")
    data = bytearray()
    async for chunk in response.aiter_raw():
        data += chunk
        _limit_size(len(data))
    return bytes(data)


def _limit_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadAttachment(f"is larger than {MAX_BYTES >> 20} MiB")
