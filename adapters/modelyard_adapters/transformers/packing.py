"""A model that reads pieces of several sequences in one forward pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any

import torch
from torch import Tensor

from modelyard_adapters.local.sequence import ImageInputs, ImageSpan
from modelyard_adapters.transformers.attention import PackedBatch, register
from modelyard_adapters.transformers.kv_cache import KVCache, Recurrent
from modelyard_adapters.transformers.layers import LayerSurvey, RecurrentLayers, is_recurrent
from modelyard_adapters.transformers.paged_attention import can_read_in_place
from modelyard_adapters.transformers.tensors import upload, upload_media

KNOWN_LAYERS = {
    *("full_attention", "sliding_attention"),
    *("linear_attention", "conv", "hybrid", "hybrid_sliding"),
    *("mlp", "moe"),
}
TRIAL_TOKENS = list(range(100, 108))
SHORT_PAST = 2048


class Unpackable(Exception):
    """The reason why a model can't share a forward pass between sequences."""


@dataclass(slots=True)
class ModelInput:
    """The next tokens of one sequence."""

    cache: KVCache
    tokens: Sequence[int]
    logits_to_keep: int = 1
    """For how many of the last tokens logits are wanted."""
    shift: int = 0
    """A pass over an image leaves here what it adds to the cache's `shift`."""
    recurrent: Recurrent | None = None
    """A pass leaves here the state that follows the tokens."""

    def commit(self, count: int) -> None:
        """Keep the first tokens. A recurrent state can keep only all of them, or none."""
        if self.recurrent and count < len(self.tokens):
            count = 0
        elif self.recurrent:
            self.cache.recurrent = self.recurrent
        self.cache.shift += self.shift
        self.cache.advance(self.cache.length + count)


