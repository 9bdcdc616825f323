"""Anthropic's content blocks."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, Tag, model_validator

from modelyard.protocols.base import Wire
from modelyard.protocols.opaque import unpack
from modelyard.protocols.parts import (
    NOT_STORED,
    Unknown,
    data_url,
    file_part,
    image_part,
    linked_file_part,
    read_parts,
    unknown_unless,
)
from modelyard.request.parts import Part, Unreadable, compose, describe_file
from modelyard_adapters.tasks import JSON, Message

_KNOWN_OR_NOT = unknown_unless(
    {"text", "input_text", "output_text", "image", "document", "search_result", "compaction"}
    | {"thinking", "redacted_thinking", "tool_use", "tool_result", "tool_reference"}
)
_SEND_DATA = f"{NOT_STORED}; send a base64 source"
_UNKNOWN_SOURCE = "has an unknown kind of source; send a base64 source"
_BY_TYPE = Field(discriminator="type")

UnknownBlock = Annotated[Unknown, Tag("Unknown")]


def as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class TextBlock(Wire):
    type: Literal["text", "input_text", "output_text"] = "text"
    text: str

    def parts(self) -> Iterable[Part]:
        return (self.text,)


class ImageSource(Wire):
    type: str
    media_type: str | None = None
    data: str = ""
    url: str = ""


class ImageBlock(Wire):
    type: Literal["image"]
    source: ImageSource

    def parts(self) -> Iterable[Part]:
        source = self.source
        if source.type == "file":
            return (Unreadable("An image", _SEND_DATA, "source.type"),)
        if source.type not in ("base64", "url"):
            return (Unreadable("An image", _UNKNOWN_SOURCE, "source.type"),)
        return (image_part(source.url or data_url(source.data, source.media_type)),)


PlainBlock = Annotated[TextBlock | ImageBlock, _BY_TYPE, Tag("Known")]
Plain = Annotated[
    list[Annotated[PlainBlock | UnknownBlock, _KNOWN_OR_NOT]],
    Field(fail_fast=True),
    BeforeValidator(as_blocks),
]


class DocumentSource(Wire):
    type: str
    media_type: str | None = None
    data: str = ""
    url: str = ""
    content: Plain = Field(default_factory=list)

    @model_validator(mode="after")
    def _require_data(self) -> Self:
        if self.type == "base64" and "data" not in self.model_fields_set:
            raise ValueError("this needs data")
        return self


class DocumentBlock(Wire):
    type: Literal["document"]
    source: DocumentSource
    title: str | None = None
    context: str | None = None

    def parts(self) -> Iterable[Part]:
        source, title, context = self.source, self.title, self.context or ""
        match source.type:
            case "base64":
                return context, file_part(data_url(source.data, source.media_type), title)
            case "url":
                return context, linked_file_part(source.url, title, "source.type")
            case "file":
                return context, Unreadable(describe_file(title), _SEND_DATA, "source.type")
            case "text" | "content":
                parts = read_parts(source.content, "source.content")
                return title or "", context, source.data, *parts
        return context, Unreadable(describe_file(title), _UNKNOWN_SOURCE, "source.type")


class SearchResultBlock(Wire):
    type: Literal["search_result"]
    title: str
    source: str
    content: Plain

    def parts(self) -> Iterable[Part]:
        return self.title, self.source, *read_parts(self.content, "content")


class ToolReferenceBlock(Wire):
    type: Literal["tool_reference"]
    tool_name: str

    def parts(self) -> Iterable[Part]:
        return (self.tool_name,)


class CompactionBlock(Wire):
    """Anthropic's summary of the turns that the client then dropped."""

    type: Literal["compaction"]
    content: str | None = None

    def parts(self) -> Iterable[Part]:
        return (self.content or "",)


Readable = TextBlock | ImageBlock | DocumentBlock | SearchResultBlock | ToolReferenceBlock
ResultBlock = Annotated[Readable, _BY_TYPE, Tag("Known")]


class _Aside(Wire):
    """A block that adds nothing to its own turn's content."""

    def parts(self) -> Iterable[Part]:
        return ()


class ThinkingBlock(_Aside):
    """Earlier reasoning. A redacted block, which only Anthropic can read, counts as empty."""

    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""
    omitted: Annotated[str, BeforeValidator(unpack)] = Field("", alias="signature")


class ToolUseBlock(_Aside):
    type: Literal["tool_use"]
    id: str
    name: str
    input: JSON | str | None = None


class ToolResultBlock(_Aside):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[
        list[Annotated[ResultBlock | UnknownBlock, _KNOWN_OR_NOT]],
        Field(fail_fast=True),
        BeforeValidator(as_blocks),
    ] = Field(default_factory=list)
    is_error: bool | None = None

    def message(self) -> Message:
        """The tool's message. No template has a place for `is_error`, so it is put in words."""
        parts = ["Error:" if self.is_error else "", *read_parts(self.content, "content")]
        return compose("tool", [part for part in parts if part], call_id=self.tool_use_id)


KnownBlock = Annotated[
    Readable | CompactionBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock,
    _BY_TYPE,
    Tag("Known"),
]
Block = Annotated[KnownBlock | UnknownBlock, _KNOWN_OR_NOT]
SystemBlock = Annotated[Annotated[TextBlock, Tag("Known")] | UnknownBlock, _KNOWN_OR_NOT]
