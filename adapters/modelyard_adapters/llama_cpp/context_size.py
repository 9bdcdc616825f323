"""How much memory a llama-server takes for its context, judged by its GGUF's metadata."""

from modelyard_adapters.llama_cpp.arguments import ContextOptions
from modelyard_adapters.llama_cpp.metadata import Metadata

_BITS = {"f32": 32, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
"""What one number takes in each type of cache. The others have 16 bits."""
_PADDING = 256
_FULL_LAYER_PERIODS = {
    **dict.fromkeys(("gemma2", "gpt-oss"), 2),
    **dict.fromkeys(("afmoe", "cohere2", "exaone4", "exaone-moe", "olmo2"), 4),
    "gemma3n": 5,
    "gemma3": 6,
    "plamo3": 8,
}
"""One layer in this many sees the whole context. These architectures' files don't say so.

For any other that doesn't, every layer is counted as seeing all of it.
"""


def context_tokens(model: Metadata, options: ContextOptions) -> int:
    """The tokens of all slots together. Unless told, a new build gives each slot the model's."""
    return options.tokens or int(model.get("context_length", 0)) * options.caches


def slot_tokens(model: Metadata, options: ContextOptions) -> int:
    """The context of one request, which the server caps at the model's own length."""
    tokens = _padded(_padded(context_tokens(model, options)) // options.caches)
    return min(tokens, model.get("context_length") or tokens)


def context_bytes(model: Metadata, options: ContextOptions) -> int:
    """The size of the KV cache and of any recurrent state. It is 0 if the metadata doesn't tell."""
    if model.get("attention.causal") is False:
        return 0  # An encoder keeps nothing between requests.
    try:
        # The last layers of some models use the cache of earlier ones, or only draft tokens.
        unused = model.get("attention.shared_kv_layers", 0) + model.get("nextn_predict_layers", 0)
        layers = range(model["block_count"] - unused)
        return int(sum(_layer_bytes(model, options, layer) for layer in layers))
    except (LookupError, TypeError, ZeroDivisionError):
        return 0


def _layer_bytes(model: Metadata, options: ContextOptions, layer: int) -> float:
    heads: int | list[int] = model.get("attention.head_count", 0)
    kv_heads = _of_layer(model.get("attention.head_count_kv", heads), layer)
    is_linear = (layer + 1) % model.get("full_attention_interval", 1) != 0
    if not kv_heads or _of_layer(model.get("attention.recurrent_layers", is_linear), layer):
        return _state_bytes(model) * options.slots

    width = model["embedding_length"] // _of_layer(heads, layer)
    key: int = model.get("attention.key_length", width)
    value: int = model.get("attention.value_length", key)
    tokens = _padded(context_tokens(model, options) // options.caches)
    if _slides(model, layer):
        key = model.get("attention.key_length_swa", key)
        value = model.get("attention.value_length_swa", value)
        if not options.keeps_whole_past:
            windows = model["attention.sliding_window"] * options.slots // options.caches
            tokens = min(tokens, _padded(windows + options.micro_batch))
    if "attention.key_length_mla" in model:
        value = 0  # Latent attention reads its values out of the keys.
    bits = key * _BITS.get(options.key_type, 16) + value * _BITS.get(options.value_type, 16)
    return options.caches * tokens * kv_heads * bits / 8


def _slides(model: Metadata, layer: int) -> bool:
    if not model.get("attention.sliding_window"):
        return False
    period = _FULL_LAYER_PERIODS.get(model["architecture"], 1)
    pattern = model.get("attention.sliding_window_pattern", period)
    if isinstance(pattern, list):
        return bool(pattern[layer])
    return not pattern or (layer + 1) % pattern != 0


def _state_bytes(model: Metadata) -> int:
    """One slot's state in a recurrent layer. It has 32 bits, and doesn't grow with the context."""
    if "shortconv.l_cache" in model:
        return int(4 * model["embedding_length"] * (model["shortconv.l_cache"] - 1))
    inner, state = model.get("ssm.inner_size", 0), model.get("ssm.state_size", 0)
    channels = inner + 2 * model.get("ssm.group_count", 0) * state
    return int(4 * (inner * state + channels * (model.get("ssm.conv_kernel", 1) - 1)))


def _of_layer(value: int | list[int], layer: int) -> int:
    return value[layer] if isinstance(value, list) else value


def _padded(tokens: int) -> int:
    return -(-tokens // _PADDING) * _PADDING
