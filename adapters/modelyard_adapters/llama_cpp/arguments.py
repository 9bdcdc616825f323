"""What a llama-server's command line and environment say about its context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

_DEFAULT_SLOTS = 4
_TRUE = ("1", "true", "on", "enabled")


@dataclass(frozen=True, slots=True)
class ContextOptions:
    """The flags that decide the size and layout of a server's context.

    The server checks its own arguments, so one that is wrong here counts as left out.
    """

    tokens: int | None
    """Of all slots together. None leaves it to the model."""
    slots: int
    is_shared: bool
    key_type: str
    value_type: str
    micro_batch: int
    keeps_whole_past: bool
    """Whether sliding-window layers keep more than their window."""

    @property
    def caches(self) -> int:
        """How many KV caches the context is divided into."""
        return 1 if self.is_shared else self.slots

    @classmethod
    def read(cls, words: Sequence[str], environment: Mapping[str, str]) -> Self:
        line = _CommandLine(words, environment)
        slots = line.number("N_PARALLEL", "-np", "--parallel")
        unified = line.switch(
            "KV_UNIFIED", ("-kvu", "--kv-unified"), ("-no-kvu", "--no-kv-unified")
        )
        each = line.number("KV_UNIFIED_PER_SLOT", "--kv-unified-per-slot")
        tokens = line.number("CTX_SIZE", "-c", "--ctx-size")
        return cls(
            tokens=tokens or (each and each * (slots or _DEFAULT_SLOTS)),
            slots=slots or _DEFAULT_SLOTS,
            # A server that is left to choose its slots shares the context, whatever it is told.
            is_shared=not slots or unified,
            key_type=line.value("CACHE_TYPE_K", "-ctk", "--cache-type-k") or "f16",
            value_type=line.value("CACHE_TYPE_V", "-ctv", "--cache-type-v") or "f16",
            micro_batch=line.number("UBATCH", "-ub", "--ubatch-size") or 512,
            keeps_whole_past=line.switch("SWA_FULL", ("--swa-full",), ()),
        )


class _CommandLine:
    """Reads flags as the server does: the last use counts, or else the `LLAMA_ARG_` variable."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        self._words = [word.replace("_", "-") if word[:2] == "--" else word for word in words]
        self._environment = environment

    def value(self, variable: str, *flags: str) -> str | None:
        given = [value for word, value in pairwise(self._words) if word in flags]
        return given[-1] if given else self._environment.get(f"LLAMA_ARG_{variable}")

    def number(self, variable: str, *flags: str) -> int | None:
        """None unless it is positive. The server takes 0 and -1 to mean its own choice."""
        text = self.value(variable, *flags) or ""
        return (int(text) or None) if text.isdecimal() else None

    def switch(self, variable: str, on: Sequence[str], off: Sequence[str]) -> bool:
        given = [word for word in self._words if word in (*on, *off)]
        return given[-1] in on if given else self.value(variable) in _TRUE
