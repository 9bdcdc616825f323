"""What a model remembers of one sequence: pages of keys and values, and recurrent states."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from modelyard_adapters.local.prefix_cache import Prefix, State
from modelyard_adapters.local.runner import BLOCK_SIZE
from modelyard_adapters.transformers.pages import Page, PagePool


@dataclass(frozen=True, eq=False)
class Recurrent:
    """The states of a sequence's recurrent layers after one token. They never change."""

    tensors: Sequence[Tensor] = ()

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)


@dataclass(eq=False, slots=True)
class KVCache:
    pages: dict[PagePool, dict[int, Page]]
    """In each pool, by the number of the block. Tokens past `length` may be overwritten."""
    recurrent: Recurrent = field(default_factory=Recurrent)
    length: int = 0
    shift: int = 0
    """How far its next tokens' positions are from their indexes, after images that take fewer."""

    def blocks(self, pool: PagePool, end: int) -> range:
        """The blocks that its next tokens, up to `end`, read or write in a pool."""
        return range(pool.first_visible(self.length) // BLOCK_SIZE, -(-end // BLOCK_SIZE))

    def page_indexes(self, pool: PagePool, end: int) -> list[int]:
        pages = self.pages[pool]
        return [pages[block].index for block in self.blocks(pool, end)]

    def advance(self, length: int) -> None:
        """Count these tokens as held, and let go of the pages that have left a window."""
        self.length = length
        for pool, pages in self.pages.items():
            if pool.window:
                self.pages[pool] = {block: pages[block] for block in self.blocks(pool, length)}

    def block(self, start: int) -> State:
        full = (pages for pool, pages in self.pages.items() if not pool.window)
        return tuple(pages[start // BLOCK_SIZE] for pages in full)

    def checkpoint(self) -> State:
        """Its windows' pages and its recurrent state.

        Pages are only appended to, so they need no copy. The state does, since it may be a view of
        a whole batch's.
        """
        windows = (pages.values() for pool, pages in self.pages.items() if pool.window)
        recurrent = Recurrent([tensor.clone() for tensor in self.recurrent.tensors])
        return (recurrent, *(page for pages in windows for page in pages))

    def restore(self, prefix: Prefix) -> None:
        """Begin with a prefix's own pages, but for a copy of each that is only partly filled."""
        self.length = prefix.length
        saved = [*(buffer for block in prefix.blocks for buffer in block), *prefix.checkpoint]
        self.recurrent = next((s for s in saved if isinstance(s, Recurrent)), self.recurrent)
        every_page = [each for each in saved if isinstance(each, Page)]
        for pool in self.pages:
            pages = [page for page in every_page if page.pool is pool]
            if self.length % BLOCK_SIZE and pages:
                pages[-1] = pool.copy(pages[-1])
            self.pages[pool] = dict(zip(self.blocks(pool, self.length), pages, strict=True))


def allocate_pages(pool: PagePool, ends: dict[KVCache, int]) -> None:
    """Give each cache the pages that it lacks for its tokens up to these ends."""
    missing = [
        (cache, block)
        for cache, end in ends.items()
        for block in range(cache.length // BLOCK_SIZE, -(-end // BLOCK_SIZE))
        if block not in cache.pages[pool]
    ]
    for (cache, block), page in zip(missing, pool.allocate(len(missing)), strict=True):
        cache.pages[pool][block] = page
