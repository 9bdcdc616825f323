"""Model runners for models that can't share a forward pass, through their own `generate()`.

They hold one sequence, and one `run` writes its whole reply.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, count
from math import inf
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from modelyard_adapters.errors import Unsupported
from modelyard_adapters.local.prefix_cache import Prefix
from modelyard_adapters.local.runner import Batch, Capabilities, ModelRunner
from modelyard_adapters.local.sequence import Sequence
from modelyard_adapters.transformers.sampler import (
    Sampler,
    add_prompt_logprobs,
    read_samples,
    score_prompt,
)
from modelyard_adapters.transformers.tensors import download, upload, upload_media

# The rest of a generation config would alter the logits before they are seen, or end the output.
KEPT_SETTINGS = ("bos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id")
DIFFUSION_LACKS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repeat_penalty",
    "logit_bias",
    "ignore_eos",
    "min_tokens",
)


class SerialRunner(ModelRunner):
    """Runs `generate()` but chooses each token itself, so sampling, schemas and logprobs hold."""

    capabilities = Capabilities(
        prefill_chunk=sys.maxsize, max_sequences=1, chunked=False, failure_spoils_cache=True
    )

    def __init__(self, model: Any) -> None:
        self.model = model
        self._sampler = Sampler()
        kept = {name: getattr(model.generation_config, name) for name in KEPT_SETTINGS}
        model.generation_config = GenerationConfig(**kept)

    def allocate(self, sequence: Sequence, prefix: Prefix | None = None) -> None:
        if sequence.job.score_prompt and self.model.config.is_encoder_decoder:
            raise Unsupported("echo", "an encoder-decoder model gives its prompt no logprobs")

    def run(self, batch: Batch) -> None:
        (sequence,) = batch.sequences
        with _heartbeats(self.model, batch):
            self._score_prompt(sequence)
            if sequence.max_tokens:
                self._write_reply(sequence)
        sequence.finish_at_limit()

    def _score_prompt(self, sequence: Sequence) -> None:
        if positions := sequence.positions_to_score(sequence.prompt_length):
            logits = self.model(**_inputs(self.model, sequence, sequence.prompt_length)).logits[0]
            (rows,) = download([score_prompt(sequence, positions, logits)])
            add_prompt_logprobs(sequence, rows)

    def _write_reply(self, sequence: Sequence) -> None:
        inputs, start = self._prefill_inputs(sequence)
        positions = count(start)

        def dictate(_: Tensor, logits: Tensor) -> Tensor:
            """Leave `generate()` no choice but the sequence's token, sampling it if it is new."""
            position = sequence.computed = next(positions)
            if position == len(sequence.tokens):
                draws = sequence.draws()
                (rows,) = download([self._sampler.sample(logits, draws)])
                sequence.accept_samples(read_samples(rows, draws))
            if sequence.done:
                return logits
            dictated = torch.full_like(logits, -inf)
            dictated[0, sequence.tokens[position]] = 0
            return dictated

        self.model.generate(
            **inputs,
            max_new_tokens=sequence.prompt_length + sequence.max_tokens - start,
            stopping_criteria=_until_done(sequence),
            logits_processor=LogitsProcessorList([dictate]),
        )

    def _prefill_inputs(self, sequence: Sequence) -> tuple[dict[str, Tensor], int]:
        """The inputs of the first pass, and how many of the sequence's tokens they hold."""
        config, prompt_length = self.model.config, sequence.prompt_length
        # These treat a prompt's tokens unlike a reply's, so earlier output is decoded again.
        if sequence.images or config.model_type == "paligemma":
            return _inputs(self.model, sequence, prompt_length), prompt_length
        length = len(sequence.tokens)
        if not config.is_encoder_decoder:
            return _inputs(self.model, sequence, length), length
        inputs = _inputs(self.model, sequence, prompt_length)
        if sequence.output_length:
            settings = self.model.generation_config
            first = settings.decoder_start_token_id
            if first is None:
                first = settings.bos_token_id
            decoded = [first, *sequence.tokens[prompt_length:]]
            inputs["decoder_input_ids"] = upload([decoded], self.model.device)
        return inputs, length


class DiffusionRunner(ModelRunner):
    """Runs a diffusion model, which refines a whole block of tokens at once, by its own rules."""

    capabilities = Capabilities(
        prefill_chunk=sys.maxsize, max_sequences=1, chunked=False, resumable=False
    )

    def __init__(self, model: Any) -> None:
        self.model = model

    def allocate(self, sequence: Sequence, prefix: Prefix | None = None) -> None:
        job, reason = sequence.job, "a diffusion model chooses its own tokens"
        job.sampling.refuse(*DIFFUSION_LACKS, reason=reason)
        if job.sampling.temperature == 0:
            raise Unsupported("temperature", reason)
        if sequence.logprobs is not None or job.score_prompt:
            raise Unsupported("logprobs", reason)
        if sequence.grammar:
            raise Unsupported("response_format", reason)

    def run(self, batch: Batch) -> None:
        (sequence,) = batch.sequences
        torch.manual_seed(sequence.params.seed)
        with _heartbeats(self.model, batch):
            self.model.generate(
                **_inputs(self.model, sequence, sequence.prompt_length),
                max_new_tokens=sequence.max_tokens,
                stopping_criteria=_until_done(sequence),
                streamer=_BlockStreamer(sequence),
            )
        sequence.finish_at_limit()


class _BlockStreamer:
    """Gives a sequence each block that `generate()` finishes. The prompt comes first."""

    def __init__(self, sequence: Sequence) -> None:
        self._sequence = sequence
        self._past_prompt = False

    def put(self, tokens: Tensor) -> None:
        if self._past_prompt:
            for token in tokens.flatten().tolist():
                self._sequence.accept(token)
            self._sequence.computed = len(self._sequence.tokens)
        self._past_prompt = True

    def end(self) -> None:
        self._sequence.finish_at_limit()


def _inputs(model: Any, sequence: Sequence, length: int) -> dict[str, Tensor]:
    tokens = upload([sequence.tokens[:length]], model.device)
    # For these runners, a prompt with images is all one span.
    media = upload_media(sequence.images[0].load(), model) if sequence.images else {}
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), **media}


@contextmanager
def _heartbeats(model: torch.nn.Module, batch: Batch) -> Iterator[None]:
    """Offer a heartbeat after each layer, since one pass over a whole prompt can take minutes."""
    stacks = (module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    with ExitStack() as hooks:
        for layer in chain([model], *stacks):
            hooks.enter_context(layer.register_forward_hook(lambda *_: batch.heartbeat()))
        yield


def _until_done(sequence: Sequence) -> StoppingCriteriaList:
    """Stops `generate()` once the sequence is done."""

    def done(tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.full((1,), sequence.done, device=tokens.device)

    return StoppingCriteriaList([done])
