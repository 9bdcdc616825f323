"""What a loaded model is and can do."""

import asyncio
from dataclasses import dataclass, replace
from enum import Flag, auto

from modelyard.config import ModelConfig
from modelyard.prompt.chat_format import ChatFormat
from modelyard_adapters.calls import GENERATING_KINDS, Kind
from modelyard_adapters.contract import Adapter, ChatAdapter, ModelInfo, PromptAdapter
from modelyard_adapters.errors import Unsupported


class Capability(Flag):
    GENERATE = auto()
    """It writes replies."""
    TAKE_PROMPTS = auto()
    """The gateway renders its prompts and parses its output."""
    TOKENIZE = auto()
    SEE = auto()
    """It is sent images."""


ADAPTER_CAPABILITIES = {
    PromptAdapter: Capability.GENERATE | Capability.TAKE_PROMPTS | Capability.TOKENIZE,
    ChatAdapter: Capability.GENERATE,
}
# The field to blame, and the reason, when a request needs what a model lacks.
REFUSALS = {
    Capability.TAKE_PROMPTS: ("model", "this model's upstream renders its own prompts"),
    Capability.TOKENIZE: ("tokenize", "this model's upstream does not share its tokenizer"),
}
# What each kind of model is, and the route that it serves.
PURPOSES: dict[Kind, tuple[str, str]] = {
    "text": ("a model that generates text", "/v1/chat/completions"),
    "vision": ("a model that generates text", "/v1/chat/completions"),
    "embedding": ("an embedding model", "/v1/embeddings"),
    "rerank": ("a reranker", "/v1/rerank"),
    "transcription": ("a speech-to-text model", "/v1/audio/transcriptions"),
}


@dataclass(frozen=True, slots=True)
class Profile:
    info: ModelInfo
    """What the engine reports, with the config's overrides."""
    capabilities: Capability
    chat_format: ChatFormat

    def can(self, capability: Capability) -> bool:
        return capability in self.capabilities

    def require(self, capability: Capability) -> None:
        if self.can(capability):
            return
        if capability is Capability.GENERATE:
            raise self.wrong_kind()
        raise Unsupported(*REFUSALS[capability])

    def wrong_kind(self) -> Unsupported:
        """The error for a request that is meant for another kind of model."""
        purpose, route = PURPOSES[self.info.kind]
        if not self.can(Capability.GENERATE) and self.info.kind in GENERATING_KINDS:
            return Unsupported("model", "this model generates no text")
        return Unsupported("model", f"this is {purpose}; its route is {route}")


def usable_context(found: ModelInfo, config: ModelConfig) -> int | None:
    """The context length that clients are told. The config can't raise an engine's own limit."""
    if config.context_length and found.context_length and not found.context_is_estimate:
        return min(config.context_length, found.context_length)
    return config.context_length or found.context_length


async def discover(
    adapter: Adapter, found: ModelInfo, config: ModelConfig, known: Profile | None
) -> Profile:
    """A loaded engine's profile. Probing a template is slow, so `known` is reused if it fits."""
    info = replace(
        found,
        kind=config.kind or found.kind,
        context_length=usable_context(found, config),
    )
    if known and known.info == info:
        return known
    capabilities = Capability(0)
    for kind, offered in ADAPTER_CAPABILITIES.items():
        if isinstance(adapter, kind):
            capabilities |= offered
    if info.kind not in GENERATING_KINDS:
        capabilities &= ~Capability.GENERATE
    chat_format = await asyncio.to_thread(
        ChatFormat,
        info,
        template=config.template,
        roles=config.roles,
        tool_format=config.tool_format,
    )
    # An upstream doesn't say whether it sees, so it is taken to, unless the config says otherwise.
    may_see = Capability.TAKE_PROMPTS not in capabilities and config.kind != "text"
    if may_see or chat_format.takes_images:
        capabilities |= Capability.SEE
    return Profile(info, capabilities, chat_format)
