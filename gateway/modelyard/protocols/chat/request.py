"""The body of OpenAI's chat completions, and its meaning as a `Chat`."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from modelyard.protocols.base import MAX_MESSAGES, Wire
from modelyard.protocols.chat.messages import WireMessage, read_messages
from modelyard.protocols.openai import Body, TopLogprobs
from modelyard.protocols.tools import MAX_TOOLS, Function, Mode, WireTool, choose_tool
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.tasks import CONTINUE, Chat, Tool

MAX_PREDICTION_CHARACTERS = 1_000_000
MAX_PREDICTION_PARTS = 10_000


class NamedChoice(Wire):
    function: Function


class ToolOptions(Wire):
    no_prompt_steering: bool | None = None


class TextPart(Wire):
    type: Literal["text"] = "text"
    text: str


class Prediction(Wire):
    type: Literal["content"] = "content"
    content: str | Annotated[list[TextPart], Field(max_length=MAX_PREDICTION_PARTS, fail_fast=True)]

    def text(self) -> str:
        content = self.content
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        if len(text) > MAX_PREDICTION_CHARACTERS:
            problem = f"this should have at most {MAX_PREDICTION_CHARACTERS} characters"
            raise InvalidRequest(f"prediction.content: {problem}", param="prediction.content")
        return text


class ChatBody(Body):
    messages: list[WireMessage] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    tools: tuple[WireTool, ...] = Field((), max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Mode | NamedChoice = "auto"
    parallel_tool_calls: bool = True
    tool_options: ToolOptions | None = None
    functions: tuple[Function, ...] = Field((), max_length=MAX_TOOLS, fail_fast=True)
    function_call: Literal["auto", "none"] | Function = "auto"
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    modalities: tuple[Literal["text"], ...] = Field((), fail_fast=True)
    web_search_options: Any = None
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    prediction: Prediction | None = None

    @property
    def legacy(self) -> bool:
        """Whether the client uses `functions`, and so expects one `function_call` back."""
        return bool(self.functions) and not self.tools

    def chat(self) -> Chat:
        if self.web_search_options is not None:
            raise Unsupported("web_search_options", "the gateway runs no tools itself")
        legacy = self.legacy
        functions = self.functions if legacy else [tool.function for tool in self.tools]
        tools = tuple(map(Function.tool, functions))
        choice = self.function_call if legacy else self.tool_choice
        constraint = self.constraint
        if constraint.field != "response_format" and not isinstance(choice, str):
            message = f"{constraint.field}: a named tool_choice leaves no answer to constrain"
            raise InvalidRequest(message, param=constraint.field)
        if not (messages := read_messages(self.messages)):
            raise InvalidRequest("messages: there is nothing to answer", param="messages")
        chat = Chat(
            messages,
            tools,
            choose_tool(_chosen(choice), tools, "function_call" if legacy else "tool_choice"),
            parallel_calls=self.parallel_tool_calls and not legacy,
            steer_tools=not (self.tool_options and self.tool_options.no_prompt_steering),
            schema=constraint.schema,
            reasoning_effort=self.reasoning_effort,
            template_kwargs=self.chat_template_kwargs or {},
            pattern=constraint.pattern,
            generation_prompt=self.add_generation_prompt is not False,
            prediction=self.prediction.text() if self.prediction else "",
        )
        return self._continued(chat) if self.continue_final_message else chat

    def _continued(self, chat: Chat) -> Chat:
        """The chat, with its last message left open for the model to go on with."""
        param, last = "continue_final_message", chat.messages[-1]
        if self.add_generation_prompt:
            raise InvalidRequest(f"{param}: this rules out add_generation_prompt", param=param)
        if last.role != "assistant" or last.calls:
            raise Unsupported(param, "the last message must be the assistant's, with no calls")
        variables = chat.template_kwargs | {CONTINUE: True}
        # No turn is opened for a message that goes on, so a false `generation_prompt` is dropped.
        return replace(chat, template_kwargs=variables, generation_prompt=True)


def _chosen(choice: Mode | NamedChoice | Function) -> Mode | Tool:
    if isinstance(choice, str):
        return choice
    return (choice.function if isinstance(choice, NamedChoice) else choice).tool()
