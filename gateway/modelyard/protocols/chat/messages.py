"""The `messages` of OpenAI's chat completions, with their parts and calls."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, Tag, model_validator

from modelyard.protocols.base import Wire
from modelyard.protocols.parts import (
    NOT_STORED,
    Unknown,
    all_skipped,
    file_part,
    image_part,
    read_parts,
    unknown_unless,
)
from modelyard.protocols.tools import Call, FunctionCall
from modelyard.request.parts import Part, Unreadable, compose, describe_file
from modelyard_adapters.tasks import Message, ToolCall

PartKind = Literal["text", "input_text", "output_text", "refusal", "image_url", "file"]


class ImageURL(Wire):
    url: str
    detail: str | None = None


class WireFile(Wire):
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None

    def part(self) -> Part:
        if self.file_id and not self.file_data:
            problem = f"{NOT_STORED}; send file_data"
            return Unreadable(describe_file(self.filename), problem, "file.file_id")
        return file_part(self.file_data or "", self.filename)


class WirePart(Wire):
    type: PartKind = "text"
    text: str | None = None
    refusal: str | None = None
    image_url: ImageURL | str | None = None
    file: WireFile | None = None

    @model_validator(mode="after")
    def _require_file(self) -> Self:
        has_file = self.file and (self.file.file_data is not None or self.file.file_id)
        if self.type == "file" and not has_file:
            raise ValueError("this needs file.file_data")
        return self

    def parts(self) -> Iterable[Part]:
        if self.type == "file" and self.file:
            return (self.file.part(),)
        if self.type != "image_url":
            return (self.text or self.refusal or "",)
        if isinstance(self.image_url, ImageURL):
            return (image_part(self.image_url.url, self.image_url.detail),)
        return (image_part(self.image_url or ""),)


AnyPart = Annotated[
    Annotated[WirePart, Tag("Known")] | Annotated[Unknown, Tag("Unknown")],
    unknown_unless(get_args(PartKind)),
]


class WireMessage(Wire):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Annotated[list[AnyPart], Field(fail_fast=True)] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: Annotated[list[Call], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None
    function_call: FunctionCall | None = None

    @property
    def is_skipped(self) -> bool:
        """Whether nothing in it is read, and the conversation keeps its shape without it."""
        if self.role in ("user", "tool", "function") or not all_skipped(self.content):
            return False
        return not (self.tool_calls or self.function_call)

    def message(self, position: int) -> Message:
        role, call_id, reasoning = self.role, self.tool_call_id, ""
        calls: tuple[ToolCall, ...] = ()
        if role == "function":
            # The older function calls have no ids; a result answers the message before it.
            role, call_id = "tool", f"call_{position - 1}"
        else:
            reasoning, calls = self.reasoning_content or self.reasoning or "", self._calls(position)
        if not isinstance(self.content, list):
            return Message(role, self.content or "", reasoning, calls, call_id, self.name)
        parts = read_parts(self.content, f"messages[{position}].content")
        return compose(
            role, parts, reasoning=reasoning, calls=calls, call_id=call_id, name=self.name
        )

    def _calls(self, position: int) -> tuple[ToolCall, ...]:
        if self.tool_calls:
            return tuple(call.function.call(call.id or "") for call in self.tool_calls)
        return (self.function_call.call(f"call_{position}"),) if self.function_call else ()


def read_messages(messages: Sequence[WireMessage]) -> tuple[Message, ...]:
    return tuple(
        wire.message(position) for position, wire in enumerate(messages) if not wire.is_skipped
    )
