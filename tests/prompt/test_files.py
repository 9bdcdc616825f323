"""PDFs and text files are read as clients send them, and within limits."""

import asyncio
import sys

import psutil
import pytest

from modelyard.prompt.attachments import files
from modelyard.prompt.attachments import pdf as pdf_reader
from modelyard.prompt.attachments.reader import AttachmentReader
from modelyard.request.parts import File, compose
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import Chat, Message
from tests.parts.gateway import until
from tests.parts.pdfs import drawn, encoded, pdf

TEXT = "Snø in 東京?\nNo."
BASE64 = encoded(TEXT.encode())


async def read(*attached, reader=None, later=()):
    chat = Chat((compose("user", attached), *later))
    reader = reader or AttachmentReader()
    chat, _ = await reader.read(chat, sees=False, image_hosts=())
    return chat.messages[0].content


def children():
    return [child for child in psutil.Process().children() if "pdf_child" in str(child.cmdline())]


def endless():
    """Millions of text operators, in a few kilobytes."""
    return File(encoded(drawn(b"BT /F1 9 Tf " + b"( ) Tj " * 4_000_000)))


@pytest.mark.parametrize(
    "data",
    [
        BASE64,
        f" {BASE64[:8]}\r\n{BASE64[8:].rstrip('=')}\n".replace("/", "_").replace("+", "-"),
        f"data:text/plain;charset=utf-8;base64,{BASE64}",
        f"DATA:;BASE64,{BASE64}",
        f"data:application/pdf;base64,{BASE64}",
        "data:text/plain,Sn%C3%B8 in 東京?%0ANo.",
        encoded(TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        encoded(TEXT.encode("utf-16")),
    ],
)
async def test_a_text_file_however_it_is_written(data):
    assert (
        await read(File(data, "a.txt")) == f'[The file "a.txt" begins.]\n{TEXT}\n[The file ends.]'
    )


async def test_a_text_may_mention_a_pdfs_header():
    assert "starts with %PDF-1.7" in await read(File(encoded(b"It starts with %PDF-1.7")))


async def test_a_pdf_is_read_by_page_whatever_its_label_and_permissions():
    data = b"junk\n" + pdf("Snow", "", "Fog", password="")
    text = await read(File(f"data:text/plain;base64,{encoded(data)}"))
    assert "[Page 1]\nSnow\n[Page 2 has no text." in text
    assert "[Page 3]\nFog\n" in text


@pytest.mark.parametrize(
    ("data", "name", "words"),
    [
        ("Not base64!", None, "File 1 is not in base64"),
        (encoded(b"PK\3\4\x14\0\0\0"), "a\n.docx", 'The file "a .docx" is neither'),
        (encoded("Snø".encode("latin-1")), None, "UTF-8"),
        (encoded(b"Not found"), "a.PDF", "labelled as a PDF"),
        (encoded(pdf("Snow")[:200]), None, "broken PDF"),
        (encoded(pdf("Snow", password="secret")), None, "needs a password"),
    ],
    ids=range(6),
)
async def test_a_refusal_names_the_cause(data, name, words):
    with pytest.raises(InvalidRequest, match=words):
        await read(File(data, name))


@pytest.mark.parametrize(
    ("module", "limit", "value", "data", "words"),
    [
        (files, "MAX_BYTES", 3, b"Snow", "larger than"),
        (files, "MAX_CHARACTERS", 3, b"Snow", "more than 3 characters"),
        (files, "MAX_CHARACTERS", 3, pdf("Snow"), "more than 3 characters"),
        (files, "MAX_TOTAL_CHARACTERS", 7, b"Snow", "past 7 characters"),
        (files, "MAX_FILES", 1, b"Snow", "past 1 files"),
        (files, "TOTAL_SECONDS", 0, pdf("Snow"), "a request's 0 s"),
        (pdf_reader, "MAX_PAGES", 1, pdf("Snow", "Fog"), "more than 1 pages"),
    ],
    ids=range(7),
)
async def test_limits(monkeypatch, module, limit, value, data, words):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InvalidRequest, match=words):
        await read(File(encoded(data)), File(encoded(data)))


async def test_a_slow_pdf_is_stopped_and_is_not_tried_again(monkeypatch):
    monkeypatch.setattr(pdf_reader, "SECONDS", 1)
    file, reader, later = endless(), AttachmentReader(), [Message("user", "Go on.")]
    note = await read(file, reader=reader, later=later)
    assert (note, children()) == ("[A file was left out: it takes more than 1 s to read.]", [])
    monkeypatch.setattr(pdf_reader, "SECONDS", 2)
    assert await read(file, reader=reader, later=later) == note


async def test_a_client_that_leaves_ends_the_child():
    reading = asyncio.create_task(read(endless()))
    await until(children)
    reading.cancel()
    await asyncio.wait([reading])
    assert children() == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the child's memory")
async def test_a_pdf_that_inflates_is_stopped(monkeypatch):
    monkeypatch.setattr(pdf_reader, "MAX_MEMORY", 128 << 20)
    with pytest.raises(InvalidRequest, match="too much memory"):
        await read(File(encoded(drawn(bytes(70 << 20)))))


async def test_only_recent_pdfs_are_remembered_and_no_failure_of_the_reader(monkeypatch):
    monkeypatch.setattr(files, "CACHE_FILES", 1)
    reader, old, new = AttachmentReader(), File(encoded(pdf("Old"))), File(encoded(pdf("New")))
    await read(old, reader=reader)
    await read(new, reader=reader)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "false")
        assert "New" in await read(new, reader=reader)
        with pytest.raises(InvalidRequest, match="reader failed"):
            await read(old, reader=reader)
    assert "Old" in await read(old, reader=reader)
