"""Refuse a prompt that is far too long, before seconds are spent to render and tokenize it."""

from collections.abc import Sequence

from modelyard_adapters.contract import ModelInfo, Segment
from modelyard_adapters.errors import ContextExceeded

MAX_CHARACTERS_PER_TOKEN = 32
"""About eight times what prose or code has."""
ALWAYS_COUNTED = 32_768
"""Tokens. Up to here the engine gives a true count quickly, however short its context."""


def refuse_enormous(segments: Sequence[Segment], info: ModelInfo) -> None:
    context = info.context_length
    if not context:
        return
    characters = sum(len(segment) for segment in segments if isinstance(segment, str))
    fewest_tokens = max(characters // MAX_CHARACTERS_PER_TOKEN, len(segments) - 1)
    if fewest_tokens > max(context, ALWAYS_COUNTED):
        raise ContextExceeded(fewest_tokens, context)
