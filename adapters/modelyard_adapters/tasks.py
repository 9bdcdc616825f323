"""What a client asks for, in no protocol's words."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from modelyard_adapters.errors import Unsupported

JSON = dict[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]

PENALTY_WINDOW = 64
"""Penalties look at this many of the last tokens. As in llama-server, the prompt's count too."""
CONTINUE = "continue_final_message"
"""The template argument that has the model go on with a final assistant message."""


@dataclass(frozen=True, slots=True)
class Sampling:
    """How tokens are chosen. None leaves a field to the model's or the engine's own settings."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    """0 turns it off."""
    min_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = None
    logit_bias: Mapping[int, float] | None = None
    logprobs: int | None = None
    """Report each token's log probability, with this many alternatives."""
    ignore_eos: bool | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None
    min_tokens: int | None = None
    """Optional. The output may not end before it has this many tokens."""
    stop_token_ids: tuple[int, ...] | None = None
    """Optional. These tokens end the output too."""
    thinking_token_budget: int | None = None
    """Optional, and in a `Task` only. Reasoning is closed after this many tokens."""

    def refuse(self, *names: str, reason: str) -> None:
        """Raise for the first of these fields that is set and not off."""
        for name in names:
            if getattr(self, name):
                raise Unsupported(name, reason)


@dataclass(frozen=True, slots=True)
class Image:
    """An image in a message. An adapter always gets a checked one, as a base64 data URL."""

    url: str
    low_detail: bool = False

    @property
    def base64(self) -> str:
        return self.url.partition(",")[2]

    def read(self) -> bytes:
        return base64.b64decode(self.base64)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, as the client sent it."""


@dataclass(slots=True)
class Message:
    role: Role
    content: str | tuple[str | Image, ...] = ""
    """A string unless it holds an image."""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """The call that a tool message answers."""
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str | None = None
    parameters: JSON | None = None
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Chat:
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_calls: bool = True
    steer_tools: bool = True
    """Whether a model whose template knows no tools is told of them by the built-in prompt."""
    schema: JSON | None = None
    """What the answer must match. Any JSON object is `{"type": "object"}`."""
    reasoning_effort: str | None = None
    template_kwargs: JSON = field(default_factory=dict)
    pattern: str | None = None
    """Optional. A regular expression that the whole answer must match."""
    generation_prompt: bool = True
    """Optional. Whether the template opens a turn for the assistant."""
    prediction: str = ""
    """A hint: text that the reply is expected to repeat in large part."""


@dataclass(frozen=True, slots=True)
class Completion:
    """A raw prompt: no template is applied, and control tokens in it count."""

    prompt: str | tuple[int, ...]
    suffix: str | None = None
    echo: bool = False
    schema: JSON | None = None
    pattern: str | None = None
    """Optional. A regular expression that the whole text must match."""


@dataclass(frozen=True, slots=True)
class Task:
    """One choice of one request."""

    input: Chat | Completion
    sampling: Sampling = Sampling()
    stop: tuple[str, ...] = ()
