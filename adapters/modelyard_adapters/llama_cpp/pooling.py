"""How a managed llama-server is started for a model that embeds or reranks."""

from modelyard_adapters.calls import Kind
from modelyard_adapters.llama_cpp.arguments import ContextOptions
from modelyard_adapters.llama_cpp.metadata import RANK_POOLING, Metadata

_LAST_POOLING = 3
_CAUSAL_RERANKER_BATCH = 4096
"""Its buffers have a row of logits for each token, and a longer document is only cut."""


def pooling_flags(model: Metadata, kind: Kind | None) -> list[str]:
    """The flags for a model that embeds or reranks, by the config's `kind` or else by its GGUF."""
    if kind == "rerank" or (not kind and model.get("pooling_type") == RANK_POOLING):
        return ["--reranking"]
    return ["--embeddings"] if "pooling_type" in model or kind == "embedding" else []


def batch_variables(model: Metadata, options: ContextOptions) -> dict[str, str]:
    """The variables that let a whole input fit in one batch, as the server needs it to pool."""
    is_causal, pooling = model.get("attention.causal", True), model.get("pooling_type")
    if is_causal and pooling in (None, _LAST_POOLING):
        return {}  # Such a model reads its input in parts.
    limits = [model.get("context_length"), options.tokens]
    if is_causal and pooling == RANK_POOLING:
        limits.append(_CAUSAL_RERANKER_BATCH)
    if not (size := min(filter(None, limits), default=0)):
        return {}
    sizes = {"LLAMA_ARG_BATCH": size, "LLAMA_ARG_UBATCH": size}
    if not (is_causal or options.is_shared or options.tokens):
        # Slots would divide the context, although an encoder's takes no memory.
        sizes["LLAMA_ARG_CTX_SIZE"] = size * options.slots
    return {name: str(size) for name, size in sizes.items()}
