"""What a decode step costs the host. On a GPU, the number of operations sets the speed."""

import pytest
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from modelyard_adapters.transformers import packing
from tests.parts import architectures
from tests.parts.local import drafting, job, loaded, noise, together

pytestmark = pytest.mark.real

STEPS = 8
# Rows differ in every way that sampling has a step for.
ROWS = [
    {"seed": 1, "top_p": 0.9, "repeat_penalty": 1.2, "logprobs": 2, "pattern": "[a-z]{99}"},
    {"temperature": 0},
    {"seed": 2, "top_k": 5},
    {"seed": 3, "min_p": 0.1, "logprobs": 5, "pattern": "[0-9]{99}"},
]


@pytest.fixture(autouse=True)
def accelerator_path(monkeypatch):
    monkeypatch.setattr(packing, "SHORT_PAST", 0)


class Operations(TorchDispatchMode):
    """Counts tensor operations, and the bytes of the new tensors that they make."""

    count = size = 0

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.count += 1
        if not any(each.alias_info for each in operation._schema.returns):
            self.size += sum(t.nbytes for t in tree_leaves(result) if isinstance(t, Tensor))
        return result


async def usual_step(folder, prompts):
    """The operations of the median step in which all of these decode."""
    async with loaded(folder, slots=len(prompts), speculation=False) as adapter:
        runner, steps = adapter.engine.scheduler.runner, []
        run = runner.run

        def counted(batch):
            if len(batch.decode) < len(prompts):
                run(batch)
                return
            with Operations() as step:
                run(batch)
            steps.append(step)
            if len(steps) == STEPS:
                for sequence in batch.decode:
                    sequence.finish_at_limit()

        runner.run = counted
        common = {"temperature": 1, "max_tokens": 90, "min_tokens": 90}
        options = [common | ROWS[row % len(ROWS)] for row in range(len(prompts))]
        await together(adapter, *(job(*p, **o) for p, o in zip(prompts, options, strict=True)))
    assert len(steps) == STEPS
    return sorted(steps, key=lambda step: step.count)[STEPS // 2]


@pytest.mark.parametrize(
    ("family", "layers", "shared"),
    [
        ("llama", {}, 0),
        ("llama", {}, 256),
        ("gemma3_text", {}, 256),
        ("qwen3_5_text", {"layer_types": ["linear_attention", "full_attention"] * 4}, 256),
    ],
)
async def test_32_rows_take_at_most_half_as_many_operations_again_as_one(family, layers, shared):
    folder = architectures.folder(family, num_hidden_layers=8, **layers)
    prompts = [noise(shared) + noise(5 + 3 * row, row + 1) for row in range(32)]
    one, all_rows = await usual_step(folder, prompts[:1]), await usual_step(folder, prompts)
    assert all_rows.count <= 1.5 * one.count


async def test_a_step_does_not_copy_the_past():
    prompts = [noise(length, length) for length in (700, 300, 20, 20)]
    step = await usual_step(architectures.wide(), prompts)
    assert step.size < 0.1 * sum(map(len, prompts)) * architectures.WIDE_TOKEN


async def test_a_draft_copies_the_past_once_however_many_heads_share_it():
    shape = {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 64}
    past_size = 900 * 2 * 2 * 4 * 64 * 4
    async with loaded(architectures.folder("llama", **shape)) as adapter:
        runner, sizes = adapter.engine.scheduler.runner, []
        run = runner.run

        def counted(batch):
            with Operations() as step:
                run(batch)
            if any(sequence.draft for sequence in batch.decode):
                sizes.append(step.size)

        runner.run = counted
        with drafting([9] * 12):
            await together(adapter, job(*noise(900), ignore_eos=True))
    assert max(sizes) < 2 * past_size
