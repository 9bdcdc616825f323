from collections import Counter
from math import log

import pytest
import torch
from transformers import AutoModelForCausalLM

from modelyard_adapters.contract import End
from modelyard_adapters.local.sampling import Draw, SamplingParams
from modelyard_adapters.tasks import Sampling
from modelyard_adapters.transformers.sampler import Sampler
from tests.parts import tiny
from tests.parts.local import loaded, noise, run

pytestmark = pytest.mark.real

LOGITS = torch.tensor([0.5, 0.3, 0.15, 0.05]).log() + 2


def draw(position, tokens=(), **sampling):
    params = SamplingParams.resolve(Sampling(seed=0, **sampling), {})
    return Draw(params, position, params.penalties(tokens, range(1000)), None, None)


def sample(draws, logits=LOGITS):
    return Sampler().sample(logits.expand(len(draws), -1), draws)[:, 0].tolist()


def shares(count=2000, **sampling):
    chosen = Counter(sample([draw(position, **sampling) for position in range(count)]))
    return [chosen[token] / count for token in range(len(LOGITS))]


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        ({}, [50, 30, 15, 5]),
        ({"temperature": 0.5}, [2500, 900, 225, 25]),
        ({"temperature": 1e-30}, [1, 0, 0, 0]),
        ({"top_k": 3}, [50, 30, 15, 0]),
        ({"top_k": 10**9}, [50, 30, 15, 5]),
        ({"top_p": 0.79}, [50, 30, 0, 0]),
        ({"top_p": 0.81}, [50, 30, 15, 0]),
        ({"top_p": 0}, [1, 0, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [1, 0, 0, 0]),
        ({"temperature": 0.5, "top_p": 0.6}, [1, 0, 0, 0]),
        ({"min_p": 0.25}, [50, 30, 15, 0]),
        ({"min_p": 1}, [1, 0, 0, 0]),
        ({"logit_bias": {0: -100, 3: log(2)}}, [0, 30, 15, 10]),
        ({"presence_penalty": log(2), "tokens": [0, 0]}, [25, 30, 15, 5]),
        ({"frequency_penalty": log(2), "tokens": [0, 0]}, [12.5, 30, 15, 5]),
        ({"presence_penalty": 100, "tokens": [0] + [1] * 64}, [50, 0, 15, 5]),
        ({"repeat_penalty": 2, "tokens": [0, 3]}, [26.0, 30, 15, 1.85]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_tokens_are_drawn_in_the_right_shares(sampling, weights):
    drawn = shares(**sampling)
    assert drawn == pytest.approx([weight / sum(weights) for weight in weights], abs=0.035)
    assert [share > 0 for share in drawn] == [weight > 0 for weight in weights]


def test_a_row_gets_the_same_token_beside_any_others():
    logits = torch.randn(300, generator=torch.Generator().manual_seed(0))
    kinds = [{}, {"temperature": 0}, {"top_k": 5}, {"top_p": 0.5}, {"min_p": 0.3, "top_k": 50}]
    kinds += [{"logit_bias": {7: 3}}, {"repeat_penalty": 9, "tokens": range(250, 300)}]
    draws = [draw(position, **kind) for position in range(8) for kind in kinds]
    assert sample(draws, logits) == [sample([each], logits)[0] for each in draws]


@pytest.mark.parametrize("family", ["llama", "bloom"])
@pytest.mark.parametrize("max_tokens", [0, 2])
async def test_logprobs_are_those_of_a_plain_forward_pass(family, max_tokens):
    folder, prompt = tiny.folder(family), noise(300)
    async with loaded(folder) as adapter:
        await run(adapter, *prompt)
        options = {"logprobs": 3, "logit_bias": {50: 100}, "temperature": 0.5}
        reply = await run(adapter, *prompt, score_prompt=True, max_tokens=max_tokens, **options)
    tokens = torch.tensor(prompt + [50] * max_tokens)
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(folder)(tokens[None]).logits
    expected = logits[0, :-1].log_softmax(-1)

    first, *rest = [*reply.start.prompt_logprobs, *reply.logprobs]
    assert (first.logprob, reply.tokens, reply.end) == (None, max_tokens, End("length"))
    chosen = expected.gather(1, tokens[1:, None]).flatten()
    assert [entry.logprob for entry in rest] == pytest.approx(chosen.tolist(), abs=1e-3)
    tops = [top.logprob for entry in rest for top in entry.top]
    assert tops == pytest.approx(expected.topk(3).values.flatten().tolist(), abs=1e-3)


async def test_a_prompt_of_one_token_can_be_scored(adapter):
    reply = await run(adapter, 9, score_prompt=True, max_tokens=0, logprobs=1)
    assert [entry.logprob for entry in reply.start.prompt_logprobs] == [None]


async def test_ignore_eos_outranks_a_bias(adapter):
    assert (await run(adapter, 9, logit_bias={2: 100})).end == End("stop")
    assert (await run(adapter, 9, logit_bias={2: 100}, ignore_eos=True)).tokens == 12
