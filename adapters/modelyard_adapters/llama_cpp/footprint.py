"""The memory that a managed llama-server will take, and how that compares with what there is."""

from dataclasses import dataclass

_WEIGHT_WITH_BUFFERS = 1.25
_DEFAULT_CACHE_RAM = 8 << 30


@dataclass(frozen=True, slots=True)
class Footprint:
    """The bytes of a model's files and of its context.

    In its methods, a `budget` of None is no limit, and `free` is the machine's free memory.
    """

    files: int
    context: int
    context_tokens: int

    @property
    def total(self) -> int:
        return self.files + self.context

    def share_of(self, budget: int | None) -> int:
        """The bytes that the model counts for in the memory budget.

        Its context takes at most the whole budget, and so never keeps it from loading. The server
        may yet shorten the context to fit a GPU, or hold it in memory that the budget isn't for.
        """
        wanted = self.total if budget is None else min(self.total, budget)
        return max(wanted, int(self.files * _WEIGHT_WITH_BUFFERS))

    def cache_ram(self, budget: int | None, free: int) -> int:
        """The size for the server's store of idle prompts: half of the memory that is left over.

        The other half is for later models, since the store can't be shrunk. A model may be on a
        GPU, and so it is never taken to need quite all of the machine's memory.
        """
        left = max(free - self.total, free // 8)
        if budget is not None:
            left = min(left, budget - self.share_of(budget))
        return min(max(left // 2, 0), _DEFAULT_CACHE_RAM)

    def shortage(self, budget: int | None, free: int) -> str | None:
        """What to tell the operator, if the model and its context may not fit."""
        if budget is not None and self.total > budget:
            limit = f"memory_budget leaves {_mebibytes(budget)}"
        elif self.total > free:
            limit = f"the machine has {_mebibytes(free)} free, apart from any GPU's"
        else:
            return None
        return (
            f"needs about {_mebibytes(self.total)}, of which {_mebibytes(self.context)} is for a "
            f"context of {self.context_tokens:,} tokens, but {limit}; "
            "--ctx-size, --cache-type-k and --cache-type-v in args make a context smaller"
        )


def _mebibytes(size: int) -> str:
    return f"{size >> 20:,} MiB"
