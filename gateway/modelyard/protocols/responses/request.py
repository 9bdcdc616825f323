"""The body of OpenAI's Responses API, and its meaning as a `Request`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from modelyard.protocols.base import MAX_MESSAGES, Wire, decode
from modelyard.protocols.constraints import Constraint, ConstraintFields
from modelyard.protocols.openai import TopLogprobs
from modelyard.protocols.responses.input import AdditionalTools, Item, read_items
from modelyard.protocols.responses.tools import ToolChoice, ToolSet, WireTools
from modelyard.request import Request
from modelyard.request.parameters import Effort, Limit, Parameters
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON, Chat, Message

COMPACTION_TRIGGER = "compaction_trigger"
REFUSED = {
    "conversation": "send `previous_response_id`, or the whole conversation in `input`",
    "background": "send `stream: true` and keep the connection open",
    "prompt": "the gateway stores no prompts, so send the text in `instructions`",
    "context_management": "shorten `input` with /v1/responses/compact, or send `truncation: auto`",
    "moderation": "the gateway has no moderation model",
}


class Format(Wire):
    type: Literal["text", "json_object", "json_schema"]
    schema_: JSON | None = Field(None, alias="schema")

    def to_schema(self) -> JSON | None:
        if self.type == "json_schema" and self.schema_ is None:
            raise InvalidRequest("text.format.schema: this is required", param="text.format.schema")
        if self.type == "text":
            return None
        return self.schema_ if self.type == "json_schema" else {"type": "object"}


class TextOptions(Wire):
    format: Format | None = None


class ReasoningOptions(Wire):
    effort: Effort | None = None


def as_items(value: Any) -> Any:
    return [{"content": value}] if isinstance(value, str) else value


def ends_in_trigger(value: Any) -> bool:
    """Whether an `input` asks for a summary of itself, as Codex's does, and not for an answer."""
    last = value[-1] if isinstance(value, list) and value else None
    return isinstance(last, dict) and last.get("type") == COMPACTION_TRIGGER


def _history(value: Any) -> Any:
    return value[:-1] if ends_in_trigger(value) else as_items(value)


class EarlierItems(Wire):
    input: Annotated[list[Item], Field(fail_fast=True)]


class ResponsesBody(ConstraintFields, Parameters):
    model: str | None = None
    input: Annotated[
        list[Item], Field(max_length=MAX_MESSAGES, fail_fast=True), BeforeValidator(_history)
    ]
    instructions: str | None = None
    tools: WireTools = Field(default_factory=list)
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    max_tokens: Limit = Field(
        None, validation_alias=AliasChoices("max_output_tokens", "max_tokens")
    )
    include: tuple[str, ...] = Field((), fail_fast=True)
    top_logprobs: TopLogprobs = 0
    truncation: Literal["auto", "disabled"] = "disabled"
    stream: bool = False
    prompt_cache_key: str | None = None
    store: bool = True
    previous_response_id: str | None = None

    def prepend(self, earlier: list[JSON]) -> None:
        if len(earlier) + len(self.input) > MAX_MESSAGES:
            problem = f"with the previous response's items, this has over {MAX_MESSAGES:,}"
            raise InvalidRequest(f"input: {problem}", param="input")
        self.input[:0] = decode(EarlierItems, {"input": earlier}).input

    def tool_set(self) -> ToolSet:
        later = [
            tool for item in self.input if isinstance(item, AdditionalTools) for tool in item.tools
        ]
        return ToolSet(self.tools + later, self.tool_choice)

    def request(self, tool_set: ToolSet, earlier: int) -> Request:
        instructions = [Message("system", self.instructions)] if self.instructions else []
        messages = (*instructions, *read_items(self.input, earlier))
        if not messages:
            raise InvalidRequest("input: this needs at least one message", param="input")
        chat = Chat(
            messages,
            tool_set.tools,
            tool_set.choice,
            parallel_calls=self.parallel_tool_calls,
            schema=self.constraint.schema,
            reasoning_effort=(self.reasoning and self.reasoning.effort) or self.reasoning_effort,
            template_kwargs=self.chat_template_kwargs or {},
            pattern=self.constraint.pattern,
        )
        sampling = self.sampling()
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            sampling["logprobs"] = self.top_logprobs
        return Request(
            self.model,
            (chat,),
            sampling,
            self.stop,
            session=self.prompt_cache_key,
            history="truncate" if self.truncation == "auto" else "whole",
            field_names=self.constraint.field_names,
        )

    def _given(self) -> Iterator[Constraint]:
        if self.text and self.text.format and (schema := self.text.format.to_schema()) is not None:
            yield Constraint("text.format", schema)
        yield from super()._given()
