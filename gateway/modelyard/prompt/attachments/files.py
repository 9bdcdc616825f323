"""Read the text of attached files: PDFs, and plain text."""

import asyncio
import hashlib
import io
import json
from codecs import BOM_UTF8
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote_to_bytes

from cachetools import LRUCache

from modelyard.prompt.attachments import pdf
from modelyard.prompt.attachments.sliced_base64 import SPACING, decode_base64
from modelyard.request.parts import BadAttachment, File, RequestFull, describe_file
from modelyard_adapters.threads import Threads

MAX_FILES = 100
MAX_BYTES = 20 * 1024 * 1024
MAX_CHARACTERS = 1_000_000
MAX_TOTAL_CHARACTERS = 4_000_000
TOTAL_SECONDS = 60
MAX_PDFS_AT_ONCE = 2
CACHE_FILES = 1024
CACHE_CHARACTERS = 16_000_000


class FileLoader:
    """Reads one request's files, which share its limits."""

    def __init__(self, reader: "FileReader") -> None:
        self._reader = reader
        self._files = self._characters = 0
        self._deadline = asyncio.get_running_loop().time() + TOTAL_SECONDS

    async def load(self, file: File) -> str:
        """The file's text, between lines that show where it starts and ends."""
        self._files += 1
        if self._files > MAX_FILES:
            raise RequestFull(f"takes the request past {MAX_FILES} files")
        text = await self._reader.read(file, self._deadline)
        self._characters += len(text)
        if self._characters > MAX_TOTAL_CHARACTERS:
            raise RequestFull(f"takes the request past {MAX_TOTAL_CHARACTERS:,} characters")
        text = text.removesuffix("\n")
        return f"[{describe_file(file.name)} begins.]\n{text}\n[The file ends.]"


@dataclass(frozen=True, slots=True)
class _Outcome:
    text: str = ""
    problem: str | None = None


class FileReader:
    """Reads a gateway's files. It remembers recent PDFs, since each later turn repeats them.

    Failures are remembered too, or a PDF that runs out of time would delay every turn.
    """

    def __init__(self) -> None:
        self._cache = LRUCache[bytes, _Outcome](CACHE_CHARACTERS, _weigh)
        self._children = asyncio.Semaphore(MAX_PDFS_AT_ONCE)
        self._threads = Threads("file", 2)

    async def read(self, file: File, deadline: float) -> str:
        """`deadline` is by the event loop's clock."""
        data = await self._threads.run(_decode, file.data)
        if _is_pdf(data):
            return await self._read_pdf(data, deadline)
        if _claims_pdf(file):
            raise BadAttachment("is labelled as a PDF, but is not one")
        return await self._threads.run(_read_text, data)

    async def _read_pdf(self, data: bytes, deadline: float) -> str:
        digest = (await self._threads.run(hashlib.sha256, data)).digest()
        outcome = self._cache.get(digest)
        if outcome is None:
            try:
                async with asyncio.timeout_at(deadline), self._children:
                    # Another request may have read it while this one waited.
                    outcome = self._cache.get(digest) or await _extract(data)
            except TimeoutError:
                problem = f"was not read in a request's {TOTAL_SECONDS} s"
                raise BadAttachment(problem) from None
            self._cache[digest] = outcome
        if outcome.problem:
            raise BadAttachment(outcome.problem)
        return outcome.text


def _weigh(outcome: _Outcome) -> int:
    """Its size in the cache. The least size is what bounds the number of files."""
    return max(len(outcome.text), CACHE_CHARACTERS // CACHE_FILES)


async def _extract(data: bytes) -> _Outcome:
    try:
        return _Outcome(await pdf.extract(data, MAX_CHARACTERS))
    except BadAttachment as problem:
        return _Outcome(problem=str(problem))
    except pdf.ReaderFailed:
        # This says nothing about the file, so it must not be remembered.
        raise BadAttachment("could not be read, since the PDF reader failed") from None


def _decode(written: str) -> bytes:
    """The bytes of a data URL, or of bare base64."""
    header, payload = "", written.strip()
    if payload[:5].lower() == "data:":
        header, _, payload = payload.partition(",")
    if header and not header.lower().endswith(";base64"):
        _limit_length(len(payload) // 3)  # An escape takes three characters, and is slow to read.
        return unquote_to_bytes(payload)
    try:
        data = decode_base64(payload, SPACING)
    except ValueError:
        raise BadAttachment("is not in base64") from None
    if len(data) > MAX_BYTES:
        raise BadAttachment(f"is larger than {MAX_BYTES >> 20} MiB")
    return data


def _is_pdf(data: bytes) -> bool:
    """Whether it starts as a PDF does. If other bytes come first, it must end as one does too."""
    start = data[:1024].removeprefix(BOM_UTF8).lstrip()
    return start.startswith(b"%PDF-") or (b"%PDF-" in start and data[-32:].strip()[-5:] == b"%%EOF")


def _claims_pdf(file: File) -> bool:
    """Whether its name, or else its media type, says PDF. Some clients never vary the type."""
    if suffix := PurePosixPath((file.name or "")[-200:]).suffix:
        return suffix.lower() == ".pdf"
    return file.data[:20].lower() == "data:application/pdf"


def _read_text(data: bytes) -> str:
    not_text = BadAttachment("is neither a PDF nor text in UTF-8, UTF-16 or UTF-32")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    _limit_length(len(text))
    return text


def _limit_length(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise BadAttachment(f"has more than {MAX_CHARACTERS:,} characters of text")
