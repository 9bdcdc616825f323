"""A prompt with images, through the model's own processor."""

import io
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps

from modelyard_adapters.contract import Prompt, Segment
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.local.sequence import ImageInputs, ImageSpan
from modelyard_adapters.local.tokenizer import Tokenizer
from modelyard_adapters.spellings import with_controls_broken
from modelyard_adapters.tasks import Image

MAX_PIXELS = 64_000_000
"""Of the images that a processor takes at once. It makes several copies of them."""
LOW_DETAIL_SIDE = 512
# Each family's way of asking for the fewest tokens. A processor gets those that it knows.
LOW_DETAIL = {
    "do_image_splitting": False,
    "do_pan_and_scan": False,
    "crop_to_patches": False,
    "max_soft_tokens": 70,
}
REMEMBERED_LAYOUTS = 1024
KEPT_BYTES = 2**29
"""Of one prompt's processed images. Any more are processed again when the model comes to them."""


@dataclass(frozen=True, slots=True)
class Vision:
    """How a model takes images."""

    processor: Any
    image_token: int | None = None
    """The token that an image's embeddings replace. Without it, a prompt is read in one piece."""
    placeholder: str | None = None
    """What a template writes for an image, if the model can read each image by itself."""


@dataclass(frozen=True, slots=True)
class _Layout:
    """All that a prompt needs of an image whose KV cache is at hand."""

    text: str
    """What its placeholder expands to."""
    count: int
    """How many image tokens that text holds."""
    outline: ImageInputs


