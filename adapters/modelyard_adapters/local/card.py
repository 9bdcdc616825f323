"""What a checkpoint's small files say of it. Everything here blocks, and imports no engine."""

from pathlib import Path

from modelyard_adapters.calls import Kind
from modelyard_adapters.contract import ModelCard, ModelInfo
from modelyard_adapters.local.hub import read_json
from modelyard_adapters.spellings import find_fill_tokens
from modelyard_adapters.tasks import JSON

CONTEXT_KEYS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx"),
    "max_target_positions",  # Whisper's
)
# For a model that states no limit, such as a recurrent one.
UNSTATED_CONTEXT = 32_768
# Google's files leave this to the default of transformers' class.
IMPLIED_CONTEXTS = {"gemma3_text": 131_072}
DTYPES = {"float32": ("F32", 4), "float16": ("F16", 2), "bfloat16": ("BF16", 2)}
"""By torch's name: the usual short name, and the bytes of one number."""


def read_config(folder: Path) -> JSON:
    """config.json, with the keys of a vision model's language half on top."""
    config = read_json(folder / "config.json")
    return config | (config.get("text_config") or {})


def stated_context(config: JSON) -> int:
    stated = (int(config[key]) for key in CONTEXT_KEYS if config.get(key))
    return next(stated, IMPLIED_CONTEXTS.get(config.get("model_type", ""), UNSTATED_CONTEXT))


def stated_ends(*configs: JSON) -> set[int]:
    """The end tokens of the first config that names any.

    They are not merged, and the order matters: a vision model's inner config may lack the turn's
    end.
    """
    return next(filter(None, (token_ids(config.get("eos_token_id")) for config in configs)), set())


def token_ids(value: int | list[int] | None) -> set[int]:
    return {value} if isinstance(value, int) else set(value or ())


def read_card(folder: Path, size: int, kind: Kind, context_length: int | None = None) -> ModelCard:
    """`size` is that of the weights, which need not be in the folder."""
    config = read_config(folder)
    dtype, width = DTYPES.get(config.get("dtype") or config.get("torch_dtype") or "", ("", 0))
    quantization = _quantization(config)
    return ModelCard(
        expected=expected_info(folder, kind, context_length or stated_context(config)),
        format="safetensors",
        architecture=read_json(folder / "config.json").get("model_type", ""),
        size=size,
        parameters=size // width if width and not quantization else None,
        quantization=quantization or dtype,
        embedding_length=config.get("hidden_size") or config.get("n_embd"),
        fills_in=_has_fill_tokens(folder),
    )


def expected_info(folder: Path, kind: Kind, context_length: int | None) -> ModelInfo:
    """What a load will find, with the templates and tokens that transformers would read."""
    tokenizer = read_json(folder / "special_tokens_map.json")
    tokenizer |= read_json(folder / "tokenizer_config.json")
    named = {name: token for name, token in tokenizer.items() if name.endswith("_token")}
    texts = {name: t.get("content") if isinstance(t, dict) else t for name, t in named.items()}
    return ModelInfo(
        slots=1,
        context_length=context_length,
        kind=kind,
        templates=_templates(folder, tokenizer, sees=kind == "vision"),
        special_tokens={name: text for name, text in texts.items() if isinstance(text, str)},
    )


def _templates(folder: Path, tokenizer: JSON, *, sees: bool) -> dict[str, str]:
    if (default := folder / "chat_template.jinja").is_file():
        others = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
        paths = others | {"default": default}
        return {name: path.read_text("utf-8") for name, path in paths.items()}
    own = tokenizer.get("chat_template")
    processors = read_json(folder / "chat_template.json").get("chat_template")
    found = (processors or own if sees else own or processors) or {}
    if isinstance(found, list):
        return {entry["name"]: entry["template"] for entry in found}
    return {"default": found} if isinstance(found, str) else found


def _quantization(config: JSON) -> str:
    """The name of the weights' quantization: transformers' method, or MLX's number of bits."""
    stated = config.get("quantization_config") or config.get("quantization") or {}
    if method := stated.get("quant_method"):
        return str(method).upper()
    return f"Q{stated['bits']}" if "bits" in stated else ""


def _has_fill_tokens(folder: Path) -> bool:
    """Whether tokenizer.json has fill-in-the-middle tokens.

    The file is searched, since to parse it would hold the GIL for a good part of a second.
    """
    path = folder / "tokenizer.json"
    added = path.read_bytes().partition(b'"normalizer"')[0] if path.is_file() else b""
    return find_fill_tokens(lambda token: f'"{token}"'.encode() in added) is not None
