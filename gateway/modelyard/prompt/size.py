"""Refuse a prompt that is far too long, before seconds are spent to render and tokenize it."""

from collections.abc import Sequence

from modelyard_adapters.contract import ModelInfo, Segment
from modelyard_adapters.errors import ContextExceeded

MAX_CHARACTERS_PER_TOKEN = 32
"""About eight times what prose or code has."""
ALWAYS_COUNTED = 32_768
"""Up to this many tokens, a prompt is left for the engine to count, which is quick and exact."""


def refuse_enormous(segments: Sequence[Segment], info: ModelInfo) -> None:
    """Raise `ContextExceeded` if the segments could not fit the context under any tokenizer."""
    context = info.context_length
    if not context:
        return
    characters = sum(len(segment) for segment in segments if isinstance(segment, str))
    fewest_tokens = max(characters // MAX_CHARACTERS_PER_TOKEN, len(segments) - 1)
    if fewest_tokens > max(context, ALWAYS_COUNTED):
        raise ContextExceeded(fewest_tokens, context)
