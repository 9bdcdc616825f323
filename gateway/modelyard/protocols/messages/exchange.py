"""One request, and its events as content blocks."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from modelyard.prompt.tools import read_arguments
from modelyard.protocols.base import Exchange, decode, named_frame, refuse_fields
from modelyard.protocols.messages.request import REFUSED, MessagesBody
from modelyard.protocols.opaque import pack
from modelyard.protocols.parts import omissions
from modelyard.request import RequestContext
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.events import CallArguments, CallStart, Event, Finish, Reasoning, Text
from modelyard_adapters.tasks import JSON

_DELTAS: dict[type[Event], tuple[str, str]] = {
    Text: ("text_delta", "text"),
    Reasoning: ("thinking_delta", "thinking"),
    CallArguments: ("input_json_delta", "partial_json"),
}
_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class MessagesExchange(Exchange):
    paths = ("/v1/messages",)
    field_names: ClassVar[Mapping[str, str]] = {"response_format": "output_config.format"}
    frame = staticmethod(named_frame)

    def __init__(self, body: JSON, context: RequestContext) -> None:
        refuse_fields(body, REFUSED)
        wire = decode(MessagesBody, body)
        self.request = wire.request()
        context.omissions += omissions([*wire.system, *wire.messages])
        self.stream = wire.stream
        self._context = context
        # Some models think whatever they are told, but the client expects no such block.
        self._dropped = Reasoning if wire.thinking.type == "disabled" else None
        self._omitted = Reasoning if wire.thinking.display == "omitted" else None
        self._begun = False
        self._content: list[JSON] = []
        self._open_kind: type[Event] | None = None
        """The kind of event that the last block takes, while it is open."""
        self._pieces: list[str] = []
        self._stop: JSON = {"stop_reason": None, "stop_sequence": None}

    def add(self, index: int, event: Event) -> None:
        self.encode(index, event)

    def whole(self) -> JSON:
        return self._message()

    def encode(self, index: int, event: Event) -> list[JSON]:
        if isinstance(event, Finish):
            chunks = [*self._begin(), *self._close()]
            self._stop = self._stop_fields(event)
            return chunks
        if isinstance(event, CallStart):
            return [*self._begin(), *self._close(), self._open(event)]
        kind = type(event)
        if kind is self._dropped:
            return []
        chunks = []
        if kind is not self._open_kind:
            chunks = [*self._begin(), *self._close(), self._open(event)]
        self._pieces.append(event.text)
        if kind is not self._omitted:
            name, field = _DELTAS[kind]
            chunks.append(self._delta({"type": name, field: event.text}))
        return chunks

    def end(self) -> list[JSON]:
        """The last events. They repeat the whole usage, since a slow start was sent without it."""
        stop = {"type": "message_delta", "delta": self._stop, "usage": self._usage()}
        return [stop, {"type": "message_stop"}]

    def keep_alive(self) -> list[JSON]:
        return [*self._begin(), {"type": "ping"}]

    @classmethod
    def error(cls, error: ModelyardError) -> JSON:
        other = "api_error" if error.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(error.status, other)
        message = super().error(error)["error"]["message"]
        detail: JSON = {"type": kind, "message": message, "code": error.code}
        if error.param == "thread":  # on this, the SDK's tool runner sends its history instead
            detail["details"] = {"error_code": "thread_unsupported_request"}
        return {"type": "error", "error": detail}

    def _begin(self) -> list[JSON]:
        if self._begun:
            return []
        self._begun = True
        return [{"type": "message_start", "message": self._message()}]

    def _open(self, event: Event) -> JSON:
        block: JSON = {"type": "text", "text": ""}
        if isinstance(event, Reasoning):
            block = {"type": "thinking", "thinking": "", "signature": ""}
        elif isinstance(event, CallStart):
            block = {"type": "tool_use", "id": event.id, "name": event.name, "input": {}}
        self._open_kind = CallArguments if isinstance(event, CallStart) else type(event)
        self._content.append(block)
        index = len(self._content) - 1
        return {"type": "content_block_start", "index": index, "content_block": dict(block)}

    def _delta(self, delta: JSON) -> JSON:
        return {"type": "content_block_delta", "index": len(self._content) - 1, "delta": delta}

    def _close(self) -> Iterator[JSON]:
        kind, text = self._open_kind, "".join(self._pieces)
        self._open_kind, self._pieces = None, []
        if kind is None:
            return
        block = self._content[-1]
        if kind is Reasoning:
            shown, omitted = ("", text) if self._omitted else (text, "")
            block |= {"thinking": shown, "signature": pack(omitted)}
            yield self._delta({"type": "signature_delta", "signature": block["signature"]})
        elif kind is Text:
            block["text"] = text
        else:
            block["input"] = read_arguments(text)
        yield {"type": "content_block_stop", "index": len(self._content) - 1}

    def _stop_fields(self, finish: Finish) -> JSON:
        if finish.reason == "stop" and finish.stop in (self.request.stop or ()):
            return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop}
        full = finish.reason == "length" and finish.truncated
        reason = "model_context_window_exceeded" if full else _STOP_REASONS[finish.reason]
        return {"stop_reason": reason, "stop_sequence": None}

    def _message(self) -> JSON:
        return {
            "id": "msg_" + self._context.id.removeprefix("req_"),
            "type": "message",
            "role": "assistant",
            "model": self._context.model,
            "content": list(self._content),
            **self._stop,
            "usage": self._usage(),
        }

    def _usage(self) -> JSON:
        usage = self._context.usage
        return {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }
