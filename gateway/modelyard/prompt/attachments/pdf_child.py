"""The program that reads one PDF from a socket, and answers with its text or its problem."""

import io
import json
import logging
import resource
import socket
import sys

from pypdf import PageObject, PdfReader
from pypdf.errors import FileNotDecryptedError, LimitReachedError


class _OverLimit(Exception):
    """Says which, as the rest of a sentence about the file."""


def main(descriptor: int, max_pages: int, max_characters: int, max_memory: int) -> None:
    logging.disable()  # pypdf warns of each flaw that it mends, and nobody reads this log.
    if sys.platform == "linux":  # macOS doesn't enforce this limit.
        resource.setrlimit(resource.RLIMIT_AS, (max_memory, max_memory))
    with socket.socket(fileno=descriptor) as parent, parent.makefile("rb") as incoming:
        answer = _answer(incoming.read(), max_pages, max_characters)
        # A font can map a glyph to half of a surrogate pair, which has no UTF-8.
        parent.sendall(json.dumps(answer, ensure_ascii=False).encode(errors="replace"))


def _answer(data: bytes, max_pages: int, max_characters: int) -> dict[str, str]:
    try:
        return {"text": _read(data, max_pages, max_characters)}
    except _OverLimit as problem:
        return {"problem": str(problem)}
    except FileNotDecryptedError:
        return {"problem": "is encrypted, and needs a password"}
    except (MemoryError, LimitReachedError):
        return {"problem": "takes too much memory to read"}
    except Exception:  # pypdf raises many kinds on damaged files.
        return {"problem": "is a broken PDF"}


def _read(data: bytes, max_pages: int, max_characters: int) -> str:
    pages = PdfReader(io.BytesIO(data)).pages
    if len(pages) > max_pages:
        raise _OverLimit(f"has more than {max_pages:,} pages")
    texts = []
    characters = 0
    for number, page in enumerate(pages, 1):
        texts.append(_read_page(page, number))
        characters += len(texts[-1])
        if characters > max_characters:
            raise _OverLimit(f"has more than {max_characters:,} characters of text")
    return "\n".join(texts) or "[It has no pages.]"


def _read_page(page: PageObject, number: int) -> str:
    try:
        text = page.extract_text().replace("\0", "").strip()
    except (MemoryError, LimitReachedError):
        raise
    except Exception:  # One damaged page shouldn't lose the others.
        return f"[Page {number} was left out: it is broken.]"
    if not text:
        return f"[Page {number} has no text. It is blank, or a picture that was left out.]"
    return f"[Page {number}]\n{text}"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
