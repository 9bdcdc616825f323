"""One request, and its events as chunks or as a whole completion."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import orjson

from modelyard.output.values import Values
from modelyard.protocols.base import decode
from modelyard.protocols.chat.request import ChatBody
from modelyard.protocols.encoding import EncodedArray
from modelyard.protocols.openai import OpenAIExchange, logprob
from modelyard.protocols.parts import omissions
from modelyard.request import RequestContext
from modelyard.request.events import CollectedReply
from modelyard_adapters.events import (
    CallArguments,
    CallStart,
    Event,
    Finish,
    Reasoning,
    Text,
)
from modelyard_adapters.tasks import JSON, ToolCall

_PROSE = (Text, Reasoning)


@dataclass(slots=True)
class _Progress:
    """How far one choice's stream has come. `call` is the index of its latest call."""

    values: Values | None
    call: int = -1


@dataclass(slots=True)
class _Written:
    """One choice of a reply that isn't streamed."""

    reply: CollectedReply = field(default_factory=CollectedReply)
    logprobs: EncodedArray = field(default_factory=EncodedArray)
    reason: str | None = None
    truncated: bool = False


class ChatExchange(OpenAIExchange):
    paths = ("/v1/chat/completions", "/chat/completions")
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"
    reply_object = "chat.completion"

    def __init__(self, body: JSON, context: RequestContext) -> None:
        wire = decode(ChatBody, body)
        chat = wire.chat()
        context.omissions += omissions(wire.messages)
        self._logprobs = wire.logprobs or wire.top_logprobs > 0
        self._accept(wire, (chat,), wire.top_logprobs if self._logprobs else None, context)
        self._legacy = wire.legacy
        self._predicted = wire.prediction is not None
        options = wire.stream_options
        self._values = bool(options and options.include_values) and chat.schema is not None
        self._text_only = not (self._logprobs or self._values)
        self._written: defaultdict[int, _Written] = defaultdict(_Written)
        self._choices: dict[int, _Progress] = {}
        self._chunk_halves: dict[tuple[int, type[Event]], list[bytes]] = {}
        """For a choice's text or reasoning, the bytes of a chunk before and after its string."""

    def encode(self, index: int, event: Event) -> Iterator[JSON]:
        if (progress := self._choices.get(index)) is None:
            progress = self._choices[index] = _Progress(Values() if self._values else None)
            yield self._chunk(_choice(index, {"role": "assistant"}))
        if isinstance(event, Finish):
            chunk = self._chunk(_choice(index, {}, self._reason(event)))
            yield chunk | {"truncated": True} if event.truncated else chunk
            return
        choice = _choice(index, self._delta(event, progress))
        if isinstance(event, Text) and event.logprobs:
            choice["logprobs"] = {"content": [logprob(entry) for entry in event.logprobs]}
        yield self._chunk(choice)

    def write(self, index: int, event: Event) -> bytes:
        """Frame an event. Most chunks differ only in their text, so the rest is encoded once."""
        if not (self._text_only and isinstance(event, _PROSE)):
            return super().write(index, event)
        kind = type(event)
        if halves := self._chunk_halves.get((index, kind)):
            return orjson.dumps(event.text).join(halves)
        # The first event of its kind is encoded with no text, and split at that empty string.
        *opening, blank = map(self.frame, self.encode(index, kind("")))
        halves = self._chunk_halves[index, kind] = blank.rsplit(b'""', 1)
        return b"".join(opening) + orjson.dumps(event.text).join(halves)

    def add(self, index: int, event: Event) -> None:
        written = self._written[index]
        written.reply.add(event)
        if isinstance(event, Text) and event.logprobs:
            written.logprobs.extend([logprob(entry) for entry in event.logprobs])
        elif isinstance(event, Finish):
            written.reason, written.truncated = self._reason(event), event.truncated

    def whole(self) -> JSON:
        truncated = any(written.truncated for written in self._written.values())
        return self._reply(map(self._reply_choice, sorted(self._written)), truncated=truncated)

    def _usage(self) -> JSON:
        encoded = super()._usage()
        if self._predicted:
            usage = self._context.usage
            encoded["completion_tokens_details"] |= {
                "accepted_prediction_tokens": usage.accepted_prediction_tokens,
                "rejected_prediction_tokens": usage.rejected_prediction_tokens,
            }
        return encoded

    def _delta(
        self, event: Text | Reasoning | CallStart | CallArguments, progress: _Progress
    ) -> JSON:
        if isinstance(event, Text):
            if progress.values:
                return {"content": event.text, "values": progress.values.feed(event.text)}
            return {"content": event.text}
        if isinstance(event, Reasoning):
            return {"reasoning_content": event.text}
        if isinstance(event, CallStart):
            progress.call += 1
            call = _call(event)
        else:
            call = {"function": {"arguments": event.text}}
        if self._legacy:
            return {"function_call": call["function"]}
        return {"tool_calls": [{"index": progress.call, **call}]}

    def _reply_choice(self, index: int) -> JSON:
        written = self._written[index]
        reply = written.reply
        message: JSON = {"role": "assistant", "content": reply.text}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        calls = [_call(call, call.arguments) for call in reply.calls]
        if calls:
            message["content"] = message["content"] or None
            if self._legacy:
                message["function_call"] = calls[0]["function"]
            else:
                message["tool_calls"] = calls
        return {
            "index": index,
            "message": message,
            "logprobs": {"content": written.logprobs} if self._logprobs else None,
            "finish_reason": written.reason,
        }

    def _reason(self, finish: Finish) -> str:
        return "function_call" if self._legacy and finish.reason == "tool_calls" else finish.reason


def _choice(index: int, delta: JSON, finish_reason: str | None = None) -> JSON:
    return {"index": index, "delta": delta, "finish_reason": finish_reason}


def _call(call: CallStart | ToolCall, arguments: str = "") -> JSON:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
