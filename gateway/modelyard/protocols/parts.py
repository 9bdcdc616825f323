"""What the protocols' content parts share: attachments, and kinds that a protocol doesn't know."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from pydantic import Discriminator

from modelyard.protocols.base import Wire
from modelyard.request.context import OmissionKind
from modelyard.request.parts import File, Part, Unreadable, describe_file
from modelyard_adapters.tasks import Image

NOT_STORED = "is given by its id, but the gateway stores no files"

_NO_MODEL = "can't be read by any model here"
_OTHER_API = "has a `type` that belongs to another API"
# To skip one of these would have the model answer as if nothing had been attached.
_ATTACHMENT_KINDS = {
    ("audio", "audio_url", "input_audio"): ("An audio clip", _NO_MODEL),
    ("video", "video_url", "input_video"): ("A video", _NO_MODEL),
    ("image", "image_url", "input_image"): ("An image", _OTHER_API),
    ("document", "file", "input_file"): ("A file", _OTHER_API),
}
# The first bytes of each format, in base64. Media types are too often wrong to go by.
_IMAGE_STARTS = ("iVBORw0KGg", "/9j/", "_9j_", "R0lGOD", "UklGR")
_PDF_START = "JVBERi"
_NESTING_FIELDS = ("content", "output", "source")


class HasParts(Protocol):
    def parts(self) -> Iterable[Part]: ...


class Unknown(Wire):
    """A part, block or item of a kind that its protocol doesn't read."""

    type: str
    call_id: Any = None

    def parts(self) -> Sequence[Part]:
        for kinds, (subject, problem) in _ATTACHMENT_KINDS.items():
            if self.type in kinds:
                return (Unreadable(subject, problem, "type"),)
        return ()


def unknown_unless(kinds: Collection[str]) -> Discriminator:
    """Tags a part `Known` or `Unknown`. A malformed one is `Known`, so that it is refused."""

    def tag(part: Any) -> str:
        kind = part.get("type") if isinstance(part, dict) else None
        return "Unknown" if isinstance(kind, str) and kind not in kinds else "Known"

    return Discriminator(tag)


def is_skipped(wire: object) -> bool:
    return isinstance(wire, Unknown) and not wire.parts()


def all_skipped(content: object) -> bool:
    """Whether a message has parts, and none that is read."""
    return isinstance(content, list) and bool(content) and all(map(is_skipped, content))


def omissions(wires: Iterable[Wire]) -> list[OmissionKind]:
    """One entry for each part that is skipped, among these or within them."""
    found: list[OmissionKind] = []
    for wire in wires:
        if is_skipped(wire):
            found.append("unknown")
        for nested in map(vars(wire).get, _NESTING_FIELDS):
            if nested and not isinstance(nested, str):
                found += omissions(nested if isinstance(nested, list) else [nested])
    return found


def read_parts(wires: Iterable[HasParts], field: str) -> list[Part]:
    """The parts of the list at `field`. Each unreadable one is given its path from there."""
    parts: list[Part] = []
    for index, wire in enumerate(wires):
        for part in wire.parts():
            if isinstance(part, Unreadable) and part.field:
                part = replace(part, field=f"{field}[{index}].{part.field}")
            parts.append(part)
    return parts


def data_url(data: str, media_type: str | None = None) -> str:
    """Base64 as a data URL. Some clients put a whole data URL where its base64 belongs."""
    return data if data.startswith("data:") else f"data:{media_type or ''};base64,{data}"


def image_part(url: str, detail: str | None = None) -> Part:
    """An image, or a file if it is a PDF. Some clients send those as images."""
    if _payload_start(url).startswith(_PDF_START):
        return File(url)
    return Image(url, detail == "low")


def file_part(data: str, name: str | None) -> Part:
    """A file, or an image if it is one. Some clients send every attachment as a file."""
    if not _payload_start(data).startswith(_IMAGE_STARTS):
        return File(data, name)
    return Image(data if "," in data[:256] else f"data:;base64,{data}")


def linked_file_part(url: str, name: str | None, field: str) -> Part:
    if url[:5].lower() == "data:":
        return file_part(url, name)
    return Unreadable(describe_file(name), "is given by a URL, but files are not fetched", field)


def _payload_start(data: str) -> str:
    """The first characters of base64 that is bare or in a data URL."""
    return data[:256].rpartition(",")[2].lstrip()
