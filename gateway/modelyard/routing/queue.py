"""A bounded queue that serves keys in turn, and those of low priority rarely."""

import asyncio
from collections import deque
from typing import Generic, TypeVar

from modelyard.request.errors import QueueFull

T = TypeVar("T")
Lines = dict[str, deque[asyncio.Future[T]]]
"""Each key's places, with the keys in the order of their turns."""
MOST_PASSED_OVER = 9
"""After others have had this many turns in a row, a key of low priority has one."""


class FairQueue(Generic[T]):
    """A line of places for each key. A place is a future, which its turn's result is set on."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._normal: Lines[T] = {}
        self._low: Lines[T] = {}
        self._passed_over = 0

    def __len__(self) -> int:
        return sum(map(len, (*self._normal.values(), *self._low.values())))

    def join(
        self, key: str, *, low: bool = False, urgent: bool = False, extra: int = 0
    ) -> asyncio.Future[T]:
        """A place in `key`'s line. An urgent one is served next, and is never refused.

        The queue may hold `extra` places beyond its size.
        """
        place: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if urgent:
            self._normal = {key: self._normal.pop(key, deque()), **self._normal}
            self._normal[key].appendleft(place)
            self._passed_over = min(self._passed_over, MOST_PASSED_OVER - 1)
            return place
        if len(self) >= self.size + extra:
            self._make_room(key, low)
        (self._low if low else self._normal).setdefault(key, deque()).append(place)
        return place

    def leave(self, key: str, place: asyncio.Future[T]) -> None:
        for lines in (self._normal, self._low):
            line = lines.get(key)
            if line and place in line:
                line.remove(place)
                if not line:
                    del lines[key]

    def pop(self) -> asyncio.Future[T] | None:
        """The place whose turn it is."""
        while self._normal or self._low:
            lows_turn = self._low and (not self._normal or self._passed_over >= MOST_PASSED_OVER)
            lines = self._low if lows_turn else self._normal
            key = next(iter(lines))
            line = lines.pop(key)
            place = line.popleft()
            if line:
                lines[key] = line
            if not place.done():
                self._passed_over = self._passed_over + 1 if self._low and not lows_turn else 0
                return place
        return None

    def _make_room(self, key: str, low: bool) -> None:
        """Drop the last place of the longest line, so that one key's flood can't shut out others.

        Lines of low priority give up theirs first, and can take from others only a first place.
        """
        own = len((self._low if low else self._normal).get(key, ()))
        longest = max(self._low.values(), key=len, default=deque())
        if low or len(longest) <= 1:
            if not (low and own):
                longest = max([longest, *self._normal.values()], key=len)
            if len(longest) <= own + 1:
                raise QueueFull(self.size)
        place = longest.pop()
        if not place.done():
            place.set_exception(QueueFull(self.size))
