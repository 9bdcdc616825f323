"""A model's tokenizer, templates and configs, read without transformers. Everything here blocks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from modelyard_adapters.local.card import expected_info, read_config, stated_ends
from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.hub import download, read_json
from modelyard_adapters.local.tokenizer import Tokenizer
from modelyard_adapters.tasks import JSON

FILES = (
    *("config.json", "generation_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja"),
)
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True, slots=True)
class ModelFiles:
    """What has been read from a model's small files."""

    tokenizer: Tokenizer
    templates: Mapping[str, str]
    end_tokens: frozenset[int]
    generation_config: JSON
    architecture: str
    has_vision: bool
    classifies: bool
    """Whether it has a head that scores a text, as a cross-encoder does."""


@dataclass(frozen=True, slots=True)
class _Original:
    """What `Tokenizer` reads of one of transformers' tokenizers."""

    backend_tokenizer: Any
    special_tokens_map: Mapping[str, str]


def fetch(source: str) -> Path:
    """The folder that has the files. Of a hub model, only those are downloaded."""
    if (folder := Path(source)).is_absolute():
        if not folder.is_dir():
            raise unloadable(f"{folder} is not a folder on the gateway's machine")
        return folder
    return download(source, list(FILES))


def stamp(folder: Path) -> list[int]:
    """The files' modification times, which show when they have to be read again."""
    return [path.stat().st_mtime_ns for name in FILES for path in sorted(folder.glob(name))]


def read(folder: Path) -> ModelFiles:
    if not (folder / "tokenizer.json").is_file():
        raise unloadable(f"{folder} has no tokenizer.json")
    try:
        return _read(folder)
    except Exception as error:  # The tokenizers library raises no narrower kind.
        raise unloadable(f"the files in {folder} can't be read: {error!r}") from error


def _read(folder: Path) -> ModelFiles:
    config = read_json(folder / "config.json")
    generation_config = read_json(folder / "generation_config.json")
    stated = read_json(folder / "tokenizer_config.json")
    has_vision = "vision_config" in config
    expected = expected_info(folder, "vision" if has_vision else "text", None)
    named = expected.special_tokens
    backend = _load_backend(folder, stated)
    tokenizer = Tokenizer(_Original(backend, named), read_config(folder).get("vocab_size"))
    # Some models ask for BOS only here, and not in tokenizer.json.
    if stated.get("add_bos_token") and "bos_token" in named and not tokenizer.opening:
        tokenizer.opening = [backend.token_to_id(named["bos_token"])]
    ends = stated_ends(generation_config, config, config.get("text_config") or {})
    if "eos_token" in named:
        ends.add(backend.token_to_id(named["eos_token"]))
    return ModelFiles(
        tokenizer,
        expected.templates,
        frozenset(token for token in ends if token in range(tokenizer.size)),
        generation_config,
        architecture=config.get("model_type", ""),
        has_vision=has_vision,
        classifies="ForSequenceClassification" in str(config.get("architectures")),
    )


def _load_backend(folder: Path, stated: JSON) -> Any:
    """Load tokenizer.json, and add the tokens that a fine-tune lists only in its other config."""
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    listed = stated.get("added_tokens_decoder") or {}
    for token in (listed[id] for id in sorted(listed, key=int)):
        if backend.token_to_id(token["content"]) is None:
            flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
            backend.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
    return backend
