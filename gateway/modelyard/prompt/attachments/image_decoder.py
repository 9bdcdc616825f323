"""Decode images with Pillow, in bounded memory however many requests have them."""

import io
import math
from collections.abc import Awaitable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from modelyard.prompt.attachments.sliced_base64 import NOT_BASE64, data_url, decode_base64
from modelyard.request.parts import BadAttachment
from modelyard_adapters.threads import Threads

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_PIXELS = 50_000_000
ENGINE_PIXELS = 4096 * 4096
"""An engine decodes an image again, so a larger one is scaled down. Qwen3-VL reads this many."""
SMALL_PIXELS = 9_000_000
"""The most pixels of an image that counts as small. A 4K screenshot has fewer."""

# Pillow's other readers are seldom needed, and one of them runs Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
_ORIENTATION = 0x0112


class ImageDecoder:
    """Decodes one large image and two small ones at a time, so no screenshot waits for a poster."""

    def __init__(self) -> None:
        self._small = Threads("small image", 2)
        self._large = Threads("large image", 1)

    def from_base64(self, text: str) -> Awaitable[bytes]:
        return self._small.run(decode_base64, text, NOT_BASE64)

    def count_pixels(self, data: bytes) -> Awaitable[int]:
        """An image's size in pixels, for which only its header is read."""
        return self._small.run(_count_pixels, data)

    def make_portable(self, data: bytes, pixels: int) -> Awaitable[str]:
        """A data URL of an upright, opaque PNG or JPEG, since engines differ on anything else."""
        threads = self._small if pixels <= SMALL_PIXELS else self._large
        return threads.run(_make_portable, data)


@contextmanager
def _open(data: bytes) -> Iterator["Picture"]:
    from PIL import Image as Pillow

    try:
        # Pillow's own `with` keeps the pixels, and an error's traceback would hold on to them.
        with closing(Pillow.open(io.BytesIO(data), formats=_FORMATS)) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise Pillow.DecompressionBombError
            yield picture
    except Pillow.DecompressionBombError:
        raise BadAttachment(f"has more than {MAX_PIXELS:,} pixels") from None
    except Exception:  # Pillow's readers raise many kinds on damaged files
        raise BadAttachment(f"is broken, or is not one of {', '.join(_FORMATS)}") from None


def _count_pixels(data: bytes) -> int:
    with _open(data) as picture:
        return picture.width * picture.height


def _make_portable(data: bytes) -> str:
    with _open(data) as picture:
        picture.load()
        kind = "jpeg" if picture.format in ("JPEG", "MPO") else "png"
        if not _is_portable(picture):
            output = io.BytesIO()
            _redraw(picture).save(output, kind, quality=95, compress_level=1)
            data = output.getvalue()
    return data_url(f"image/{kind}", data)


def _is_portable(picture: "Picture") -> bool:
    return (
        picture.format in ("PNG", "JPEG")
        and picture.mode in ("RGB", "L")
        and not picture.has_transparency_data
        and picture.getexif().get(_ORIENTATION, 1) == 1
        and picture.width * picture.height <= ENGINE_PIXELS
    )


def _redraw(picture: "Picture") -> "Picture":
    """The picture upright and on white. It is closed early, so that at most two copies exist."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode == "I;16":  # `convert` would clip these, not scale them
        picture = picture.point(lambda level: level / 257)
    layer = picture.convert("RGBA")
    picture.close()
    flat = Pillow.new("RGB", layer.size, "white")
    flat.paste(layer, mask=layer)
    layer.close()
    if (scale := math.sqrt(ENGINE_PIXELS / (flat.width * flat.height))) < 1:
        return flat.resize((max(int(flat.width * scale), 1), max(int(flat.height * scale), 1)))
    return flat
