"""The items of a Responses request's `input`, and the messages that they add up to."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from modelyard.protocols.base import Wire
from modelyard.protocols.opaque import unpack
from modelyard.protocols.parts import Unknown, all_skipped
from modelyard.protocols.responses.content import PART_KINDS, Content, WirePart, read_content
from modelyard.protocols.responses.references import is_reference
from modelyard.protocols.responses.tools import FREE_TEXT, WireTools, flat_name
from modelyard.protocols.tools import tool_call
from modelyard.request.parts import Part, Unreadable, compose
from modelyard_adapters.tasks import JSON, Message, ToolCall

_KINDS = {
    "message": "InputMessage",
    "agent_message": "AgentMessage",
    "reasoning": "InputReasoning",
    "function_call": "InputCall",
    "custom_tool_call": "InputCall",
    "function_call_output": "InputCallOutput",
    "custom_tool_call_output": "InputCallOutput",
    "compaction": "InputCompaction",
    "additional_tools": "AdditionalTools",
}
_SUMMARY = "The earlier part of this conversation was replaced by this summary of it:"

Unpacked = Annotated[str, BeforeValidator(unpack)]


class InputMessage(Wire):
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Content | None

    def parts(self, field: str) -> list[Part]:
        return read_content(self.content, f"{field}.content")


class AgentMessage(InputMessage):
    """One agent's words to another. Their `encrypted_content` may stand beside the parts."""

    content: Content | None = None
    encrypted_content: str | None = None

    def parts(self, field: str) -> list[Part]:
        beside = WirePart(type="encrypted_content", encrypted_content=self.encrypted_content)
        return [*super().parts(field), *filter(None, beside.parts())]


class ReasoningText(Wire):
    text: str = ""


class InputReasoning(Wire):
    content: Annotated[list[ReasoningText], Field(fail_fast=True)] | None = None
    summary: Annotated[list[ReasoningText], Field(fail_fast=True)] | None = None
    encrypted_content: Unpacked = ""

    def text(self) -> str:
        shown = self.content or self.summary or ()
        return self.encrypted_content or "\n\n".join(part.text for part in shown if part.text)


class InputCompaction(Wire):
    encrypted_content: Unpacked

    def message(self) -> Message:
        if summary := self.encrypted_content:
            return Message("user", f"{_SUMMARY}\n\n{summary}")
        lost = Unreadable("A summary of the earlier conversation", "is encrypted")
        return compose("user", [lost])


class InputCall(Wire):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str | JSON | None = None
    input: str | None = None

    def call(self) -> ToolCall:
        arguments = self.arguments if self.input is None else {FREE_TEXT: self.input}
        return tool_call(self.call_id, flat_name(self.namespace, self.name), arguments)


class InputCallOutput(Wire):
    call_id: str | None = None
    output: Content | None


class AdditionalTools(Wire):
    tools: WireTools


def _kind(item: Any) -> str | None:
    """The tag of an item's class, or None for an item that is refused."""
    # To skip a reference, or a part that lacks its message, would lose the conversation.
    if not isinstance(item, dict) or is_reference(item):
        return None
    kind = str(item.get("type") or "message")
    return None if kind in PART_KINDS else _KINDS.get(kind, "Unknown")


Item = Annotated[
    Annotated[InputMessage, Tag("InputMessage")]
    | Annotated[AgentMessage, Tag("AgentMessage")]
    | Annotated[InputReasoning, Tag("InputReasoning")]
    | Annotated[InputCall, Tag("InputCall")]
    | Annotated[InputCallOutput, Tag("InputCallOutput")]
    | Annotated[InputCompaction, Tag("InputCompaction")]
    | Annotated[AdditionalTools, Tag("AdditionalTools")]
    | Annotated[Unknown, Tag("Unknown")],
    Discriminator(
        _kind,
        custom_error_type="item_type",
        custom_error_message="this should be a whole message, reasoning item, function or custom "
        "tool call or call output, or a reference with the id of a stored one",
    ),
]


def read_items(items: Sequence[Item], earlier: int) -> Iterator[Message]:
    """The items as messages. The first `earlier` items are from the previous response."""
    history = _history(items, earlier)
    for by_assistant, run in groupby(history, lambda pair: _is_from_assistant(pair[1])):
        if by_assistant:
            yield from _assistant_turn(list(run))
            continue
        for field, item in run:
            if isinstance(item, InputCallOutput):
                parts = read_content(item.output, f"{field}.output")
                yield compose("tool", parts, call_id=item.call_id)
            elif isinstance(item, InputMessage):
                yield compose(item.role, item.parts(field))
            elif isinstance(item, InputCompaction):
                yield item.message()


def _history(items: Sequence[Item], earlier: int) -> Iterator[tuple[str, Item]]:
    """The items that go into the prompt, each with its field.

    The output of a skipped call is skipped too, since templates refuse a result without a call.
    """
    skipped_calls: set[str | None] = set()
    for position, item in enumerate(items, -earlier):
        match item:
            case Unknown(call_id=str(call_id)):
                skipped_calls.add(call_id)
                continue
            case Unknown() | AdditionalTools():
                continue
            case InputMessage() if item.role != "user" and all_skipped(item.content):
                continue
            case InputCallOutput() if item.call_id in skipped_calls:
                continue
            case InputCall():
                skipped_calls.discard(item.call_id)
        yield f"input[{position}]" if position >= 0 else "previous_response_id", item


def _is_from_assistant(item: Item) -> bool:
    if isinstance(item, InputMessage):
        return item.role == "assistant"
    return isinstance(item, InputReasoning | InputCall)


def _assistant_turn(run: Sequence[tuple[str, Item]]) -> Iterator[Message]:
    """One message, as the model wrote it, so that the next prompt extends the last."""
    parts, thoughts, calls = [], [], []
    for field, item in run:
        if isinstance(item, InputMessage):
            parts += item.parts(field)
        elif isinstance(item, InputReasoning):
            thoughts.append(item.text())
        elif isinstance(item, InputCall):
            calls.append(item.call())
    reasoning = "\n\n".join(filter(None, thoughts))
    if reasoning or len(thoughts) < len(run):
        yield compose("assistant", parts, reasoning=reasoning, calls=tuple(calls))
