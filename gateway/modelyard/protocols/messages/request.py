"""The body of Anthropic's Messages API, and its meaning as a `Request`."""

from collections.abc import Iterator
from typing import Annotated, Literal

import orjson
from pydantic import Field, field_validator

from modelyard.protocols.base import MAX_MESSAGES, Wire
from modelyard.protocols.constraints import Constraint, ConstraintFields
from modelyard.protocols.messages.input import System, Turn, read_turns
from modelyard.protocols.tools import MAX_TOOLS, Mode, ToolName, choose_tool
from modelyard.request import Request
from modelyard.request.parameters import Count, Effort, Parameters, Stops
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.tasks import CONTINUE, JSON, Chat, Message, Tool

REFUSED = {
    "mcp_servers": "the gateway runs no tools itself, so offer theirs in `tools`",
    "container": "the gateway runs no code",
    "thread": "the gateway stores no threads, so send the whole conversation in `messages`",
    "compaction": "shorten `messages` yourself",
}


class WireTool(Wire):
    type: str | None = None
    name: ToolName
    description: str | None = None
    input_schema: JSON | None = None
    input_examples: Annotated[list[JSON], Field(fail_fast=True)] | None = None
    strict: bool | None = None

    @field_validator("type")
    @classmethod
    def _refuse_built_in(cls, kind: str | None) -> None:
        if kind not in (None, "custom"):
            raise ValueError("Anthropic's own tools are not supported; give one an input_schema")

    def tool(self) -> Tool:
        description = self.description
        if self.input_examples:
            examples = orjson.dumps(self.input_examples).decode()
            description = f"{description or ''}\n\nExample inputs: {examples}".lstrip()
        return Tool(self.name, description, self.input_schema, bool(self.strict))


class ToolChoice(Wire):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def choice(self) -> Mode | Tool:
        if self.type == "tool":
            return Tool(self.name or "")
        return "required" if self.type == "any" else self.type


class Thinking(Wire):
    type: Literal["enabled", "disabled", "adaptive", "between_tools"] = "adaptive"
    budget_tokens: Count | None = None
    display: str | None = None

    def effort(self, stated: str | None) -> str | None:
        """The level that tells the model, or an upstream, how much thinking to plan for."""
        if self.type == "disabled":
            return "none"
        if stated or self.type != "enabled":
            return stated
        budget = self.budget_tokens or 4096
        if budget < 4096:
            return "low"
        return "medium" if budget < 16384 else "high"

    def hints(self) -> JSON:
        if self.type == "disabled" or self.budget_tokens is None:
            return {}
        return {"thinking_token_budget": self.budget_tokens}


class Format(Wire):
    type: Literal["json_schema"] = "json_schema"
    schema_: JSON = Field(alias="schema")


class OutputConfig(Wire):
    effort: Effort | None = None
    format: Format | None = None


class Edit(Wire):
    type: str


class ContextManagement(Wire):
    edits: Annotated[list[Edit], Field(fail_fast=True)] | None = None


class Metadata(Wire):
    user_id: str | None = None


class MessagesBody(ConstraintFields, Parameters):
    model: str | None = None
    messages: list[Turn] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    system: System = Field(default_factory=list)
    tools: list[WireTool] = Field(default_factory=list, max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: ToolChoice = Field(default_factory=ToolChoice)
    thinking: Thinking = Field(default_factory=Thinking)
    output_config: OutputConfig = Field(default_factory=OutputConfig)
    output_format: Format | None = None
    stop: Stops | None = Field(None, validation_alias="stop_sequences")
    stream: bool = False
    metadata: Metadata | None = None
    context_management: ContextManagement | None = None

    def request(self) -> Request:
        self._refuse_edits()
        # Claude Code's user id names its session. Any other would pile a user on one replica.
        user = (self.metadata and self.metadata.user_id) or ""
        session = user if "session_" in user else None
        return Request(
            self.model,
            (self._chat(),),
            self.sampling(),
            self.stop,
            session=session,
            sampling_hints=self.thinking.hints(),
            field_names=self.constraint.field_names,
        )

    def _given(self) -> Iterator[Constraint]:
        if format := self.output_config.format or self.output_format:
            yield Constraint("output_config.format", format.schema_)
        yield from super()._given()

    def _refuse_edits(self) -> None:
        # Claude Code always sends an edit about past thinking, which the template decides on.
        edits = (self.context_management and self.context_management.edits) or ()
        if not all(edit.type.startswith("clear_thinking") for edit in edits):
            raise Unsupported("context_management", "shorten `messages` yourself")

    def _chat(self) -> Chat:
        messages = list(read_turns(self.system, self.messages))
        if messages[-1:] == [Message("assistant")]:
            messages.pop()
        if not messages:
            raise InvalidRequest("messages: there is nothing to answer", param="messages")
        prefill = {CONTINUE: True} if messages[-1].role == "assistant" else {}
        if prefill and self.constraint.schema is not None:
            raise Unsupported(self.constraint.field, "the last message is the assistant's")
        tools = tuple(wire.tool() for wire in self.tools)
        return Chat(
            tuple(messages),
            tools,
            choose_tool(self.tool_choice.choice(), tools, "tool_choice"),
            parallel_calls=not self.tool_choice.disable_parallel_tool_use,
            schema=self.constraint.schema,
            reasoning_effort=self.thinking.effort(
                self.output_config.effort or self.reasoning_effort
            ),
            template_kwargs=(self.chat_template_kwargs or {}) | prefill,
            pattern=self.constraint.pattern,
        )
