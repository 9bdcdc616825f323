"""What only a model's tokenizer can tell of a prompt.

It goes around the queue and failover, so that looking at a request neither loads a model nor keeps
one loaded, and takes no part in a replica's health.
"""

import asyncio
from contextlib import suppress
from itertools import pairwise

from modelyard.inspector.outline import Outline
from modelyard.inspector.record import Record
from modelyard.routing.catalog import Catalog
from modelyard_adapters.contract import Prompt, PromptAdapter, Verbatim
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.spellings import Spellings
from modelyard_adapters.tasks import JSON

PATIENCE_SECONDS = 5
MOST_BEGUN_TOKENS = 32
"""The engine's prompt is this much longer, at most, if the gateway began a required call."""


async def annotate(record: Record, catalog: Catalog) -> JSON:
    """Find the prompt's control tokens and its cached part. What can't be found out is null."""
    found: JSON = {"control_tokens": None, "cached_characters": None}
    outline, model = record.outline, catalog.models.get(record.owner[1])
    if not (outline and outline.is_prompt and outline.is_whole):
        return found
    if not record.cached_tokens:
        found["cached_characters"] = 0
    ready = (r.adapter for r in (model.pool.replicas if model else ()) if r.state == "ready")
    if isinstance(adapter := next(ready, None), PromptAdapter):
        with suppress(ModelyardError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                controls = Spellings(await adapter.find_controls(outline.text))
                found["control_tokens"] = await asyncio.to_thread(_places, controls, outline)
                if record.cached_tokens:
                    found["cached_characters"] = await _cached_characters(record, outline, adapter)
    return found


def _places(controls: Spellings, outline: Outline) -> list[tuple[int, int]]:
    plain = {start for start, _ in outline.verbatim}
    matches = controls.pattern.finditer(outline.text)
    return [match.span() for match in matches if match.start() not in plain]


async def _cached_characters(
    record: Record, outline: Outline, adapter: PromptAdapter
) -> int | None:
    """How much of the text was cached. It is counted from the end, since BOS may precede it."""
    if any(part.images for part in outline.parts):
        return None
    text = outline.text
    edges = [0, *(edge for place in outline.verbatim for edge in place), len(text)]
    segments = (
        Verbatim(text[start:end]) if index % 2 else text[start:end]
        for index, (start, end) in enumerate(pairwise(edges))
        if end > start
    )
    ids = await adapter.tokenize(Prompt(tuple(segments)))
    if not 0 <= record.prompt_tokens - len(ids) <= MOST_BEGUN_TOKENS:
        return None  # The model has changed.
    return max(len(text) - len(await adapter.detokenize(ids[record.cached_tokens :])), 0)
