"""One request, and its events as those of a response."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from modelyard.protocols.base import Exchange, decode, named_frame, refuse_fields
from modelyard.protocols.encoding import Bytes, encode_pieces
from modelyard.protocols.parts import omissions
from modelyard.protocols.responses.echo import echo
from modelyard.protocols.responses.output import (
    CustomItem,
    Delta,
    FunctionItem,
    MessageItem,
    OutputItem,
    PortableReasoningItem,
    ReasoningItem,
    compaction_item,
)
from modelyard.protocols.responses.references import PreviousResponseNotFound
from modelyard.protocols.responses.request import (
    REFUSED,
    ResponsesBody,
    as_items,
    ends_in_trigger,
)
from modelyard.request import RequestContext
from modelyard_adapters.errors import ContextExceeded, ModelyardError
from modelyard_adapters.events import CallArguments, CallStart, Event, Finish, Reasoning, Text
from modelyard_adapters.tasks import JSON

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_CODEX_SUMMARY = re.compile(r'"request_kind":\s*"compaction"')


class ResponsesExchange(Exchange):
    paths: ClassVar[tuple[str, ...]] = ("/v1/responses",)
    field_names: ClassVar[Mapping[str, str]] = {
        "messages": "input",
        "response_format": "text.format",
        "max_tokens": "max_output_tokens",
    }
    frame = staticmethod(named_frame)

    def __init__(
        self, body: JSON, context: RequestContext, earlier: list[JSON] | None = None
    ) -> None:
        """`earlier` has the items that the body's `previous_response_id` stands for."""
        refuse_fields(body, REFUSED)  # First, since such a request may well have no `input`.
        if body.get("previous_response_id") and body.get("input") is None:
            body = body | {"input": []}
        wire = decode(ResponsesBody, body)
        if earlier:
            wire.prepend(earlier)
        elif wire.previous_response_id and earlier is None:
            raise PreviousResponseNotFound(wire.previous_response_id)
        self.input_items: list[JSON] = [*(earlier or ()), *as_items(body["input"])]
        self.asks_to_store = wire.store
        self.stored = False
        """The response's `store` field. The server sets it to whether the response is kept."""
        self._tool_set = wire.tool_set()
        self.request = wire.request(self._tool_set, len(earlier or ()))
        if ends_in_trigger(body["input"]):
            self.request = replace(self.request, history="compact")
        is_portable = "reasoning.encrypted_content" in wire.include
        self._reasoning_item = PortableReasoningItem if is_portable else ReasoningItem
        context.omissions += omissions(wire.input)
        self.stream = wire.stream
        self._context = context
        self._id = context.id.removeprefix("req_")
        self._created = int(time.time())
        self._settings = echo(body)
        self._is_codex_summary = _is_codex_summary(body)
        self._sent = 0
        self._output: list[JSON] = []
        self._item: OutputItem | None = None
        self._open_kind: type[Delta] | None = None
        """The kind of event that the open item takes."""
        self._outcome: JSON = {}

    @property
    def has_reply(self) -> bool:
        """Whether there is anything to store. Not if it broke off before the model wrote."""
        return bool(self._output) or self._outcome["status"] == "incomplete"

    def break_off(self, error: ModelyardError | None) -> None:
        """End the response as failed. Without an error it is cancelled, unless it is whole."""
        if self._outcome and not error:
            return
        item, self._item = self._item, None
        if item:  # never announced as done, or Codex would run half a call
            self._output.append(item.snapshot("incomplete"))
        self._outcome = {"status": "failed" if error else "cancelled"}
        if error:
            self._outcome["error"] = self.error(error)["error"]

    def add(self, index: int, event: Event) -> None:
        self.encode(index, event)

    def whole(self) -> JSON:
        return self._response(**self._outcome)

    def encode(self, index: int, event: Event) -> list[JSON]:
        if self._item and self._open_kind and isinstance(event, self._open_kind):
            return self._numbered([self._item.add(event)])
        if isinstance(event, Finish):
            return self._numbered([*self._begin(), *self._finish(event)])
        return self._numbered([*self._begin(), *self._close("completed"), *self._open(event)])

    def pieces(self, chunks: Iterable[JSON]) -> list[Bytes]:
        """Frame chunks without a copy. Four of a reply's last events repeat all its logprobs."""
        pieces: list[Bytes] = []
        for chunk in chunks:
            pieces += (f"event: {chunk['type']}\ndata: ".encode(), *encode_pieces(chunk), b"\n\n")
        return pieces

    def end(self) -> list[JSON]:
        """The last event. Codex hangs up on it, so it waits until the request is accounted for."""
        return self._numbered([self._status_event(**self._outcome)])

    def keep_alive(self) -> list[JSON]:
        """A status event, since Codex's idle timer ignores SSE comments."""
        return self._numbered(self._begin() or [self._status_event("in_progress")])

    def fail(self, error: ModelyardError) -> list[JSON]:
        """Two events, as OpenAI sends: the first makes its SDKs raise, and Codex reads the next."""
        self.break_off(error)
        detail = self._outcome["error"]
        raised = {**detail, "type": "error", "error": detail}
        return self._numbered([*self._begin(), raised, self._status_event(**self._outcome)])

    def fails_in_stream(self, error: ModelyardError) -> bool:
        """True for an overflow, which Codex recognises only in `response.failed`."""
        return error.code == ContextExceeded.code

    def _begin(self) -> list[JSON]:
        if self._sent:
            return []
        started = self._status_event("in_progress")
        return [started | {"type": "response.created"}, started]

    def _open(self, event: Delta | CallStart) -> Iterator[JSON]:
        index = len(self._output)
        if isinstance(event, CallStart):
            tool = self._tool_set.client_tool(event.name)
            call = CustomItem if tool.custom else FunctionItem
            self._item, self._open_kind = call(self._id, index, event.id, tool), CallArguments
            yield from self._item.open()
        elif self.request.history == "compact":
            item = compaction_item(self._id, event.text)  # the summary comes whole
            self._output.append(item)
            for step in ("added", "done"):
                yield {"type": f"response.output_item.{step}", "output_index": index, "item": item}
        else:
            prose = self._reasoning_item if isinstance(event, Reasoning) else MessageItem
            self._item, self._open_kind = prose(self._id, index), type(event)
            yield from self._item.open()
            yield self._item.add(event)

    def _close(self, status: str) -> list[JSON]:
        item, self._item = self._item, None
        if item is None:
            return []
        chunks = item.close(status)
        self._output.append(chunks[-1]["item"])
        return chunks

    def _finish(self, finish: Finish) -> Iterator[JSON]:
        if finish.truncated and self._is_codex_summary:
            # Codex gives up on an incomplete summary. After an overflow, it sends less.
            used = finish.usage.prompt_tokens + finish.usage.completion_tokens
            raise ContextExceeded(used + 1, used)
        reason = _INCOMPLETE.get(finish.reason)
        status = "incomplete" if reason else "completed"
        if not reason and not self._output and self._open_kind in (None, Reasoning):
            # An agent that gets neither a message nor a call only asks again.
            yield from self._close(status)
            yield from self._open(Text(""))
        yield from self._close(status)
        details = {"reason": reason} if reason else None
        ended = None if reason else int(time.time())
        self._outcome = {"status": status, "incomplete_details": details, "completed_at": ended}

    def _numbered(self, chunks: list[JSON]) -> list[JSON]:
        for chunk in chunks:
            chunk["sequence_number"] = self._sent
            self._sent += 1
        return chunks

    def _status_event(self, status: str, **outcome: JSON | None) -> JSON:
        return {"type": f"response.{status}", "response": self._response(status, **outcome)}

    def _response(self, status: str, **outcome: JSON | None) -> JSON:
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "completed_at": None,
            "model": self._context.model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": list(self._output),
            "usage": None if status == "in_progress" else self._usage(),
            "store": self.stored,
            **self._settings,
            **outcome,
        }

    def _usage(self) -> JSON:
        usage = self._context.usage
        return {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        }


def _is_codex_summary(body: JSON) -> bool:
    """Whether Codex asks for a summary of its history, which it does with an ordinary request."""
    match body.get("client_metadata"):
        case {"x-codex-turn-metadata": str(metadata)}:
            return _CODEX_SUMMARY.search(metadata) is not None
    return False
