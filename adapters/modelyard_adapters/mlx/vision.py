"""A vision model of mlx-vlm. Past a prompt's images, it is run like any other."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from inspect import signature
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_vlm.utils
from mlx_vlm.generate.ar import generate_step
from mlx_vlm.generate.diffusion import is_diffusion_model
from mlx_vlm.models.cache import make_prompt_cache
from transformers import AutoProcessor

from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.images import Vision
from modelyard_adapters.local.sequence import ImageSpan, Sequence
from modelyard_adapters.mlx.kv_cache import KVCache
from modelyard_adapters.mlx.layers import Layers
from modelyard_adapters.mlx.model import TextModel

# These attend to the image anew at every token, from outside the cache.
CROSS_ATTENDING = ("mllama", "florence2", "nemotron_parse")
# Its prompt attends to itself both ways, so it can't be prefilled in chunks.
BIDIRECTIONAL = "paligemma"
# The families that give the same result when each image is processed and read by itself, and the
# processor's name for what a template writes in an image's place.
SEPARABLE_IMAGES = {
    "gemma3": "boi_token",
    **dict.fromkeys(["gemma4", "idefics3", "mistral3"], "image_token"),
    **dict.fromkeys(["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5"], "image_token"),
}
_PATCHING = threading.Lock()


class VisionModel(TextModel):
    library = "mlx_vlm"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        config = model.config
        if config.model_type in CROSS_ATTENDING or is_diffusion_model(model):
            raise unloadable(f"{config.model_type} models need the transformers adapter")
        self._language = model.language_model
        self._shifts_positions = hasattr(self._language, "_rope_deltas")

    def new_layers(self) -> Layers:
        return list(make_prompt_cache(self._language))

    def forward(self, tokens: mx.array, layers: Layers, shifts: list[int]) -> mx.array:
        if not self._shifts_positions:
            return self._language(tokens, cache=layers).logits
        deltas = mx.array(shifts)[:, None]
        self._set_positions(deltas)
        return self._language(tokens, cache=layers, rope_deltas=deltas).logits

    def shift_after(self, sequence: Sequence, length: int) -> int:
        if not self._shifts_positions:
            return 0
        spans = sequence.images_within(length)
        ends = (self._positions(sequence, span).max().item() + 1 for span in spans)
        return int(sum(ends)) - sum(span.end - span.start for span in spans)

    def forward_image(self, sequence: Sequence, span: ImageSpan, cache: KVCache) -> mx.array:
        tokens = mx.array([sequence.tokens[span.start : span.end]])
        inputs = span.load().items()
        media = {name: mx.array(array) for name, array in inputs if array.dtype != object}
        pixels = media.pop("images" if "images" in media else "pixel_values")
        if span.start:
            # In chunks, the model would index the span's inputs as if they began the prompt.
            media["prefill_step_size"] = None
        if span.start and self._shifts_positions:
            media["position_ids"] = self._positions(sequence, span) + span.start + cache.shifts[0]
        captured = []

        def capture(_: mx.array, logits: mx.array) -> mx.array:
            captured.append(logits[0])
            return logits

        self._set_positions(None)
        options = {"max_tokens": 0, "temperature": 0, "logits_processors": [capture], **media}
        mask = mx.ones_like(tokens)
        list(generate_step(tokens, self.module, pixels, mask, prompt_cache=cache.layers, **options))
        cache.shifts = [self.shift_after(sequence, span.end)]
        return captured[-1]

    def _positions(self, sequence: Sequence, span: ImageSpan) -> mx.array:
        """Those of a span's tokens if it came first. An image takes only its longest side."""
        # The model finds an image by the token that opens it.
        lead = min(span.start, 1)
        tokens = mx.array([sequence.tokens[span.start - lead : span.end]])
        grids = (mx.array(grid) for name, grid in span.outline.items() if "image_grid" in name)
        return self._language.get_rope_index(tokens, *grids)[0][..., lead:] - lead

    def _set_positions(self, deltas: mx.array | None) -> None:
        """Replace the positions that the model remembers, which are another sequence's."""
        if self._shifts_positions:
            self._language._position_ids = None
            self._language._rope_deltas = deltas


class Processor:
    """Wraps one of mlx-vlm's processors. Most drop a call's options, so it sets attributes."""

    def __init__(self, processor: Any, options: Mapping[str, Any]) -> None:
        self._processor = processor
        self.tokenizer = processor.tokenizer
        self.chat_template = getattr(processor, "chat_template", None)
        self.image_processor = getattr(processor, "image_processor", None)
        known = getattr(self.image_processor, "__dict__", {})
        if unknown := ", ".join(options.keys() - known.keys()):
            raise unloadable(f"processor_options has {unknown}; the model has {', '.join(known)}")

    def __call__(
        self, text: list[str], images: list[list[Any]], add_special_tokens: bool, **options: Any
    ) -> Any:
        if self.image_processor:
            self._processor.image_processor = copy(self.image_processor)
            vars(self._processor.image_processor).update(options)
        if add_special_tokens and "add_special_tokens" not in signature(self._processor).parameters:
            # That is the tokenizer's default. LLaVA would hand the option to its image processor.
            return self._processor(text=text, images=images[0])
        return self._processor(text=text, images=images[0], add_special_tokens=add_special_tokens)


def describe(model: Any, processor: Any, options: Mapping[str, Any]) -> Vision:
    config = model.config
    names = () if config.model_type == BIDIRECTIONAL else ("image_token_index", "image_token_id")
    image_token = next(filter(None, (getattr(config, name, None) for name in names)), None)
    attribute = SEPARABLE_IMAGES.get(config.model_type)
    placeholder = getattr(processor, attribute) if attribute and image_token else None
    return Vision(Processor(processor, options), image_token, placeholder)


def load(folder: Path, trust_remote_code: bool) -> tuple[Any, Any]:
    with patches_confined():
        model, processor = mlx_vlm.utils.load(
            str(folder), lazy=True, trust_remote_code=trust_remote_code
        )
    return model, processor


@contextmanager
def patches_confined() -> Iterator[None]:
    """Keep mlx-vlm's patches of AutoProcessor from the models that transformers serves."""
    with _PATCHING:
        original = vars(AutoProcessor)["from_pretrained"]
        AutoProcessor.from_pretrained = vars(mlx_vlm.utils.AutoProcessor)["from_pretrained"]
        mlx_vlm.utils.AutoProcessor = AutoProcessor
        try:
            yield
        finally:
            # It patches only when it first imports a family, so later loads need these again.
            patched = {"from_pretrained": vars(AutoProcessor)["from_pretrained"]}
            mlx_vlm.utils.AutoProcessor = type("AutoProcessor", (AutoProcessor,), patched)
            AutoProcessor.from_pretrained = original
