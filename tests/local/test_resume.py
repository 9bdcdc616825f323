"""A job that is resumed from token ids goes on as if it had never been cut."""

import pytest

from modelyard_adapters.errors import InvalidRequest
from tests.adapters.driving import loaded
from tests.parts import tiny
from tests.parts.local import assert_resumes, job, noise, run

pytestmark = pytest.mark.real

FORM = {
    "type": "object",
    "properties": {"the name": {"enum": ["quick 🦊", "lazy 🦊"]}, "user": {"type": "boolean"}},
    "required": ["the name", "user"],
    "additionalProperties": False,
}
SAMPLED = {"temperature": 1.5, "seed": 1}
JOBS = {
    "greedy": job(*noise(40), max_tokens=6),
    "sampled, with penalties": job(*noise(9), **SAMPLED, frequency_penalty=2, max_tokens=8),
    "logprobs": job(*noise(9), **SAMPLED, logprobs=2, max_tokens=4),
    "scored prompt": job(*noise(9), score_prompt=True, logprobs=0, max_tokens=3),
    "forced tokens": job("hi", **SAMPLED, schema=FORM, max_tokens=60),
    "ending inside a character": job("hi", schema={"const": "🦊"}, max_tokens=3),
    "suffix": job("the quick", suffix=" fox", max_tokens=4),
}
MODELS = {
    "batched": ("transformers", "llama"),
    "serial": ("transformers", "bloom"),
    "recurrent": ("transformers", "mamba"),
    "mlx": ("mlx", "llama"),
}


@pytest.fixture(scope="module", params=MODELS)
async def adapter(request):
    """Without a prefix cache, as a new engine has nothing in it."""
    name, family = MODELS[request.param]
    async with loaded(name, model=str(tiny.folder(family)), prefix_cache=0) as adapter:
        yield adapter


@pytest.mark.parametrize("name", JOBS)
async def test_a_job_resumes_after_any_token(adapter, name):
    assert "resume" in adapter.discovered.optional_fields
    await assert_resumes(adapter, JOBS[name])


async def test_an_unknown_id_is_refused(adapter):
    with pytest.raises(InvalidRequest, match="resume"):
        await run(adapter, "hi", resume=(10**6,))
