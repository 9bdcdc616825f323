"""Greedy output is `generate()`'s in float32: alone, batched, chunked, cached and with drafts.

`TEST_DEVICE` names the device. Nothing is downloaded.
"""

import os

import pytest

from modelyard_adapters.transformers.runner import CPU_PREFILL_CHUNK
from tests.parts import architectures
from tests.parts.local import drafting, expected_text, job, loaded, noise, run, together

pytestmark = pytest.mark.real

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
LONG = 300


@pytest.mark.parametrize("family", architectures.KIND_OF)
async def test_each_family_is_batched_cached_and_equal_to_generate(family, monkeypatch):
    assert CPU_PREFILL_CHUNK < LONG
    monkeypatch.setattr(
        "modelyard_adapters.transformers.runner.GPU_PREFILL_CHUNK", CPU_PREFILL_CHUNK
    )
    folder, long = architectures.folder(family), noise(LONG)
    # The last two share whole pages, and the one before crosses into a new page as it decodes.
    prompts = [noise(1), noise(40, 1), noise(122, 2), long, long[:270] + noise(9, 3)]
    async with loaded(folder, device=DEVICE, dtype="float32") as adapter:
        assert adapter.engine.scheduler.runner.model.reads_in_place
        rewindable = architectures.KIND_OF[family] in architectures.REWINDABLE
        assert adapter.engine.scheduler.capabilities.rewindable == rewindable
        replies = await together(adapter, *(job(*prompt) for prompt in prompts))
        steps = (await adapter.probe())["steps"]
        prompts.append([*long, 7, 8])
        replies.append(await run(adapter, *prompts[-1]))
        plain = await run(adapter, *prompts[2], ignore_eos=True)
        with drafting([*plain.ids[:6], 9, *plain.ids[7:]]):
            drafted = await run(adapter, *prompts[2], ignore_eos=True)
        statistics = await adapter.probe()
    assert [reply.text for reply in replies] == [
        expected_text(folder, prompt, device=DEVICE) for prompt in prompts
    ]
    assert steps < 2 * 12
    assert replies[4].start.cached_tokens == 270
    assert replies[5].start.cached_tokens > 0.9 * LONG
    assert drafted.ids == plain.ids
    assert 0 < statistics["accepted_draft_tokens"] < statistics["draft_tokens"]
