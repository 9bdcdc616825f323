"""Copies of a request's text that have a bounded size, and hold no key."""

import re
from codecs import BOM_UTF8
from typing import Any

import orjson

from modelyard.protocols.body import parse_json
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON

MAX_BODY_BYTES = 4 * 2**20
MAX_CHARACTERS = 4_000_000
"""The most that is kept of a request's prompt, outputs and replies together."""
MAX_NOTE_CHARACTERS = 1000
"""The most that is kept of a name or an error, which may be the client's own text."""

_KEY = r"my-(?=[a-z0-9_-]{0,42}[A-Z])[A-Za-z0-9_-]{43}(?![A-Za-z0-9_-])"
"""A key that the gateway made. An agent that prints its environment puts its own in the prompt."""
_MASK = "my-" + "*" * 43
_SECRET_FIELDS = ("api_key", "authorization", "authorization_token", "headers", "extra_headers")
_STRING_LIMITS = (65_536, 4096, 256)
_ATTACHMENT = re.compile(r"(data:[^,]{0,200},)?[A-Za-z0-9+/\r\n]{1024}")


def mask(text: str) -> str:
    """The text without keys. It keeps its length, so that offsets hold."""
    return re.sub(_KEY, _MASK, text)


def note(text: str | None) -> str | None:
    """A short text that JSON can hold, even if it came from a header that is not UTF-8."""
    return text and mask(text)[:MAX_NOTE_CHARACTERS].encode(errors="replace").decode()


class Redactor:
    """Copies one request's texts, until they have used up its allowance."""

    def __init__(self) -> None:
        self.shortened = False
        self._left = MAX_CHARACTERS

    def text(self, text: str) -> str:
        kept = mask(text)[: self._left]
        self._left -= len(kept)
        self.shortened |= len(kept) < len(text)
        return kept

    def body(self, raw: bytes, *, is_json: bool) -> bytes:
        """The body as JSON: the client's own bytes if possible, and a string if it is no object."""
        raw = raw.removeprefix(BOM_UTF8)
        fits = len(raw) <= MAX_BODY_BYTES
        if not (is_json and fits) or any(b'"%b"' % name.encode() in raw for name in _SECRET_FIELDS):
            try:
                body = parse_json(raw)
            except InvalidRequest:
                return orjson.dumps(self._start_of(raw))
            had_secrets = _drop_secrets(body)
            if not fits:
                raw = self._fit(body)
            elif had_secrets:
                raw = orjson.dumps(body)
        return re.sub(_KEY.encode(), _MASK.encode(), raw)

    def _start_of(self, raw: bytes) -> str:
        """The start of a body that can't be parsed, up to where a secret may be."""
        start = raw[: _STRING_LIMITS[0]]
        for name in _SECRET_FIELDS:
            start = start.partition(name.encode())[0]
        self.shortened |= len(start) < len(raw)
        return mask(start.decode(errors="replace"))

    def _fit(self, body: JSON) -> bytes:
        """Shorten a body until it fits: attachments first, and then ever shorter strings."""
        self.shortened = True
        for limit in (MAX_BODY_BYTES, *_STRING_LIMITS):
            if len(raw := orjson.dumps(_cut(body, limit))) <= MAX_BODY_BYTES:
                return raw
        return b"null"


def _drop_secrets(body: JSON) -> bool:
    """Mask credentials at the top, and in a list's objects, where MCP servers have theirs."""
    lists = (value for value in body.values() if isinstance(value, list))
    owners = [body, *(item for items in lists for item in items if isinstance(item, dict))]
    found = [(owner, name) for owner in owners for name in _SECRET_FIELDS if owner.get(name)]
    for owner, name in found:
        owner[name] = "***"
    return bool(found)


def _cut(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return {name: _cut(item, limit) for name, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, limit) for item in value]
    if not isinstance(value, str):
        return value
    kept = 64 if _ATTACHMENT.match(value) else limit
    if len(value) <= kept:
        return value
    start = mask(value[: kept + len(_MASK)])[:kept]
    return f"{start}[{len(value) - kept:,} characters left out]"
