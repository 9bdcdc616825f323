"""The bodies of `/api/chat` and `/api/generate`, and their meaning."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from modelyard.protocols.base import MAX_MESSAGES, Wire
from modelyard.protocols.ollama.context import Turn, unpack
from modelyard.protocols.ollama.messages import Images, WireMessage, read_messages, with_images
from modelyard.protocols.openai import TopLogprobs
from modelyard.protocols.tools import MAX_TOOLS, WireTool, choose_tool
from modelyard.request import Request
from modelyard.request.parameters import SAMPLING_FIELDS, Count, Effort, Parameters
from modelyard.request.parts import compose
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.tasks import CONTINUE, JSON, Chat, Completion, Message, Tool

# Ollama has dropped these, but clients still send them, and only llama.cpp could take them.
IGNORED_OPTIONS = ("mirostat", "mirostat_tau", "mirostat_eta")
PLAIN_TEMPLATE = r"\s*\{\{-?\s*\.Prompt\s*-?\}\}\s*"


def _unless_negative(value: Any) -> Any:
    return None if isinstance(value, int | float) and value < 0 else value


NumPredict = Annotated[Count | None, BeforeValidator(lambda n: _unless_negative(n) or None)]
Seed = Annotated[Annotated[int, Field(lt=2**63)] | None, BeforeValidator(_unless_negative)]


class Options(Wire, Parameters):
    """Ollama's sampling options have our names. Those that size or place a model are ignored."""

    max_tokens: NumPredict = Field(None, validation_alias="num_predict")
    seed: Seed = None


class ModelBody(Wire):
    """A body that names a model."""

    model: str | None = Field(None, max_length=1024)
    keep_alive: float | Annotated[str, Field(max_length=64)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _take_name(cls, body: JSON) -> JSON:
        """`name` is the older field. Go's client sends both, and one of them is empty."""
        return body if body.get("model") else body | {"model": body.get("name")}

    @property
    def unloads(self) -> bool:
        """Whether `keep_alive` is no time at all, as in 0 or `0m`."""
        return bool(re.fullmatch(r"[-+]?0[0.a-zµ]*", str(self.keep_alive)))


class ReplyBody(ModelBody):
    """What the two bodies share."""

    stream: bool = True
    options: Options = Field(default_factory=lambda: Options.model_validate({}))
    format: JSON | Literal["json", ""] = ""
    think: StrictBool | Effort | None = None
    truncate: bool = True
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0

    def inputs(self) -> tuple[Chat | Completion, ...]:
        """The one input, or none if the request only asks to load or unload the model."""
        raise NotImplementedError

    def request(self) -> Request:
        inputs = self.inputs()
        sampling = self.options.sampling()
        for name in IGNORED_OPTIONS:
            sampling.pop(name, None)
        may_cut = self.truncate and any(isinstance(input, Chat) for input in inputs)
        return Request(
            self.model,
            inputs,
            sampling | {"logprobs": self.top_logprobs if self.logprobs else None},
            self.options.stop,
            history="truncate" if may_cut else "whole",
            field_names={name: f"options.{name}" for name in SAMPLING_FIELDS}
            | {"max_tokens": "options.num_predict"},
        )

    def _schema(self) -> JSON | None:
        if isinstance(self.format, str):
            return {"type": "object"} if self.format else None
        return self.format

    def _chat(self, messages: Sequence[Message], tools: tuple[Tool, ...] = ()) -> Chat:
        effort = self.think
        if isinstance(effort, bool):
            effort = "medium" if effort else "none"
        return Chat(
            tuple(messages),
            tools,
            choose_tool("auto", tools, "tools"),
            schema=self._schema(),
            reasoning_effort=effort or self.options.reasoning_effort,
            template_kwargs=self.options.chat_template_kwargs or {},
        )


class ChatBody(ReplyBody):
    messages: tuple[WireMessage, ...] = Field((), max_length=MAX_MESSAGES, fail_fast=True)
    tools: tuple[WireTool, ...] = Field((), max_length=MAX_TOOLS, fail_fast=True)

    def inputs(self) -> tuple[Chat, ...]:
        if not self.messages:
            return ()
        messages = list(read_messages(self.messages))
        if messages[-1:] == [Message("assistant")]:
            messages.pop()
        if not messages:
            raise InvalidRequest("messages: there is nothing to answer", param="messages")
        chat = self._chat(messages, tuple(wire.function.tool() for wire in self.tools))
        if messages[-1].role != "assistant" or messages[-1].calls:
            return (chat,)
        if chat.schema is not None:
            raise Unsupported("format", "the last message is the assistant's")
        return (replace(chat, template_kwargs=chat.template_kwargs | {CONTINUE: True}),)


class GenerateBody(ReplyBody):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    raw: bool = False
    images: Images = Field(default_factory=list)
    context: tuple[int, ...] = Field((), fail_fast=True)

    @property
    def is_raw(self) -> bool:
        """Whether the prompt goes to the model with no chat template around it."""
        return bool(self.raw or self.suffix or self.template)

    def inputs(self) -> tuple[Chat | Completion, ...]:
        if not (self.prompt or self.suffix or self.images):
            return ()
        if self.is_raw:
            return (self._completion(),)
        earlier = [Message(role, text) for role, text in self.earlier_turns()]
        return (self._chat([*earlier, compose("user", with_images(self.prompt, self.images))]),)

    def earlier_turns(self) -> list[Turn]:
        """The turns in `context`. A new system prompt takes the place of theirs."""
        turns = unpack(self.context)
        if not self.system:
            return turns
        return [("system", self.system), *(turn for turn in turns if turn[0] != "system")]

    def _completion(self) -> Completion:
        if self.template and not re.fullmatch(PLAIN_TEMPLATE, self.template):
            raise Unsupported("template", "set `template` in the model's config, or send raw: true")
        # Ollama refuses these beside `raw`. Beside a suffix or that template it leaves them out.
        for name in ("images", "context", "system") if self.raw else ("images",):
            if getattr(self, name):
                raise Unsupported(name, "a raw prompt has no place for it")
        return Completion(self.prompt, self.suffix or None, schema=self._schema())
