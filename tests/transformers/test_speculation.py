"""Drafts change nothing that a client sees, whatever it asks of the sampler."""

import pytest

from tests.parts import architectures
from tests.parts.local import drafting, job, loaded, noise, together

pytestmark = pytest.mark.real

LIST = {"type": "array", "items": {"enum": ["fox", "dog"]}, "minItems": 6, "maxItems": 9}
REQUESTS = {
    "seed": {"temperature": 1.5, "seed": 7, "top_p": 0.95},
    "penalties": {"repeat_penalty": 1.5, "frequency_penalty": 1, "presence_penalty": 1},
    "logprobs": {"temperature": 1, "seed": 8, "logprobs": 3},
    "schema": {"temperature": 1, "seed": 9, "schema": LIST},
    "schema and logprobs": {"temperature": 1, "seed": 9, "schema": LIST, "logprobs": 1},
    "min_tokens": {"min_tokens": 20, "logit_bias": {2: 100}},
}


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3_5_text"])
async def test_a_reply_is_the_same_with_drafts_that_are_partly_wrong(family):
    folder = architectures.folder(family)
    async with loaded(folder, speculation=False) as plain, loaded(folder) as speculating:
        for name, options in REQUESTS.items():
            request = job(*noise(30), max_tokens=40, **options)
            (expected,) = await together(plain, request)
            before = await speculating.probe()
            with drafting([9 if n % 11 == 10 else each for n, each in enumerate(expected.ids)]):
                reply, _ = await together(speculating, request, job(5, temperature=1))
            assert (reply.ids, reply.end) == (expected.ids, expected.end), name
            assert [each.logprob for each in reply.logprobs] == pytest.approx(
                [each.logprob for each in expected.logprobs], abs=1e-3
            )
            after = await speculating.probe()
            assert after["accepted_draft_tokens"] > before["accepted_draft_tokens"], name


async def test_a_stop_token_inside_a_draft_ends_the_reply_there():
    async with loaded(architectures.folder("llama")) as adapter:
        (whole,) = await together(adapter, job(*noise(30), ignore_eos=True))
        stop = whole.ids[3]
        with drafting(whole.ids):
            (reply,) = await together(adapter, job(*noise(30), stop_token_ids=(stop,)))
    assert reply.ids == whole.ids[: whole.ids.index(stop) + 1]
