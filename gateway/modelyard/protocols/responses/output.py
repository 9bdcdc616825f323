"""The items of a response's `output`. Each frames its own text as stream events."""

from abc import ABC, abstractmethod
from typing import ClassVar

from modelyard.output.values import Values
from modelyard.protocols import opaque
from modelyard.protocols.encoding import EncodedArray
from modelyard.protocols.openai import logprob
from modelyard.protocols.responses.tools import FREE_TEXT, ClientTool
from modelyard_adapters.events import CallArguments, Reasoning, Text
from modelyard_adapters.tasks import JSON

Delta = Text | Reasoning | CallArguments


class OutputItem(ABC):
    """One item that is being written: it is opened, is added to, and is closed."""

    prefix: ClassVar[str]
    """What its id starts with."""
    topic: ClassVar[str]
    """What its `.delta` and `.done` events are named after."""
    field: ClassVar[str]
    """Where its `.done` event has the text."""
    within: ClassVar[JSON] = {}
    """Where in the item the text is."""

    def __init__(self, response_id: str, index: int) -> None:
        self._id = f"{self.prefix}_{response_id}{index:02x}"
        self._index = index
        self._place: JSON = {"item_id": self._id, "output_index": index, **self.within}
        self._delta = {"type": f"{self.topic}.delta", **self._place, "delta": ""}
        self._pieces: list[str] = []

    def open(self) -> list[JSON]:
        return [self._announce("added", "in_progress")]

    def add(self, event: Delta) -> JSON:
        self._pieces.append(event.text)
        chunk = self._delta.copy()
        chunk["delta"] = event.text
        return chunk

    def close(self, status: str) -> list[JSON]:
        return [*self._done(), self._announce("done", status)]

    def snapshot(self, status: str) -> JSON:
        return {"id": self._id, "status": status, **self._body(status)}

    @abstractmethod
    def _body(self, status: str) -> JSON: ...

    @property
    def _text(self) -> str:
        return "".join(self._pieces)

    def _done(self) -> list[JSON]:
        return [{"type": f"{self.topic}.done", **self._place, self.field: self._text}]

    def _announce(self, step: str, status: str) -> JSON:
        item = self.snapshot(status)
        return {"type": f"response.output_item.{step}", "output_index": self._index, "item": item}


class ProseItem(OutputItem):
    """An item whose text is its one content part."""

    field = "text"
    within: ClassVar[JSON] = {"content_index": 0}

    def open(self) -> list[JSON]:
        return [*super().open(), self._announce_part("added")]

    @abstractmethod
    def _part(self) -> JSON: ...

    def _content(self, status: str) -> list[JSON]:
        return [] if status == "in_progress" else [self._part()]

    def _done(self) -> list[JSON]:
        return [*super()._done(), self._announce_part("done")]

    def _announce_part(self, step: str) -> JSON:
        return {"type": f"response.content_part.{step}", **self._place, "part": self._part()}


class ReasoningItem(ProseItem):
    prefix, topic = "rs", "response.reasoning_text"

    def _body(self, status: str) -> JSON:
        return {"type": "reasoning", "summary": [], "content": self._content(status)}

    def _part(self) -> JSON:
        return {"type": "reasoning_text", "text": self._text}


class PortableReasoningItem(ReasoningItem):
    """Reasoning that is also in `encrypted_content`, for a client that sends back only that."""

    def _body(self, status: str) -> JSON:
        body = super()._body(status)
        if status != "in_progress":
            body["encrypted_content"] = opaque.pack(self._text)
        return body


class MessageItem(ProseItem):
    prefix, topic = "msg", "response.output_text"

    def __init__(self, response_id: str, index: int) -> None:
        super().__init__(response_id, index)
        self._logprobs = EncodedArray()
        self._delta["logprobs"] = ()

    def add(self, event: Delta) -> JSON:
        chunk = super().add(event)
        if isinstance(event, Text) and event.logprobs:
            chunk["logprobs"] = [logprob(entry) for entry in event.logprobs]
            self._logprobs.extend(chunk["logprobs"])
        return chunk

    def _body(self, status: str) -> JSON:
        return {"type": "message", "role": "assistant", "content": self._content(status)}

    def _part(self) -> JSON:
        # The part is announced empty, and that event is encoded after the first text was added.
        logprobs = self._logprobs if self._pieces else ()
        return {"type": "output_text", "text": self._text, "annotations": [], "logprobs": logprobs}

    def _done(self) -> list[JSON]:
        text, part = super()._done()
        return [text | {"logprobs": self._logprobs}, part]


class FunctionItem(OutputItem):
    prefix, topic, field = "fc", "response.function_call_arguments", "arguments"
    kind: ClassVar[str] = "function_call"

    def __init__(self, response_id: str, index: int, call_id: str, tool: ClientTool) -> None:
        super().__init__(response_id, index)
        self._call = {"type": self.kind, "call_id": call_id, "name": tool.name}
        if tool.namespace:
            self._call["namespace"] = tool.namespace

    def _body(self, status: str) -> JSON:
        return {**self._call, self.field: self._text}


class CustomItem(FunctionItem):
    """A custom tool's call. The model writes arguments, and the client gets the string in them."""

    prefix, topic, field = "ctc", "response.custom_tool_call_input", "input"
    kind = "custom_tool_call"

    def __init__(self, response_id: str, index: int, call_id: str, tool: ClientTool) -> None:
        super().__init__(response_id, index, call_id, tool)
        self._values = Values()

    def add(self, event: Delta) -> JSON:
        return super().add(CallArguments(self._values.feed(event.text).get(f"$.{FREE_TEXT}", "")))


def compaction_item(response_id: str, summary: str) -> JSON:
    packed = opaque.pack(summary)
    return {"id": f"cmp_{response_id}", "type": "compaction", "encrypted_content": packed}