class ImageProcessor:
    """Turns a prompt with images into token ids, and the spans that the images take in them."""

    def __init__(self, vision: Vision, options: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        self._vision = vision
        self._options = options
        self._tokenizer = tokenizer
        known = vision.processor.image_processor
        self._cheapest = {key: value for key, value in LOW_DETAIL.items() if hasattr(known, key)}
        self._layouts: OrderedDict[int, _Layout] = OrderedDict()
        # A processor changes its tokenizer's settings as it goes. The layouts are shared too.
        self._lock = threading.RLock()

    def process(self, prompt: Prompt) -> tuple[list[int], tuple[ImageSpan, ...]]:
        """The ids, with each image's placeholder expanded, and where the images lie in them."""
        if placeholder := self._vision.placeholder:
            return self._process_each(prompt, placeholder)
        return self._process_together(prompt)

    def _process_each(
        self, prompt: Prompt, placeholder: str
    ) -> tuple[list[int], tuple[ImageSpan, ...]]:
        """A span for each image, from its first image token to its last."""
        texts = [segment for segment in prompt.segments if isinstance(segment, str)]
        if (count := sum(text.count(placeholder) for text in texts)) != len(prompt.images):
            raise _misplaced(f"{count} of {placeholder} for {len(prompt.images)} images")
        images = list(self._prepare(prompt.images, placeholder))

        expansions, segments = (layout.text for _, layout, _ in images), list[Segment]()
        for segment in prompt.segments:
            if isinstance(segment, str):
                first, *rest = segment.split(placeholder)
                segment = first + "".join(next(expansions) + text for text in rest)
            segments.append(segment)
        tokens = self._tokenizer.encode(segments)

        places = self._places(tokens)
        if len(places) != sum(layout.count for _, layout, _ in images):
            raise _misplaced("the prompt's text holds image tokens of its own")
        spans = []
        for digest, layout, inputs in images:
            own, places = places[: layout.count], places[layout.count :]
            spans.append(ImageSpan(own[0], own[-1] + 1, digest, layout.outline, inputs))
        return tokens, tuple(spans)

    def _prepare(
        self, images: Sequence[Image], placeholder: str
    ) -> Iterator[tuple[int, _Layout, Callable[[], ImageInputs]]]:
        """Each image's digest and layout, and a function that gives its inputs.

        An image that was seen before is not even decoded, unless the model has to read it.
        """
        room = KEPT_BYTES
        for image in images:
            digest, load = self._digest([image]), partial(self._inputs, image, placeholder)
            with self._lock:
                if not (layout := self._layouts.pop(digest, None)):
                    layout, inputs = self._process_one(image, placeholder)
                    room -= sum(array.nbytes for array in inputs.values())
                    load = partial(dict, inputs) if room >= 0 else load
                self._layouts[digest] = layout
                if len(self._layouts) > REMEMBERED_LAYOUTS:
                    self._layouts.popitem(last=False)
            yield digest, layout, load

    def _inputs(self, image: Image, placeholder: str) -> ImageInputs:
        return self._process_one(image, placeholder)[1]

    def _process_one(self, image: Image, placeholder: str) -> tuple[_Layout, ImageInputs]:
        tokens, inputs = self._call(placeholder, [image], add_special_tokens=False)
        if not (places := self._places(tokens)):
            raise _refusal("the processor gave an image no tokens")
        inputs = _narrow(inputs, len(tokens), places[0], places[-1] + 1)
        return _Layout(self._tokenizer.decode(tokens), len(places), _outline(inputs)), inputs

    def _process_together(self, prompt: Prompt) -> tuple[list[int], tuple[ImageSpan, ...]]:
        """One span for all the images and the text before them, as the model itself reads them."""
        text = "".join(map(_as_text, prompt.segments))
        bos = self._vision.processor.tokenizer.bos_token
        tokens, inputs = self._call(text, prompt.images, not (bos and text.startswith(bos)))
        # The token that closes the last image goes with it.
        end = min(max(self._places(tokens), default=len(tokens)) + 2, len(tokens))
        inputs = _narrow(inputs, len(tokens), 0, end)
        # In the prefix cache's key, the digest takes the place of the first token.
        digest = self._digest(prompt.images, tokens[0])
        return tokens, (ImageSpan(0, end, digest, _outline(inputs), partial(dict, inputs)),)

    def _call(
        self, text: str, images: Sequence[Image], add_special_tokens: bool
    ) -> tuple[list[int], ImageInputs]:
        cheap = all(image.low_detail for image in images)
        options = {**self._options, **(self._cheapest if cheap else {})}
        options["add_special_tokens"] = add_special_tokens
        try:
            pictures = _decode(images)
            with self._lock:
                processed = self._vision.processor(text=[text], images=[pictures], **options)
            inputs = {name: np.asarray(value) for name, value in processed.items()}
        except (OSError, ValueError) as error:
            raise _refusal(str(error)) from error
        inputs.pop("attention_mask", None)
        return inputs.pop("input_ids")[0].tolist(), inputs

    def _places(self, tokens: list[int]) -> list[int]:
        return [index for index, token in enumerate(tokens) if token == self._vision.image_token]

    def _digest(self, images: Sequence[Image], first_token: int | None = None) -> int:
        """A hash of all that decides the model's inputs. It is the same in every process."""
        details = [(len(image.url), image.low_detail) for image in images]
        digest = sha256(repr((first_token, details, sorted(self._options.items()))).encode())
        for image in images:
            digest.update(image.url.encode())
        return int.from_bytes(digest.digest()[:8]) >> 1


def _narrow(inputs: ImageInputs, length: int, start: int, end: int) -> ImageInputs:
    """Some inputs, such as token types, run alongside the tokens. Cut those to a span."""
    return {
        name: array[..., start:end] if _runs_alongside(name, array, length) else array
        for name, array in inputs.items()
    }


def _runs_alongside(name: str, array: Any, length: int) -> bool:
    """Whether an input has a value for each token. A grid's size may match by chance."""
    return array.shape[-2:] == (1, length) and not name.endswith(("_thw", "_hw", "_sizes"))


def _outline(inputs: ImageInputs) -> ImageInputs:
    return {name: array for name, array in inputs.items() if not name.startswith("pixel")}


def _refusal(detail: str) -> InvalidRequest:
    return InvalidRequest("The model can't take these images.", param="messages", detail=detail)


def _misplaced(detail: str) -> InvalidRequest:
    message = "The prompt does not have one place for each of its images."
    return InvalidRequest(message, param="messages", detail=detail)


def _as_text(segment: Segment) -> str:
    if isinstance(segment, int):
        raise InvalidRequest("A prompt with images can't hold token ids.", param="prompt")
    return str(with_controls_broken(segment))


def _decode(images: Sequence[Image]) -> list[PIL.Image.Image]:
    """The pictures, all scaled down alike if together they have too many pixels."""
    files = [PIL.Image.open(io.BytesIO(image.read())) for image in images]
    scale = math.sqrt(MAX_PIXELS / sum(file.width * file.height for file in files))
    pictures = []
    for image, file in zip(images, files, strict=True):
        with closing(file):
            picture = _upright_on_white(file)
        if image.low_detail:
            picture.thumbnail((LOW_DETAIL_SIDE, LOW_DETAIL_SIDE))
        elif scale < 1:
            picture.thumbnail((max(picture.width * scale, 1), max(picture.height * scale, 1)))
        pictures.append(picture)
    return pictures


def _upright_on_white(file: PIL.Image.Image) -> PIL.Image.Image:
    PIL.ImageOps.exif_transpose(file, in_place=True)
    if not file.has_transparency_data:
        return file.convert("RGB")
    # Dropping the alpha channel would turn a transparent background black.
    white = PIL.Image.new("RGBA", file.size, "white")
    return PIL.Image.alpha_composite(white, file.convert("RGBA")).convert("RGB")
