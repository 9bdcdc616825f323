"""What embedding and reranking share: each input is read once, in a padded batch."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from modelyard_adapters.calls import R
from modelyard_adapters.contract import ModelInfo
from modelyard_adapters.local.hub import read_json
from modelyard_adapters.local.inputs import InputProcessor
from modelyard_adapters.local.length_batcher import LengthBatcher
from modelyard_adapters.local.performer import C, Performer
from modelyard_adapters.transformers import cpu
from modelyard_adapters.transformers.options import TransformersOptions
from modelyard_adapters.transformers.tensors import upload

T = TypeVar("T")
SLOTS = 64
"""Unless the config says otherwise. A request that waits for a pass holds only its tokens."""
BATCH_TOKENS = 4096
CPU_PADDING = 32
"""About as many tokens as a CPU reads in the time that a pass of its own would cost."""
ACCELERATOR_PADDING = 2048


@dataclass(slots=True)
class Row:
    """One tokenized input."""

    ids: list[int]
    types: list[int] | None = None
    """Which text of a pair each token belongs to, for a model that is told."""
    skip: int = 0
    """How many of the first tokens are left out of pooling."""

    def __len__(self) -> int:
        return len(self.ids)


class Encoder(Performer[C, R], Generic[C, R, T]):
    """The base of `Embedder` and `Reranker`. `T` is what a forward pass gives for one row."""

    def __init__(
        self, settings: TransformersOptions, folder: Path, model: Any, tokenizer: Any
    ) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._options = read_json(folder / "sentence_bert_config.json")
        self._saved = read_json(folder / "config_sentence_transformers.json")
        self._message = self._options.get("modality_config", {}).get("message")
        """How it takes messages, if sentence-transformers gives it its inputs as a chat."""
        config = model.config.get_text_config()
        stated = getattr(config, "max_position_embeddings", None) or 0
        positions = stated - _first_position(model)
        longest = min(n for n in (positions, tokenizer.model_max_length) if n > 0)
        self._limit: int = self._options.get("max_seq_length") or min(longest, 2**20)
        self._slots = settings.slots if "slots" in settings.model_fields_set else SLOTS
        self.inputs = InputProcessor(
            settings, folder, tokenizer, context_length=self._limit, kind=self.takes.kind
        )

        config.use_cache = False  # A decoder would keep every layer's keys and values.
        # A classifier finds the end of a row by its padding.
        if getattr(config, "pad_token_id", None) in (None, -1):
            config.pad_token_id = tokenizer.pad_token_id or 0
        self._padding: int = config.pad_token_id
        if not settings.device_map:
            cpu.tune_encoder(model)
        padding = CPU_PADDING if model.device.type == "cpu" else ACCELERATOR_PADDING
        self._batcher = LengthBatcher(torch.inference_mode()(self._forward), BATCH_TOKENS, padding)

    def describe(self, info: ModelInfo) -> ModelInfo:
        return replace(info, slots=self._slots)

    @abstractmethod
    def _forward(self, rows: list[Row]) -> list[T]:
        """One pass, on the model's thread."""

    def _render(self, prompt: str, texts: dict[str, str], **options: bool) -> Any:
        """The model's chat template, on texts by role. A prompt is the system's message."""
        is_flat = (self._message or {}).get("format", "flat") == "flat"
        chat = [
            {"role": role, "content": text if is_flat else [{"type": "text", "text": text}]}
            for role, text in (({"system": prompt} if prompt else {}) | texts).items()
        ]
        saved = self._options.get("processing_kwargs", {}).get("chat_template", {})
        return self._tokenizer.apply_chat_template(chat, **saved | options)

    def _pad(self, rows: list[Row], *, left: bool = False) -> dict[str, Tensor]:
        """The model's arguments for a batch."""
        longest = max(map(len, rows))

        def table(lists: list[list[int]], filler: int) -> Tensor:
            gaps = [[filler] * (longest - len(values)) for values in lists]
            pairs = zip(gaps, lists, strict=True) if left else zip(lists, gaps, strict=True)
            return upload([first + second for first, second in pairs], self._model.device)

        arguments = {
            "input_ids": table([row.ids for row in rows], self._padding),
            "attention_mask": table([[1] * len(row) for row in rows], 0),
        }
        if types := [row.types for row in rows if row.types]:
            arguments["token_type_ids"] = table(types, 0)
        return arguments

    def _states(self, rows: list[Row]) -> list[Tensor]:
        """The last layer's output for each row, without its padding."""
        output = self._model.base_model(**self._pad(rows)).last_hidden_state
        states = output.to(self._model.device, torch.float32)
        return [state[row.skip : len(row)] for state, row in zip(states, rows, strict=True)]


def _first_position(model: Any) -> int:
    """RoBERTa and its kin number their tokens from after the padding's id."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding: int | None = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1
