"""A remote engine's failures, as errors that show a client no address, path or key."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from modelyard_adapters.errors import (
    ContextExceeded,
    EngineBusy,
    EngineDown,
    EngineError,
    InvalidRequest,
    ModelyardError,
    Unsupported,
)

PARSE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
"""What reading an engine's JSON raises when it isn't JSON, or has another shape."""

_LOCATION = re.compile(
    r"\w+://\S+|\b\d+(?:\.\d+){3}(?::\d+)?|\b[a-z][\w.-]*:\d{2,5}\b|(?<![\w#$])(?:/[\w.-]+){2,}"
    r"|\[[\da-f]*:[\da-f]*:[\da-f:]*\](?::\d+)?|\b[A-Z]:\\\S+"
)
_OVERFLOW = re.compile(
    r"context[ _](?:length|size|window)|model length|max_model_len|(?:prompt|input).{0,40}too long"
    r"|input length.{0,40}exceeds|max_(?:completion_)?tokens is too large"
    # Older vLLMs subtract the prompt from the context, and then refuse the result.
    r"|max_tokens must be at least 1, got -",
    re.I,
)
# Ollama sends this as a 500, among which a mere mention of the context would prove nothing.
_PLAIN_OVERFLOW = re.compile(r"input.{0,40} exceeds .{0,30}context (?:length|window)", re.I)
# llama-server goes on to quote the reply, which is unfit for a log.
_UNPARSED = "Failed to parse input"
_TRACEBACK = re.compile(
    r'Traceback \(most recent call last\):|File "[^"\n]*", line \d+.*(?:\n    .*)*'
)
_SHORT_SECRET = 8


def malformed(cause: object) -> EngineDown:
    """The error for a reply that can't be read."""
    return EngineDown("The engine's reply was malformed.", detail=repr(cause)[:300])


def broke_off(cause: object = "the stream had no end") -> EngineDown:
    """The error for a reply that ended early."""
    return EngineDown("The engine broke off its reply.", detail=repr(cause))


def restarted() -> EngineDown:
    """The error for a server that no longer has the model that it had at the load."""
    return EngineDown("The engine was restarted.", detail="its model or settings changed")


@contextmanager
def parsing_reply() -> Iterator[None]:
    """Wraps code that reads an engine's JSON, so that JSON of another shape is `malformed`."""
    try:
        yield
    except PARSE_ERRORS as error:
        raise malformed(error) from error


@contextmanager
def probing() -> Iterator[None]:
    """Wraps a health check, in which a refusal too means that the engine is down."""
    try:
        yield
    except EngineDown:
        raise
    except (ModelyardError, *PARSE_ERRORS) as error:
        raise malformed(error) from error


@contextmanager
def expecting(engine: str, root: str) -> Iterator[None]:
    """Wraps a load, in which a refusal or a strange reply means that the url is wrong."""
    try:
        yield
    except EngineDown:
        raise
    except (ModelyardError, *PARSE_ERRORS) as error:
        cause = error.reason if isinstance(error, ModelyardError) else repr(error)
        detail = f"{cause}; the url should be {root}"
        raise EngineDown(f"The engine is not {engine}.", detail=detail) from error


def is_not_found(error: ModelyardError) -> bool:
    """Whether the server lacks the route, or the model, that it was asked for."""
    return error.reason.startswith("404:")


def redact(text: str, secrets: Iterable[str]) -> str:
    """The text, with `[key]` in the place of each secret.

    A short secret counts only as a whole word, or a header of `1` would spoil every number.
    """
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) < _SHORT_SECRET:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "[key]", text)
        else:
            text = text.replace(secret, "[key]")
    return text


def refusal(
    status: int, body: Any, secrets: Collection[str], retry_after: str = ""
) -> ModelyardError:
    """The error for a failed response, or with status 200, for an error event in a stream."""
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    words = str(fields.get("message") or fields.get("detail") or error)
    words = _without_traceback(words)
    message = redact(words, secrets)[:500]
    if status == 200:
        code = fields.get("code")
        status = code if isinstance(code, int) else 500
    detail = f"{status}: {message}"

    match fields:
        case {"n_prompt_tokens": int(tokens), "n_ctx": int(limit)}:
            return ContextExceeded(tokens, limit)
    if _is_overflow(status, words[:500], fields.get("code")):
        return _overflow(message)
    if status in (400, 413, 422):
        return _invalid(message, redact(str(fields.get("param") or ""), secrets))
    if status == 501:
        return Unsupported("model", "its engine does not offer this")
    # llama-server's slots can share one cache, which the others may have filled.
    if status in (429, 529) or message.startswith("Context size has been exceeded"):
        wait = float(retry_after) if retry_after.isdecimal() else None
        return EngineBusy("The engine has no room now.", detail=detail, retry_after=wait)
    if message.startswith(_UNPARSED):
        return EngineError("The engine could not read the model's output; it may not be UTF-8.")
    if status == 401:
        return EngineDown("The engine refused the gateway's api_key.", detail=detail)
    if status in (502, 503, 504):
        return EngineDown("The engine is not ready.", detail=detail)
    return EngineError(f"The engine failed the request with status {status}.", detail=detail)


def _without_traceback(words: str) -> str:
    """A Python server may quote its own source. Only what is not part of a frame is kept."""
    return _TRACEBACK.sub(" ", words).strip()


def _is_overflow(status: int, words: str, code: object) -> bool:
    if code == ContextExceeded.code:
        return True
    if status == 500:
        return bool(_PLAIN_OVERFLOW.search(words)) and not words.startswith(_UNPARSED)
    return status in (400, 413, 422) and bool(_OVERFLOW.search(words))


def _overflow(message: str) -> InvalidRequest:
    opening = "prompt is too long: "  # Another gateway's message has it already.
    error = InvalidRequest(opening + _LOCATION.sub("[hidden]", message).removeprefix(opening))
    error.code = ContextExceeded.code  # each engine words its numbers differently
    return error


def _invalid(message: str, param: str) -> InvalidRequest:
    named = param if re.fullmatch(r"\w[\w.\[\]]*", param) else None
    shown = _LOCATION.sub("[hidden]", message)
    return InvalidRequest(f"The engine refused the request: {shown}", param=named)
