"""One chat or generate request, and its events as lines of JSON."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import ClassVar

import orjson

from modelyard.prompt.tools import read_arguments
from modelyard.protocols.base import Exchange, decode
from modelyard.protocols.encoding import EncodedArray
from modelyard.protocols.ollama.context import pack
from modelyard.protocols.ollama.request import ChatBody, GenerateBody, ReplyBody
from modelyard.protocols.openai import logprob
from modelyard.request import RequestContext
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.events import CallArguments, CallStart, Event, Logprob, Reasoning, Text
from modelyard_adapters.tasks import JSON

_FIELDS = {"response_format": "format", "reasoning_effort": "think", "image_url": "images"}
_ROUTES = {
    "/v1/models": "/api/tags",
    "/v1/chat/completions": "/api/chat",
    "/v1/completions": "/api/generate",
    "/v1/embeddings": "/api/embed",
}
"""For the routes that an error's message points to."""


def timestamp(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    """A duration as Ollama gives it. It is never 0, since clients divide by it."""
    return max(round(seconds * 1e9), 1)


@dataclass(slots=True)
class _Written:
    """The reply so far."""

    text: list[str] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    calls: list[JSON] = field(default_factory=list)
    logprobs: EncodedArray = field(default_factory=EncodedArray)
    reason: str = "stop"


class OllamaExchange(Exchange):
    """What `/api/chat` and `/api/generate` share. They differ in where a chunk has its text."""

    media_type = "application/x-ndjson"

    def _accept(self, body: ReplyBody, context: RequestContext) -> None:
        self.request = body.request()
        self.stream = body.stream
        self.unloads = body.unloads
        self._name = body.model
        self._context = context
        # Some models think whatever they are told, but the client expects none of it.
        self._hides_thinking = body.think is False
        self._written = _Written()
        self._call: CallStart | None = None
        self._arguments: list[str] = []

    def add(self, index: int, event: Event) -> None:
        for chunk in self.encode(index, event):
            if "logprobs" in chunk:
                self._written.logprobs.extend(chunk["logprobs"])

    def whole(self) -> JSON:
        written = self._written
        reply = self._chunk("".join(written.text), "".join(written.thinking), written.calls)
        if written.logprobs.items:
            reply["logprobs"] = written.logprobs
        return reply | self._ending()

    def encode(self, index: int, event: Event) -> Iterator[JSON]:
        """The chunks for an event. A call is held until whole, since it is sent as an object."""
        if isinstance(event, CallArguments):
            self._arguments.append(event.text)
            return
        written = self._written
        if self._call:
            is_cut_off = getattr(event, "reason", None) == "length"
            yield from self._close_call(self._call, is_cut_off)
        if isinstance(event, Text):
            written.text.append(event.text)
            chunk = self._chunk(event.text)
            if event.logprobs:
                chunk["logprobs"] = list(map(_logprob, event.logprobs))
            yield chunk
        elif isinstance(event, Reasoning):
            if not self._hides_thinking:
                written.thinking.append(event.text)
                yield self._chunk(thinking=event.text)
        elif isinstance(event, CallStart):
            self._call = event
        elif event.reason == "length":
            written.reason = "length"

    def end(self) -> list[JSON]:
        return [self._chunk() | self._ending()]

    def keep_alive(self) -> list[JSON]:
        """An empty piece of the reply, since some clients fail on a blank line."""
        return [self._chunk()]

    def acknowledge(self) -> JSON:
        """The reply to a request that has nothing to answer."""
        return self._chunk() | {"done": True, "done_reason": "unload" if self.unloads else "load"}

    @classmethod
    def error(cls, error: ModelyardError) -> JSON:
        message: str = super().error(error)["error"]["message"]
        for openais, ollamas in _ROUTES.items():
            message = message.replace(openais, ollamas)
        return {"error": message}

    @staticmethod
    def frame(chunk: JSON) -> bytes:
        return orjson.dumps(chunk, option=orjson.OPT_APPEND_NEWLINE)

    @abstractmethod
    def _content(self, text: str, thinking: str, calls: list[JSON] | None) -> JSON:
        """The fields that hold a piece of the reply, or all of it."""

    def _chunk(self, text: str = "", thinking: str = "", calls: list[JSON] | None = None) -> JSON:
        return {
            # Clients match a reply to its request by the name that they sent.
            "model": self._name or self._context.model,
            "created_at": timestamp(datetime.now(UTC)),
            **self._content(text, thinking, calls),
            "done": False,
        }

    def _close_call(self, start: CallStart, is_cut_off: bool) -> Iterator[JSON]:
        """The chunk for a call. Half a call has none, since clients run every call they get."""
        text = "".join(self._arguments)
        self._call, self._arguments = None, []
        if is_cut_off and not _is_json(text):
            return
        calls = self._written.calls
        function = {"index": len(calls), "name": start.name, "arguments": read_arguments(text)}
        calls.append({"id": start.id, "function": function})
        yield self._chunk(calls=calls[-1:])

    def _ending(self) -> JSON:
        context, usage = self._context, self._context.usage
        seconds = {name: stage.seconds for name, stage in context.stages().items()}
        return {
            "done": True,
            "done_reason": self._written.reason,
            "total_duration": nanoseconds(context.elapsed),
            "load_duration": nanoseconds(context.queued),
            "prompt_eval_count": usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(seconds.get("prefill", 0)),
            "eval_count": usage.completion_tokens,
            "eval_duration": nanoseconds(seconds.get("decode", 0)),
        }


class ChatExchange(OllamaExchange):
    paths = ("/api/chat",)
    field_names: ClassVar[Mapping[str, str]] = _FIELDS

    def __init__(self, body: JSON, context: RequestContext) -> None:
        self._accept(decode(ChatBody, body), context)

    def _content(self, text: str, thinking: str, calls: list[JSON] | None) -> JSON:
        message: JSON = {"role": "assistant", "content": text}
        if thinking:
            message["thinking"] = thinking
        if calls:
            message["tool_calls"] = calls
        return {"message": message}


class GenerateExchange(OllamaExchange):
    paths = ("/api/generate",)
    operation = "text_completion"
    field_names: ClassVar[Mapping[str, str]] = _FIELDS | {"messages": "prompt"}

    def __init__(self, body: JSON, context: RequestContext) -> None:
        wire = decode(GenerateBody, body)
        self._accept(wire, context)
        self._turns = None if wire.is_raw else [*wire.earlier_turns(), ("user", wire.prompt)]

    def _content(self, text: str, thinking: str, calls: list[JSON] | None) -> JSON:
        return {"response": text, "thinking": thinking} if thinking else {"response": text}

    def _ending(self) -> JSON:
        ending = super()._ending()
        if self._turns is not None:
            ending["context"] = pack([*self._turns, ("assistant", "".join(self._written.text))])
        return ending


def _logprob(entry: Logprob) -> JSON:
    return {name: value for name, value in logprob(entry).items() if value != []}


def _is_json(text: str) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return True
