"""The memory of MLX's device. These figures are the process's, so all its MLX models share them."""

import mlx.core as mx

from modelyard_adapters import host


def limit() -> int:
    """The lower of MLX's limit and Metal's advice. A Mac swaps well before the former."""
    own = mx.get_memory_limit()
    return int(min(own, mx.device_info().get("max_recommended_working_set_size", own)))


def free() -> int:
    """How many more bytes MLX could take, beside those that it keeps for later arrays."""
    left = limit() - mx.get_active_memory() - mx.get_cache_memory()
    return max(min(int(left), host.free_memory()), 0)


def over_limit() -> bool:
    if mx.get_active_memory() <= limit():
        return False
    # Work that is still queued holds memory that is about to be freed.
    mx.synchronize()
    return bool(mx.get_active_memory() > limit())


def release() -> None:
    mx.clear_cache()
    host.trim_heap()
