"""What a protocol is: a pure translation of one request, and of the events that answer it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from copy import copy
from typing import ClassVar, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

from modelyard.protocols.encoding import Bytes, embed_array
from modelyard.request import Request, RequestContext
from modelyard.request.errors import QuotaSpent
from modelyard.request.neutral import rename_field
from modelyard.request.validation import locate
from modelyard_adapters.errors import ContextExceeded, InvalidRequest, ModelyardError, Unsupported
from modelyard_adapters.events import Event
from modelyard_adapters.tasks import JSON

MAX_MESSAGES = 10_000
ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Wire(BaseModel):
    """An object that a client sends. Unknown fields are ignored."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


W = TypeVar("W", bound=Wire)


def decode(shape: type[W], body: JSON) -> W:
    """Validate a body, or raise an error that names its bad field. A null counts as left out."""
    given = {name: value for name, value in body.items() if value is not None}
    try:
        return shape.model_validate(given)
    except ValidationError as failure:
        errors = failure.errors(include_url=False, include_input=False, include_context=False)
        # Of a union's members, the one that got furthest is the one that the client meant.
        field_error = max(
            (locate(error, given) for error in errors[:20]), key=lambda m: len(m.location)
        )
        raise InvalidRequest(
            f"{field_error.field}: {field_error.problem}", param=field_error.field
        ) from None


def refuse_fields(fields: Mapping[str, object], advice: Mapping[str, str]) -> None:
    """Raise `Unsupported` if a field that `advice` names is given, and is not empty or false."""
    for name, instead in advice.items():
        if fields.get(name):
            raise Unsupported(name, instead)


def openai_error(error: ModelyardError) -> JSON:
    other = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = error.code if isinstance(error, QuotaSpent) else ERROR_TYPES.get(error.status, other)
    return {
        "error": {
            "message": error.message,
            "type": kind,
            "param": error.param,
            "code": error.code,
        }
    }


def named_frame(chunk: JSON) -> bytes:
    """A server-sent event that is named after the `type` of its chunk."""
    return b"event: %b\ndata: %b\n\n" % (chunk["type"].encode(), orjson.dumps(chunk, embed_array))


class Exchange(ABC):
    """One request in one protocol. The constructor decodes it; the methods encode its reply."""

    paths: ClassVar[tuple[str, ...]]
    operation: ClassVar[str] = "chat"
    field_names: ClassVar[Mapping[str, str]] = {}
    """As `Request.field_names`, for names that never vary. These hold during decoding too."""
    media_type: ClassVar[str] = "text/event-stream; charset=utf-8"
    """The content type of a stream."""
    trailer: ClassVar[bytes] = b""
    """What follows the last chunk of a stream that succeeded."""

    request: Request
    stream: bool

    @abstractmethod
    def __init__(self, body: JSON, context: RequestContext) -> None: ...

    @abstractmethod
    def add(self, index: int, event: Event) -> None:
        """Take one event of a reply that isn't streamed."""

    @abstractmethod
    def whole(self) -> JSON:
        """The reply that those events add up to. It may hold an `EncodedArray`."""

    @abstractmethod
    def encode(self, index: int, event: Event) -> Iterable[JSON]:
        """The chunks for one event of a stream."""

    def write(self, index: int, event: Event) -> bytes:
        """Those chunks, framed. This runs for every token, so a protocol may take short cuts."""
        return b"".join(map(self.frame, self.encode(index, event)))

    def pieces(self, chunks: Iterable[JSON]) -> list[Bytes]:
        """The chunks, framed, in pieces that are not to be joined, since they may be large."""
        return list(map(self.frame, chunks))

    def end(self) -> Iterable[JSON]:
        """The chunks that follow the last event."""
        return ()

    def keep_alive(self) -> Iterable[JSON]:
        """The chunks for a silence. Without any, an SSE comment is sent."""
        return ()

    def fail(self, error: ModelyardError) -> Iterable[JSON]:
        """The chunks that end a stream in an error."""
        return (self.error(error),)

    def fails_in_stream(self, error: ModelyardError) -> bool:
        """Whether clients expect this error as an event, even when a status could be sent."""
        return False

    @classmethod
    def error(cls, error: ModelyardError) -> JSON:
        """An error's body, which blames its field under this protocol's name for it."""
        error = copy(error)  # One error may be encoded more than once.
        if not error.param and error.code == ContextExceeded.code:
            error.param = "messages"
        rename_field(error, cls.field_names)
        return openai_error(error)

    @staticmethod
    def frame(chunk: JSON) -> bytes:
        return b"data: %b\n\n" % orjson.dumps(chunk)
