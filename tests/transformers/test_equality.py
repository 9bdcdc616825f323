"""Greedy output is `generate()`'s in float32: batched or alone, cached or cold."""

import asyncio

import pytest
from transformers import AutoTokenizer

from tests.parts import models, tiny
from tests.parts.local import expected_text, loaded, noise, run

pytestmark = pytest.mark.real


async def test_a_model_that_cannot_batch():
    folder, prompt = tiny.folder("bloom"), noise(300)
    async with loaded(folder) as adapter:
        assert adapter.engine.info.slots == 1
        replies = [await run(adapter, *prompt) for _ in range(2)]
    expected = expected_text(folder, prompt)
    assert [(each.text, each.start.cached_tokens) for each in replies] == [(expected, 0)] * 2


async def test_a_real_model():
    folder = models.folder()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [tokenizer.encode(text) for text in ("Once upon a", "def add(a, b):\n", "1, 2, 3,")]
    async with loaded(folder) as adapter:
        alone = await run(adapter, *prompts[0], max_tokens=8)
        together = await asyncio.gather(*(run(adapter, *ids, max_tokens=8) for ids in prompts))
    assert together[0].start.cached_tokens == 2
    assert alone.text == together[0].text
    assert [reply.text for reply in together] == [expected_text(folder, p, 8) for p in prompts]
