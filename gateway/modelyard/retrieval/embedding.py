"""An embedding request's work: the model's defaults and prompts, and then the call."""

import re
from dataclasses import replace

from modelyard import calls
from modelyard.config import ModelConfig
from modelyard.gateway import Gateway
from modelyard.prompt.size import MAX_CHARACTERS_PER_TOKEN, refuse_enormous
from modelyard.request import RequestContext
from modelyard.routing.profile import Capability, Profile
from modelyard_adapters.calls import TO_FIT, Embed, Embeddings
from modelyard_adapters.contract import ModelInfo
from modelyard_adapters.errors import InvalidRequest, Unsupported

FOREIGN_IDS = (
    "They may be another tokenizer's: LangChain's OpenAIEmbeddings sends OpenAI's unless it is "
    "given check_embedding_ctx_length=False. Send text, or ids from /tokenize."
)
_BLAMES_IDS = re.compile(r"token[ _]id|invalid token", re.I)
"""Our own adapters' words, and those of upstreams."""


async def embed(
    gateway: Gateway, name: str | None, call: Embed, context: RequestContext
) -> Embeddings:
    """The inputs' vectors. There is no fallback, since another model's would not be comparable."""
    model = gateway.catalog.find(name, context.allowed)
    context.assign(model.name)
    has_ids = not all(isinstance(input, str) for input in call.inputs)
    if has_ids and call.input_type:
        raise Unsupported("input_type", "a prompt goes before a text, and not before token ids")
    async with model.use(context) as profile:
        calls.require_kind(profile, call)
        call = _with_prompt(call, model.config, profile.info)
        call = _with_truncation(call, model.config, profile)
        try:
            return await calls.perform_on(model, profile, call, context)
        except InvalidRequest as error:
            if has_ids and error.param in ("input", None) and _BLAMES_IDS.search(error.message):
                raise InvalidRequest(f"{error.message} {FOREIGN_IDS}", param="input") from None
            raise


def _with_prompt(call: Embed, config: ModelConfig, info: ModelInfo) -> Embed:
    """Apply the call's `input_type`. The config's prompts take the place of the engine's."""
    if not call.input_type:
        return call
    if config.prompts is not None:
        prompt = config.prompts.get(call.input_type, "")
        return replace(call, inputs=[f"{prompt}{text}" for text in call.inputs], input_type=None)
    if "input_type" not in info.optional_fields:
        reason = "this model's engine doesn't know its prompts; give them as prompts in its config"
        raise Unsupported("input_type", reason)
    return call


def _with_truncation(call: Embed, config: ModelConfig, profile: Profile) -> Embed:
    """Settle the call's truncation, and refuse or cut enormous text before it is tokenized.

    A `truncate` of 0 turns the model's default off.
    """
    asked = config.defaults.truncate_prompt_tokens if call.truncate is None else call.truncate
    context = profile.info.context_length
    if not asked:
        for input in call.inputs:
            refuse_enormous((input,) if isinstance(input, str) else input, profile.info)
        return replace(call, truncate=None)
    if not context:
        return replace(call, truncate=asked)
    limit = context if asked == TO_FIT else min(asked, context)
    most = limit * MAX_CHARACTERS_PER_TOKEN
    inputs = [input[:most] if isinstance(input, str) else input for input in call.inputs]
    # An upstream that can't count tokens can still be given less until it takes an input.
    can_count = profile.can(Capability.TOKENIZE)
    return replace(call, inputs=inputs, truncate=limit if can_count or limit < context else TO_FIT)
