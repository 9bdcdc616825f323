"""The errors that clients get from an in-process model."""

from collections.abc import Iterator
from contextlib import contextmanager

from modelyard_adapters.errors import (
    EngineDown,
    EngineError,
    EngineLost,
    ModelyardError,
    OutOfMemory,
)

# How the allocators of CUDA, MPS, Metal and the CPU say it.
MEMORY_WORDS = (
    "out of memory",
    "insufficient memory",
    "allocate memory",
    "unable to allocate",
    "metal::malloc",
)
# After one of these CUDA errors, every call in the process fails with it.
FATAL_WORDS = (
    "device-side assert",
    "illegal memory access",
    "illegal instruction",
    "misaligned address",
    "unspecified launch failure",
    "launch timed out",
    "uncorrectable ecc error",
    "uncorrectable nvlink error",
    "hardware stack error",
    "invalid program counter",
)


def translate(error: Exception) -> ModelyardError:
    """The client's error for any exception. It has no traceback, which would keep tensors alive."""
    if isinstance(error, ModelyardError):
        return error.with_traceback(None)
    detail = f"{type(error).__name__}: {error}"
    if any(words in detail.lower() for words in FATAL_WORDS):
        advice = "only a new process can use the GPU again, which `isolated: true` provides"
        return EngineLost("The model's device failed.", detail=f"{detail}; {advice}")
    if isinstance(error, MemoryError) or any(words in detail.lower() for words in MEMORY_WORDS):
        return out_of_memory(detail)
    return EngineError("The model failed on this request.", detail=detail)


def out_of_memory(detail: str) -> OutOfMemory:
    message = "The model ran out of memory. Shorten the request, or try again later."
    return OutOfMemory(message, detail=detail)


def unloaded() -> EngineDown:
    return EngineDown("The model is not loaded.")


def unloadable(reason: str) -> EngineDown:
    return EngineDown("The model could not be loaded.", detail=reason)


@contextmanager
def as_load_failure() -> Iterator[None]:
    """Reports any exception of an engine's libraries as the reason why a model can't be loaded."""
    try:
        yield
    except ModelyardError:
        raise
    except Exception as error:
        raise unloadable(f"{type(error).__name__}: {error}") from None