class PackedModel:
    """A transformers model whose attention is replaced by one over paged KV caches.

    Making one runs trial passes, and raises `Unpackable` unless they give the model's own logits.
    """

    def __init__(self, model: Any) -> None:
        self.device = model.device
        self.image_token = getattr(model.config, "image_token_id", None)
        self._model = model
        self._on_several_devices = len(set(getattr(model, "hf_device_map", {}).values())) > 1
        config = model.config.get_text_config(decoder=True)
        if reason := _why_unpackable(model, config):
            raise Unpackable(reason)
        native = config._attn_implementation
        self._eager = native == "eager"
        self._recurrent = RecurrentLayers(config=config) if is_recurrent(config) else None
        # The model passes a mask of four dimensions through, instead of building its own.
        self._no_mask = torch.zeros(1, 1, 1, 1, dtype=model.dtype, device=self.device)
        try:
            expected = model(input_ids=upload([TRIAL_TOKENS], self.device), use_cache=False).logits
            config._attn_implementation = register(native)
            self._survey(config)
            self._choose_attention(expected[0])
        except Exception as error:
            config._attn_implementation = native
            raise Unpackable(f"a trial batch failed ({error})") from None

    def new_cache(self) -> KVCache:
        return KVCache({pool: {} for pool in self.pools}, self.initial_state)

    def forward(self, inputs: Sequence[ModelInput]) -> Tensor:
        """The logits that the inputs want, in turn. If all goes well, the caller commits each."""
        if not self._recurrent:
            return self._forward(inputs, rows=1)
        # A recurrent layer can't tell sequences in one row apart, and rows can't differ in length.
        singles = list(takewhile(lambda each: len(each.tokens) == 1, inputs))
        groups = [singles, *([each] for each in inputs[len(singles) :])]
        return torch.cat([self._forward(group, len(group)) for group in groups if group])

    def forward_image(self, span: ModelInput, image: ImageSpan) -> Tensor:
        """`forward` for an image's span, which the model embeds and masks as it would a prompt."""
        arguments = upload_media(image.load(), self._model)
        positions, span.shift = self.place_image(span.tokens, image.outline)
        if span.cache.length:
            first = span.cache.length + span.cache.shift
            arguments["position_ids"] = upload(positions + first, self.device)
        counts = {span.cache: len(span.tokens)}
        batch = PackedBatch(
            self._layers, counts, decoding=0, eager=self._eager, masked_by_model=True
        )
        return self._call([span], 1, packed_batch=batch, **arguments)

    def place_image(self, tokens: Sequence[int], outline: ImageInputs) -> tuple[Tensor, int]:
        """The positions of a span's tokens if it comes first, and how it shifts those after it.

        With M-RoPE, as in Qwen-VL, they have three axes, and an image takes its longest side.
        """
        if not (find := getattr(self._model.base_model, "get_rope_index", None)):
            return torch.arange(len(tokens))[None], 0
        inputs = {name: torch.as_tensor(array) for name, array in outline.items()}
        positions, shift = find(torch.tensor([tokens]), **inputs)
        return positions, int(shift)

    def _forward(self, inputs: Sequence[ModelInput], rows: int) -> Tensor:
        counts = {each.cache: len(each.tokens) for each in inputs}
        singles = list(takewhile(lambda each: len(each.tokens) == 1, inputs))
        decoding = len(singles) if self._should_read_in_place(singles) else 0
        positions = list[int]()
        for each in inputs:
            first = each.cache.length + each.cache.shift
            positions += range(first, first + len(each.tokens))
        return self._call(
            inputs,
            rows,
            position_ids=upload(positions, self.device).view(rows, -1),
            attention_mask=None if self._recurrent else self._no_mask,
            packed_batch=PackedBatch(self._layers, counts, decoding=decoding, eager=self._eager),
        )

    def _should_read_in_place(self, singles: Sequence[ModelInput]) -> bool:
        """On a CPU, copying one short past takes less time than paged attention's many calls."""
        if self.device.type == "cpu" and len(singles) == 1 and singles[0].cache.length < SHORT_PAST:
            return False
        return self.reads_in_place

    def _call(self, inputs: Sequence[ModelInput], rows: int, **arguments: Any) -> Tensor:
        tokens = [token for each in inputs for token in each.tokens]
        first_row = inputs if rows == 1 else inputs[:1]
        ends = accumulate(len(each.tokens) for each in first_row)
        wanted = [
            index
            for each, end in zip(first_row, ends, strict=True)
            for index in range(end - each.logits_to_keep, end)
        ]
        if self._recurrent:
            self._recurrent.load([each.cache.recurrent for each in inputs])
        logits = self._model(
            input_ids=upload(tokens, self.device).view(rows, -1),
            # Given a count, Gemma 4 would drop the other tokens before its last layers. A tensor
            # would be moved to the first device, and could not index states on the last.
            logits_to_keep=wanted if self._on_several_devices else upload(wanted, self.device),
            cache=self._recurrent,
            use_cache=bool(self._recurrent),
            **arguments,
        ).logits
        if self._recurrent:
            for each, state in zip(inputs, self._recurrent.unload(), strict=True):
                each.recurrent = state
        return logits.flatten(0, 1)

    def _survey(self, config: Any) -> None:
        """Find the model's layers, and the state that a sequence starts with."""
        recurrent = self._recurrent

        def run(survey: LayerSurvey | None = None) -> Tensor:
            return self._model(
                input_ids=upload([TRIAL_TOKENS], self.device),
                cache=recurrent,
                use_cache=bool(recurrent),
                packed_batch=survey or LayerSurvey(config, self.device),
            ).logits

        run(survey := LayerSurvey(config, self.device))
        self._layers, self.pools = survey.layers, list(survey.pools.values())
        self.initial_state = Recurrent()
        if not recurrent:
            return
        if recurrent.forgets_past(run):
            recurrent.token_by_token = True
            if recurrent.forgets_past(run):
                raise Unpackable("its recurrent layers can't go on from an earlier state")
        self.initial_state = Recurrent([torch.zeros_like(t) for t in recurrent.unload()[0].tensors])

    def _choose_attention(self, expected: Tensor) -> None:
        """Read pages in place, unless the model's own attention then gives something else."""
        tensors = (tensor for pool in self.pools for tensor in pool.tensors)
        self.reads_in_place = all(map(can_read_in_place, tensors))
        # A GPU may lack the kernel, as those before Ampere do for bfloat16.
        with suppress(RuntimeError):
            if self.reads_in_place and self._passes_trial(expected):
                return
        self.reads_in_place = False
        if not self._passes_trial(expected):
            raise Unpackable("its logits differ")

    def _passes_trial(self, expected: Tensor) -> bool:
        """Whether a sequence that is read in pieces, beside another, gives what it does alone."""
        other, cache, logits = self.new_cache(), self.new_cache(), []
        for start, end in [(0, 3), (3, 6), (6, 7), (7, 8)]:
            inputs = [
                ModelInput(other, TRIAL_TOKENS[:1]),
                ModelInput(cache, TRIAL_TOKENS[start:end], logits_to_keep=end - start),
            ]
            logits.append(self.forward(inputs)[1:])
            for each in inputs:
                each.commit(len(each.tokens))
        # Logits are often far from zero, and only their differences count.
        error = (torch.cat(logits).float() - expected.float()).std() / expected.float().std()
        return bool(error < (1e-3 if self._model.dtype == torch.float32 else 0.2))


def _why_unpackable(model: Any, config: Any) -> str | None:
    if model.config.is_encoder_decoder or getattr(config, "cross_attention_layers", None):
        return "it has cross-attention"
    if unknown := set(getattr(config, "layer_types", None) or ()) - KNOWN_LAYERS:
        return f"it has {min(unknown)} layers"
    if not model.is_backend_compatible() and not is_recurrent(config):
        return "its attention can't be replaced"
    if config._attn_implementation not in ("sdpa", "eager"):
        return "its attn_implementation is neither sdpa nor eager"
    if "longrope" in str(getattr(config, "rope_parameters", "")):
        return "the longest sequence would set the rotary frequencies for all"
    if model.config.model_type == "paligemma":
        return "it attends to a whole prompt at once"
    if hasattr(model.config, "vision_config") and not hasattr(model.config, "image_token_id"):
        return "its config names no image token"
    return None
